"""The metrics that a server gives of each replica."""

from collections import deque

from phasescope.analysis.figures.summary import ReplicaChange
from phasescope.analysis.fleet.presence import MOST_CHANGES, change_at
from phasescope.analysis.fold.counters import TimeSlice
from phasescope.analysis.fold.health import count_reading
from phasescope.events import MAX_REPLICA_NAMES, ServerReading


def page_name(replica: str) -> str:
    """A reply and a metrics page may spell one address with or without its scheme."""
    return replica.rpartition("://")[2].rstrip("/")


class Pages:
    def __init__(self) -> None:
        self.latest: dict[str, ServerReading] = {}  # by `page_name`
        self.restarts: deque[ReplicaChange] = deque(maxlen=MOST_CHANGES)

    def add(self, reading: ServerReading, time_slice: TimeSlice) -> None:
        name = page_name(reading.replica)
        previous = self.latest.get(name)
        if previous is None and len(self.latest) >= MAX_REPLICA_NAMES:
            return
        self.latest[name] = reading
        count_reading(previous, reading, time_slice.pages[name])
        if previous and reading.fell_since(previous):
            self.restarts.append(change_at(reading.at_us, name, "restarted"))

    @property
    def prefill_workers(self) -> int:
        return sum(reading.role == "prefill" for reading in self.latest.values())
