"""The engine's clock, and an event loop that knows when it was not looking at its sockets."""

import asyncio
import os
import select
import selectors
import sys
import time
from collections.abc import Callable
from typing import Any

_HEARTBEAT_S = 0.01
_CLOCK_STEP_NS = 1_000_000
_NAP_S = 0.001
_SUSPENDED_US = 250_000  # no work in the loop takes this long, so the process was stopped or starved
_READABLE, _WRITABLE = 1, 4  # EPOLLIN and EPOLLOUT


class LoopClock(selectors.DefaultSelector):
    """A selector that times its own attention. Times are microseconds from `origin_ns` on the monotonic clock."""

    def __init__(self) -> None:
        super().__init__()
        self.naps = False  # sleep between polls, to take several packets at each wake-up
        self.left_unread = False  # set by a read that filled its buffer
        self.readers: dict[int, Callable[[], bool]] = {}  # by descriptor; false leaves the socket to asyncio
        self._epoll: Any = select.epoll.fromfd(os.dup(self.fileno())) if sys.platform == "linux" else None
        self._wall_offset_ns = time.time_ns() - time.monotonic_ns()
        self._suspended_us = 0
        self.restart(time.monotonic_ns())

    def restart(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        now_us = self.now_us()
        self.wall_origin_ns: int | None = origin_ns + self._wall_offset_ns  # None while kernel stamps would mislead
        self.blind_from_us = now_us  # what is being read now came after this, unless the loop was waiting for it
        self.read_up_to_us = now_us  # everything that came before this has been read
        self.lags_us: list[int] = []  # the longest inattention in each heartbeat
        self._began_us = self._scanned_us = self._returned_us = self._beat_us = now_us
        self._worst_lag_us = self._distrust = 0

    def now_us(self) -> int:
        return (time.monotonic_ns() - self._origin_ns) // 1000

    def suspended_us(self, now_us: int) -> int:
        """For how long, in all, this process has been kept from running."""
        unpolled_us = now_us - self._returned_us
        if unpolled_us > _SUSPENDED_US:
            return self._suspended_us + unpolled_us
        return self._suspended_us

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        caught_up, self.left_unread = not self.left_unread, False
        if caught_up:
            self.read_up_to_us = self._began_us
        timeout = _HEARTBEAT_S if timeout is None else min(timeout, _HEARTBEAT_S)
        if self.naps and timeout > 0:
            nap_s = min(timeout, _NAP_S)
            time.sleep(nap_s)
            timeout -= nap_s
        began_us = self._began_us = self.now_us()
        # A wait that a stop signal broke comes back empty without having looked.
        ready = self._poll(timeout) or (self._poll(0) if timeout else [])
        returned_us = self.now_us()
        waited_us = min(returned_us - began_us, int(timeout * 1e6) + 1000)
        if caught_up:
            self.blind_from_us = self._scanned_us + waited_us
        self._scanned_us = began_us + waited_us
        lag_us = returned_us - self._returned_us - waited_us
        if lag_us > _SUSPENDED_US:
            self._suspended_us += lag_us
        self._worst_lag_us = max(self._worst_lag_us, lag_us)
        self._returned_us = returned_us
        if returned_us - self._beat_us >= _HEARTBEAT_S * 1e6:
            self.lags_us.append(self._worst_lag_us)
            self._beat_us, self._worst_lag_us = returned_us, 0
        self._follow_wall_clock()
        return self._dispatch(ready) if self._epoll else ready

    def _poll(self, timeout: float) -> list[Any]:
        if not self._epoll:
            return super().select(timeout)
        if 0 < timeout < _HEARTBEAT_S and self.fileno() < 1024:
            # epoll rounds its time-out up to a millisecond, which would make every send that late.
            select.select([self], [], [], timeout)
            timeout = 0
        ready: list[Any] = self._epoll.poll(timeout, max(1, len(self.get_map())))
        return ready

    def _dispatch(self, ready: list[tuple[int, int]]) -> list[tuple[selectors.SelectorKey, int]]:
        """Streams are read here and now, since asyncio's way to a callback costs more than the read."""
        readers, for_asyncio = self.readers, []
        for descriptor, happened in ready:
            if happened == _READABLE and (read := readers.get(descriptor)) and read():
                continue
            if key := self.get_map().get(descriptor):
                events = selectors.EVENT_WRITE * (happened != _READABLE) | selectors.EVENT_READ * (
                    happened != _WRITABLE
                )
                for_asyncio.append((key, events & key.events))
        return for_asyncio

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
        super().close()

    def _follow_wall_clock(self) -> None:
        """Kernel stamps are on the wall clock, which can be slewed or stepped."""
        before_ns, wall_ns, after_ns = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after_ns - before_ns < 20_000:  # not interrupted between the readings
            offset_ns = wall_ns - (before_ns + after_ns) // 2
            if abs(offset_ns - self._wall_offset_ns) > _CLOCK_STEP_NS:
                self._distrust = 2  # packets of this poll and the next may be from either side of the step
            self._wall_offset_ns = offset_ns
        self.wall_origin_ns = None if self._distrust else self._origin_ns + self._wall_offset_ns
        self._distrust = max(0, self._distrust - 1)


def clocked_loop(clock: LoopClock) -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(clock)
