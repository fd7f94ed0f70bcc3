"""The way of nearly every token, from the bytes of a read to a row in the outbox.

Nearly every read is one HTTP chunk that holds one event with a piece of text. After it, the HTTP parser, the framing
and the reader would be where they were, but for a count. Their objects would be most of the cost, since those of a
thousand streams do not stay in the processor's cache. So a stream in mid-answer is lent to this path, which keeps a few
numbers for it in flat lists. The stream gets them back when any other read comes, or when somebody needs them.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from phasescope.client.http.loop import Control, LoopClock, Read
from phasescope.client.http.timestamps import unpack_timespec
from phasescope.client.worker.outbox import PLAIN_ROW, Outbox
from phasescope.wire.reader import UNREADABLE, PlainText

_BEFORE_EVENT = b"\r\ndata:"
_AFTER_EVENT = b"\n\n\r\n"
# By a chunk's size as it is written, the number of bytes that follow _BEFORE_EVENT.
_EVENT_BYTES = {
    spelling % size: size - len(b"data:") + len(b"\r\n") for size in range(8, 2048) for spelling in (b"%x", b"%X")
}


class Connection(Protocol):
    def take(self, data: bytes, size: int, control: Control) -> None:
        """A read that this path has no use for. `size` is what the socket gave, before any decryption."""


class Taken(NamedTuple):
    """What this path took of a stream while it had it."""

    events: int
    last_us: int
    latest_count: bytes | None  # the last event that had a running count of tokens


class QuickPath:
    """Everything is by descriptor."""

    def __init__(self, clock: LoopClock, outbox: Outbox, plain_text: PlainText) -> None:
        self._connections: dict[int, Connection] = {}
        self._decrypters: dict[int, Callable[[bytes], bytes]] = {}
        self._clock = clock
        self._outbox = outbox
        self._plain_text = plain_text
        self._lent: dict[int, int] = {}  # how many events it could take at first
        self._latest_counts: dict[int, bytes] = {}
        self._events_left: list[int] = []
        self._requests: list[int] = []
        self._last_us: list[int] = []
        clock.on_reads = self._take

    def add(self, descriptor: int, connection: Connection, decrypt: Callable[[bytes], bytes] | None) -> None:
        self._connections[descriptor] = connection
        if decrypt:
            self._decrypters[descriptor] = decrypt
        for column in (self._events_left, self._requests, self._last_us):
            if len(column) <= descriptor:
                column.extend([0] * (2 * descriptor + 1 - len(column)))

    def remove(self, descriptor: int) -> None:
        del self._connections[descriptor]
        self._decrypters.pop(descriptor, None)

    def lend(self, descriptor: int, request: int, last_us: int, most_events: int) -> None:
        self._lent[descriptor] = most_events
        self._events_left[descriptor] = most_events
        self._requests[descriptor] = request
        self._last_us[descriptor] = last_us

    def give_back(self, descriptor: int) -> Taken | None:
        """None if it was not lent."""
        most_events = self._lent.pop(descriptor, None)
        if most_events is None:
            return None
        events = most_events - self._events_left[descriptor]
        self._events_left[descriptor] = 0
        return Taken(events, self._last_us[descriptor], self._latest_counts.pop(descriptor, None))

    def _take(self, reads: list[Read]) -> None:
        origin_ns = self._clock.wall_origin_ns or 0
        event_bytes = _EVENT_BYTES if origin_ns else {}  # nothing matches while timestamps would mislead
        earliest_us = self._outbox.earliest_us
        outputs = self._outbox.outputs
        row = PLAIN_ROW.pack
        plain_text = self._plain_text
        decrypters = self._decrypters
        events_left = self._events_left
        requests = self._requests
        last_us = self._last_us
        second = second_us = carry_ns = 0
        for descriptor, received, control in reads:
            data = decrypters[descriptor](received) if descriptor in decrypters else received
            size, _, event = data.partition(_BEFORE_EVENT)
            left = events_left[descriptor]
            if left and control and event_bytes.get(size) == len(event) and event[-4:] == _AFTER_EVENT:
                try:
                    chars, running = plain_text(event)
                except UNREADABLE:
                    pass
                else:
                    seconds, nanoseconds = unpack_timespec(control[0][2])
                    if seconds != second:  # sums beyond 30 bits are slow, and few polls span two seconds
                        second = seconds
                        second_us, carry_ns = divmod(seconds * 1_000_000_000 - origin_ns, 1000)
                    at_us = second_us + (nanoseconds + carry_ns) // 1000
                    if at_us < earliest_us or at_us < last_us[descriptor]:
                        at_us = max(earliest_us, last_us[descriptor])
                    last_us[descriptor] = at_us
                    events_left[descriptor] = left - 1
                    outputs += row(requests[descriptor], at_us, chars, running)
                    if running:
                        self._latest_counts[descriptor] = event
                    continue
            self._connections[descriptor].take(data, len(received), control)
