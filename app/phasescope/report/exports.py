"""Results for other programs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

import msgspec

from phasescope.analysis.figures.rows import RequestRow
from phasescope.display import plain

_ROWS_AT_ONCE = 2048
_NEEDS_QUOTES = re.compile('[,"\\r\\n]')
# A spreadsheet may also start a cell after a semicolon, where that is its separator.
_FORMULA_START = re.compile(r'(^|;)(?=[ "]*[-=+@＝＋－＠])')


def json_text(result: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(result), indent=2).decode() + "\n"


def csv_pieces(rows: Iterable[RequestRow]) -> Iterator[str]:
    """In pieces, since a long run has millions of rows."""
    yield ",".join(RequestRow.__struct_encode_fields__) + "\n"
    remaining = iter(rows)
    while some := list(islice(remaining, _ROWS_AT_ONCE)):
        columns = map(_cells, zip(*map(msgspec.structs.astuple, some), strict=True))
        yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def _cells(column: Sequence[object]) -> list[str]:
    """A column is of one type, so that is looked at only once."""
    if isinstance(next((value for value in column if value is not None), ""), str | bool):
        return list(map(_word, column))
    return ["" if value is None else repr(value) for value in column]


@lru_cache(maxsize=1024)
def _word(value: str | bool | None) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    text = _FORMULA_START.sub(r"\1'", plain(value or ""))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
