"""What the main process and a worker say to each other."""

import struct
from collections.abc import Iterator
from typing import IO

import msgspec
from msgspec import Struct

from phasescope.engine.http.route import Route
from phasescope.events import Event
from phasescope.profile.model import Profile, Setting
from phasescope.wire.api import Dialect
from phasescope.workload.text import Calibration


class Setup(Struct, tag=True):
    route: Route
    profile: Profile
    dialect: Dialect
    calibration: Calibration
    nonce: int  # makes this run's text new
    worker: int = 0
    workers: int = 1


class Start(Struct, tag=True):
    origin_ns: int  # the run's time zero, on the worker's monotonic clock


class Drive(Struct, tag=True):
    """A new setting. This worker sends the part numbered `share` of `shares`."""

    serial: int
    at_us: int
    setting: Setting
    ramp_us: int
    until_us: int | None  # nothing is due from then on, even if the main process is held up
    requests: int | None  # of all workers together
    share: int = 0
    shares: int = 1


class DropLongPrompt(Struct, tag=True):
    input_tokens: int


class CancelRequests(Struct, tag=True):
    """Cancels every request in flight, and sends no more until the next Drive."""


class Stop(Struct, tag=True):
    pass


class Ready(Struct, tag=True):
    kernel_stamps: bool


class Report(Struct, tag=True):
    watermark_us: int
    events: list[Event]
    outputs: bytes  # rows of batch.OUTPUT
    drained: int | None = None  # the Drive whose requests have all been sent and have ended
    exhausted: bool = False  # the trace is over
    last: bool = False


class Failed(Struct, tag=True):
    message: str


Command = Setup | Start | Drive | DropLongPrompt | CancelRequests | Stop
Answer = Ready | Report | Failed

encode = msgspec.msgpack.encode
decode_command = msgspec.msgpack.Decoder(Command).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode

_LENGTH = struct.Struct("<I")


def write_frame(pipe: IO[bytes], frame: bytes) -> None:
    pipe.write(_LENGTH.pack(len(frame)) + frame)
    pipe.flush()


def read_frames(pipe: IO[bytes]) -> Iterator[bytes]:
    """Until the other side closes or dies."""
    while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        frame = pipe.read(length)
        if len(frame) < length:
            return
        yield frame
