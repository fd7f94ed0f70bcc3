"""Tells a file's layout from its name and its first lines, and reads its rows lazily."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO, TypeVar

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.text_files import is_certain, open_text
from phasescope.workload.files.json_rows import json_records
from phasescope.workload.files.parquet_rows import is_parquet, parquet_records
from phasescope.workload.files.record import MARKDOWN_LINE, BadRow, Record, SkippedRow, line_records, listed, shown
from phasescope.workload.files.skips import Skips
from phasescope.workload.files.table_rows import (
    Header,
    Recognise,
    candidate_headers,
    find_header,
    is_data,
    table_records,
    widest_header,
)

T = TypeVar("T")

_HEAD_CHARS = 2**14
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*"')
_BEYOND_ASCII = re.compile(r"[\w ]{0,12}[^\0-\x7f].{0,40}")

Wanted = str | Callable[[Sequence[str]], str]  # advice, or a function of the columns found that gives it


class RowFile:
    """A file whose layout is known, so that reading it once more costs next to nothing.

    `recognise` tells a table's header by its keys, and `wanted` says what they should be. With a `text_column`,
    any other file is plain text with that one value a line, unless its header has that column.
    """

    def __init__(
        self, path: str, recognise: Recognise, wanted: Wanted, text_column: str | None = None, encoding: str = ""
    ) -> None:
        self.path = path
        self.notes: list[str] = []  # how it was read, where the user may not expect that
        self.cost_read = 0  # in this pass through the file
        self._name = plain(Path(path).name)
        self._has_asides = False
        self._text_column = text_column
        self._header: Header | None = None
        self._is_parquet = is_parquet(path)
        if self._is_parquet:
            return
        with open_text(path, encoding) as file:
            self._encoding = file.encoding
            head = file.read(_HEAD_CHARS).lstrip("\ufeff")
        if not is_certain(self._encoding):
            if "\0" in head:
                raise InputError(f"{path} is not text in {self._encoding}. Name its --encoding, or save it as UTF-8.")
            self._note_encoding(head)
        self._head = "\n".join("" if MARKDOWN_LINE.fullmatch(line) else line for line in head.split("\n"))
        suffix = Path(path.lower().removesuffix(".gz")).suffix
        self._is_json = suffix in _JSON_SUFFIXES or bool(_JSON_START.match(self._head))
        if self._is_json:
            return
        if text_column and suffix not in _TABLE_SUFFIXES:
            self._header = self._header_in_text_file(text_column)
        else:
            self._header = self._table_header(recognise, wanted)

    def _note_encoding(self, head: str) -> None:
        note = f"{self._name} is read as {self._encoding}"
        if excerpt := _BEYOND_ASCII.search(head):
            note += f", as in {shown(excerpt[0])}"
        self.notes.append(f"{note}. If that is wrong, name its encoding with --encoding.")

    def _note_aside(self, record: Record) -> None:
        if not self._has_asides:
            self._has_asides = True
            aside = f"{self._name}, line {record.line}: {shown(record.aside)}"
            self.notes.append(f"{aside} is left out, like any other row that is a total or Markdown.")

    def _header_in_text_file(self, column: str) -> Header | None:
        """A spreadsheet's "Unicode text" is a table with tabs, in a .txt file."""
        header = find_header(self._head, lambda keys: column in keys)
        if header and (header.separator == "\t" or header == next(candidate_headers(self._head))):
            return header
        return None

    def _table_header(self, recognise: Recognise, wanted: Wanted) -> Header | None:
        header = find_header(self._head, recognise)
        if header and not (self._text_column and is_data(header, self._head)):
            return header
        likeliest = widest_header(self._head)
        if likeliest is None:
            return None
        advice = wanted if isinstance(wanted, str) else wanted(likeliest.names)
        raise InputError(self.located(likeliest.line, f"found the columns {listed(likeliest.names)}. {advice}"))

    def parsed(
        self, parse: Callable[[Record], T], skips: Skips, split: Callable[[Record], list[Record]] = lambda row: [row]
    ) -> Iterator[tuple[Record, T]]:
        """Each row that can be used, with its meaning. `split` gives the rows that one record stands for."""
        self.cost_read = 0
        for whole in self._records():
            if whole.aside:
                self._note_aside(whole)
                continue
            self.cost_read += whole.cost
            for record in split(whole):
                try:
                    if record.fault:
                        raise BadRow(record.fault)
                    meaning = parse(record)
                except BadRow as fault:
                    skips.faulty(self.located(record.line, str(fault)))
                except SkippedRow as skipped:
                    noun, reason = skipped.args
                    skips.add(noun, self.located(record.line, reason))
                else:
                    yield record, meaning

    def _records(self) -> Iterator[Record]:
        if self._is_parquet:
            yield from parquet_records(self.path)
            return
        record = Record(0)
        try:
            with open_text(self.path, self._encoding) as file:
                for record in self._records_in(file):
                    yield record
        except InputError as damage:  # to a gzip file or its encoding. The earlier rows are still good.
            cause = str(damage).replace(self.path, "this").rstrip(".")
            yield Record(record.line + 1, fault=f"the rest cannot be read, since {cause}")

    def _records_in(self, file: TextIO) -> Iterator[Record]:
        if self._is_json:
            return json_records(file, self._head)
        if self._header:
            return table_records(file, self._header)
        if column := self._text_column:
            return line_records(file, lambda line, text: Record(line, len(text), {column: text}))
        return iter(())

    def located(self, line: int, fault: str) -> str:
        place = "row" if self._is_parquet else "line"
        return f"{self.path}, {place} {line}: {fault}."
