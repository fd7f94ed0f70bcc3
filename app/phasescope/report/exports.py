"""Results for other programs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from phasescope.analysis.figures.rows import RequestRow
from phasescope.display import plain

_ROWS_AT_ONCE = 2048
_NEEDS_QUOTES = re.compile('[,"\\r\\n]')
# A spreadsheet may also start a cell after a semicolon, where that is its separator.
_FORMULA_START = re.compile(r'(^|;)(?=[ "]*[-=+@＝＋－＠])')
_EMPTY = msgspec.Raw(b"")
_encode = msgspec.json.Encoder().encode


def json_text(result: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(result), indent=2).decode() + "\n"


def csv_pieces(rows: Iterable[RequestRow]) -> Iterator[str]:
    """In pieces, since a long run has millions of rows."""
    yield ",".join(RequestRow.__struct_encode_fields__) + "\n"
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        columns = map(_cells, zip(*map(msgspec.structs.astuple, some), strict=True))
        yield b"".join([_encode(row)[1:-1] + b"\n" for row in zip(*columns, strict=True)]).decode()


def _cells(column: Sequence[Any]) -> Sequence[Any]:
    """Such that a row, as a JSON array, is a line of CSV in brackets. msgspec is the quickest to write numbers."""
    if isinstance(next((value for value in column if value is not None), ""), str):
        return list(map(_text_cell, column))
    return [_EMPTY if value is None else value for value in column] if None in column else column


@lru_cache(maxsize=1024)
def _text_cell(value: str | None) -> msgspec.Raw:
    text = _FORMULA_START.sub(r"\1'", plain(value or ""))
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return msgspec.Raw(text.encode(errors="replace"))
