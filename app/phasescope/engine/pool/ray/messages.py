"""What the main process and its Ray relay say to each other."""

import msgspec
from msgspec import Struct

from phasescope.engine.pool.ray.clock_offset import ClockOffset

JOIN_FIX = (
    "Give the head node's HOST:PORT, and run phasescope on a node of the cluster: "
    "`ray start --address HOST:PORT --num-cpus 0` makes this machine one."
)


class Node(Struct, frozen=True):
    address: str
    here: bool  # the main process runs on it


class Placed(Struct, tag=True):
    nodes: list[Node]  # each worker's


class Refused(Struct, tag=True):
    message: str


class Clocked(Struct, tag=True):
    """Comes just before the worker's first answer."""

    worker: int
    clock: ClockOffset


class Relayed(Struct, tag=True):
    """A command for a worker or an answer from one, still encoded."""

    worker: int
    frame: bytes


Note = Placed | Refused | Clocked | Relayed

decode_note = msgspec.msgpack.Decoder(Note).decode
decode_relayed = msgspec.msgpack.Decoder(Relayed).decode
