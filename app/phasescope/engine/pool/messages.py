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


class Pace(Struct, frozen=True):
    """A Pacer's state."""

    taken: int = 0  # arrivals so far
    from_us: int = 0  # when the pace last changed
    from_position: float = 0  # and where it was then
    per_s: float = 0


class Place(Struct, frozen=True):
    """How far a worker has come in what all workers walk through alike. One that joins later goes on from here."""

    serial: int = -1  # of the Drive
    pace: Pace = Pace()
    arrivals_left: int | None = None  # of the Drive's requests
    dataset_rows: tuple[int, ...] = ()  # read of each dataset


class Setup(Struct, tag=True):
    route: Route
    profile: Profile
    dialect: Dialect
    calibration: Calibration
    nonce: int  # makes this run's text new
    worker: int = 0
    workers: int = 1  # at the start of the run. One that joins later has a number beyond them.
    place: Place = Place()
    is_watched: bool = True  # a screen shows the reports


class Start(Struct, tag=True):
    origin_ns: int  # the run's time zero, on the worker's monotonic clock
    joined_us: int = 0  # it may date nothing before this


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


class Reshare(Struct, tag=True):
    """Workers have joined. `drive` is the current one, with this worker's new part."""

    drive: Drive
    old_shares: int
    arrivals_from_us: int  # earlier arrivals keep their old workers
    dataset_rows_from: tuple[int, ...]  # and so do earlier rows
    place: Place  # for those that joined
    number: int  # from 1


class UserHandedOver(Struct, tag=True):
    """After a Reshare, from a user's old worker, through the main process, to its new one."""

    user: int
    due_us: int  # of its next request
    serial: int
    requests: int  # of that Drive's, which the user takes along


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
    place: Place = Place()
    reshares: int = 0  # those that it has had
    awaits_users: bool = False


class Failed(Struct, tag=True):
    message: str


Command = Setup | Start | Drive | Reshare | UserHandedOver | DropLongPrompt | CancelRequests | Stop
Answer = Ready | Report | UserHandedOver | Failed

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
