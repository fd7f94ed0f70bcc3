"""Walks JSON of any size a value at a time, so that a file's long lists never have to be in memory.

The standard library's decoder does the parsing. Streaming parsers refuse the NaN and Infinity that Python programs
write into their results, and are several times slower on long lists of numbers.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

# The gaps of an answer of 300,000 tokens fit. Decoded, the worst text of this length takes under 200 MB.
MAX_VALUE_CHARS = 2**23
MAX_CHARS = 4 * 2**30
_READ_CHARS = 2**20
_NUMBER_CHARS = 64  # a value this near the end of the buffer may be a number that goes on
_MAX_KEYS = 10_000  # of one object; results have under 200

_NOT_BLANK = re.compile(r"[^ \t\r\n\ufeff\x1a]")  # joined files keep their byte-order marks
_LAST_WORD = re.compile(r"[\w.+\\-]{0,10}\s*")  # what is left of a number or of `true` where a file was cut
_DECODER = json.JSONDecoder(parse_constant={"NaN": None, "Infinity": float("inf"), "-Infinity": None}.get)


class BadJson(Exception):
    """The message completes a sentence that begins with the file's name."""


class JsonStream:
    """Each of `value`, `skip`, `names` and `items` consumes the next value. NaN reads as None."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._buffer = ""
        self._at = 0
        self._chars_read = 0
        self._lines_dropped = 0

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            found = _NOT_BLANK.search(self._buffer, self._at)
            if found:
                self._at = found.start()
                return found.group()
            self._at = len(self._buffer)
            if not self._read_more():
                return ""

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                at = len(self._buffer) if error.msg.startswith("Unterminated") else error.pos
                if at <= len(self._buffer) - _NUMBER_CHARS or not self._read_more():
                    raise self._invalid(at) from None
            except (ValueError, RecursionError):  # an integer of thousands of digits, or endless nesting
                raise self._invalid(self._at) from None
            else:
                if end <= len(self._buffer) - _NUMBER_CHARS or not self._read_more():
                    self._at = end
                    return value

    def skip(self) -> None:
        """A list, or an object of lists, may be of any size."""
        if self.peek() != "{":
            self._skip_list_or_value()
            return
        for _ in self.names():
            self._skip_list_or_value()

    def names(self) -> Iterator[str]:
        """Of an object. After each, the caller consumes its value."""
        for index in self._members("{", "}"):
            if self.peek() != '"':
                raise self._invalid(self._at)
            if index >= _MAX_KEYS:
                raise BadJson(f"has an object with over {_MAX_KEYS:,} keys, which no load tester writes")
            key = self.value()
            self._expect(":")
            yield key

    def items(self) -> Iterator[int]:
        """The indexes of a list. After each, the caller consumes the item."""
        return self._members("[", "]")

    def documents(self) -> Iterator[None]:
        """Objects that follow one another, as in JSON Lines, or that stand in a list. The caller consumes each."""
        while self.peek():
            if self.peek() == "[":
                yield from (None for _ in self.items())
            else:
                yield None

    @property
    def position(self) -> int:
        return self._chars_read - len(self._buffer) + self._at

    def _skip_list_or_value(self) -> None:
        if self.peek() != "[":
            self.value()
            return
        for _ in self.items():
            self.value()

    def _members(self, opening: str, closing: str) -> Iterator[int]:
        self._expect(opening)
        index = 0
        while self.peek() != closing:
            if index:
                self._expect(",")
            yield index
            index += 1
        self._at += 1

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise self._invalid(self._at)
        self._at += 1

    def _read_more(self) -> bool:
        """Keeps the value under way, and at least doubles it so that a long one is parsed only a few times."""
        kept = len(self._buffer) - self._at
        if kept >= MAX_VALUE_CHARS:
            raise BadJson(f"has a value that is over the limit of {MAX_VALUE_CHARS:,} characters")
        text = self._file.read(min(max(_READ_CHARS, kept), MAX_VALUE_CHARS - kept))
        if not text:
            return False
        self._chars_read += len(text)
        if self._chars_read > MAX_CHARS:
            raise BadJson(f"unpacks to over the limit of {MAX_CHARS // 2**30} GiB")
        self._lines_dropped += self._buffer.count("\n", 0, self._at)
        self._buffer = self._buffer[self._at :] + text
        self._at = 0
        return True

    def _invalid(self, at: int) -> BadJson:
        if _LAST_WORD.fullmatch(self._buffer, at) and not self._file.read(1):
            return BadJson("is cut off before the end of its JSON. Copy it again, or wait for its run to end")
        near = self._buffer[at : at + 20]
        line = 1 + self._lines_dropped + self._buffer.count("\n", 0, at)
        return BadJson(f"is not valid JSON at line {line:,}, near {near!a}. Give it as it was saved")
