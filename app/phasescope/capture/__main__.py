"""The relay's process. Parsing a long prompt or drawing a chart takes longer than a gap, so neither is done here.

It ends when its standard input closes or has more to read.
"""

import asyncio
import gc
import os
import sys

import msgspec

from phasescope.capture.relay import Connection, Destination
from phasescope.capture.tap import Listening, RelaySetup, Tap
from phasescope.client.pool.messages import encode, framed, read_frames
from phasescope.host import ask_for_short_slices, raise_file_limit

_REPORT_EVERY_S = 0.1
_BACKLOG = 4096


async def _serve() -> None:
    loop = asyncio.get_running_loop()
    setup = msgspec.msgpack.decode(next(read_frames(sys.stdin.buffer)), type=RelaySetup)
    destination = Destination(setup.route)
    pipe, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)  # it never blocks
    tap = Tap(pipe.get_write_buffer_size)
    try:
        server = await loop.create_server(
            lambda: Connection(destination, tap).client, setup.host, setup.port, backlog=_BACKLOG
        )
    except OSError as fault:
        reason = os.strerror(fault.errno) if fault.errno and fault.errno > 0 else "the name is not known"
        pipe.write(framed(encode(Listening(0, reason.lower()))))
        return
    gc.freeze()
    pipe.write(framed(encode(Listening(server.sockets[0].getsockname()[1]))))
    told_to_stop = asyncio.Event()
    loop.add_reader(sys.stdin, told_to_stop.set)
    while not told_to_stop.is_set():
        pipe.write(framed(encode(tap.take())))
        await asyncio.sleep(_REPORT_EVERY_S)
    loop.remove_reader(sys.stdin)
    server.close()
    pipe.write(framed(encode(tap.take(last=True))))
    while pipe.get_write_buffer_size():
        await asyncio.sleep(_REPORT_EVERY_S)


raise_file_limit()
ask_for_short_slices()
asyncio.run(_serve())
