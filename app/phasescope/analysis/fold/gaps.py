"""The vectorised part of the fold: a batch's output events to gaps, and to the requests that they belong to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.fold.histogram import Integers
from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, NO_GAP, ROW, RequestState
from phasescope.batch import Outputs

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Arrivals:
    """Columns with a row for each output event."""

    at_us: Integers
    class_index: Integers
    first: NDArray[np.bool_]
    since_us: Integers  # since the request's previous event; 0 for its first
    gap_us: Integers  # the same, but NO_GAP where it is no true gap
    started: list[RequestState]  # the requests whose first output is among them


def take_in(outputs: Outputs, flights: Mapping[int, RequestState]) -> Arrivals:
    order = _stable_order(outputs["request"])
    request, at_us, chars, doubt_us = (outputs[name][order] for name in ("request", "at_us", "chars", "doubt_us"))
    starts = np.flatnonzero(np.diff(request, prepend=-1))
    ends = np.append(starts[1:], len(request))
    owners = list(map(flights.__getitem__, request[starts].tolist()))

    before_us, doubt_before_us = np.roll(at_us, 1), np.roll(doubt_us, 1)
    before_us[starts], doubt_before_us[starts] = _column(owners, "last_us"), _column(owners, "last_doubt_us")
    first = before_us < 0
    # Doubt about one event spoils the gaps on both its sides.
    since_us, gap_us = gaps_between(before_us, at_us, np.maximum(doubt_us, doubt_before_us))

    rows = np.empty(len(request), ROW)
    rows["at_us"], rows["chars"], rows["gap_us"] = at_us, chars, np.minimum(gap_us, _INT32_MAX)
    packed = rows.tobytes()
    for flight, start, end, last_us, last_doubt_us, longest_us, size in zip(
        owners,
        (starts * ROW.itemsize).tolist(),
        (ends * ROW.itemsize).tolist(),
        at_us[ends - 1].tolist(),
        doubt_us[ends - 1].tolist(),
        np.maximum.reduceat(gap_us, starts).tolist(),
        np.add.reduceat(chars, starts).tolist(),
        strict=True,
    ):
        flight.rows += packed[start:end]
        flight.last_us, flight.last_doubt_us = last_us, last_doubt_us
        flight.chars += size
        if longest_us > flight.longest_gap_us:
            flight.longest_gap_us = longest_us

    started = []
    opening = np.flatnonzero(first[starts])
    heads = outputs[order[starts[opening]]]
    for index, (_, first_us, _, running, first_doubt_us, reasoning) in zip(
        opening.tolist(), heads.tolist(), strict=True
    ):
        flight = owners[index]
        flight.first_us, flight.first_running, flight.first_doubt_us = first_us, running, first_doubt_us
        flight.answer_us = None if reasoning else first_us
        started.append(flight)
    if outputs["running"].any():
        for flight, running in zip(
            owners, np.maximum.reduceat(outputs["running"][order], starts).tolist(), strict=True
        ):
            flight.last_running = max(flight.last_running, running)
    if outputs["reasoning"].any() or any(map(attrgetter("reasoning_events"), owners)):
        _note_reasoning(owners, starts, outputs["reasoning"][order], at_us, chars)

    class_index = np.repeat(_column(owners, "due.class_index"), ends - starts)
    return Arrivals(at_us, class_index, first, since_us, gap_us, started)


def _stable_order(keys: Integers) -> Integers:
    """Numpy sorts 16-bit keys by radix, several times faster."""
    above = keys - keys.min()
    return np.argsort(above.astype(np.uint16) if above.max() < 2**16 else above, kind="stable")


def _column(owners: list[RequestState], name: str) -> Integers:
    return np.fromiter(map(attrgetter(name), owners), np.int64, len(owners))


def gaps_between(before_us: Integers, at_us: Integers, doubt_us: Integers) -> tuple[Integers, Integers]:
    """The columns `since_us` and `gap_us`. `before_us` is negative for a request's first event."""
    first = before_us < 0
    since_us = np.where(first, 0, at_us - before_us)
    return since_us, np.where(first | (since_us < CLEAR_OF_DOUBT * doubt_us), NO_GAP, since_us)


def _note_reasoning(
    owners: list[RequestState], starts: Integers, reasoning: Integers, at_us: Integers, chars: Integers
) -> None:
    never = np.iinfo(np.int64).max
    for flight, events, size, answer_us in zip(
        owners,
        np.add.reduceat(reasoning, starts).tolist(),
        np.add.reduceat(reasoning * chars, starts).tolist(),
        np.minimum.reduceat(np.where(reasoning, never, at_us), starts).tolist(),
        strict=True,
    ):
        flight.reasoning_events += events
        flight.reasoning_chars += size
        if flight.answer_us is None and answer_us != never:
            flight.answer_us = answer_us


def groups(cell: Integers, class_index: Integers) -> Iterator[tuple[int, int, Integers | slice]]:
    """Each pair of a cell and a class that occurs, with an index to its rows."""
    if not len(cell):
        return
    classes = int(class_index.max()) + 1
    keys = cell * classes + class_index
    lowest, highest = int(keys.min()), int(keys.max())
    if lowest == highest:
        yield *divmod(lowest, classes), slice(None)
        return
    order = _stable_order(keys)
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield *divmod(int(keys[rows[0]]), classes), rows
