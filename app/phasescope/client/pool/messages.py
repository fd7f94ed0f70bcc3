"""What the main process and a worker say to each other."""

import struct
from collections.abc import Iterator
from typing import IO

import msgspec
from msgspec import Struct

from phasescope.client.http.route import Route
from phasescope.events import Event
from phasescope.pacing.drive import Drive, Place, Reshare, UserHandedOver
from phasescope.profile.model import Profile
from phasescope.wire.api import Dialect
from phasescope.workload.text import Calibration


class Setup(Struct, tag=True):
    routes: tuple[Route, ...]  # one for each address
    profile: Profile
    dialect: Dialect
    calibration: Calibration
    nonce: int  # makes this run's text new
    salts_cache: bool = False  # the server keeps its prefix cache apart for each `cache_salt`
    worker: int = 0
    workers: int = 1  # at the start of the run. One that joins later has a number beyond them.
    place: Place = Place()
    is_watched: bool = True  # a screen shows the reports

    @property
    def route(self) -> Route:
        """For what they all share: the API, the vendor and the secrets to hide."""
        return self.routes[0]


class Start(Struct, tag=True):
    origin_ns: int  # the run's time zero, on the worker's monotonic clock
    joined_us: int = 0  # it may date nothing before this


class GivePlaces(Struct, tag=True):
    """Asks for free places of a cap, for a worker that has a queue."""

    to_worker: int
    places: int
    is_owed: bool = False  # that worker has just joined, so those that are not free yet follow as requests end


class PlacesGiven(Struct, tag=True):
    """The answer, which the main process passes on."""

    to_worker: int
    places: int
    serial: int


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
    outputs: bytes  # as in the outbox
    drained: int | None = None  # the Drive whose requests have all been sent and have ended
    exhausted: bool = False  # the trace is over
    last: bool = False
    place: Place = Place()
    reshares: int = 0  # those that it has had
    awaits_users: bool = False
    spare_places: int = 0  # of a cap; below 0, the requests that wait for one


class Failed(Struct, tag=True):
    message: str


Passed = UserHandedOver | PlacesGiven  # from one worker to another
Command = Setup | Start | Drive | Reshare | GivePlaces | DropLongPrompt | CancelRequests | Stop | Passed
Answer = Ready | Report | Failed | Passed

encode = msgspec.msgpack.encode
decode_command = msgspec.msgpack.Decoder(Command).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode

_LENGTH = struct.Struct("<I")


def framed(frame: bytes) -> bytes:
    return _LENGTH.pack(len(frame)) + frame


def write_frame(pipe: IO[bytes], frame: bytes) -> None:
    pipe.write(framed(frame))
    pipe.flush()


def read_frames(pipe: IO[bytes]) -> Iterator[bytes]:
    """Until the other side closes or dies."""
    while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        frame = pipe.read(length)
        if len(frame) < length:
            return
        yield frame
