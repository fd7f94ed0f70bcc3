"""Collects what the engine measures until it is handed over."""

from array import array

from phasescope.events import Event

COLUMNS = 6  # of batch.OUTPUT


class Outbox:
    __slots__ = ("clumps", "earliest_us", "events", "outputs")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.outputs: list[int] = []  # rows of batch.OUTPUT, flat
        self.clumps = 0  # reads that held several output events
        self.earliest_us = 0  # nothing may be dated before this, since a watermark has promised so

    def take(self, watermark_us: int) -> tuple[list[Event], bytes]:
        events = self.events
        outputs = array("q", self.outputs).tobytes()
        self.events = []
        self.outputs.clear()
        self.clumps = 0
        self.earliest_us = watermark_us + 1
        return events, outputs
