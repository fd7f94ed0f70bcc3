"""What the main process and its Ray relay say to each other, and how a node's clock is compared with this one's."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

_ROUND_TRIPS = 50  # enough that one of them meets no delay, and done in a tenth of a second

JOIN_FIX = (
    "Give the head node's HOST:PORT, and run phasescope on a node of the cluster: "
    "`ray start --address HOST:PORT --num-cpus 0` makes this machine one."
)
TOKEN_FIX = (
    "Put the cluster's token, which `ray get-auth-token` prints on the head node, in RAY_AUTH_TOKEN or in "
    "~/.ray/auth_token. If the cluster runs without authentication, set RAY_AUTH_MODE=disabled."
)


class ClockOffset(Struct, frozen=True):
    offset_ns: int  # their clock, less ours
    uncertainty_ns: int  # the truth is within this, either way


def measure_offset(ours_ns: Callable[[], int], ask_theirs_ns: Callable[[], int]) -> ClockOffset:
    """Their reading falls somewhere inside its round trip, so the shortest trip gives the best estimate."""

    def round_trip() -> ClockOffset:
        sent_ns = ours_ns()
        theirs_ns = ask_theirs_ns()
        back_ns = ours_ns()
        return ClockOffset(theirs_ns - (sent_ns + back_ns) // 2, (back_ns - sent_ns + 1) // 2)

    return min((round_trip() for _ in range(_ROUND_TRIPS)), key=lambda trip: trip.uncertainty_ns)


class Node(Struct, frozen=True):
    address: str
    here: bool  # the main process runs on it


class Placed(Struct, tag=True):
    nodes: list[Node]  # each worker's


class JoinFailed(Struct, tag=True):
    message: str


class ClockMeasured(Struct, tag=True):
    """Comes just before the worker's first answer."""

    worker: int
    clock: ClockOffset


class Relayed(Struct, tag=True):
    """A command for a worker or an answer from one, still encoded."""

    worker: int
    frame: bytes


RelayMessage = Placed | JoinFailed | ClockMeasured | Relayed

decode_message = msgspec.msgpack.Decoder(RelayMessage).decode
decode_relayed = msgspec.msgpack.Decoder(Relayed).decode
