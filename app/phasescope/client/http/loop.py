"""The engine's clock, and the selector through which its event loop knows when it was not reading its sockets.

A token's time is only as good as the moment at which it was read, so the selector keeps account of its own attention.
Each turn of the loop has three parts: an optional nap, the wait in the kernel, and the work on what came. Only during
the wait would a packet be noticed at once. From those three moments it derives:

- `read_up_to_us`: a poll reports everything that came before it began, so once that is read, nothing earlier can
  still turn up. Unless reads wait in the backlog, the worker gives this to the main process as its watermark.
- `blind_from_us`: what the present poll found came after the previous poll had looked. Where the kernel's timestamp
  cannot tell, the distance from there to now is the doubt about a token's time.
- `lags_us`: the longest time away from the wait in each heartbeat, from which a starved worker is recognised.
- `resumed_us`: the end of the latest long absence, such as Ctrl-Z. A server is not silent while nobody listens.

The selector also reads streaming sockets itself, and hands asyncio only the rest. It reads all that are ready before it
parses any: a system call leaves the processor's caches cold, and a slow parse must not delay another stream's read. And
it follows the wall clock, on which the kernel's timestamps are given, so that they can be turned into the run's time.
"""

import asyncio
import os
import select
import selectors
import socket
import sys
import time
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

from phasescope.client.http.backlog import Backlog
from phasescope.client.http.read_ring import ReadRing
from phasescope.client.http.reads import NO_TIMESTAMP, READ_BYTES, Read, read_from
from phasescope.events import SUSPENDED_US

if TYPE_CHECKING:
    from phasescope.client.http.quick_path import Stream

_HEARTBEAT_S = 0.01  # no wait is longer, so that a pause shows within this time
_WAIT_OVERRUN_US = 1000  # a wait that outlasts its time-out by more than this was held up, and not listening
_CLOCK_STEP_NS = 1_000_000  # slewing moves the wall clock far less than this between two polls
_UNINTERRUPTED_NS = 20_000  # three readings of the clocks take less, unless the process lost its core between them
_POLLS_AROUND_STEP = 2  # packets of this poll and the next may be from either side of a step
_SELECT_DESCRIPTORS = 1024  # select() takes no higher ones
# How late the worker may be before a time counts as doubtful. The kernel's timestamp is exact for the last
# packet of a read, so only the events that shared a read are in doubt. Without timestamps, all are.
_DOUBT_KERNEL_TIMED_US = 2500
_DOUBT_SELF_TIMED_US = 5000
_EPOLLIN = 1
_EPOLLOUT = 4
_READ_AND_WRITE = selectors.EVENT_READ | selectors.EVENT_WRITE
_FEWEST_FOR_RING = 4  # reads at once; fewer are quicker one by one

LONGEST_NAP_US = 4000

Ready = list[tuple[selectors.SelectorKey, int]]


class Reads(NamedTuple):
    """Columns with a row for each stream that a poll has read."""

    streams: Sequence["Stream"]
    datas: Sequence[bytes]
    seconds: Sequence[int]
    nanoseconds: Sequence[int]


