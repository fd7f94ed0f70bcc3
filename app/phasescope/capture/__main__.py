"""The relay's process. Parsing a long prompt or drawing a chart takes longer than a gap, so neither is done here."""

import asyncio
import contextlib
import gc
import os
import queue
import sys
import threading

import msgspec

from phasescope.capture.relay import Connection, Destination
from phasescope.capture.tap import Copies, Listening, RelaySetup, Tap
from phasescope.client.pool.messages import encode, read_frames, write_frame
from phasescope.host import ask_for_short_slices, raise_file_limit

_REPORT_EVERY_S = 0.1
_BACKLOG = 4096


async def _serve() -> None:
    loop = asyncio.get_running_loop()
    commands = read_frames(sys.stdin.buffer)
    setup = msgspec.msgpack.decode(next(commands), type=RelaySetup)
    destination = Destination(setup.route)
    tap = Tap()
    try:
        server = await loop.create_server(
            lambda: Connection(destination, tap).client, setup.host, setup.port, backlog=_BACKLOG
        )
    except OSError as fault:
        reason = os.strerror(fault.errno) if fault.errno and fault.errno > 0 else "the name is not known"
        write_frame(sys.stdout.buffer, encode(Listening(0, reason.lower())))
        return
    gc.freeze()
    write_frame(sys.stdout.buffer, encode(Listening(server.sockets[0].getsockname()[1])))
    reports: queue.SimpleQueue[tuple[Copies, int]] = queue.SimpleQueue()
    speaker = threading.Thread(target=_speak, args=(reports, tap), daemon=True)
    speaker.start()
    told_to_stop = loop.run_in_executor(None, next, commands, None)  # or the main process is gone
    while not told_to_stop.done():
        await asyncio.wait([told_to_stop], timeout=_REPORT_EVERY_S)
        reports.put(tap.take(last=told_to_stop.done()))
    server.close()
    speaker.join()


def _speak(reports: queue.SimpleQueue[tuple[Copies, int]], tap: Tap) -> None:
    """On a thread, so that a main process that is slow to read never blocks the traffic."""
    with contextlib.suppress(OSError):
        while True:
            copies, copied_bytes = reports.get()
            write_frame(sys.stdout.buffer, encode(copies))
            tap.taken_bytes = copied_bytes
            if copies.last:
                return


raise_file_limit()
ask_for_short_slices()
asyncio.run(_serve())
