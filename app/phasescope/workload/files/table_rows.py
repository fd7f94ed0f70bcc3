"""Rows from CSV with any usual separator, below any title lines."""

import csv
import re
from collections.abc import Callable, Iterator, Set
from itertools import islice, zip_longest
from typing import NamedTuple, TextIO

from phasescope.workload.files.record import MARKDOWN_LINE, MAX_ROW_CHARS, Record, key, lines, listed

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a table of one column, a comma is part of the text
_TITLE_LINES = 50
_FENCE = "```"
_LETTER = re.compile(r"[^\W\d_]")
_LONGEST_LABEL = 20
_TOTAL_LABELS = {  # as `key` spells them
    *("total", "totals", "subtotal", "grandtotal", "sum", "average", "mean", "avg"),
    *("summe", "gesamt", "gesamtergebnis", "totalgénéral", "totale", "итого", "всего", "合计", "总计", "合計", "합계"),
}

Recognise = Callable[[Set[str]], bool]


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    spaced: bool  # a space follows each separator

    @property
    def filled(self) -> int:
        return sum(bool(name.strip()) for name in self.names)


def candidate_headers(head: str) -> Iterator[Header]:
    """Each of the first lines, split at the separator that gives the most cells."""
    for number, line in enumerate(head.split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in _SEPARATORS}
        separator, names = max(splits.items(), key=lambda split: len(split[1]))
        spaced = separator + " " in line
        if len(names) == 1:
            separator = _NO_SEPARATOR
        if any(name.strip() for name in names):
            yield Header(number, separator, names, spaced)


def find_header(head: str, recognise: Recognise) -> Header | None:
    for header in candidate_headers(head):
        if recognise({key(name) for name in header.names}):
            return header
    return None


def widest_header(head: str) -> Header | None:
    """The likeliest, where none is recognised."""
    return max(candidate_headers(head), key=lambda header: header.filled, default=None)


def is_data(header: Header, head: str) -> bool:
    """Whether a line as full as this one comes first, so that this is a row with a cell such as "question"."""
    first = next(other for other in candidate_headers(head) if other.filled == header.filled)
    return header.filled > 1 and first != header


def table_records(file: TextIO, header: Header) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_CHARS - 1)
    text_lines = lines(file)
    is_fenced = sum(title.startswith(_FENCE) for title in islice(text_lines, header.line)) > 0
    is_prose = False  # after the fence around a pasted table has closed
    reader = csv.reader(text_lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True)
    keys = [key(name) for name in header.names]
    twice = [(keys.index(name), column) for column, name in enumerate(keys) if name and keys.index(name) != column]
    width = max(column for column, name in enumerate(keys, 1) if name)
    while True:
        line = header.line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield Record(line, fault=f'this is not valid CSV ({error}). Quote the whole cell, and write " in it as ""')
            continue
        text = "".join(cells)
        if not text.strip() or (cells[0].strip() == header.names[0].strip() and list(map(key, cells)) == keys):
            continue  # a blank row, or the header again where two files were joined
        is_markdown = MARKDOWN_LINE.fullmatch(text)
        if is_fenced and is_markdown and text.startswith(_FENCE):
            is_prose = not is_prose
        if is_markdown or is_prose or _is_total(cells):
            yield Record(line, aside=next(filter(str.strip, cells)))
        elif len(cells) > width and "".join(cells[width:]).strip():
            fault = f"there are more cells than columns ({listed(header.names)}). Quote a cell that holds the separator"
            yield Record(line, fault=fault)
        elif twice and any(cells[a : a + 1] != cells[b : b + 1] for a, b in twice):
            yield Record(line, fault=f"two columns have one name ({listed(header.names)}). Rename one of them")
        else:
            yield Record(line, len(text), dict(zip_longest(keys, cells, fillvalue="")), header.names, header.separator)


def _is_total(cells: list[str]) -> bool:
    """A label such as "Total", with nothing but numbers beside it."""
    worded = [cell for cell in cells if _LETTER.search(cell)]
    return len(worded) == 1 and len(worded[0]) <= _LONGEST_LABEL and key(worded[0]) in _TOTAL_LABELS
