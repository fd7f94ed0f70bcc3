"""Posts what requests add to the counters where it belongs.

A measurement is counted twice: in the time slice of its level, and in the second in which it was made, for the view of
the last seconds. The series of the whole run get their part too.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.columns import NONE, Integers, groups
from phasescope.analysis.fold.counters import Counters, TimeSlice
from phasescope.analysis.fold.entries import Entries
from phasescope.analysis.fold.gaps import Arrivals, Stretches
from phasescope.analysis.fold.levels import Levels
from phasescope.analysis.fold.per_second import SECOND_US, Moments, PerSecond, in_logs
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.tokens import pieces_of
from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.steps.idle import IdleCurve

Homes = Iterator[tuple[Counters, Integers]]  # each with the rows that count in it


class Books:
    def __init__(self, levels: Levels, context_tokens: int | None, curve: IdleCurve | None) -> None:
        self.per_second = PerSecond()
        self.recent: defaultdict[int, TimeSlice] = defaultdict(TimeSlice)  # by the second of the measurement
        self._levels = levels
        self._context_tokens = context_tokens
        self._curve = curve
        self._recent_from_us = 0

    def will_be_read_at(self, moment_us: int) -> None:
        self._recent_from_us = (moment_us // SECOND_US - RECENT_S) * SECOND_US
        for second in [second for second in self.recent if second * SECOND_US < self._recent_from_us]:
            del self.recent[second]

    def count_dues(self, requests: Requests) -> None:
        due = Moments(requests.class_index, requests.due_us)
        self._post(Entries(sent=np.ones(len(requests), np.int64)), due, measured=due)
        self.per_second.in_flight.change(due, 1)
        self.per_second.waiting.change(due, 1)

    def count_first_outputs(self, requests: Requests) -> None:
        due = Moments(requests.class_index, requests.due_us)
        first = due.at(requests.first_us)
        self._post(accounting.at_first_output(requests), due, measured=first)
        self._post_with_series(first, input_tokens=requests.expected_tokens)
        self.per_second.log_ttft.add(due, in_logs(requests.first_us - requests.due_us), requests.answered)
        self.per_second.waiting.change(first, -1)

    def count_arrivals(self, arrivals: Arrivals) -> None:
        stretches = Stretches(arrivals, self._levels.cuts_within(int(arrivals.at_us.min()), int(arrivals.at_us.max())))
        arrived = Moments(stretches.class_index, stretches.at_us)
        self._post_with_series(
            arrived,
            pending_events=stretches.events,
            pending_first_events=stretches.first_events,
            stream_us=stretches.stream_us,
        )
        for counters, rows in (*self._in_levels(arrived), *self._in_last_seconds(arrived)):
            stretches.count_gaps(counters, rows)

    def count_ends(self, requests: Requests, idle: IdleCurve | None) -> None:
        """`idle` is None once the run has disproved the idle timings."""
        due = Moments(requests.class_index, requests.due_us)
        end = due.at(requests.ended_us)
        self._post(accounting.at_end(requests, self._context_tokens, self._curve), due, measured=end)
        if misses := accounting.idle_misses(requests, idle):
            entries = Entries()
            entries.tally(idle_misses=misses)
            self._post(entries, due)
        self._post(Entries(finished=requests.ok), end, measured=end)
        self.per_second.bad.add(due, (requests.broken > 0).astype(np.int64), requests.broken != NONE)
        self.per_second.in_flight.change(end, -1)
        if not requests.ok.all():
            self.per_second.errors.add(end, requests.failed.astype(np.int64))
        if not (answered := requests.answered).all():
            self.per_second.waiting.change(end, -1 * ~answered)
            requests = requests[answered]
        if requests:
            self._make_credits_final(requests)

    def _make_credits_final(self, requests: Requests) -> None:
        """Replaces the requests' pending events with their tokens, wherever in time they arrived."""
        pieces = pieces_of(
            requests, self._levels.cuts_within(int(requests.first_us.min()), int(requests.last_us.max()))
        )
        arrived = Moments(requests.class_index[pieces.request], pieces.at_us)
        self._post_with_series(
            arrived, pending_events=-pieces.events, output_tokens=pieces.tokens, timed_tokens=pieces.timed_tokens
        )
        if not requests.counted.all():
            self._post(Entries(estimated_tokens=pieces.tokens * ~requests.counted[pieces.request]), arrived)
        first = Moments(requests.class_index, requests.first_us)
        self._post_with_series(
            first,
            pending_first_events=np.full(len(requests), -1),
            input_tokens=requests.input_tokens - requests.expected_tokens,
        )
        self._post(accounting.of_streams(requests), first, measured=first.at(requests.ended_us))
        later = requests.later_tokens
        each_token = in_logs(requests.span_us / np.maximum(1, later))
        self.per_second.log_tpot.add(first.at(requests.due_us), each_token, later != 0)

    def _post_with_series(self, home: Moments, **amounts: Integers) -> None:
        """The last seconds read these from the series."""
        self._post(Entries(**amounts), home)
        for name, column in amounts.items():
            getattr(self.per_second, name).add(home, column)

    def _post(self, entries: Entries, home: Moments, measured: Moments | None = None) -> None:
        for counters, rows in self._in_levels(home):
            entries.post(counters, rows)
        for counters, rows in self._in_last_seconds(measured) if measured else ():
            entries.post(counters, rows)

    def _in_levels(self, moments: Moments) -> Homes:
        for class_index, rows in moments.by_class:
            for time_slice, its_rows in self._levels.grouped(moments.at_us[rows]):
                yield time_slice.classes[class_index], rows[its_rows]

    def _in_last_seconds(self, moments: Moments) -> Homes:
        for class_index, all_rows in moments.by_class:
            rows = all_rows[moments.at_us[all_rows] >= self._recent_from_us]
            for second, its_rows in groups(moments.second[rows]):
                yield self.recent[second].classes[class_index], rows[its_rows]
