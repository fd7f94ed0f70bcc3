"""What requests add to the counters of their replicas."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.columns import Integers, groups
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey, TimeSlice
from phasescope.analysis.fold.entries import Entries
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.tokens import TokenRatio
from phasescope.steps.idle import IdleCurve


class Slices(Protocol):
    """The fold's `Levels`, or a `Tally`."""

    def grouped(self, moments_us: Integers) -> Iterator[tuple[TimeSlice, Integers]]: ...


class Tally:
    """Counters for one stretch of time, which a reader fills for itself."""

    def __init__(self, from_us: int, to_us: int | None) -> None:
        self._within = TimeSlice()
        self.replicas: defaultdict[ReplicaKey, ReplicaCounters] = self._within.replicas
        self.from_us = from_us
        self._to_us = np.inf if to_us is None else to_us

    def grouped(self, moments_us: Integers) -> Iterator[tuple[TimeSlice, Integers]]:
        for within, rows in groups((self.from_us <= moments_us) & (moments_us < self._to_us)):
            yield self._within if within else TimeSlice(), rows


def by_replica(requests: Requests, rows: Integers) -> Iterator[tuple[ReplicaKey, Integers]]:
    """A request whose prompt was computed elsewhere counts for both."""
    for prefills, names in enumerate((requests.replica, requests.prefill_replica)):
        for name, its_rows in groups(names[rows]):
            if name:
                yield ReplicaKey(name, bool(prefills)), rows[its_rows]


def count_ended(slices: Slices, requests: Requests, context_tokens: int | None, idle: IdleCurve | None) -> None:
    entries = accounting.at_end(requests, context_tokens, idle)
    entries.tally(idle_misses=accounting.idle_misses(requests, idle))
    _count_begun(slices, requests, entries)
    _post(accounting.of_streams(requests), slices, requests, requests.first_us, requests.answered.nonzero()[0])
    _post(Entries(finished=requests.ok), slices, requests, requests.ended_us, np.arange(len(requests)))


def count_in_flight(slices: Slices, requests: Requests, now_us: int, ratio: TokenRatio, idle: IdleCurve | None) -> None:
    """As if the run stopped now."""
    if named := requests[requests.replica != ""]:
        _count_begun(slices, named, accounting.in_flight(named, now_us, ratio, idle))


def _count_begun(slices: Slices, requests: Requests, more: Entries) -> None:
    at_first_output = accounting.at_first_output(requests)
    of_the_replica = Entries(conversations=requests.turn == 1, prefilled_elsewhere=requests.prefill_replica != "")
    of_the_replica.tally(by_class={index: requests.class_index == index for index, _ in groups(requests.class_index)})
    for home, rows in _homes(slices, requests, requests.due_us, np.arange(len(requests))):
        home.requests.sent += len(rows)
        of_the_replica.post(home, rows)
        at_first_output.post(home.requests, rows)
        more.post(home.requests, rows)
    answered = requests.answered.nonzero()[0]
    _post(Entries(input_tokens=requests.input_tokens), slices, requests, requests.first_us, answered)


def _post(entries: Entries, slices: Slices, requests: Requests, moments_us: Integers, rows: Integers) -> None:
    for home, its_rows in _homes(slices, requests, moments_us, rows):
        entries.post(home.requests, its_rows)


def _homes(
    slices: Slices, requests: Requests, moments_us: Integers, rows: Integers
) -> Iterator[tuple[ReplicaCounters, Integers]]:
    for time_slice, within in slices.grouped(moments_us[rows]):
        for key, its_rows in by_replica(requests, rows[within]):
            yield time_slice.replicas[key], its_rows
