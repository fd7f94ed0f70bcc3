"""A chunk of chat or completions that is one piece of text and nothing else. The decoder's types refuse any other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.json import Decoder

from phasescope.wire.values import MAX_COUNT

_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
_NoText = Literal[""] | None


class _Delta(Struct, gc=False):
    content: _Text
    reasoning: _NoText = None
    reasoning_content: _NoText = None
    reasoning_details: tuple[()] | None = None
    reasoning_text: _NoText = None
    thinking: _NoText = None
    tool_calls: tuple[()] | None = None
    function_call: None = None


class _Choice(Struct, gc=False):
    index: Literal[0] = 0
    delta: _Delta | None = None
    text: _Text | None = None
    finish_reason: _NoText = None
    usage: None = None


class _Usage(Struct, gc=False):
    completion_tokens: _Count


class _Timings(Struct, gc=False):
    predicted_n: _Count


class _Chunk(Struct, gc=False):
    choices: tuple[_Choice]
    usage: _Usage | None = None
    timings: _Timings | None = None
    metrics: None = None
    error: None = None
    message: None = None


_decode = Decoder(_Chunk).decode


def plain_text(event: bytes) -> tuple[int, int]:
    chunk = _decode(event)
    (choice,) = chunk.choices
    delta = choice.delta
    text = choice.text if delta is None else delta.content
    if text is None or "<" in text:
        raise ValueError("no text, or what may be a tag around reasoning")
    if chunk.usage is not None:
        return len(text), chunk.usage.completion_tokens
    if chunk.timings is not None:
        return len(text), chunk.timings.predicted_n
    return len(text), 0
