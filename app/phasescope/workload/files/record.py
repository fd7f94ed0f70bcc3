"""One row of a file, before it has a meaning."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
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


class SkippedRow(Exception):
    """A sound row with nothing to send. Its arguments are what such a row is called, and the reason."""


class Record(Struct, gc=False):
    """It is read by taking keys from it, so that the user can be told of those that nothing took."""

    line: int
    chars: int = 0
    fields: dict[str, Any] = {}  # keys are as `key` spells them
    names: Collection[str] = ()  # the keys as the file spells them
    separator: str = ""  # of a table's cells
    fault: str = ""  # why the row could not be read
    aside: str = ""  # the text of a line that is no data, such as a spreadsheet's total
    taken: set[str] = set()

    @classmethod
    def of(cls, fields: dict[str, Any], line: int = 0, chars: int = 0) -> "Record":
        return cls(line, chars, {key(name): value for name, value in fields.items()}, tuple(fields))

    def find(self, *names: str) -> str:
        """The first of these keys that has a value, or ""."""
        for name in names:
            if key(name) in self.fields and not is_blank(self.fields[key(name)]):
                return name
        return ""

    def peek(self, name: str) -> Any:
        return self.fields.get(key(name)) if name else None

    def take(self, name: str) -> Any:
        self.taken.add(key(name))
        return self.peek(name)

    def untaken(self) -> list[str]:
        if self.fields.keys() <= self.taken:
            return []
        return [name for name in self.names if key(name) not in self.taken and not is_blank(self.fields[key(name)])]

    @property
    def cost(self) -> int:
        """The time and memory that the row takes, in characters."""
        return self.chars + _ROW_OVERHEAD_CHARS


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """Letter case, spaces and punctuation make no difference to a key."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name.strip()


def is_blank(value: Any) -> bool:
    """Tables and data frames fill a missing value with an empty text, a null or NaN."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value in ([], {}) or value != value


def listed(names: Iterable[str]) -> str:
    return plain(", ".join(filter(None, names)), 200) or "none"


def shown(value: object) -> str:
    return f'"{plain(str(value), 60)}"'


def line_records(file: TextIO, parse: Callable[[int, str], Record]) -> Iterator[Record]:
    """A record for each line that is not blank. `parse` takes its number and its text."""
    for number, line in enumerate(lines(file), 1):
        text = line.strip()
        if len(line) >= MAX_ROW_CHARS:
            yield Record(number, fault=TOO_LONG)
        elif MARKDOWN_LINE.fullmatch(text):
            yield Record(number, aside=text)
        elif text:
            yield parse(number, text)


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
