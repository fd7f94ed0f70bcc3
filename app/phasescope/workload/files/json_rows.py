"""Rows from JSON Lines, or from one JSON array of any size."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import msgspec

from phasescope.workload.files.record import MARKDOWN_LINE, MAX_ROW_CHARS, TOO_LONG, Record, by_key, lines, shown

_CHUNK_CHARS = 2**16
_BETWEEN_ROWS = re.compile(r"(?:[\s,\ufeff\x1a]++|```\w*+(?=\s)|```\Z)*+")  # with Markdown's fences
_LONGEST_ATOM = 16  # a number, a literal or an escape that the end of a chunk may have cut
_DECODER = json.JSONDecoder()


def json_records(file: TextIO, head: str) -> Iterator[Record]:
    if _is_json_lines(head):
        return _one_a_line(file)
    return _streamed(file, in_array=head.lstrip().startswith("["))


def _is_json_lines(head: str) -> bool:
    first, _, rest = head.strip().partition("\n")
    if not first.startswith("["):
        return not (first.startswith("{") and rest.startswith((" ", "\t", '"')) and not first.rstrip().endswith("}"))
    return first.rstrip().endswith("]") and rest.lstrip().startswith("[") and not first.startswith("[[")


def _record(line: int, chars: int, value: Any) -> Record:
    if isinstance(value, str):
        value = {"prompt": value}
    elif isinstance(value, list):
        value = {"messages": value}
    elif not isinstance(value, dict):
        return Record(line, fault=f"found {shown(json.dumps(value))} in place of a JSON object. Fix or remove the row")
    return Record(line, chars, by_key(value), tuple(value))


def _not_json(line: int, error: Exception, where: str = "") -> Record:
    reason = "too deep or too large"
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg.removesuffix(" at")
    return Record(line, fault=f"this is not valid JSON ({reason}{where}). Fix or remove the row")


def _one_a_line(file: TextIO) -> Iterator[Record]:
    for number, line in enumerate(lines(file), 1):
        if len(line) >= MAX_ROW_CHARS:
            yield Record(number, fault=TOO_LONG)
            continue
        text = line.strip().removesuffix(",")
        if MARKDOWN_LINE.fullmatch(text):
            yield Record(number, aside=text)
        elif text:
            try:
                yield _record(number, len(text), _decode(text))
            except (ValueError, RecursionError) as error:
                yield _not_json(number, error)


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Slower, but it takes the NaN that pandas writes and explains a fault better.
        return json.loads(text)


def _streamed(file: TextIO, in_array: bool) -> Iterator[Record]:
    """Values that may span lines or share one. Nothing marks the next row after a fault, so that ends the file.

    `text` is a buffer, and `at` the place in it. A value that fails to parse near the buffer's end may only be
    cut, so the buffer grows and the value is tried again.
    """
    text = ""
    at = 0
    line = 1
    file_ended = False
    array_is_open = False
    while True:
        between = _BETWEEN_ROWS.match(text, at)
        assert between
        line += text.count("\n", at, between.end())
        at = between.end()
        if at < len(text):
            bracket = "]" if array_is_open else "["
            if in_array and text[at] == bracket:
                at += 1
                array_is_open = not array_is_open
                continue
            try:
                value, end = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                if file_ended or not _may_be_cut(error, text):
                    inside = text.count("\n", at, getattr(error, "pos", at))
                    yield _not_json(line + inside, error, ", so nothing after it can be read")
                    return
            else:
                yield _record(line, end - at, value)
                line += text.count("\n", at, end)
                at = end
                continue
        elif file_ended:
            if array_is_open:
                yield Record(line, fault="the JSON array never closes, so the file may be cut off. End it with ]")
            return
        if len(text) - at >= MAX_ROW_CHARS:
            yield Record(line, fault=TOO_LONG)
            return
        # Doubling keeps the work on a long row linear.
        more = file.read(max(_CHUNK_CHARS, len(text) - at))
        text = text[at:] + more
        at = 0
        file_ended = not more


def _may_be_cut(error: Exception, text: str) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated string") or error.pos > len(text) - _LONGEST_ATOM
    )
