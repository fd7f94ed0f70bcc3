"""Results for other programs."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

import msgspec

from phasescope.analysis.figures.rows import RequestRow
from phasescope.display import plain

_ROWS_AT_ONCE = 2048
# A spreadsheet may also start a cell after a semicolon, where that is its separator.
_FORMULA_START = re.compile(r'(^|;)(?=[ "]*[-=+@＝＋－＠])')


def json_text(result: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(result), indent=2).decode() + "\n"


def csv_pieces(rows: Iterable[RequestRow]) -> Iterator[str]:
    """In pieces, since a long run has millions of rows."""
    yield ",".join(RequestRow.__struct_encode_fields__) + "\n"
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        piece = io.StringIO()
        csv.writer(piece, lineterminator="\n").writerows(map(_cell, msgspec.structs.astuple(row)) for row in some)
        yield piece.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return _inert(value) if isinstance(value, str) else value


@lru_cache(maxsize=256)
def _inert(text: str) -> str:
    return _FORMULA_START.sub(r"\1'", plain(text))
