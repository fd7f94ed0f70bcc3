"""Sockets that know when their bytes arrived and left."""

import os
import socket
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from phasescope.client.http.loop import LoopClock
from phasescope.client.http.reads import NO_TIMESTAMP, READ_BYTES, read_from

_SO_TIMESTAMPNS = 35  # Python does not name it
_TCP_INFO = 11
_DATA_PACKETS_IN = struct.Struct("=152xI")  # tcpi_data_segs_in


@cache
def _timestamping_socket() -> socket.socket | None:
    """Kept open, since the kernel starts to give timestamps only a moment after the first socket asks."""
    if sys.platform != "linux" or os.environ.get("PHASESCOPE_CLOCK") == "ordinary":
        return None
    held = socket.socket()
    try:
        held.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    except OSError:
        held.close()
        return None
    return held


def has_kernel_timestamps() -> bool:
    return _timestamping_socket() is not None


class TimedSocket(socket.socket):
    """Notes when a request is written. Arrivals are timed by whoever reads them."""

    __slots__ = ("arrived_us", "clock", "on_write", "reads")

    def __init__(self, clock: LoopClock, family: int, kind: int, protocol: int) -> None:
        super().__init__(family, kind, protocol)
        self.clock = clock
        self.reads = 0
        self.arrived_us: int | None = None  # of the last packet of the latest read, by the kernel
        self.on_write: Callable[[int], None] | None = None  # called once, at the next write

    def read_one_packet(self) -> bool:
        """True only if no read since this was last asked held more than one packet."""
        return False

    def send(self, *args: Any) -> int:
        return self._write(super().send, args)

    if sys.platform != "win32":

        def sendmsg(self, *args: Any) -> int:
            return self._write(super().sendmsg, args)

    def _write(self, write: Callable[..., int], args: tuple[Any, ...]) -> int:
        on_write = self.on_write
        self.on_write = None
        at_us = self.clock.now_us()
        try:
            return write(*args)
        finally:
            if on_write:
                on_write(at_us)


class KernelTimedSocket(TimedSocket):
    """Takes arrival times from the kernel, so that they stay true while this process is busy."""

    __slots__ = ("_extra_packets",)

    def __init__(self, clock: LoopClock, family: int, kind: int, protocol: int) -> None:
        super().__init__(clock, family, kind, protocol)
        self._extra_packets = 0  # how many more packets than reads there had been when last asked
        self.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def recv(self, size: int = READ_BYTES, flags: int = 0, /) -> bytes:
        data, seconds, nanoseconds = read_from(self)
        self.clock.left_unread |= len(data) == READ_BYTES
        self.note_read(seconds, nanoseconds)
        return data

    def note_read(self, seconds: int, nanoseconds: int) -> None:
        clock = self.clock
        self.reads += 1
        if seconds != NO_TIMESTAMP and clock.wall_origin_ns is not None:
            self.arrived_us = (seconds * 1_000_000_000 + nanoseconds - clock.wall_origin_ns) // 1000
        else:
            self.arrived_us = None

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        """TLS reads this way, into a buffer of READ_BYTES."""
        data = self.recv()
        buffer[: len(data)] = data
        return len(data)

    def read_one_packet(self) -> bool:
        try:
            (packets,) = _DATA_PACKETS_IN.unpack_from(self.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, 256))
        except (OSError, struct.error):
            return False
        before = self._extra_packets
        self._extra_packets = packets - self.reads
        return bool(packets) and self._extra_packets == before
