"""The ring reads what one `recvmsg` for each socket would."""

import contextlib
import random
import select
import socket
import struct
import time

import pytest

from phasescope.client.http.loop import LoopClock
from phasescope.client.http.read_ring import ReadRing
from phasescope.client.http.reads import NO_TIMESTAMP, READ_BYTES, read_from
from phasescope.client.http.timestamps import KernelTimedSocket, has_kernel_timestamps


@pytest.fixture
def ring():
    ring = has_kernel_timestamps() and ReadRing.open()
    if not ring:
        pytest.skip("needs io_uring")
    with contextlib.closing(ring):
        yield ring


@pytest.fixture
def connect():
    """Gives our end of a new connection, and the server's."""
    with contextlib.ExitStack() as opened:
        listener = opened.enter_context(socket.create_server(("127.0.0.1", 0)))
        clock = opened.enter_context(LoopClock())

        def connect(timed=True):
            ours = KernelTimedSocket(clock, socket.AF_INET, socket.SOCK_STREAM, 0) if timed else socket.socket()
            opened.enter_context(ours).connect(listener.getsockname())
            return ours, opened.enter_context(listener.accept()[0])

        # The kernel begins to give timestamps a moment after the first socket asks.
        ours, theirs = connect()
        while theirs.send(b".") and read_from(ours)[1] == NO_TIMESTAMP:
            time.sleep(0.01)
        yield connect


def deliver(pair, data):
    ours, theirs = pair
    theirs.sendall(data)
    socket.socket.recv(ours, len(data), socket.MSG_PEEK | socket.MSG_WAITALL)


def test_each_read_has_its_own_data_and_time_all_around_the_ring(ring, connect):
    rng = random.Random(1)
    pairs = [connect(timed=number % 7 != 0) for number in range(50)]
    for _ in range(60):
        chosen = rng.sample(pairs, rng.randint(1, len(pairs)))
        sent = []
        for pair in chosen:
            data, before_ns = rng.randbytes(rng.randint(1, 900)), time.time_ns()
            deliver(pair, data)
            sent.append((data, before_ns, time.time_ns()))
        reads = zip(*ring.read([ours.fileno() for ours, _ in chosen]), strict=True)
        for (ours, _), (data, before_ns, after_ns), (read, seconds, nanoseconds) in zip(
            chosen, sent, reads, strict=True
        ):
            assert read == data
            if isinstance(ours, KernelTimedSocket):
                assert before_ns <= seconds * 10**9 + nanoseconds <= after_ns
            else:
                assert seconds == NO_TIMESTAMP


def test_a_socket_that_is_silent_closed_or_reset_gives_nothing_and_disturbs_no_other(ring, connect):
    first, silent, closed, reset, long, last = pairs = [connect() for _ in range(6)]
    closed[1].close()
    reset[1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset[1].close()
    for pair, data in ((first, b"first"), (long, b"x" * (READ_BYTES + 5)), (last, b"last")):
        deliver(pair, data)
    select.select([reset[0]], [], [])
    descriptors = [ours.fileno() for ours, _ in pairs]
    assert ring.read(descriptors)[0] == [b"first", b"", b"", b"", b"x" * READ_BYTES, b"last"]
    deliver(silent, b"now")
    assert ring.read(descriptors)[0] == [b"", b"now", b"", b"", b"xxxxx", b""]
