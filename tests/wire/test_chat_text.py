"""The quick reading of plain text agrees with the reader wherever it accepts an event."""

import json
import random

import pytest

from phasescope.wire.apis import APIS
from phasescope.wire.reader import UNREADABLE
from tests.wire.fuzzing import VALUES
from tests.wire.streams import DONE, chunk, data

DELTA_FIELDS = ("content", "role", "reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "thinking")
DELTA_FIELDS += ("tool_calls", "function_call")


def random_event(rng, number):
    delta = {"content": rng.choice([" word", "Süß 🦊", "\n"])}
    choice = {"index": 0, "delta": delta} if rng.random() < 0.8 else {"text": "word"}
    counts = [{}, {"usage": {"prompt_tokens": 9, "completion_tokens": number}}, {"timings": {"predicted_n": number}}]
    event = {"choices": [choice], **rng.choice(counts)}
    if rng.random() < 0.3:
        part, fields = rng.choice(
            [
                (delta, DELTA_FIELDS),
                (choice, ("index", "finish_reason", "usage", "delta")),
                (event, ("usage", "timings", "metrics", "error", "message", "choices")),
            ]
        )
        part[rng.choice(fields)] = rng.choice(VALUES)
    return json.dumps(event).encode()


def read(events, quickly):
    api = APIS["chat"]
    reader = api.reader(False)
    outputs = list(reader.feed(chunk(content="Hi")))
    for event in events:
        try:
            if not (quickly and reader.is_in_plain_text):
                raise ValueError
            chars, running = api.plain_text(event)
        except UNREADABLE:
            outputs += reader.feed(b"data: " + event + b"\n\n")
        else:
            outputs.append((chars, running, 0))
            reader.skip(1, event if running else None)
    outputs += reader.feed(chunk("length") + DONE)
    return outputs, reader.events, reader.usage, reader.fault


@pytest.mark.parametrize("seed", range(4))
def test_both_ways_give_the_same(seed):
    rng = random.Random(seed)
    for _ in range(300):
        events = [random_event(rng, number) for number in range(2, 8)]
        assert read(events, quickly=True) == read(events, quickly=False), events


def test_a_usual_chunk_is_accepted():
    event = data({"id": "a", "choices": [{"index": 0, "delta": {"content": "ab", "tool_calls": None}}], "usage": None})
    assert APIS["chat"].plain_text(event.removeprefix(b"data:")) == (2, 0)
