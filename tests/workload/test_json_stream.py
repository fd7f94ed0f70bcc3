import io
import json
import math
import random

import pytest

from phasescope.workload.files.json_stream import BadJson, JsonStream


def random_value(rng, depth=3):
    if depth and rng.random() < 0.7:
        members = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
        return rng.choice([members, {f"é{index}": member for index, member in enumerate(members)}])
    return rng.choice([None, True, rng.randrange(10**12), rng.random() ** 40, '"]\\\n😀' * rng.randrange(30)])


class Trickle(io.StringIO):
    """Gives a few characters at a time, so that the buffer ends inside every kind of value."""

    def read(self, size):
        return super().read(min(size, 7))


def walked(stream):
    if stream.peek() == "{":
        return {name: walked(stream) for name in stream.names()}
    if stream.peek() == "[":
        return [stream.value() for _ in stream.items()]
    return stream.value()


def test_walking_gives_what_loading_gives():
    for seed in range(40):
        value = random_value(random.Random(seed))
        assert walked(JsonStream(Trickle(json.dumps(value, indent=seed % 2 or None)))) == value


def test_text_that_ends_anywhere_is_called_cut_off():
    text = '{"a": [1.5e-3, true, null, "x\\u00e9, ]"], "b": {"c": -Infinity}}'
    for length in range(1, len(text)):
        with pytest.raises(BadJson, match="cut off"):
            walked(JsonStream(io.StringIO(text[:length])))


def test_pythons_own_constants():
    assert walked(JsonStream(io.StringIO("[NaN, Infinity]"))) == [None, math.inf]


def test_a_fault_names_its_line():
    with pytest.raises(BadJson, match="at line 3, near 'oops"):
        walked(JsonStream(Trickle('{\n"a": 1,\n"b": oops, "c": 2}')))
