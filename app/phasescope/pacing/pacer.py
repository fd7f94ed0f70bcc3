"""When an open loop's requests are due. A pure function of the seed and the dial, so all workers agree."""

import random
from collections.abc import Iterator

from phasescope.pacing.drive import Pace
from phasescope.profile.model import Arrival
from phasescope.workload.trace_formats import TraceRow

# A position, in mean spacings or in a trace's seconds, and the trace's row.
Arrivals = Iterator[tuple[float, TraceRow | None]]


def random_arrivals(arrival: Arrival, burstiness: float, seed: str) -> Arrivals:
    rng = random.Random(f"arrivals {seed}")
    shape = burstiness if arrival == "gamma" else 1
    position = 0.0
    while True:
        yield position, None
        if arrival == "constant":
            position += 1
        else:
            position += rng.gammavariate(shape, 1 / shape)


class Pacer:
    """Moves along the arrivals at a pace that can change. Times come from the schedule, so lateness never adds up."""

    def __init__(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        self._next = next(arrivals, None)
        self._taken = 0
        self._from_us = 0  # when the pace last changed
        self._from_position = 0.0  # and where it was then
        self._per_s = 0.0

    @property
    def exhausted(self) -> bool:
        return self._next is None

    def set_pace(self, at_us: int, per_s: float) -> None:
        self._from_position += (at_us - self._from_us) / 1e6 * self._per_s
        self._from_us = at_us
        self._per_s = per_s

    def halt_at_next(self) -> None:
        """Stops, so that the next arrival is due the moment that it moves again."""
        self._per_s = 0
        if self._next:
            self._from_position = self._next[0]

    def delay_to(self, at_us: int) -> None:
        """Moves the schedule so that no arrival is due before then."""
        due_us = self.due_us()
        if due_us is not None and due_us < at_us:
            self._from_us += at_us - due_us

    def due_us(self) -> int | None:
        if self._next is None or not self._per_s:
            return None
        return self._from_us + max(0, round((self._next[0] - self._from_position) / self._per_s * 1e6))

    def take(self) -> tuple[int, TraceRow | None]:
        """The next arrival's number and row."""
        assert self._next
        _, row = self._next
        self._next = next(self._arrivals, None)
        self._taken += 1
        return self._taken - 1, row

    @property
    def pace(self) -> Pace:
        return Pace(self._taken, self._from_us, self._from_position, self._per_s)

    def go_on_from(self, pace: Pace) -> None:
        """Of another pacer with the same arrivals."""
        while self._taken < pace.taken and self._next:
            self.take()
        self._from_us = pace.from_us
        self._from_position = pace.from_position
        self._per_s = pace.per_s
