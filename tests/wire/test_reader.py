import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.events import Usage
from phasescope.wire.answer import MAX_TEXT_CHARS
from phasescope.wire.apis import APIS
from phasescope.wire.faults import MAX_DOCUMENT_BYTES, Fault
from phasescope.wire.framing import BOM, MAX_EVENT_BYTES, JsonLines, ServerSentEvents
from tests.wire.fuzzing import KINDS, fuzz_once
from tests.wire.streams import DONE, REPLIES, block, chunk, cut, data, line, named, ollama_line, read

WORD = chunk(content="word")
END = chunk("stop") + DONE
MEBIBYTE = b"a" * 2**20

every_api = pytest.mark.parametrize("api", APIS)


@every_api
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_every_split_point_gives_the_same_reading(api, line_end):
    events, right = REPLIES[api]
    body = b"".join(events).replace(b"\n", line_end)
    for point in range(len(body)):
        assert read(api, body[:point], body[point:]) == right
    assert read(api, *cut(body, range(len(body)))) == right


@every_api
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    points=st.lists(st.integers(0, 1500), max_size=12),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    start=st.sampled_from([b"", b"\n", BOM]),
    field=st.sampled_from([b"data: ", b"data:", b"id: 4\ndata: "]),
    unterminated=st.booleans(),
)
def test_framing_and_splits_change_nothing(api, points, line_end, start, field, unterminated):
    events, right = REPLIES[api]
    body = start + b"".join(events).replace(b"data: ", field).replace(b"\n", line_end)
    assert read(api, *cut(body.rstrip() if unterminated else body, points)) == right


@every_api
def test_an_output_comes_with_its_events_last_byte(api):
    events, right = REPLIES[api]
    whole, halves = APIS[api].reader(False), APIS[api].reader(False)
    outputs = []
    for event in events:
        assert not halves.feed(event[:-1])
        outputs += (completed := list(halves.feed(event[-1:])))
        assert list(whole.feed(event)) == completed
        assert whole.trailed == halves.trailed == (not completed)
    assert (outputs, whole.text) == (right.outputs, "")


@pytest.mark.parametrize(
    ("after", "trailed"), [(WORD, False), (b"dat", True), (b"data: {}\n", True), (b": ping\n\n", True), (END, True)]
)
def test_trailed_tells_whether_the_read_ended_with_an_output(after, trailed):
    reader = APIS["chat"].reader(False)
    reader.feed(WORD)
    assert reader.feed(WORD + after)
    assert reader.trailed == trailed


FAULTS = [
    ("chat", WORD + data({"error": {"message": "no GPU"}}) + DONE, "stream_error", "no GPU"),
    ("chat", WORD + data({"error": "no GPU"}), "stream_error", "no GPU"),
    ("chat", WORD + data({"error": {"code": 7}}), "stream_error", '"code": 7'),
    ("chat", WORD + data({"object": "error", "message": "queue full"}) + DONE, "stream_error", "queue full"),
    ("chat", WORD + b'error: {"message":"no room"}\n\n' + DONE, "stream_error", "no room"),
    ("chat", WORD + b"event: error\ndata: upstream left\n\n", "stream_error", "upstream left"),
    ("chat", WORD + line({"error": "bare line"}), "stream_error", "bare line"),
    ("chat", WORD + chunk("abort") + DONE, "stream_error", "abort"),
    ("chat", WORD + b'data: {"choi\n\n' + END, "bad_event", "does not parse"),
    ("chat", WORD + data({"choices": 5}) + END, "bad_event", "choices"),
    ("chat", WORD + b"data: " + b"[" * 50_000 + b"\n\n", "bad_event", "does not parse"),
    ("chat", WORD + WORD[:20], "truncated", "neither"),
    ("chat", b": ping\n\n", "truncated", "neither"),
    ("chat", chunk(role="assistant", content="") + END, "empty", "no output"),
    ("chat", ollama_line(content="a") * 2, "not_a_stream", "--api"),
    ("responses", named("response.failed", response={"error": {"message": "broke"}}), "stream_error", "broke"),
    ("responses", named("response.completed", response={"status": "failed"}), "stream_error", "gave"),
    ("responses", data({"type": "error", "message": "slow down"}), "stream_error", "slow down"),
    ("responses", named("response.completed", response={}), "empty", "no output"),
    ("anthropic", named("error", error={"message": "Overloaded"}), "stream_error", "Overloaded"),
    ("anthropic", block("text_delta", text="a"), "truncated", "neither"),
    ("ollama", ollama_line(content="a") + line({"error": "runner died"}), "stream_error", "runner died"),
    ("ollama", ollama_line(content="a") + b"{oops\n", "bad_event", "does not parse"),
    ("ollama", ollama_line(content="a"), "truncated", "neither"),
    ("ollama", line({"message": {"content": "a b c"}, "done": True, "eval_count": 4}), "not_a_stream", "whole"),
]
for name in APIS:
    FAULTS += [
        (name, b"", "truncated", "neither"),
        (name, b"\n<html><title>Log in &amp; wait</title>\ndata: x\n\n", "not_a_stream", "Log in & wait"),
        (name, line({"choices": [{"message": {"content": "a b"}}]}), "not_a_stream", "whole JSON"),
        (name, b'{\n  "choices": []\n}', "not_a_stream", "whole JSON"),
        (name, b'{"error": {"message": "no credit"}}', "stream_error", "no credit"),
        (name, b"It works!", "not_a_stream", "It works!"),
    ]


