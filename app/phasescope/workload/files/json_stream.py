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
_READ_CHARS = 2**16
_NUMBER_CHARS = 64  # a value this near the end of the buffer may be a number that goes on
_MAX_KEYS = 10_000  # of one object; results have under 200

_NOT_BLANK = re.compile(r"[^ \t\r\n\ufeff\x1a]")  # joined files keep their byte-order marks
_LAST_WORD = re.compile(r"[\w.+\\-]{0,10}\s*")  # what is left of a number or of `true` where a file was cut
_DECODER = json.JSONDecoder(parse_constant={"NaN": None, "Infinity": float("inf"), "-Infinity": None}.get)


class BadJson(Exception):
    """The message completes a sentence that begins with the file's name."""


class ValueTooLong(BadJson):
    pass


class JsonStream:
    """Each of `value`, `skip`, `names` and `items` consumes the next value. NaN reads as None."""

    def __init__(self, file: TextIO, max_value_chars: int = MAX_VALUE_CHARS, max_chars: float = MAX_CHARS) -> None:
        self._file = file
        self._max_value_chars = max_value_chars
        self._max_chars = max_chars
        self._buffer = ""
        self._at = 0
        self._chars_read = 0
        self._line = 1
        self._line_counted_to = 0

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

    def skip_text(self, pattern: re.Pattern[str]) -> bool:
        """Consumes a short text that is no value, if it comes next."""
        self.peek()
        while len(self._buffer) - self._at < _NUMBER_CHARS and self._read_more():
            pass
        found = pattern.match(self._buffer, self._at)
        if found:
            self._at = found.end()
        return bool(found)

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

    @property
    def line(self) -> int:
        """Of the next character; after a BadJson, of the fault."""
        self._line += self._buffer.count("\n", self._line_counted_to, self._at)
        self._line_counted_to = self._at
        return self._line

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
        if kept >= self._max_value_chars:
            raise ValueTooLong(f"has a value that is over the limit of {self._max_value_chars:,} characters")
        text = self._file.read(min(max(_READ_CHARS, kept), self._max_value_chars - kept))
        if not text:
            return False
        self._chars_read += len(text)
        if self._chars_read > self._max_chars:
            raise BadJson(f"unpacks to over the limit of {self._max_chars / 2**30:g} GiB")
        self._line, self._line_counted_to = self.line, 0
        self._buffer = self._buffer[self._at :] + text
        self._at = 0
        return True

    def _invalid(self, at: int) -> BadJson:
        self._at = at
        if _LAST_WORD.fullmatch(self._buffer, at) and not self._file.read(1):
            return BadJson("is cut off before the end of its JSON. Copy it again, or wait for its run to end")
        near = self._buffer[at : at + 20]
        return BadJson(f"is not valid JSON at line {self.line:,}, near {near!a}. Give it as it was saved")
