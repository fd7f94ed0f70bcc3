"""Damaged replies from a seed, and what must hold of any reply. The long fuzz in tests/bench uses them too."""

import json

import msgspec

from phasescope.wire.apis import APIS
from phasescope.wire.faults import MAX_MESSAGE_CHARS, refusal
from phasescope.wire.values import MAX_COUNT
from tests.wire.streams import REPLIES, cut, read

KINDS = {"stream_error", "bad_event", "too_large", "truncated", "empty", "not_a_stream"}

VALUES = [None, True, 0, -1, 2.5, 2**31 + 1, 10**400, float("nan"), float("inf"), "", "7", "²", "error", "\ud83e"]
VALUES += [[], {}, [None], [[]], [{"text": 1}], {"message": {"error": []}}, {"text": "a"}, "a" * 5000]
SCRAPS = [b"\n", b"\n\n", b"\r\n", b"data:", b"event: error\n", b"error:", b"[DONE]", b":", b'"', b"\\", b"\\ud800"]
SCRAPS += [
    b"\xff",
    b"\x00",
    b"\xef\xbb\xbf",
    b"<title>",
    b"&#1",
    b"1e999",
    b"9" * 5000,
    b"[" * 3000,
    b'{"error":' * 900,
]


def _swap_a_value(rng, value):
    if isinstance(value, dict) and value and rng.random() < 0.85:
        key = rng.choice([*value, *value, "error", "message", "usage", "timings"])
        return value | {key: _swap_a_value(rng, value.get(key))}
    if isinstance(value, list) and value and rng.random() < 0.85:
        return [_swap_a_value(rng, value[0]), *value[1:]]
    return rng.choice(VALUES)


def _damage(rng, event):
    at = rng.randrange(len(event) + 1)
    match rng.randrange(10):
        case 0:
            return event[:at]
        case 1:
            return event[at:]
        case 2:
            return event[:at] + rng.randbytes(rng.randrange(1, 9)) + event[at + 1 :]
        case 3 | 4:
            return event[:at] + rng.choice(SCRAPS) + event[at:]
        case 5:
            return rng.choice([b"", event * 2, event.replace(b"\n", b"\r\n"), *SCRAPS])
    start, end = event.find(b"{"), event.rfind(b"}") + 1
    try:
        payload = json.loads(event[start:end])
    except (ValueError, RecursionError):
        return event
    return event[:start] + json.dumps(_swap_a_value(rng, payload)).encode() + event[end:]


def fuzz_once(rng):
    """Reads one damaged reply in three ways, which must agree. Returns its outcome and its size."""
    api = rng.choice(list(APIS))
    events = list(REPLIES[api if rng.random() < 0.9 else rng.choice(list(APIS))][0])
    for _ in range(rng.randrange(1, 4)):
        index = rng.randrange(len(events))
        events[index] = _damage(rng, events[index])
    body = b"".join(events)

    whole = read(api, body)
    assert read(api, *cut(body, [rng.randrange(len(body) + 1) for _ in range(8)])) == whole, (api, body)
    by_event = read(api, *events)
    # A bare CR inside an event's JSON ends the line, except on the path for whole events, where it is white space.
    assert by_event == whole or b"\r" in body.replace(b"\r\n", b""), (api, body)

    assert all(
        size >= 0 and 0 <= running <= MAX_COUNT and thought in (0, 1) for size, running, thought in whole.outputs
    )
    assert whole.fault.kind in KINDS if whole.fault else whole.outputs
    assert len(whole.text) <= len(body)
    if whole.usage:
        assert all(figure is None or 0 <= figure <= MAX_COUNT for figure in msgspec.structs.astuple(whole.usage))
    for fault in (whole.fault, refusal(500, rng.choice(events).removeprefix(b"data: "))):
        assert fault is None or len(fault.message) <= MAX_MESSAGE_CHARS
        msgspec.msgpack.encode((fault, whole.usage, whole.text))  # fails on half a surrogate pair
    return whole.fault.kind if whole.fault else "ok", len(body)
