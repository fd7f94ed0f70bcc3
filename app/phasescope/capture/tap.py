"""What the relay tells the main process: a copy of the bytes that it passed on, each with its time."""

import time
from collections.abc import Callable
from enum import IntEnum, auto

from msgspec import Struct

from phasescope.client.http.route import Route

MAX_BODY_BYTES = 2**25  # of a request or a whole reply that is read. A larger one is only passed on.
MAX_BACKLOG_BYTES = 2**27  # of copies that the main process has yet to take


class Seen(IntEnum):
    REQUEST_HEAD = auto()
    REQUEST_BODY = auto()
    REQUEST_END = auto()
    CONNECTED = auto()
    REPLY = auto()  # as the server sent it, with its head and framing
    # Each of these is the last of its connection.
    CLIENT_LEFT = auto()
    SERVER_LEFT = auto()
    UNREACHABLE = auto()  # with the fault's kind and message
    LOST = auto()  # the main process fell too far behind


Record = tuple[Seen, int, int, bytes]  # the connection's number, the time in microseconds, the data


class RelaySetup(Struct):
    route: Route
    host: str
    port: int


class Listening(Struct, tag=True):
    port: int  # or 0, with the reason
    fault: str = ""


class Copies(Struct, tag=True):
    watermark_us: int
    records: list[Record]
    last: bool = False


class Tap:
    """It drops copies before it lets a slow reader hold up the traffic or fill the memory."""

    def __init__(self, backlog_bytes: Callable[[], int]) -> None:
        self._backlog_bytes = backlog_bytes  # of what was taken
        self._room_bytes = MAX_BACKLOG_BYTES
        self._origin_ns = time.monotonic_ns()
        self._earliest_us = 1
        self._records: list[Record] = []

    def copy(self, seen: Seen, connection: int, data: bytes = b"") -> bool:
        """False if there was no room, which the main process is then told."""
        has_room = self._room_bytes > 0
        if not has_room:
            seen = Seen.LOST
            data = b""
        self._room_bytes -= len(data)
        self._records.append((seen, connection, self._now_us(), data))
        return has_room

    def take(self, last: bool = False) -> Copies:
        copies = Copies(self._now_us(), self._records, last)
        self._records = []
        self._earliest_us = copies.watermark_us + 1
        self._room_bytes = MAX_BACKLOG_BYTES - self._backlog_bytes()
        return copies

    def _now_us(self) -> int:
        return max(self._earliest_us, (time.monotonic_ns() - self._origin_ns) // 1000)
