"""Amounts that are worked out once for many rows, and then posted to any counters for any of the rows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.columns import Flags, Integers, groups


class Entries:
    """Each column has the name of the field that it is for. None is added after the first posting."""

    def __init__(self, **amounts: Integers | Flags) -> None:
        self._amounts = amounts
        self._samples: list[tuple[str, Flags, Integers]] = []
        self._tallies: list[tuple[str, dict[str, Flags]]] = []
        self._keyed: list[tuple[str, Flags, NDArray[Any], Entries]] = []

    def add(self, **amounts: Integers | Flags) -> None:
        """For fields that are whole numbers."""
        self._amounts |= amounts

    def sample(self, where: Flags, **values: Integers) -> None:
        """For histograms."""
        if np.count_nonzero(where):
            self._samples += [(name, where, column) for name, column in values.items()]

    def tally(self, **rows_by_key: dict[str, Flags]) -> None:
        """For counts by a key."""
        self._tallies += rows_by_key.items()

    def keyed(self, name: str, where: Flags, keys: NDArray[Any]) -> "Entries":
        """For a field that has counters of its own for each key."""
        entries = Entries()
        self._keyed.append((name, where, keys, entries))
        return entries

    @cached_property
    def _amount_table(self) -> Integers:
        return np.array(list(self._amounts.values()), np.int64, ndmin=2)

    def post(self, counters: object, rows: Integers, times: int = 1) -> None:
        """With `times` -1 it takes amounts and tallies back."""
        if self._amounts:
            sums = self._amount_table.take(rows, axis=1).sum(axis=1).tolist()
            for name, amount in zip(self._amounts, sums, strict=True):
                if amount:
                    setattr(counters, name, getattr(counters, name) + times * amount)
        for name, where, values in self._samples:
            getattr(counters, name).add_many(values[rows[where[rows]]])
        for name, rows_by_key in self._tallies:
            found = [(key, hits) for key, where in rows_by_key.items() if len(hits := where[rows].nonzero()[0])]
            for key, hits in sorted(found, key=lambda each: each[1][0]):  # keys keep the order in which they came
                getattr(counters, name)[key] += times * len(hits)
        for name, where, keys, entries in self._keyed:
            wanted = rows[where[rows]]
            for key, its_rows in groups(keys[wanted]):
                entries.post(getattr(counters, name)[key], wanted[its_rows])
