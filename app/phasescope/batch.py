"""Events with their output events as columns. It is not in `events`, so that a worker need not load numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasescope.events import Event

# An output event is one chunk of a stream, and has one row. `running` is the server's cumulative token count, or 0.
# `doubt_us` is how much earlier than `at_us` the chunk may have come, if the worker was too late to tell; else 0.
OUTPUT = np.dtype([(name, "<i8") for name in ("request", "at_us", "chars", "running", "doubt_us", "reasoning")])
Outputs = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Batch:
    """Events and outputs, with the promise that none to come is at or before the watermark.

    The outputs of one request are in the order in which they arrived.
    """

    watermark_us: int
    events: list[Event]
    outputs: Outputs

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Consecutive batches as one."""
        if len(batches) == 1:
            return batches[0]
        events = [event for batch in batches for event in batch.events]
        # As plain numbers, since numpy copies records field by field.
        outputs = np.concatenate([np.ascontiguousarray(batch.outputs).view(np.int64) for batch in batches])
        return Batch(batches[-1].watermark_us, events, outputs.view(OUTPUT))

    def grouped(self) -> "Batch":
        """With each request's outputs side by side, as recording and folding take them quickest."""
        return Batch(self.watermark_us, self.events, self.outputs.take(grouping_order(self.outputs)))

    def split(self, at_us: int) -> tuple["Batch", "Batch"]:
        """What happened up to and at `at_us`, in order of time, and the rest."""
        early = self.outputs["at_us"] <= at_us
        events = sorted((event for event in self.events if event.at_us <= at_us), key=attrgetter("at_us"))
        later = [event for event in self.events if event.at_us > at_us]
        before = Batch(at_us, events, self.outputs.compress(early))
        after = Batch(self.watermark_us, later, self.outputs.compress(~early))
        return before, after


def grouping_order(outputs: Outputs) -> NDArray[np.intp]:
    # 16-bit keys sort by radix. Requests that share a key merely stay interleaved, each in its own order.
    return outputs["request"].astype(np.uint16).argsort(kind="stable")


def no_outputs() -> Outputs:
    return np.empty(0, OUTPUT)
