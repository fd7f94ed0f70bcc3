"""A batch's output events to gaps, and to the requests that they belong to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phasescope.analysis.fold.columns import NONE, Integers, lengths_between, ranges
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.per_second import stretch_starts
from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, NO_GAP, ROW, Requests
from phasescope.analysis.fold.request_log import RequestLog
from phasescope.batch import Outputs
from phasescope.steps.detection import LaterTokens, stable_order

_INT32_MAX = 2**31 - 1


@dataclass(frozen=True)
class Arrivals:
    """Columns with a row for each output event, by request."""

    at_us: Integers
    since_us: Integers  # since the request's previous event; 0 for its first
    gap_us: Integers  # the same, but NO_GAP where it is no true gap
    context_tokens: Integers  # its request's prompt, and its events so far
    # With a row for each request:
    starts: Integers  # of its events
    class_index: Integers
    opening: Integers  # which of them have their first output here
    started: Integers  # the rows of those in the table

    def tokens(self) -> LaterTokens:
        """With the first events, which take no part in steps since their gaps are 0."""
        return LaterTokens(self.at_us, self.since_us, self.gap_us == NO_GAP, self.context_tokens)


class Stretches:
    """Columns with a row for the arrivals of one request within one second and one time slice."""

    def __init__(self, arrivals: Arrivals, cuts_us: Sequence[int]) -> None:
        self._gap_us = arrivals.gap_us
        self._starts = starts = stretch_starts(arrivals.at_us, arrivals.starts, cuts_us)
        self.at_us = arrivals.at_us[starts]
        self.class_index = arrivals.class_index[arrivals.starts.searchsorted(starts, "right") - 1]
        self.events = lengths_between(starts, len(arrivals.at_us))
        self.first_events = np.zeros(len(starts), np.int64)
        self.first_events[starts.searchsorted(arrivals.starts[arrivals.opening])] = 1
        self.stream_us: Integers = np.add.reduceat(arrivals.since_us, starts)

    def count_gaps(self, counters: Counters, rows: Integers) -> None:
        gaps_us = self._gap_us
        if len(rows) < len(self._starts):
            gaps_us = gaps_us[ranges(self._starts[rows], self.events[rows])]
        true_gaps_us = gaps_us[gaps_us != NO_GAP]
        counters.itl_us.add_many(true_gaps_us)
        counters.blurred_gaps += len(gaps_us) - len(true_gaps_us) - int(self.first_events[rows].sum())


def take_in(outputs: Outputs, log: RequestLog) -> Arrivals:
    """Sorts the events by request, so that each of `rows` has those from its place in `starts` to that in `lasts`."""
    table = log.table
    order, starts, numbers = _by_request(outputs.request)
    at_us = outputs.at_us[order]
    chars = outputs.chars[order]
    events = lengths_between(starts, len(order))
    lasts = starts + events - 1
    rows = log.rows_of(numbers.tolist())

    since_us, gap_us = gaps_between(_shifted(at_us, starts, table.last_us[rows]), at_us)
    if outputs.doubt_us is not None or table.last_doubt_us[rows].any():
        doubt_us = outputs.column("doubt_us")[order]
        blur(gap_us, doubt_us, _shifted(doubt_us, starts, table.last_doubt_us[rows]))
        table.last_doubt_us[rows] = doubt_us[lasts]
    context_tokens = ranges(table.input_tokens[rows] + table.events[rows], events)

    opening = (table.events[rows] == 0).nonzero()[0]
    started = rows[opening]
    _note_first_outputs(table, started, outputs[order[starts[opening]]])
    _keep_outputs(table, rows, starts, at_us, chars, gap_us)
    table.events[rows] += events
    table.chars[rows] += np.add.reduceat(chars, starts)
    table.last_us[rows] = at_us[lasts]
    table.longest_gap_us[rows] = np.maximum(table.longest_gap_us[rows], np.maximum.reduceat(gap_us, starts))
    if outputs.running is not None:
        running = np.maximum.reduceat(outputs.running[order], starts)
        table.last_running[rows] = np.maximum(table.last_running[rows], running)
    answer_us = at_us[starts]
    if outputs.reasoning is not None:
        answer_us = _note_reasoning(table, rows, starts, outputs.reasoning[order], at_us, chars)
    table.answer_us[rows] = np.where(table.answer_us[rows] == NONE, answer_us, table.answer_us[rows])
    return Arrivals(at_us, since_us, gap_us, context_tokens, starts, table.class_index[rows], opening, started)


def gaps_between(before_us: Integers, at_us: Integers) -> tuple[Integers, Integers]:
    """The columns `since_us` and `gap_us`. `before_us` is negative for a request's first event."""
    firsts = (before_us < 0).nonzero()[0]
    since_us = at_us - before_us
    since_us[firsts] = 0
    gap_us = np.maximum(since_us, NO_GAP)
    gap_us[firsts] = NO_GAP
    return since_us, gap_us


def blur(gap_us: Integers, doubt_us: Integers, doubt_before_us: Integers) -> None:
    """Doubt about one event spoils the gaps on both its sides."""
    gap_us[gap_us < CLEAR_OF_DOUBT * np.maximum(doubt_us, doubt_before_us)] = NO_GAP


def _by_request(number: Integers) -> tuple[Integers, Integers, Integers]:
    """The order that sorts events by request, where each request then starts, and its number.

    A request's events mostly come in a few runs, so those are what is sorted.
    """
    heads = _changes(number)
    order, numbers = stable_order(number[heads])
    lengths = lengths_between(heads, len(number))[order]
    first_runs = _changes(numbers)
    return ranges(heads[order], lengths), (lengths.cumsum() - lengths)[first_runs], numbers[first_runs]


def _changes(values: Integers) -> Integers:
    """Where each run of equal values begins."""
    return np.concatenate([[True], values[1:] != values[:-1]]).nonzero()[0]


def _shifted(values: Integers, starts: Integers, before_starts: Integers) -> Integers:
    """The value of each event's predecessor."""
    before = np.empty_like(values)
    before[1:] = values[:-1]
    before[starts] = before_starts
    return before


def _note_first_outputs(table: Requests, rows: Integers, firsts: Outputs) -> None:
    table.first_us[rows] = firsts.at_us
    table.first_running[rows] = firsts.column("running")
    table.first_doubt_us[rows] = firsts.column("doubt_us")
    table.outputs[rows] = np.fromiter((bytearray() for _ in range(len(rows))), object)


def _keep_outputs(
    table: Requests, rows: Integers, starts: Integers, at_us: Integers, chars: Integers, gap_us: Integers
) -> None:
    kept = np.empty(len(at_us), ROW)
    kept["at_us"] = at_us
    kept["chars"] = chars
    kept["gap_us"] = np.minimum(gap_us, _INT32_MAX)
    packed = kept.view(np.uint8).data
    bounds = [*(starts * ROW.itemsize).tolist(), len(packed)]
    for outputs, start, end in zip(table.outputs[rows].tolist(), bounds, bounds[1:], strict=False):
        outputs += packed[start:end]


def _note_reasoning(
    table: Requests, rows: Integers, starts: Integers, reasoning: Integers, at_us: Integers, chars: Integers
) -> Integers:
    """Returns the time of each request's first event here that is not reasoning, or NONE."""
    table.reasoning_events[rows] += np.add.reduceat(reasoning, starts)
    table.reasoning_chars[rows] += np.add.reduceat(reasoning * chars, starts)
    never = np.iinfo(np.int64).max
    answer_us = np.minimum.reduceat(np.where(reasoning, never, at_us), starts)
    return np.where(answer_us == never, NONE, answer_us)
