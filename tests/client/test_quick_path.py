"""The quick path takes every kind of delta on every API, and gives what the reader alone would."""

import json
import random
from types import SimpleNamespace

import pytest

from phasescope.client.http.loop import Reads
from phasescope.client.http.quick_path import Loan, QuickPath, Stream
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.wire.apis import APIS
from tests.wire.fuzzing import VALUES

TEXTS = [" word", "Süß 🦊", "\n", '"{', " word", " word", "", "<think>", "</th", "ink>", "a < b"]
FIELDS = "content role refusal reasoning reasoning_content reasoning_details thinking tool_calls function_call index id"
FIELDS += " name finish_reason usage timings metrics error message text delta type signature partial_json done"


def chat(counted_by=None, **choice):
    def event(number):
        counts = {"usage": {"prompt_tokens": 9, "completion_tokens": number}, "timings": {"predicted_n": number}}
        return {"choices": [{"index": 0, **choice}]} | ({counted_by: counts[counted_by]} if counted_by else {})

    return event


def call(index, text):
    return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def block(index, kind, **delta):
    return lambda _: {"type": "content_block_delta", "index": index, "delta": {"type": kind, **delta}}


def item(index, kind, text):
    return lambda number: {"type": f"response.{kind}.delta", "output_index": index, "delta": text, "sequence": number}


def ollama(**message):
    return lambda _: {"message": {"role": "assistant", "content": "", **message}, "done": False}


# For each API, from a piece of text to the event with that number.
KINDS = {
    "chat": [
        lambda text: chat(delta={"content": text, "tool_calls": None}),
        lambda text: chat("usage", delta={"content": text}),
        lambda text: chat("timings", delta={"reasoning_content": text}),
        lambda text: chat(delta={"content": "", "reasoning": text, "reasoning_content": text}),
        lambda text: chat(delta=call(0, text)),
        lambda text: chat("usage", delta=call(1, text)),
    ],
    "completions": [lambda text: chat(text=text), lambda text: chat("usage", text=text)],
    "responses": [
        lambda text: item(0, "reasoning_text", text),
        lambda text: item(1, "output_text", text),
        lambda text: item(2, "function_call_arguments", text),
        lambda text: item(3, "function_call_arguments", text),
    ],
    "anthropic": [
        lambda text: block(0, "thinking_delta", thinking=text),
        lambda text: block(1, "text_delta", text=text),
        lambda text: block(2, "input_json_delta", partial_json=text),
        lambda text: block(3, "input_json_delta", partial_json=text),
    ],
    "ollama": [lambda text: ollama(thinking=text), lambda text: ollama(content=text)],
}


def framed(api, event):
    line = json.dumps(event).encode() + b"\n"
    if api == "ollama":
        return line
    return b"event: delta\n" * (api in ("responses", "anthropic")) + b"data: " + line + b"\n"


def read(api, events, quickly, a_read=1):
    """What is known at the end, and how many events the reader was fed."""
    reader, outbox, fed = APIS[api].reader(True), Outbox(), []

    def catch_up():
        if skipped := stream.give_back():
            reader.skip(skipped)

    def feed(chunk, *_):
        fed.append(chunk)
        for chars, running, reasoning in reader.feed(b"".join(chunk.split(b"\r\n")[1::2])):
            outbox.outputs += ROW.pack(7, 1000, chars, running, 0, reasoning)
        if quickly and (form := reader.form()):
            stream.lend(Loan(7, form, 1000, 0, reader.keeps_text))

    socket = SimpleNamespace(reads=0, arrived_us=1000, read_one_packet=lambda: True)
    socket.note_read = lambda *_: None
    stream = Stream(socket, None, feed, catch_up)
    at_once = SimpleNamespace(add=lambda _, *read: feed(*read))
    path = QuickPath(SimpleNamespace(wall_origin_ns=10**9, backlog=at_once), outbox, reader.framing, has_tls=False)
    chunks = [b"%x\r\n%b\r\n" % (len(body), body) for body in (framed(api, event) for event in events)]
    for at in range(0, len(chunks), a_read):
        path.take(Reads([stream], [b"".join(chunks[at : at + a_read])], [1], [10**6]))
    catch_up()
    names = "events answer_events thought_events usage fault finished text tool_calls reasoning"
    return [list(ROW.iter_unpack(outbox.outputs)), *(getattr(reader, name) for name in names.split())], len(fed)


def objects_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [found for each in inner for found in objects_in(each)]


@pytest.mark.parametrize("api", KINDS)
@pytest.mark.parametrize("a_read", [1, 3])
def test_only_the_first_read_of_each_kind_needs_the_reader(api, a_read):
    kinds = [kind for kind in KINDS[api] for _ in range(6)]
    events = [kind(" word")(number) for number, kind in enumerate(kinds, 1)]
    assert read(api, events, quickly=True, a_read=a_read) == (read(api, events, quickly=False)[0], len(KINDS[api]))


@pytest.mark.parametrize("api", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_both_ways_give_the_same(api, seed):
    rng = random.Random(seed)
    for _ in range(60):
        kinds = [kind for kind in rng.choices(KINDS[api], k=3) for _ in range(4)]
        events = [kind(rng.choice(TEXTS))(number) for number, kind in enumerate(kinds, 1)]
        rng.choice(objects_in(events))[rng.choice(FIELDS.split())] = rng.choice(VALUES)
        assert read(api, events, True, 1 + seed)[0] == read(api, events, False, 1 + seed)[0], events
