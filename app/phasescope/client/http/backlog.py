"""Reads that need the parsers wait here, so that many of them at once cannot keep the other streams unread.

An answer's start or end costs as much as twenty tokens, and answers that began together end together. The kernel has
timed these reads, so parsing them later loses nothing. A token that waits in its socket until the next one comes has
lost its time.
"""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from phasescope.client.http.loop import LoopClock
    from phasescope.client.http.quick_path import Stream

_SHARE_OF_A_POLL_US = 1500
_LONGEST_WAIT_US = 250_000  # its user is held up meanwhile. Beyond this the polls come late, which shows.


class _Waiting(NamedTuple):
    stream: "Stream"
    data: bytes
    seconds: int
    nanoseconds: int
    # The clock's, at the poll that read it:
    polled_us: int
    read_up_to_us: int
    blind_from_us: int


class Backlog:
    def __init__(self, clock: "LoopClock") -> None:
        self._clock = clock
        self._waiting: deque[_Waiting] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def parsed_up_to_us(self) -> int:
        """Nothing from before this can still turn up."""
        return self._waiting[0].read_up_to_us if self._waiting else self._clock.read_up_to_us

    def add(self, stream: "Stream", data: bytes, seconds: int, nanoseconds: int) -> None:
        """The stream's later reads must follow it here."""
        clock = self._clock
        stream.waiting += 1
        self._waiting.append(
            _Waiting(stream, data, seconds, nanoseconds, clock.polled_us, clock.read_up_to_us, clock.blind_from_us)
        )

    def parse_some(self) -> None:
        clock = self._clock
        until_us = clock.now_us() + _SHARE_OF_A_POLL_US
        while self._waiting and clock.now_us() < until_us:
            self._parse_next()
        while self._waiting and clock.polled_us - self._waiting[0].polled_us > _LONGEST_WAIT_US:
            self._parse_next()

    def parse_all(self) -> None:
        """Before asyncio reads a stream itself, and before their timestamps can be misread."""
        while self._waiting:
            self._parse_next()

    def _parse_next(self) -> None:
        clock = self._clock
        stream, data, seconds, nanoseconds, _, _, blind_then_us = self._waiting.popleft()
        stream.waiting -= 1
        blind_now_us = clock.blind_from_us
        clock.blind_from_us = blind_then_us
        stream.parse(data, seconds, nanoseconds)
        clock.blind_from_us = blind_now_us
