"""What one request adds to the counters of its replicas."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.tokens import Credit, TokenRatio
from phasescope.events import OK
from phasescope.steps.idle import IdleCurve

CountersAt = Callable[[ReplicaKey, int], ReplicaCounters]  # a replica's, for a moment


class Outcome(NamedTuple):
    request: RequestState
    credit: Credit | None
    broken: list[str] | None  # the SLO's limits, if it could be judged


class Tally:
    """Counters for one stretch of time, which a reader fills for itself."""

    def __init__(self, from_us: int, to_us: int | None) -> None:
        self.replicas: defaultdict[ReplicaKey, ReplicaCounters] = defaultdict(ReplicaCounters)
        self.from_us = from_us
        self._to_us = to_us
        self._outside = ReplicaCounters()

    def at(self, key: ReplicaKey, moment_us: int) -> ReplicaCounters:
        within = self.from_us <= moment_us and (self._to_us is None or moment_us < self._to_us)
        return self.replicas[key] if within else self._outside


def keys_of(name: str, request: RequestState) -> list[ReplicaKey]:
    """The last is that of the replica that computes the prompt."""
    keys = [ReplicaKey(name, False)]
    return [*keys, ReplicaKey(request.prefill_replica, True)] if request.prefill_replica else keys


def count_ended(
    at: CountersAt, key: ReplicaKey, outcome: Outcome, context_tokens: int | None, idle: IdleCurve | None
) -> None:
    request, credit, broken = outcome
    ended = request.ended
    assert ended
    home = _count_begun(at, key, request).requests
    accounting.count_end(home, request, ended, credit, context_tokens)
    accounting.count_reuse(home, request, idle)
    if broken is not None:
        accounting.count_ended_judgement(home, ended, broken)
    if broken:
        accounting.count_idle_misses(home, request, idle)
    if credit:
        accounting.count_streamed(at(key, request.first_us or 0).requests, request, credit)
    at(key, ended.at_us).requests.finished += ended.outcome == OK


def count_in_flight(
    at: CountersAt, named: Iterable[tuple[RequestState, str]], now_us: int, ratio: TokenRatio, idle: IdleCurve | None
) -> None:
    """As if the run stopped now."""
    homes: dict[int, tuple[ReplicaCounters, list[RequestState]]] = {}
    for request, name in named:
        for key in keys_of(name, request):
            home = _count_begun(at, key, request)
            homes.setdefault(id(home), (home, []))[1].append(request)
    for home, requests in homes.values():
        accounting.count_in_flight(home.requests, requests, now_us, ratio, idle)


def _count_begun(at: CountersAt, key: ReplicaKey, request: RequestState) -> ReplicaCounters:
    home = at(key, request.due.at_us)
    home.requests.sent += 1
    home.by_class[request.due.class_index] += 1
    home.conversations += request.due.turn == 1
    home.prefilled_elsewhere += bool(request.prefill_replica)
    if request.first_us is not None:
        accounting.count_first(home.requests, request, request.first_us)
        at(key, request.first_us).requests.input_tokens += request.input_tokens
    return home
