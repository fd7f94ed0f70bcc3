"""Counts for each second of the run, by class."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.counters import TimeSlice
from phasescope.analysis.fold.tokens import Piece

SECOND_US = 1_000_000

Floats = NDArray[np.float64]

_SPARE_SECONDS = 16  # a column grows by this many at once
_AS_IN_COUNTERS = (
    "input_tokens",
    "output_tokens",
    "timed_tokens",
    "pending_events",
    "pending_first_events",
    "stream_us",
)


class SecondSums:
    """One amount, summed for each second."""

    def __init__(self) -> None:
        self._by_class: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))

    def add(self, class_index: int, second: int, amount: int) -> None:
        try:
            self._by_class[class_index][second] += amount
        except IndexError:
            self.reaching(class_index, second)[second] += amount

    def reaching(self, class_index: int, second: int) -> "array[int]":
        column = self._by_class[class_index]
        if len(column) <= second:
            column.frombytes(bytes(column.itemsize * (second + _SPARE_SECONDS - len(column))))
        return column

    def read(self, class_index: int | None, first: int, end: int) -> Floats:
        """None stands for all classes together."""
        values = np.zeros(max(0, end - first))
        for index, column in self._by_class.items():
            if class_index in (None, index):
                part = np.frombuffer(column[first:end], np.int64)
                values[: len(part)] += part
        return values


class SecondMeans:
    """A number that goes up and down, such as the requests in flight, averaged over each second."""

    def __init__(self) -> None:
        self._changes = SecondSums()

    def change(self, class_index: int, at_us: int, by: int) -> None:
        second, into_us = divmod(at_us, SECOND_US)
        column = self._changes.reaching(class_index, second + 1)
        column[second] += by * (SECOND_US - into_us)
        column[second + 1] += by * into_us

    def read(self, class_index: int | None, end: int) -> Floats:
        means: Floats = self._changes.read(class_index, 0, end).cumsum() / SECOND_US
        return means


class SecondMoments:
    """The count, the sum and the sum of squares of some samples, by the second in which their requests were due."""

    def __init__(self) -> None:
        self._sums = SecondSums()  # three entries a second

    def add(self, class_index: int, second: int, sample: int) -> None:
        at = 3 * second
        column = self._sums.reaching(class_index, at + 2)
        column[at] += 1
        column[at + 1] += sample
        column[at + 2] += sample * sample

    def read(self, class_index: int | None, first: int, end: int) -> Floats:
        """A row for each second."""
        return self._sums.read(class_index, 3 * first, 3 * end).reshape(-1, 3)


def in_logs(time_us: float) -> int:
    """Hundredths of its logarithm, so that one long wait does not outweigh all the others."""
    return round(100 * math.log1p(max(time_us, 0)))


class PerSecond:
    """A sum has the meaning of the field of `Counters` with its name."""

    def __init__(self) -> None:
        self.input_tokens = SecondSums()
        self.output_tokens = SecondSums()
        self.timed_tokens = SecondSums()
        self.pending_events = SecondSums()
        self.pending_first_events = SecondSums()
        self.stream_us = SecondSums()
        self.errors = SecondSums()
        self.in_flight = SecondMeans()
        self.waiting = SecondMeans()  # of those in flight, the ones with no first token yet
        # These tell how much neighbouring requests are alike.
        self.log_ttft = SecondMoments()
        self.log_tpot = SecondMoments()
        self.bad = SecondMoments()

    def credit(self, class_index: int, pieces: Sequence[Piece]) -> None:
        """Turns pending events into tokens. No piece may span two seconds."""
        last = pieces[-1].at_us // SECOND_US
        pending = self.pending_events.reaching(class_index, last)
        output = self.output_tokens.reaching(class_index, last)
        timed = self.timed_tokens.reaching(class_index, last)
        for piece in pieces:
            second = piece.at_us // SECOND_US
            pending[second] -= piece.events
            output[second] += piece.tokens
            timed[second] += piece.timed_tokens

    def tokens(self, class_index: int | None, first: int, end: int, tokens_per_event: float) -> tuple[Floats, Floats]:
        """All output tokens, and the timed ones. The events of unfinished requests count at `tokens_per_event`."""
        pending = self.pending_events.read(class_index, first, end)
        pending_later = pending - self.pending_first_events.read(class_index, first, end)
        output = self.output_tokens.read(class_index, first, end) + pending * tokens_per_event
        timed = self.timed_tokens.read(class_index, first, end) + pending_later * tokens_per_event
        return output, timed

    def as_slice(self, classes: int, first: int, end: int) -> TimeSlice:
        totals = TimeSlice()
        for index, name in product(range(classes), _AS_IN_COUNTERS):
            setattr(totals.classes[index], name, int(getattr(self, name).read(index, first, end).sum()))
        return totals
