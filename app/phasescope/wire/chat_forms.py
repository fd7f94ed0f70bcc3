"""The forms of a chunk of chat or completions. `counted_by` is the field that has its running count of tokens."""

from functools import cache
from typing import Literal

from phasescope.wire.answer import KeptAnswer
from phasescope.wire.forms import COUNT, NO_ITEMS, NO_TEXT, TEXT, Form, Shape, call_form, exactly, form_of

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")

CountedBy = Literal["usage", "timings", None]

_COUNTS: dict[CountedBy, Shape] = {
    None: {},
    "usage": {"usage": {"completion_tokens": COUNT}},
    "timings": {"timings": {"predicted_n": COUNT}},
}
_EMPTY_DELTA = {
    **dict.fromkeys(("content", "refusal", *REASONING_FIELDS), NO_TEXT),
    **dict.fromkeys(("reasoning_details", "tool_calls"), NO_ITEMS),
    "function_call": None,
}


def _chunk(choice: Shape, counted_by: CountedBy) -> Shape:
    only_choice = {"index": Literal[0] | None, "text": NO_TEXT, "finish_reason": NO_TEXT, "usage": None} | choice
    nothing_else = dict.fromkeys(("usage", "timings", "metrics", "error", "message"))
    return {"choices": [only_choice], **nothing_else, **_COUNTS[counted_by]}


@cache
def completion_form(counted_by: CountedBy) -> Form:
    return form_of(_chunk({"text": TEXT, "delta": None}, counted_by), KeptAnswer.add_text)


@cache
def content_form(counted_by: CountedBy) -> Form:
    return form_of(_chunk({"delta": _EMPTY_DELTA | {"content": TEXT}}, counted_by), KeptAnswer.add_text)


@cache
def reasoning_form(names: tuple[str, ...], counted_by: CountedBy) -> Form:
    """Some servers send the same reasoning under two names."""

    def keep(kept: KeptAnswer, text: str) -> None:
        for name in names:
            kept.add_reasoning(name, text)

    shape = _chunk({"delta": _EMPTY_DELTA | dict.fromkeys(names, TEXT)}, counted_by)
    return form_of(shape, keep, reasoning=True)


@cache
def arguments_form(place: int | None, counted_by: CountedBy) -> Form:
    function = {"name": NO_TEXT, "arguments": TEXT}
    call = {"index": exactly(place), "id": NO_TEXT, "function": function, "extra_content": None}
    return call_form(_chunk({"delta": _EMPTY_DELTA | {"tool_calls": [call]}}, counted_by), place)
