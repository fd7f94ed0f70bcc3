"""Percentiles within 0.1% of exact, in memory that does not grow with the number of samples."""

import math
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.columns import Integers

# A bucket's middle is within 0.075% of anything in it.
_LOG_WIDTH = math.log(1.0015)
_FOLD_AT = 2048  # samples wait until there are this many, since numpy is slow for a few


class Histogram:
    """Whole numbers in logarithmic buckets, of which only the used ones are stored.

    All state is integer, so the order and the grouping of additions change nothing.
    """

    __slots__ = ("_buckets", "_count", "_counts", "_loose", "_max", "_min", "_total")

    def __init__(self) -> None:
        self._buckets: NDArray[np.uint16] = _NO_BUCKETS
        self._counts: Integers = _NO_COUNTS
        self._loose = array("q")
        self._count = self._total = self._max = 0
        self._min = 2**63

    def add(self, value: int) -> None:
        self._loose.append(value)
        if len(self._loose) >= _FOLD_AT:
            self.compact()

    def extend(self, values: Iterable[int]) -> None:
        self._loose.extend(values)
        if len(self._loose) >= _FOLD_AT:
            self.compact()

    def add_many(self, values: Integers) -> None:
        if len(values) >= _FOLD_AT:
            self._fold_in(values)
            return
        self._loose.frombytes(values.astype(np.int64, copy=False).tobytes())
        if len(self._loose) >= _FOLD_AT:
            self.compact()

    def _fold_in(self, values: Integers) -> None:
        least = int(values.min())
        if least < 0:
            values = np.maximum(values, 0)
        self._count += len(values)
        self._total += int(values.sum())
        self._min = min(self._min, max(0, least))
        self._max = max(self._max, int(values.max()))
        buckets = _SMALL_BUCKETS.take(values, mode="clip")
        if self._max >= len(_SMALL_BUCKETS):
            large = (values >= len(_SMALL_BUCKETS)).nonzero()[0]
            buckets[large] = _buckets_of(values[large])
        dense = np.bincount(buckets, minlength=int(self._buckets[-1]) + 1 if len(self._buckets) else 0)
        dense[self._buckets] += self._counts
        used = (dense > 0).nonzero()[0]
        self._buckets = used.astype(np.uint16)
        self._counts = dense[used]

    def compact(self) -> None:
        if self._loose:
            loose = self._loose
            self._loose = array("q")
            self._fold_in(np.frombuffer(loose, np.int64))

    @staticmethod
    def merged(parts: Iterable["Histogram"]) -> "Histogram":
        whole = Histogram()
        filled = []
        for part in parts:
            part.compact()
            if part._count:
                filled.append(part)
                whole._count += part._count
                whole._total += part._total
                whole._min = min(whole._min, part._min)
                whole._max = max(whole._max, part._max)
        if len(filled) == 1:  # the arrays are never changed in place, so they can be shared
            whole._buckets = filled[0]._buckets
            whole._counts = filled[0]._counts
        elif filled:
            whole._store([part._buckets for part in filled], [part._counts for part in filled])
        return whole

    def _store(self, buckets: Sequence[NDArray[np.integer]], counts: Sequence[Integers]) -> None:
        keys = np.concatenate(buckets, dtype=np.intp)
        lowest = keys.min()
        dense = np.bincount(keys - lowest, np.concatenate(counts))
        used = np.flatnonzero(dense > 0)
        self._buckets = (used + lowest).astype(np.uint16)
        self._counts = dense[used].astype(np.int64)

    def __len__(self) -> int:
        return self._count + len(self._loose)

    @property
    def total(self) -> int:
        self.compact()
        return self._total

    @property
    def greatest(self) -> int:
        """0 with no sample."""
        self.compact()
        return self._max

    def points(self) -> tuple[NDArray[np.float64], Integers]:
        """Each used bucket's value, ascending, and its count."""
        self.compact()
        return self._values(self._buckets), self._counts

    def _values(self, buckets: NDArray[np.uint16]) -> NDArray[np.float64]:
        middles = np.exp((buckets - 0.5) * _LOG_WIDTH) * (buckets > 0)
        values: NDArray[np.float64] = np.minimum(np.maximum(middles, self._min), self._max)
        return values

    def quantiles(self, shares: Sequence[float]) -> list[float]:
        """As numpy's default does: linear between the two nearest samples. The ends are exact."""
        self.compact()
        last = self._count - 1
        ranks = np.array(shares) * last
        nearest = np.concatenate([np.floor(ranks), np.ceil(ranks)])
        values = self._values(self._buckets[self._counts.cumsum().searchsorted(nearest, "right")])
        values[nearest == 0] = self._min
        values[nearest == last] = self._max
        below = values[: len(ranks)]
        above = values[len(ranks) :]
        result: list[float] = (below + (above - below) * (ranks % 1)).tolist()
        return result

    def median(self) -> float:
        return self.quantiles([0.5])[0]


def _buckets_of(values: Integers) -> NDArray[np.uint16]:
    """Zero has bucket 0 to itself."""
    buckets: NDArray[np.uint16] = (np.log(np.maximum(values, 1)) / _LOG_WIDTH).astype(np.uint16) + (values > 0)
    return buckets


_SMALL_BUCKETS = _buckets_of(np.arange(2**17))  # of most gaps, since a look-up is quicker than a logarithm
_NO_BUCKETS = np.empty(0, np.uint16)
_NO_COUNTS = np.empty(0, np.int64)
