"""Cuts a body's bytes into events, in linear time and bounded memory."""

import re

MAX_EVENT_BYTES = 16 * 2**20
BOM = b"\xef\xbb\xbf"

Frame = tuple[bytes, bytes]  # the event's name, which may be empty, and its data


class JsonLines:
    """One event a line."""

    opening = re.compile(rb'(?:\xef\xbb\xbf)?\{ ?"')
    lead = b""  # a pattern for what stands before an ordinary event's JSON

    def __init__(self) -> None:
        self.too_large = False
        self._partial = bytearray()
        self._after_cr = False

    @property
    def held_bytes(self) -> int:
        return len(self._partial)

    @property
    def between_events(self) -> bool:
        return not (self._partial or self._after_cr)

    @property
    def trailed(self) -> bool:
        """Something came after the last event."""
        return bool(self._partial)

    def feed(self, data: bytes) -> list[Frame]:
        """The events that these bytes complete, up to the first that is too large."""
        if self._after_cr:  # a CRLF that two reads share is one line end
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = b""
        if lines and not data.endswith((b"\n", b"\r")):
            rest = lines.pop()
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        frames = self._frames(lines)
        if self.held_bytes > MAX_EVENT_BYTES:
            self.too_large = True
        return frames

    def _frames(self, lines: list[bytes]) -> list[Frame]:
        frames = []
        for line in lines:
            if len(line) > MAX_EVENT_BYTES:
                self.too_large = True
                break
            if line.strip():
                frames.append((b"", line))
        return frames


class ServerSentEvents(JsonLines):
    """The HTML standard, section 9.2.6, and two ways in which servers report an error outside it."""

    # A known field or a comment, after any few lines with fields that the standard says to ignore.
    opening = re.compile(
        rb"(?:\xef\xbb\xbf[\r\n]{0,4})?(?:[\w-][^\r\n]{0,1000}+[\r\n]{1,4}+){0,16}?(?:data|event|id|retry|error)?:"
    )
    lead = rb"(?:event: ?(?!error)[\w.]{1,64}\r?\n)?data: ?"

    def __init__(self) -> None:
        super().__init__()
        self._name = b""
        self._data = bytearray()
        self._line_since_event = False

    @property
    def held_bytes(self) -> int:
        return len(self._partial) + len(self._data)

    @property
    def between_events(self) -> bool:
        return not (self._partial or self._after_cr or self._data or self._name)

    @property
    def trailed(self) -> bool:
        return self._line_since_event or bool(self._partial)

    def _frames(self, lines: list[bytes]) -> list[Frame]:
        frames = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    frames.append((self._name, bytes(data)))
                    data.clear()
                    self._line_since_event = False
                self._name = b""
                continue
            if len(data) + len(line) > MAX_EVENT_BYTES:
                self.too_large = True
                break
            self._line_since_event = True
            field, _, value = line.partition(b":")
            if field == b"data":
                data += value
                data += b"\n"
            elif field == b"event":
                self._name = value[:64].strip()
            elif field == b"error":
                frames.append((b"error", value))
            elif field == b'{"error"':
                frames.append((b"error", line))
        return frames
