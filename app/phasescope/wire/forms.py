"""The form of an event that only carries an answer on: one more piece of its text, its reasoning or a tool's input.

Nearly every event has the form of the one before it. Each API states its forms as shapes, from which a decoder is made
that refuses any other event. So all the checks on such an event are made in msgspec, and none in Python.

A shape is the JSON itself, with a type in place of each value. A list stands for one with a single item. A field may be
missing if its type takes None, and a field that the shape leaves out may hold anything.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, defstruct
from msgspec.json import Decoder

from phasescope.wire.answer import KeptAnswer
from phasescope.wire.values import MAX_COUNT

TEXT: Any = Annotated[str, Meta(min_length=1)]  # the piece itself
COUNT: Any = Annotated[int, Meta(ge=1, le=MAX_COUNT)]  # the server's running count of tokens
NO_TEXT: Any = Literal[""] | None
NO_ITEMS: Any = tuple[()] | None

_PLACES = range(128)  # each has forms of its own, so their number is bounded

Shape = dict[str, Any]
Keep = Callable[[KeptAnswer, str], object]


class Form(NamedTuple):
    decode: Callable[[bytes], Any]  # raises one of reader.UNREADABLE for an event of another form
    text_of: Callable[[Any], str]
    count_of: Callable[[Any], int] | None
    reasoning: int  # 1 or 0, as in an Output
    keep: Keep | None  # adds the pieces' text to an answer that is kept


def form_of(shape: Shape, keep: Keep | None, reasoning: bool = False) -> Form:
    count_path = next(_paths(shape, COUNT), None)
    count_of = attrgetter(count_path) if count_path else None
    return Form(Decoder(_type_of(shape)).decode, attrgetter(next(_paths(shape, TEXT))), count_of, int(reasoning), keep)


def call_form(shape: Shape, place: int | None) -> Form:
    """Of the input of the tool call at that place."""
    return form_of(shape, lambda kept, text: kept.add_to_call(place, None, None, text))


def exactly(value: object) -> Any:
    """The type that has only this value."""
    return Literal[value]


def is_place(index: object) -> bool:
    """Whether a form can be made for this index of a block or a tool call."""
    return index is None or (type(index) is int and index in _PLACES)


def _type_of(shape: Any) -> Any:
    if isinstance(shape, list):
        return defstruct("List", [("item", _type_of(*shape))], array_like=True, forbid_unknown_fields=True, gc=False)
    if not isinstance(shape, dict):
        return shape
    fields: list[Any] = [(name, _type_of(inner), *_default_of(inner)) for name, inner in shape.items()]
    return defstruct("Object", fields, kw_only=True, gc=False)


def _default_of(shape: Any) -> tuple[None, ...]:
    return (None,) if shape is None or {None, type(None)}.intersection(get_args(shape)) else ()


def _paths(shape: Any, marker: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(shape, list):
        yield from _paths(shape[0], marker, (*path, "item"))
    elif isinstance(shape, dict):
        for name, inner in shape.items():
            yield from _paths(inner, marker, (*path, name))
    elif shape is marker:
        yield ".".join(path)