class LoopClock(selectors.DefaultSelector):
    """Times are microseconds from an origin on the monotonic clock.

    They are read from the performance counter, which is the same clock on Linux and macOS. On Windows before Python
    3.13, the monotonic clock ticks only every 15.6 ms.
    """

    def __init__(self) -> None:
        super().__init__()
        self.poll_every_us = 0  # it naps until then, to take many packets at each wake-up
        self.left_unread = False  # set by a read that filled its buffer
        self.on_reads: Callable[[Reads], None] = lambda _: None
        self._streams: list[Any] = []  # by descriptor, the Stream that it reads itself, or None
        self.backlog = Backlog(self)
        self._epoll: Any = None
        self._ring = ReadRing.open()
        if sys.platform == "linux":
            self._epoll = select.epoll.fromfd(os.dup(self.fileno()))
        self._wall_offset_ns = time.time_ns() - time.perf_counter_ns()
        self.restart(time.monotonic_ns())

    def restart(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns + _counter_lead_ns()
        now_us = self.now_us()
        self.wall_origin_ns: int | None = self._origin_ns + self._wall_offset_ns  # None while timestamps would mislead
        self.read_up_to_us = now_us
        self.blind_from_us = now_us
        self.resumed_us = now_us
        self.polled_us = now_us  # when the latest poll returned
        self.lags_us: list[int] = []
        self._began_us = now_us  # when the latest poll began
        self._looked_us = now_us  # when it last looked at the sockets
        self._heartbeat_us = now_us
        self._worst_lag_us = 0
        self._polls_to_distrust = 0

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        self._streams += [None] * (key.fd + 1 - len(self._streams))
        return key

    def read_itself(self, descriptor: int, stream: "Stream | None") -> None:
        """With None, the socket is asyncio's again."""
        self._streams[descriptor] = stream

    def now_us(self) -> int:
        return (time.perf_counter_ns() - self._origin_ns) // 1000

    def doubt_us(self, at_us: int, previous_us: int, kernel_timed: bool) -> int:
        """How much earlier an event of this poll may have come, after `previous_us`. 0 if that is tolerated."""
        doubt_us = at_us - max(self.blind_from_us, previous_us)
        return doubt_us if doubt_us > (_DOUBT_KERNEL_TIMED_US if kernel_timed else _DOUBT_SELF_TIMED_US) else 0

    def was_prompt(self, at_us: int) -> bool:
        """Whether what arrived then has waited for no more than a nap."""
        return at_us - self.blind_from_us <= 2 * LONGEST_NAP_US

    def select(self, timeout: float | None = None) -> Ready:
        caught_up = not self.left_unread
        self.left_unread = False
        if caught_up:
            self.read_up_to_us = self._began_us
        if timeout is None or timeout > _HEARTBEAT_S:
            timeout = _HEARTBEAT_S
        if self.backlog:
            timeout = 0
        if self.poll_every_us and timeout > 0:
            nap_s = min(timeout, (self.polled_us + self.poll_every_us - self.now_us()) / 1e6)
            if nap_s > 0:
                time.sleep(nap_s)
                timeout -= nap_s

        began_us = self.now_us()
        ready = (self.poll_every_us and timeout and self._poll(0)) or self._poll(timeout)  # a nap leaves plenty
        if timeout and not ready:  # a wait that a stop signal broke comes back empty without having looked
            ready = self._poll(0)
        returned_us = self.now_us()

        waited_us = min(returned_us - began_us, int(timeout * 1e6) + _WAIT_OVERRUN_US)
        if caught_up:
            self.blind_from_us = self._looked_us + waited_us
        self._began_us = began_us
        self._looked_us = began_us + waited_us
        lag_us = returned_us - self.polled_us - waited_us
        self.polled_us = returned_us
        if lag_us > self._worst_lag_us:
            self._worst_lag_us = lag_us
        if returned_us - self._heartbeat_us >= _HEARTBEAT_S * 1e6:
            self._beat(returned_us)
        self._follow_wall_clock()
        if self._epoll:
            return self._dispatch(ready)
        return ready

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
        if self._ring:
            self._ring.close()
            self._ring = None
        super().close()

    def _beat(self, now_us: int) -> None:
        if self._worst_lag_us > SUSPENDED_US:
            self.resumed_us = now_us
        self.lags_us.append(self._worst_lag_us)
        self._heartbeat_us = now_us
        self._worst_lag_us = 0

    def _poll(self, timeout: float) -> list[Any]:
        if not self._epoll:
            return super().select(timeout)
        if 0 < timeout < _HEARTBEAT_S and self.fileno() < _SELECT_DESCRIPTORS:
            # epoll rounds its time-out up to a millisecond, which would make every send that late.
            select.select([self], [], [], timeout)
            timeout = 0
        ready: list[Any] = self._epoll.poll(timeout, max(1, len(self.get_map())))
        return ready

    def _dispatch(self, ready: list[tuple[int, int]]) -> Ready:
        """Streams are read here and now, since asyncio's way to a callback costs more than the read."""
        streams = self._streams
        readable = [descriptor for descriptor, happened in ready if happened == _EPOLLIN and streams[descriptor]]
        others = []
        if len(readable) < len(ready):
            others = [each for each in ready if each[1] != _EPOLLIN or not streams[each[0]]]
        if readable:
            reads = self._read(readable)
            if not all(reads.datas):  # the end of a connection is asyncio's to find
                others += [(each, _EPOLLIN) for each, data in zip(readable, reads.datas, strict=True) if not data]
                reads = Reads._make(list(compress(column, reads.datas)) for column in reads)
            self.on_reads(reads)
        if self.wall_origin_ns is None or any(streams[each] for each, _ in others):
            self.backlog.parse_all()
        elif self.backlog:
            self.backlog.parse_some()
        keys = self.get_map()
        return [(key, _events_of(happened) & key.events) for each, happened in others if (key := keys.get(each))]

    def _read(self, descriptors: list[int]) -> Reads:
        streams = list(map(self._streams.__getitem__, descriptors))
        if len(descriptors) >= _FEWEST_FOR_RING and self._ring:
            reads = Reads(streams, *self._ring.read(descriptors))
        else:
            reads = Reads(streams, *zip(*[_read_or_nothing(each.socket) for each in streams], strict=True))
        self.left_unread |= READ_BYTES in map(len, reads.datas)
        return reads

    def _follow_wall_clock(self) -> None:
        """The kernel's timestamps are on the wall clock, which can be slewed or stepped."""
        before_ns = time.perf_counter_ns()
        wall_ns = time.time_ns()
        after_ns = time.perf_counter_ns()
        if after_ns - before_ns < _UNINTERRUPTED_NS:
            offset_ns = wall_ns - (before_ns + after_ns) // 2
            if abs(offset_ns - self._wall_offset_ns) > _CLOCK_STEP_NS:
                self._polls_to_distrust = _POLLS_AROUND_STEP
            self._wall_offset_ns = offset_ns
        if self._polls_to_distrust:
            self._polls_to_distrust -= 1
            self.wall_origin_ns = None
        else:
            self.wall_origin_ns = self._origin_ns + self._wall_offset_ns


def _read_or_nothing(ready: socket.socket) -> Read:
    try:
        return read_from(ready)
    except OSError:
        return b"", NO_TIMESTAMP, 0


def _events_of(happened: int) -> int:
    """An error or a hang-up wakes both a reader and a writer."""
    return {_EPOLLIN: selectors.EVENT_READ, _EPOLLOUT: selectors.EVENT_WRITE}.get(happened, _READ_AND_WRITE)


def _counter_lead_ns() -> int:
    """How far the performance counter is ahead of the monotonic clock. An interruption only adds to a reading."""
    leads_ns = []
    for _ in range(5):
        monotonic_ns = time.monotonic_ns()
        leads_ns.append(time.perf_counter_ns() - monotonic_ns)
    return min(leads_ns)


def clocked_loop(clock: LoopClock) -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(clock)
