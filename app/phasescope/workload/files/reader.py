"""Tells a file's layout from its name and its first lines, and reads its rows lazily."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from phasescope.errors import InputError
from phasescope.text_files import open_text
from phasescope.workload.files.json_rows import json_records
from phasescope.workload.files.record import MAX_ROW_CHARS, TOO_LONG, Record, lines, listed
from phasescope.workload.files.table_rows import Recognise, candidate_headers, find_header, is_data, table_records

_HEAD_CHARS = 2**14
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*"')


class RowFile:
    """A file whose layout is known, so that reading it once more costs next to nothing.

    `recognise` tells a table's header by its keys, and `wanted` says what they should be. With a `text_column`,
    any other file is plain text with that one value a line, unless its header has that column.
    """

    def __init__(self, path: str, recognise: Recognise, wanted: str, text_column: str | None = None) -> None:
        self.path = path
        self._text_column = text_column
        with open_text(path) as file:
            self._head = head = file.read(_HEAD_CHARS).lstrip("\ufeff")
        suffix = Path(path).suffix.lower()
        self._is_json = suffix in _JSON_SUFFIXES or bool(_JSON_START.match(head))
        self._header = None
        if self._is_json:
            return
        if text_column and suffix not in _TABLE_SUFFIXES:
            # A spreadsheet's "Unicode text" is a table with tabs, in a .txt file.
            header = find_header(head, lambda keys: text_column in keys)
            if header and (header.separator == "\t" or header == next(candidate_headers(head))):
                self._header = header
            return
        self._header = find_header(head, recognise)
        if text_column and self._header and is_data(self._header, head):
            self._header = None
        likeliest = max(candidate_headers(head), key=lambda header: header.filled, default=None)
        if likeliest and not self._header:
            raise self.error(likeliest.line, f"found the columns {listed(likeliest.names)}. {wanted}")

    def __iter__(self) -> Iterator[Record]:
        with open_text(self.path) as file:
            if self._is_json:
                yield from json_records(file, self._head)
            elif self._header:
                yield from table_records(file, self._header)
            elif self._text_column:
                yield from _text_records(file, self._text_column)

    def error(self, line: int, fault: str) -> InputError:
        return InputError(self.located(line, fault))

    def located(self, line: int, fault: str) -> str:
        return f"{self.path}, line {line}: {fault}."


def _text_records(file: TextIO, column: str) -> Iterator[Record]:
    for number, line in enumerate(lines(file), 1):
        if len(line) >= MAX_ROW_CHARS:
            yield Record(number, fault=TOO_LONG)
        elif line.strip():
            yield Record(number, len(line), {column: line.strip()})
