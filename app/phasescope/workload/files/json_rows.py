"""Rows from JSON Lines, or from one JSON array of any size."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, TextIO

import msgspec

from phasescope.workload.files.json_stream import BadJson, JsonStream, ValueTooLong
from phasescope.workload.files.record import MAX_ROW_CHARS, TOO_LONG, Record, line_records, shown

_ARRAY_START = re.compile(r"\[")
_ARRAY_END = re.compile(r"\]")
_BETWEEN_ROWS = re.compile(r"[,\s]|```\w*")  # with Markdown's fences


def json_records(file: TextIO, head: str) -> Iterator[Record]:
    if _is_json_lines(head):
        return line_records(file, _from_line)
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
    return Record.of(value, line, chars)


def _from_line(line: int, text: str) -> Record:
    if text == ",":  # between two rows that were cut out of an array
        return Record(line, aside=text)
    try:
        return _record(line, len(text), _decode(text.removesuffix(",")))
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
    except (ValueError, RecursionError):
        reason = "too deep or too large"
    return Record(line, fault=f"this is not valid JSON ({reason}). Fix or remove the row")


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Slower, but it takes the NaN that pandas writes and explains a fault better.
        return json.loads(text)


def _streamed(file: TextIO, in_array: bool) -> Iterator[Record]:
    """Values that may span lines or share one. Nothing marks the next row after a fault, so that ends the file."""
    stream = JsonStream(file, MAX_ROW_CHARS, max_chars=math.inf)
    array_is_open = False
    try:
        while stream.peek():
            if in_array and stream.skip_text(_ARRAY_END if array_is_open else _ARRAY_START):
                array_is_open = not array_is_open
            elif not stream.skip_text(_BETWEEN_ROWS):
                line, start = stream.line, stream.position
                value = stream.value()
                yield _record(line, stream.position - start, value)
    except ValueTooLong:
        yield Record(stream.line, fault=TOO_LONG)
    except BadJson:
        yield Record(
            stream.line, fault="this is not valid JSON, so nothing after it can be read. Fix or remove the row"
        )
    else:
        if array_is_open:
            yield Record(stream.line, fault="the JSON array never closes, so the file may be cut off. End it with ]")
