"""Counts for each second of the run, by class."""

import copy
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.columns import Flags, Integers, groups, rounded
from phasescope.analysis.fold.counters import TimeSlice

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


class Moments:
    """Columns with a row for each thing that happened to a request of some class."""

    def __init__(self, class_index: Integers, at_us: Integers) -> None:
        self.by_class = groups(class_index)
        self.at_us = at_us
        self.second = at_us // SECOND_US

    def at(self, at_us: Integers) -> "Moments":
        """Other moments of the same requests."""
        other = copy.copy(self)
        other.at_us = at_us
        other.second = at_us // SECOND_US
        return other


def stretch_starts(at_us: Integers, stream_starts: Integers, cuts_us: Sequence[int]) -> Integers:
    """Of the output events of several streams, those that are their stream's first in a second or after a cut."""
    cell = at_us // SECOND_US
    if cuts_us:
        cell += np.searchsorted(cuts_us, at_us, "right")
    begins = np.empty(len(cell), bool)
    np.not_equal(cell[1:], cell[:-1], out=begins[1:])
    begins[stream_starts] = True
    return begins.nonzero()[0]


class SecondSums:
    """One amount, summed for each second."""

    def __init__(self) -> None:
        self._by_class: defaultdict[int, array[int]] = defaultdict(partial(array, "q"))

    def add(self, moments: Moments, amounts: Integers, places: Integers | None = None) -> None:
        """The places are the moments' seconds, unless they are given."""
        places = moments.second if places is None else places
        last = int(places.max())
        for class_index, rows in moments.by_class:
            column = self._by_class[class_index]
            if len(column) <= last:
                column.frombytes(bytes(column.itemsize * (last + _SPARE_SECONDS - len(column))))
            np.add.at(np.frombuffer(column, np.int64), places[rows], amounts[rows])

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

    def change(self, moments: Moments, by: Integers | int) -> None:
        into_us = moments.at_us - moments.second * SECOND_US
        self._changes.add(moments, by * (SECOND_US - into_us))
        self._changes.add(moments, by * into_us, moments.second + 1)

    def read(self, class_index: int | None, end: int) -> Floats:
        means: Floats = self._changes.read(class_index, 0, end).cumsum() / SECOND_US
        return means


class SecondMoments:
    """The count, the sum and the sum of squares of some samples, by the second in which their requests were due."""

    def __init__(self) -> None:
        self._sums = SecondSums()  # three entries a second

    def add(self, due: Moments, samples: Integers, where: Flags) -> None:
        if where.any():
            for power in range(3):
                self._sums.add(due, samples**power * where, 3 * due.second + power)

    def read(self, class_index: int | None, first: int, end: int) -> Floats:
        """A row for each second."""
        return self._sums.read(class_index, 3 * first, 3 * end).reshape(-1, 3)


def in_logs(time_us: Integers | Floats) -> Integers:
    """Hundredths of its logarithm, so that one long wait does not outweigh all the others."""
    return rounded(100 * np.log1p(np.maximum(time_us, 0)))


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
