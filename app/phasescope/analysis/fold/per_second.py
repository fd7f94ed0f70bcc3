"""Counts for each second of the run, by class."""

from array import array
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

SECOND_US = 1_000_000

Floats = NDArray[np.float64]


class PerSecond:
    def __init__(self) -> None:
        self._columns: dict[tuple[str, int], array[int]] = {}

    def add(self, name: str, class_index: int, second: int, amount: int) -> None:
        try:
            self._columns[name, class_index][second] += amount
        except LookupError:
            self._reaching(name, class_index, second)[second] += amount

    def _reaching(self, name: str, class_index: int, second: int) -> "array[int]":
        column = self._columns.get((name, class_index))
        if column is None:
            column = self._columns[name, class_index] = array("q")
        if len(column) <= second:
            column.frombytes(bytes(column.itemsize * (second + 16 - len(column))))
        return column

    def credit(self, class_index: int, pieces: list[tuple[int, int, int, int]]) -> None:
        """Turns pending events into tokens. The pieces are those of `credit.shares`, none longer than a second."""
        last = pieces[-1][0] // SECOND_US
        pending = self._reaching("pending", class_index, last)
        output, later = self._reaching("output", class_index, last), self._reaching("later", class_index, last)
        for at_us, events, tokens, timed in pieces:
            second = at_us // SECOND_US
            pending[second] -= events
            output[second] += tokens
            later[second] += timed

    def step(self, gauge: str, class_index: int, at_us: int, change: int) -> None:
        """Moves a gauge, such as the number in flight, up or down."""
        second, into_us = divmod(at_us, SECOND_US)
        column = self._reaching(gauge, class_index, second + 1)
        column[second] += change * (SECOND_US - into_us)
        column[second + 1] += change * into_us

    def read(self, name: str, class_index: int | None, first: int, end: int) -> Floats:
        values = np.zeros(max(0, end - first))
        for (column_name, column_class), column in self._columns.items():
            if column_name == name and class_index in (None, column_class):
                part = np.frombuffer(column[first:end], np.int64)
                values[: len(part)] += part
        return values

    def mean(self, gauge: str, class_index: int | None, end: int) -> Floats:
        """A gauge's mean in each second."""
        means: Floats = self.read(gauge, class_index, 0, end).cumsum() / SECOND_US
        return means

    def tokens(self, class_index: int | None, first: int, end: int, ratio: float) -> tuple[Floats, Floats]:
        """All output tokens and the timed ones, with unfinished requests' events at `ratio` tokens each."""
        output, later, pending, pending_first = (
            self.read(name, class_index, first, end) for name in ("output", "later", "pending", "pending_first")
        )
        return output + pending * ratio, later + (pending - pending_first) * ratio

    def totals(self, first: int, end: int) -> defaultdict[int, dict[str, int]]:
        """The sum of every column, by class."""
        sums: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for (name, class_index), column in self._columns.items():
            sums[class_index][name] = sum(column[first:end])
        return sums
