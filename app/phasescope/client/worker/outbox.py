"""Collects what the engine measures until it is handed over."""

import struct

from phasescope.events import Event

# A row of batch.Outputs: request, at_us, chars, running, doubt_us, reasoning.
ROW = struct.Struct("<6q")


class Outbox:
    __slots__ = ("clumps", "earliest_us", "events", "outputs")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.outputs = bytearray()
        self.clumps = 0  # reads that held output events of several packets, although the worker was not late
        self.earliest_us = 0  # nothing may be dated before this, since a watermark has promised so

    def take(self, watermark_us: int) -> tuple[list[Event], bytes]:
        events = self.events
        outputs = bytes(self.outputs)
        self.events = []
        self.outputs.clear()
        self.clumps = 0
        self.earliest_us = watermark_us + 1
        return events, outputs
