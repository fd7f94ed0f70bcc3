"""The vectorised part of the fold: a batch's output events to gaps, and to the requests that they belong to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Integers
from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, NO_GAP, ROW, RequestState
from phasescope.batch import Outputs
from phasescope.steps.detection import LaterTokens

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class ArrivalGroup:
    """The output events of one class in one cell of time."""

    cell: int
    class_index: int
    first_events: int
    stream_us: int
    gaps_us: Integers  # one for each event

    @property
    def events(self) -> int:
        return len(self.gaps_us)

    def count_gaps(self, counters: Counters) -> None:
        true_gaps_us = self.gaps_us[self.gaps_us != NO_GAP]
        counters.itl_us.add_many(true_gaps_us)
        counters.blurred_gaps += self.events - len(true_gaps_us) - self.first_events


@dataclass(frozen=True)
class Arrivals:
    """Columns with a row for each output event."""

    at_us: Integers
    class_index: Integers
    first: NDArray[np.bool_]
    since_us: Integers  # since the request's previous event; 0 for its first
    gap_us: Integers  # the same, but NO_GAP where it is no true gap
    context_tokens: Integers  # its request's prompt, and its events so far
    started: list[RequestState]  # the requests whose first output is among them

    def later_tokens(self) -> LaterTokens:
        later = ~self.first
        blurred = (self.gap_us[later] == NO_GAP).astype(np.int64)
        return LaterTokens(self.at_us[later], self.since_us[later], blurred, self.context_tokens[later])

    def grouped(self, cell: Integers) -> Iterator[ArrivalGroup]:
        """`cell` gives each event's second or time slice."""
        classes = int(self.class_index.max()) + 1
        keys = cell * classes + self.class_index
        if keys.min() == keys.max():
            yield self._group(*divmod(int(keys[0]), classes), slice(None))
            return
        order = _stable_order(keys)
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield self._group(*divmod(int(keys[rows[0]]), classes), rows)

    def _group(self, cell: int, class_index: int, rows: Integers | slice) -> ArrivalGroup:
        first_events = int(np.count_nonzero(self.first[rows]))
        return ArrivalGroup(cell, class_index, first_events, int(self.since_us[rows].sum()), self.gap_us[rows])


def take_in(outputs: Outputs, in_flight: Mapping[int, RequestState]) -> Arrivals:
    """Sorts the events by request, so that `starts` and `ends` bound the rows of each of the `owners`."""
    order = _stable_order(outputs["request"])
    number = outputs["request"][order]
    at_us = outputs["at_us"][order]
    chars = outputs["chars"][order]
    doubt_us = outputs["doubt_us"][order]
    starts = np.flatnonzero(np.diff(number, prepend=-1))
    ends = np.append(starts[1:], len(number))
    owners = list(map(in_flight.__getitem__, number[starts].tolist()))

    before_us = np.roll(at_us, 1)
    before_us[starts] = _column(owners, "last_us")
    doubt_before_us = np.roll(doubt_us, 1)
    doubt_before_us[starts] = _column(owners, "last_doubt_us")
    first = before_us < 0
    # Doubt about one event spoils the gaps on both its sides.
    since_us, gap_us = gaps_between(before_us, at_us, np.maximum(doubt_us, doubt_before_us))

    context_before = _column(owners, "input_tokens") + _column(owners, "events")
    context_tokens = np.repeat(context_before - starts, ends - starts) + np.arange(len(number))

    rows = np.empty(len(number), ROW)
    rows["at_us"] = at_us
    rows["chars"] = chars
    rows["gap_us"] = np.minimum(gap_us, _INT32_MAX)
    packed = rows.tobytes()
    for request, start, end, events, last_us, last_doubt_us, longest_us, size in zip(
        owners,
        (starts * ROW.itemsize).tolist(),
        (ends * ROW.itemsize).tolist(),
        (ends - starts).tolist(),
        at_us[ends - 1].tolist(),
        doubt_us[ends - 1].tolist(),
        np.maximum.reduceat(gap_us, starts).tolist(),
        np.add.reduceat(chars, starts).tolist(),
        strict=True,
    ):
        request.rows += packed[start:end]
        request.events += events
        request.last_us = last_us
        request.last_doubt_us = last_doubt_us
        request.chars += size
        if longest_us > request.longest_gap_us:
            request.longest_gap_us = longest_us

    opening = np.flatnonzero(first[starts])
    started = [owners[index] for index in opening.tolist()]
    _note_first_outputs(started, outputs[order[starts[opening]]])
    if outputs["running"].any():
        _note_running_counts(owners, starts, outputs["running"][order])
    if outputs["reasoning"].any() or any(map(attrgetter("reasoning_events"), owners)):
        _note_reasoning(owners, starts, outputs["reasoning"][order], at_us, chars)

    class_index = np.repeat(_column(owners, "due.class_index"), ends - starts)
    return Arrivals(at_us, class_index, first, since_us, gap_us, context_tokens, started)


def gaps_between(before_us: Integers, at_us: Integers, doubt_us: Integers) -> tuple[Integers, Integers]:
    """The columns `since_us` and `gap_us`. `before_us` is negative for a request's first event."""
    first = before_us < 0
    since_us = np.where(first, 0, at_us - before_us)
    blurred = since_us < CLEAR_OF_DOUBT * doubt_us
    return since_us, np.where(first | blurred, NO_GAP, since_us)


def _stable_order(keys: Integers) -> Integers:
    above = keys - keys.min()
    if above.max() < 2**16:  # numpy sorts 16-bit keys by radix, several times faster
        return np.argsort(above.astype(np.uint16), kind="stable")
    return np.argsort(above, kind="stable")


def _column(owners: list[RequestState], name: str) -> Integers:
    return np.fromiter(map(attrgetter(name), owners), np.int64, len(owners))


def _note_first_outputs(started: list[RequestState], firsts: Outputs) -> None:
    for request, (_, at_us, _, running, doubt_us, reasoning) in zip(started, firsts.tolist(), strict=True):
        request.first_us = at_us
        request.first_running = running
        request.first_doubt_us = doubt_us
        if not reasoning:
            request.answer_us = at_us


def _note_running_counts(owners: list[RequestState], starts: Integers, running: Integers) -> None:
    for request, count in zip(owners, np.maximum.reduceat(running, starts).tolist(), strict=True):
        request.last_running = max(request.last_running, count)


def _note_reasoning(
    owners: list[RequestState], starts: Integers, reasoning: Integers, at_us: Integers, chars: Integers
) -> None:
    never = np.iinfo(np.int64).max
    for request, events, size, answer_us in zip(
        owners,
        np.add.reduceat(reasoning, starts).tolist(),
        np.add.reduceat(reasoning * chars, starts).tolist(),
        np.minimum.reduceat(np.where(reasoning, never, at_us), starts).tolist(),
        strict=True,
    ):
        request.reasoning_events += events
        request.reasoning_chars += size
        if request.answer_us is None and answer_us != never:
            request.answer_us = answer_us
