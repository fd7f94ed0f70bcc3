"""Events with their output events as columns. It is not in `events`, so that a worker need not load numpy."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phasescope.events import Event

Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Outputs:
    """Columns with a row for each chunk of a stream. None stands for a column of zeros, which most runs have."""

    request: Integers
    at_us: Integers
    chars: Integers
    running: Integers | None = None  # the server's cumulative token count, or 0
    doubt_us: Integers | None = None  # how much earlier the chunk may have come, if the worker was too late to tell
    reasoning: Integers | None = None  # 1 or 0

    @staticmethod
    def of_rows(rows: ArrayLike) -> "Outputs":
        """Each with a number for every column."""
        request, at_us, chars, *rare = np.asarray(rows, np.int64).reshape(-1, len(OUTPUT_COLUMNS)).T
        return Outputs(request.copy(), at_us.copy(), chars.copy(), *(_unless_zero(each) for each in rare))

    @staticmethod
    def unpacked(rows: bytes) -> "Outputs":
        """From a worker's outbox."""
        return Outputs.of_rows(np.frombuffer(rows, "<i8"))

    @staticmethod
    def joined(parts: Sequence["Outputs"]) -> "Outputs":
        parts = [part for part in parts if len(part)] or [NO_OUTPUTS]
        if len(parts) == 1:
            return parts[0]
        names = [name for name in OUTPUT_COLUMNS if any(getattr(part, name) is not None for part in parts)]
        return Outputs(**{name: np.concatenate([part.column(name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.at_us)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Outputs":
        columns = {name: getattr(self, name) for name in OUTPUT_COLUMNS}
        return Outputs(**{name: column[rows] for name, column in columns.items() if column is not None})

    def column(self, name: str) -> Integers:
        """With its zeros written out."""
        column: Integers | None = getattr(self, name)
        return np.zeros(len(self), np.int64) if column is None else column

    def grouped(self) -> "Outputs":
        """With each request's side by side, as recording and folding take them quickest."""
        # 16-bit keys sort by radix. Requests that share a key merely stay interleaved, each in its own order.
        keys = self.request.astype(np.uint16)
        return self if (keys[1:] >= keys[:-1]).all() else self[keys.argsort(kind="stable")]


OUTPUT_COLUMNS = tuple(each.name for each in fields(Outputs))
NO_OUTPUTS = Outputs(*np.empty((3, 0), np.int64))


def _unless_zero(column: Integers) -> Integers | None:
    return column.copy() if np.count_nonzero(column) else None


@dataclass(frozen=True, slots=True)
class Batch:
    """Events and outputs, with the promise that none to come is at or before the watermark.

    The outputs of one request are in the order in which they arrived.
    """

    watermark_us: int
    events: list[Event]
    outputs: Outputs = NO_OUTPUTS

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Consecutive batches as one."""
        if len(batches) == 1:
            return batches[0]
        events = [event for batch in batches for event in batch.events]
        return Batch(batches[-1].watermark_us, events, Outputs.joined([batch.outputs for batch in batches]))

    def grouped(self) -> "Batch":
        return Batch(self.watermark_us, self.events, self.outputs.grouped())

    def split(self, at_us: int) -> tuple["Batch", "Batch"]:
        """What happened up to and at `at_us`, in order of time, and the rest."""
        is_early = self.outputs.at_us <= at_us
        events = sorted((event for event in self.events if event.at_us <= at_us), key=attrgetter("at_us"))
        later = [event for event in self.events if event.at_us > at_us]
        before = Batch(at_us, events, self.outputs[is_early.nonzero()[0]])
        after = Batch(self.watermark_us, later, self.outputs[(~is_early).nonzero()[0]])
        return before, after
