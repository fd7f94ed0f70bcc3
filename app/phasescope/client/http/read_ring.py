"""Many reads in one system call, through Linux's io_uring.

A `recvmsg` from Python adds about half to what the kernel spends on the packet: it builds several objects, and runs on
caches that the call before it left cold. Here each slot of the ring is a prepared `recvmsg` with its own buffer, and
only its descriptor changes. No read waits, so all are over when the call returns and the kernel never works on the ring
while we do. The layouts are those of <linux/io_uring.h> and <sys/socket.h> on 64-bit machines.
"""

import ctypes
import mmap
import os
import struct
import sys
from array import array
from typing import Self

from phasescope.client.http.reads import CONTROL_BYTES, NO_TIMESTAMP, READ_BYTES

_SLOTS = 512
_BUFFER_STRIDE = READ_BYTES + 320  # a power of two would put all the buffers' starts in the same lines of the cache

_SETUP, _ENTER = 425, 426  # the system calls' numbers, since Python has no function for them
_SETUP_CQSIZE = 1 << 3
_FEAT_NATIVE_WORKERS = 1 << 9  # Linux 5.12. Earlier ones may refuse control messages.
_ENTER_GETEVENTS = 1
_OFF_SQES = 0x10000000
_OP_RECVMSG = 10
_MSG_DONTWAIT = 0x40

# Places in struct io_uring_params, in words of 32 bits.
_CQ_ENTRIES, _FLAGS, _FEATURES, _PARAMS_WORDS = 1, 2, 5, 30
_SQ_TAIL, _SQ_ARRAY, _CQ_HEAD, _CQ_TAIL, _CQES = 11, 16, 20, 21, 25  # these hold offsets into the ring
_SQE = struct.Struct("=BBHiQQIIQ24x")  # opcode, flags, ioprio, fd, off, addr, len, msg_flags, user_data
_CQE_WORDS = 4  # user_data in two, res, flags
# A struct msghdr, then its one iovec, then its control message, in words of 64 bits.
_CONTROL_LENGTH, _IOVEC, _CONTROL, _SECONDS, _NANOSECONDS, _MESSAGE_WORDS = 5, 7, 9, 11, 12, 13


class ReadRing:
    """Use it from one thread at a time."""

    @classmethod
    def open(cls) -> Self | None:
        """None where there is no io_uring, or it is forbidden, as under Docker's default seccomp profile."""
        if sys.platform != "linux" or sys.maxsize < 2**32:
            return None
        params = (ctypes.c_uint32 * _PARAMS_WORDS)()
        params[_CQ_ENTRIES] = _SLOTS  # so that both queues wrap around together
        params[_FLAGS] = _SETUP_CQSIZE
        descriptor = ctypes.CDLL(None).syscall(_SETUP, _SLOTS, params)
        if descriptor < 0:
            return None
        if not params[_FEATURES] & _FEAT_NATIVE_WORKERS:
            os.close(descriptor)
            return None
        return cls(descriptor, list(params))

    def __init__(self, descriptor: int, params: list[int]) -> None:
        self._descriptor = descriptor
        self._system_call = ctypes.CDLL(None, use_errno=True).syscall
        self._submitted = 0

        ring = memoryview(mmap.mmap(descriptor, params[_SQ_ARRAY] + 4 * _SLOTS))
        ring[params[_SQ_ARRAY] :].cast("I")[:] = array("I", range(_SLOTS))
        self._submissions_tail = ring[params[_SQ_TAIL] :].cast("I")
        self._completions_head = ring[params[_CQ_HEAD] :].cast("I")
        self._completions_tail = ring[params[_CQ_TAIL] :].cast("I")
        completions = ring[params[_CQES] :][: 4 * _CQE_WORDS * _SLOTS]
        self._completed_slots = completions.cast("Q")[:: _CQE_WORDS // 2]
        self._sizes = completions.cast("i")[2::_CQE_WORDS]

        self._buffers = mmap.mmap(-1, _SLOTS * _BUFFER_STRIDE, access=mmap.ACCESS_COPY)  # only touched pages are real
        self._starts = list(range(0, len(self._buffers), _BUFFER_STRIDE))
        self._messages = memoryview(bytearray(8 * _MESSAGE_WORDS * _SLOTS)).cast("q")
        submissions = mmap.mmap(descriptor, _SQE.size * _SLOTS, offset=_OFF_SQES)
        for slot in range(_SLOTS):
            message = self._prepare_message(slot)
            _SQE.pack_into(submissions, slot * _SQE.size, _OP_RECVMSG, 0, 0, -1, 0, message, 1, _MSG_DONTWAIT, slot)
        self._sockets = memoryview(submissions).cast("i")[1 :: _SQE.size // 4]
        self._control_lengths = self._messages[_CONTROL_LENGTH::_MESSAGE_WORDS]
        self._seconds = self._messages[_SECONDS::_MESSAGE_WORDS]
        self._nanoseconds = self._messages[_NANOSECONDS::_MESSAGE_WORDS]

    def _prepare_message(self, slot: int) -> int:
        """Returns its address."""
        message = self._messages[slot * _MESSAGE_WORDS :]
        address = _address_of(message)
        header = [0, 0, address + 8 * _IOVEC, 1, address + 8 * _CONTROL, CONTROL_BYTES, 0]
        message[:_CONTROL] = array("q", [*header, _address_of(self._buffers) + self._starts[slot], READ_BYTES])
        return address

    def read(self, descriptors: list[int]) -> tuple[list[bytes], list[int], list[int]]:
        """The columns of each socket's `Read`. Its data are empty at the end of the connection, or after a fault."""
        datas: list[bytes] = []
        seconds: list[int] = []
        nanoseconds: list[int] = []
        buffers = self._buffers
        while len(datas) < len(descriptors):
            first = self._submitted % _SLOTS
            part = descriptors[len(datas) : len(datas) + _SLOTS - first]
            slots = slice(first, first + len(part))
            sizes = self._submit(part, slots)
            datas += [buffers[start : start + size] for start, size in zip(self._starts[slots], sizes, strict=True)]
            its_seconds = self._seconds[slots].tolist()
            if 0 in (lengths := self._control_lengths[slots].tolist()):
                its_seconds = [
                    each if length else NO_TIMESTAMP for each, length in zip(its_seconds, lengths, strict=True)
                ]
                self._control_lengths[slots] = array("q", [CONTROL_BYTES] * len(part))
            seconds += its_seconds
            nanoseconds += self._nanoseconds[slots].tolist()
        return datas, seconds, nanoseconds

    def _submit(self, descriptors: list[int], slots: slice) -> list[int]:
        """Returns how many bytes each read."""
        count = len(descriptors)
        self._sockets[slots] = array("i", descriptors)
        self._submitted = (self._submitted + count) % 2**32
        self._submissions_tail[0] = self._submitted
        self._system_call(_ENTER, self._descriptor, count, count, _ENTER_GETEVENTS, None, 0)
        if self._completions_tail[0] != self._submitted:
            raise RuntimeError(f"io_uring did not finish all reads: {os.strerror(ctypes.get_errno())}")
        sizes = self._sizes[slots].tolist()
        completed = self._completed_slots[slots].tolist()
        if min(sizes) < 0 or completed != sorted(completed):  # a read that fails may be completed out of its turn
            sizes = [max(0, size) for _, size in sorted(zip(completed, sizes, strict=True))]
        self._completions_head[0] = self._submitted
        return sizes

    def close(self) -> None:
        os.close(self._descriptor)
        vars(self).clear()  # each mapping has a descriptor of its own, which closes with its last view


def _address_of(memory: memoryview | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
