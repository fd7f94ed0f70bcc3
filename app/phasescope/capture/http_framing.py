"""Finds where HTTP/1.1 messages and their bodies lie in a stream of bytes, by RFC 9112, and changes no byte.

An HTTP library would hand over a message, and write a different one: with headers of its own, and other chunks.
"""

import math
import re
from collections.abc import Callable, Generator, Iterator
from enum import Enum, auto

MAX_HEAD_BYTES = 2**18
CHUNKED = -1  # in place of a body's length
UNTIL_CLOSED = math.inf

_TOKEN = rb"[\w!#$%&'*+.^`|~-]+"
_FIELD = re.compile(rb"(%s):([^\r\n]*)" % _TOKEN)
_REQUEST_LINE = re.compile(rb"(%s) (\S+) HTTP/1\.[01]" % _TOKEN)
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})\b")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")
_LENGTH = re.compile(rb"[0-9]{1,18}")
_HEAD_END = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_TLS_HANDSHAKE = 0x16


class NotHttp(Exception):
    """The rest of the stream cannot be split. The message quotes none of it."""


class Head:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.first_line, *self.lines = raw.strip(b"\r\n").splitlines() or [b""]
        self.fields: dict[bytes, bytes] = {}  # by lower-case name
        for line in self.lines:
            field = _FIELD.fullmatch(line)
            if not field:
                raise NotHttp("a header is malformed")
            name = field[1].lower()
            value = field[2].strip()
            self.fields[name] = self.fields[name] + b", " + value if name in self.fields else value

    def method_and_target(self) -> tuple[bytes, bytes]:
        line = _REQUEST_LINE.fullmatch(self.first_line)
        if not line:
            raise NotHttp("it does not begin as a request of HTTP/1.1 does")
        return line[1], line[2]

    def status(self) -> int:
        line = _STATUS_LINE.match(self.first_line)
        if not line:
            raise NotHttp("it does not begin as a reply of HTTP/1.1 does")
        return int(line[1])


class Part(Enum):
    CONTENT = auto()
    FRAMING = auto()  # what stands around the chunks of a body
    END = auto()


Piece = Head | tuple[Part, bytes]


def request_length(head: Head) -> float:
    if b"transfer-encoding" in head.fields and b"content-length" in head.fields:
        raise NotHttp("it has both Content-Length and Transfer-Encoding")
    return _stated_length(head, otherwise=0)


def reply_length(head: Head, method: bytes) -> float:
    status = head.status()
    if status == 101:
        return UNTIL_CLOSED
    if status < 200 or status in (204, 304) or method == b"HEAD":
        return 0
    return _stated_length(head, otherwise=UNTIL_CLOSED)


def _stated_length(head: Head, otherwise: float) -> float:
    if coding := head.fields.get(b"transfer-encoding"):
        if not coding.lower().endswith(b"chunked"):
            raise NotHttp("its Transfer-Encoding is not chunked")
        return CHUNKED
    length = head.fields.get(b"content-length")
    if length is None:
        return otherwise
    if not _LENGTH.fullmatch(length):
        raise NotHttp("its Content-Length is not one number")
    return int(length)


class Splitter:
    """One direction of one connection. It holds back nothing but an unfinished head or line."""

    def __init__(self, body_length: Callable[[Head], float]) -> None:
        self._body_length = body_length
        self._held = bytearray()
        self._pieces = self._messages()  # it yields None when it needs more bytes

    def feed(self, data: bytes) -> Iterator[Piece]:
        self._held += data
        while piece := next(self._pieces, None):
            yield piece

    def _messages(self) -> Iterator[Piece | None]:
        while True:
            while not self._held:
                yield None
            if self._held[0] == _TLS_HANDSHAKE:
                raise NotHttp("it is TLS")
            head = Head((yield from self._through(_HEAD_END)))
            length = self._body_length(head)
            yield head
            yield from self._chunks() if length == CHUNKED else self._content(length)
            yield Part.END, b""

    def _chunks(self) -> Iterator[Piece | None]:
        while True:
            line = yield from self._through(_LINE_END)
            stated = _CHUNK_SIZE.fullmatch(line)
            if not stated:
                raise NotHttp("a chunk's size is malformed")
            yield Part.FRAMING, line
            size = int(stated[1], 16)
            yield from self._content(size)
            while line != b"\r\n":  # the end of the chunk, or the trailers after the last one
                line = yield from self._through(_LINE_END)
                if size and line != b"\r\n":
                    raise NotHttp("a chunk is longer than its size")
                yield Part.FRAMING, line
            if not size:
                return

    def _content(self, length: float) -> Iterator[Piece | None]:
        while length:
            if self._held:
                data = self._take(int(min(length, len(self._held))))
                length -= len(data)
                yield Part.CONTENT, data
            else:
                yield None

    def _through(self, ending: re.Pattern[bytes]) -> Generator[None, None, bytes]:
        while not (found := ending.search(self._held, 0, MAX_HEAD_BYTES)):
            if len(self._held) >= MAX_HEAD_BYTES:
                raise NotHttp(f"its head is longer than {MAX_HEAD_BYTES >> 10} KiB")
            yield None
        return self._take(found.end())

    def _take(self, length: int) -> bytes:
        data = bytes(memoryview(self._held)[:length])
        del self._held[:length]
        return data
