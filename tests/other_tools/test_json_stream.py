import io
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.other_tools.json_stream import BadJson, JsonStream

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=90)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner), max_leaves=12
)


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


@settings(derandomize=True, deadline=None, max_examples=60)
@given(VALUES, st.sampled_from([None, 2]))
def test_walking_gives_what_loading_gives(value, indent):
    assert walked(JsonStream(Trickle(json.dumps(value, indent=indent)))) == value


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