@pytest.mark.parametrize(("api", "body", "kind", "words"), FAULTS, ids=range(len(FAULTS)))
def test_faults(api, body, kind, words):
    reading = read(api, body)
    assert reading.fault.kind == kind
    assert words in reading.fault.message
    assert read(api, *cut(body, range(0, 400, 3))) == read(api, *cut(body, [len(WORD)])) == reading


@pytest.mark.parametrize("body", [WORD[:-9] + b"\n\n", line({"choices": [{"message": {"content": "word"}}]})])
def test_a_fault_never_quotes_the_answer(body):
    assert "word" not in read("chat", body).fault.message


@pytest.mark.parametrize("last", [data({"error": "gone"}), DONE])
def test_nothing_counts_after_a_fault_or_the_end(last):
    assert read("chat", WORD, last, WORD).outputs == read("chat", WORD + last + WORD).outputs == [(4, 0, 0)]


@pytest.mark.parametrize("ending", [chunk("length"), DONE])
def test_either_a_finish_reason_or_the_marker_is_a_proper_end(ending):
    reading = read("chat", WORD, ending)
    assert (reading.fault, reading.stopped, reading.done) == (None, False, ending == DONE)


@pytest.mark.parametrize(
    ("event", "outputs", "text"),
    [
        (chunk(content=[{"type": "text", "text": "ab"}, {"type": "image"}]), [(2, 0, 0)], "ab"),
        (chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "ab"}]}]), [(2, 0, 1)], ""),
        (chunk(reasoning="ab", reasoning_content="ab"), [(2, 0, 1)], ""),
        (chunk(reasoning="ab", content="c"), [(3, 0, 0)], "c"),
        (chunk(refusal="no"), [(2, 0, 0)], "no"),
        (chunk(function_call={"arguments": "{"}), [(1, 0, 0)], ""),
        (chunk(tool_calls=[{"id": "c", "function": {"arguments": ""}}]), [], ""),
        (data({"choices": None, "error": None}) + data({"choices": [None, {"delta": None}]}), [], ""),
        (WORD.replace(b"word", b"a\xff"), [(2, 0, 0)], "a\ufffd"),
        (WORD.replace(b"word", b"\\ud83e"), [(1, 0, 0)], "\ufffd"),
        (WORD.replace(b"word", b"\\ud83e") + WORD.replace(b"word", b"\\udd8a"), [(1, 0, 0)] * 2, "🦊"),
        (WORD.replace(b'"index": 0', b'"logprob": -Infinity'), [(4, 0, 0)], "word"),
        (WORD.replace(b'"delta"', b'\ndata: "delta"'), [(4, 0, 0)], "word"),
        (b"event: ping\ndata: 12:00:01\n\ndata:\n\n", [], ""),
    ],
)
def test_quirks_do_not_fail_a_stream(event, outputs, text):
    reading = read("chat", WORD, event, END)
    assert (reading.fault, reading.outputs[1:], reading.text) == (None, outputs, "word" + text)


