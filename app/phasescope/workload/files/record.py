"""One row of a file, before it has a meaning."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, TextIO

from msgspec import Struct

from phasescope.display import plain

MAX_ROW_CHARS = 2**24
TOO_LONG = f"the row is over the limit of {MAX_ROW_CHARS:,} characters. Shorten or remove it"

# A fence around pasted text, or a rule such as the one under a table's header.
MARKDOWN_LINE = re.compile(r"[ \t]*+(?:(?:`{3,}+|~{3,}+) ?[\w.+-]*+|[|: ]*+-{3}[-|: ]*+)[ \t]*+")

_ROW_OVERHEAD_CHARS = 100


class BadRow(Exception):
    """The message names the cause and the fix; whoever catches it adds the file and the line."""


class Record(Struct, gc=False):
    line: int
    chars: int = 0
    fields: dict[str, Any] = {}  # keys are as `key` spells them
    names: Collection[str] = ()  # the keys as the file spells them
    separator: str = ""  # of a table's cells
    fault: str = ""  # why the row could not be read
    aside: str = ""  # the text of a line that is no data, such as a spreadsheet's total

    @property
    def cost(self) -> int:
        """The time and memory that the row takes, in characters."""
        return self.chars + _ROW_OVERHEAD_CHARS


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """Letter case, spaces and punctuation make no difference to a key."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name.strip()


def by_key(fields: dict[str, Any]) -> dict[str, Any]:
    return {key(name): value for name, value in fields.items()}


def is_blank(value: Any) -> bool:
    """Tables and data frames fill a missing value with an empty text, a null or NaN."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value in ([], {}) or value != value


def listed(names: Iterable[str]) -> str:
    return plain(", ".join(filter(None, names)), 200) or "none"


def shown(value: object) -> str:
    return f'"{plain(str(value), 60)}"'


def lines(file: TextIO) -> Iterator[str]:
    """Each line, in bounded memory: one over the limit comes cut to MAX_ROW_CHARS."""
    while line := file.readline(MAX_ROW_CHARS):
        # Files that were joined keep their byte-order marks, and old DOS tools end a file with Ctrl-Z.
        if len(line) < MAX_ROW_CHARS:
            yield line.lstrip("\ufeff").rstrip("\x1a")
            continue
        yield line
        while line and not line.endswith("\n"):
            line = file.readline(2**16)
