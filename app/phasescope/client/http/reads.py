"""Reads from sockets, each with the kernel's timestamp of its last packet."""

import socket
import struct

READ_BYTES = 32 * 1024  # asyncio takes 256 KiB, anew for each read and for good on each TLS connection
CONTROL_BYTES = 32  # one control message, with a timespec
NO_TIMESTAMP = 0  # in place of the seconds

_TIMESPEC = struct.Struct("@ll")

Read = tuple[bytes, int, int]  # the data, and the wall clock's seconds and nanoseconds


def read_from(ready: socket.socket) -> Read:
    data, control, _, _ = ready.recvmsg(READ_BYTES, CONTROL_BYTES)
    seconds, nanoseconds = _TIMESPEC.unpack(control[0][2]) if control else (NO_TIMESTAMP, 0)
    return data, seconds, nanoseconds