@pytest.mark.parametrize(
    ("sent", "tokens"), [(3.0, 3), ("3", 3), (0, None), (-1, None), (2**31 + 1, None), (True, None), ([3], None)]
)
def test_only_believable_counts_are_taken(sent, tokens):
    reading = read("chat", chunk(content="a", usage={"prompt_tokens": 5, "completion_tokens": sent}), END)
    usage = Usage(5, tokens, impossible=sent in (-1, 2**31 + 1))
    assert (reading.outputs, reading.usage) == ([(1, tokens or 0, 0)], usage)


def test_running_usage_is_cumulative_and_survives_a_blank_one():
    events = [chunk(end, {"completion_tokens": n}, content="a") for n, end in ((2, None), (5, "length"))]
    reading = read("chat", *events, chunk(usage={"completion_tokens": 0}), DONE)
    assert (reading.outputs, reading.usage) == ([(1, 2, 0), (1, 5, 0)], Usage(output_tokens=5))


def test_a_total_on_the_last_text_is_no_running_count():
    reading = read("chat", WORD, chunk("stop", {"completion_tokens": 90}, content="a"), DONE)
    assert (reading.outputs[-1], reading.usage) == ((1, 0, 0), Usage(output_tokens=90))


def test_figures_sent_before_the_first_token_are_no_output_counts():
    stale = data({"choices": [{"delta": {"role": "assistant"}}], "timings": {"predicted_n": 8, "predicted_ms": 99}})
    assert read("chat", stale).usage is None
    assert read("anthropic", *REPLIES["anthropic"][0][:6]).usage == Usage(21, None, 16)


def test_a_response_cut_at_the_cap_is_whole_but_not_stopped():
    reading = read("responses", named("response.output_text.delta", delta="a"), named("response.incomplete"))
    assert (reading.fault, reading.done, reading.stopped) == (None, True, False)


@pytest.mark.parametrize(
    ("api", "start", "piece"),
    [("chat", b"data: ", MEBIBYTE), ("chat", b"", b"data: " + MEBIBYTE + b"\n"), ("ollama", b'{"a', MEBIBYTE)],
    ids=["line", "event", "json"],
)
def test_an_endless_event_is_refused_at_the_limit(api, start, piece):
    reader = APIS[api].reader(False)
    reader.feed(start)
    for _ in range(MAX_EVENT_BYTES // 2**20):
        assert reader.fault is None
        reader.feed(piece)
    assert reader.fault == Fault("too_large", "an event is larger than 16 MiB")


def test_the_limit_holds_for_an_event_in_one_read():
    assert read("chat", WORD, WORD.replace(b"word", MEBIBYTE * 16), END).fault.kind == "too_large"


def test_an_endless_page_is_refused_before_its_end():
    reader = APIS["chat"].reader(False)
    reader.feed(b"<html>" + b" " * MAX_DOCUMENT_BYTES)
    assert reader.fault.kind == "not_a_stream"


@pytest.mark.parametrize("framing", [JsonLines, ServerSentEvents])
def test_finished_lines_are_not_held(framing):
    frames = framing()
    frames.feed((b": ping\nid: 1\nwhat\n" + WORD) * 100)
    assert frames.held_bytes == 0


def test_kept_text_is_bounded_while_all_of_it_counts():
    reading = read("chat", *[WORD.replace(b"word", MEBIBYTE)] * 5, END)
    assert (len(reading.text), sum(size for size, _, _ in reading.outputs)) == (MAX_TEXT_CHARS, 5 * 2**20)


def test_short_fuzz():
    rng = random.Random(0)
    assert {fuzz_once(rng)[0] for _ in range(2000)} == KINDS - {"too_large"} | {"ok"}
