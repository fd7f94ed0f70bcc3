"""A window of the run, cut into one for each replica, which is then read as a single server's is."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from phasescope.analysis.fleet.placing import rows_around
from phasescope.analysis.fleet.settings import with_limit_unless_passed
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey, merged
from phasescope.analysis.fold.request import NO_GAP, ROW, RequestState
from phasescope.analysis.fold.step_log import Accounted, prompts_of
from phasescope.analysis.fold.tokens import Credit
from phasescope.steps.accounts import PaceSums
from phasescope.steps.detection import LaterTokens, StepFinder, Steps, no_steps
from phasescope.steps.gaps import pace_ledger
from phasescope.steps.waits import began_with_no_end, behind_prompts, without_queue
from phasescope.steps.window import Prompts, Window, count_until, covered_us


@dataclass(frozen=True)
class Traffic:
    """The requests that were in flight during a window."""

    window: Window  # of all of them together
    requests: Sequence[RequestState]
    credits: Mapping[RequestState, Credit | None]  # of those that have ended
    tokens_per_event: float  # of the others
    book_waiting: bool

    def prompts(self, requests: Iterable[RequestState]) -> tuple[list[RequestState], Prompts]:
        """Those that waited for their first token in the window, and their rows."""
        waited = [
            each for each in requests if not each.refused and (each.wait_end_us or math.inf) > self.window.from_us
        ]
        return waited, prompts_of(waited, self.window, self.book_waiting)


Queued = Mapping[RequestState, bool]  # whether a request waited for its prefill worker


class Part:
    """One replica's share of a window."""

    def __init__(
        self, key: ReplicaKey, traffic: Traffic, requests: Sequence[RequestState], queued: Queued | None
    ) -> None:
        """`queued` is None for a replica that computes its own prompts."""
        self.key = key
        waited, self._prompts = traffic.prompts(requests)
        streams = [] if key.prefills else [each for each in requests if each.first_us is not None]
        self._tokens = _Tokens(streams, traffic)
        window = replace(traffic.window, prompts=self._prompts)
        if queued is not None and window.idle:
            window = replace(window, behind_prefill=np.array([queued.get(each, False) for each in waited], bool))
        if key.prefills:
            window = _of_a_prefill_worker(window)
            self._sent_us, self._left_us = window.prompts.sent_us, window.prompts.until_us
        else:
            window = replace(_with_streams(window, streams, self._tokens), decodes_only=queued is not None)
            self._sent_us = np.array([each.written_us for each in requests], float)
            self._left_us = np.array([each.ended.at_us if each.ended else window.to_us for each in requests], float)
        if not window.decodes_only:
            sent_us = window.prompts.sent_us
            alone = count_until(self._sent_us, sent_us) - count_until(self._left_us, sent_us) <= 1
            window = replace(window, prompts=window.prompts._replace(alone=alone.astype(float)))
        self._window = window
        self.accounted = Accounted(window)
        self._pace = pace_ledger(self.accounted.parts)

    def add_to(self, counters: ReplicaCounters, from_us: float, to_us: float) -> None:
        self.accounted.add_to(counters.totals, from_us, to_us)
        counters.pace = merged([counters.pace, PaceSums(**self._pace.between(from_us, to_us))])
        self._tokens.add_to(counters, from_us, to_us)
        from_us = max(from_us, self._window.from_us)
        to_us = max(from_us, min(to_us, self._window.to_us))
        counters.held_us += round((self._left_us.clip(from_us, to_us) - self._sent_us.clip(from_us, to_us)).sum())
        waits_us = self._prompts.sent_us, self._prompts.until_us
        counters.prompted_us += round(covered_us(*waits_us, np.array([from_us]), np.array([to_us]))[0])


def _with_streams(window: Window, streams: Sequence[RequestState], tokens: "_Tokens") -> Window:
    steps = Steps(*StepFinder().add(tokens.later()))
    return replace(
        window,
        steps=steps,
        config=with_limit_unless_passed(window.config, steps.batch.max(initial=0)),
        streaming_before=sum((each.first_us or 0) <= window.from_us for each in streams),
        stream_ends_us=np.array([each.stream_end_us for each in streams if each.ended], float),
    )


def _of_a_prefill_worker(window: Window) -> Window:
    prompts = window.prompts
    if window.behind_prefill is not None and window.idle:  # any other wait was for the decode worker
        until_us = np.where(window.behind_prefill, prompts.until_us, without_queue(prompts, window.idle))
        prompts = prompts._replace(until_us=until_us)
    ends_us = prompts.until_us[prompts.answered > 0]
    return replace(window, steps=Steps(*no_steps()), prompts=prompts, streaming_before=0, stream_ends_us=ends_us)


class _Tokens:
    """Columns with a row for each output event of some streams in a window."""

    def __init__(self, streams: Sequence[RequestState], traffic: Traffic) -> None:
        pieces = [rows_around(each, traffic.window.from_us) for each in streams]
        rows = np.frombuffer(b"".join([piece for _, piece in pieces]), ROW)
        skipped = np.array([count for count, _ in pieces], np.int64)
        events = np.array([each.events for each in streams], np.int64) - skipped
        place = np.arange(len(rows)) - (events.cumsum() - events - skipped).repeat(events)  # in its stream
        kept = rows["at_us"] > traffic.window.from_us
        self._at_us = rows["at_us"][kept]
        self._gap_us = rows["gap_us"][kept].astype(np.int64)
        self._later = place[kept] > 0
        self._since_us = np.diff(rows["at_us"], prepend=0)[kept] * self._later
        prompt_tokens = np.array([each.input_tokens for each in streams], np.int64)
        self._context_tokens = (prompt_tokens.repeat(events) + place)[kept]
        sizes = np.array([_event_sizes(each, traffic) for each in streams]).reshape(-1, 2)
        self._tokens, self._timed_tokens = (column.repeat(events)[kept] for column in sizes.T)

    def later(self) -> LaterTokens:
        columns = self._at_us, self._since_us, (self._gap_us == NO_GAP).astype(np.int64), self._context_tokens
        return LaterTokens(*(column[self._later] for column in columns))

    def add_to(self, replica: ReplicaCounters, from_us: float, to_us: float) -> None:
        within = (self._at_us >= from_us) & (self._at_us < to_us)
        later = within & self._later
        gaps_us = self._gap_us[later]
        counters = replica.requests
        counters.output_tokens += round(self._tokens[within].sum())
        counters.timed_tokens += round(self._timed_tokens[later].sum())
        counters.stream_us += int(self._since_us[later].sum())
        counters.itl_us.add_many(gaps_us[gaps_us != NO_GAP])
        counters.blurred_gaps += int(np.count_nonzero(gaps_us == NO_GAP))


def _event_sizes(request: RequestState, traffic: Traffic) -> tuple[float, float]:
    """The tokens in its mean event, and the timed ones in each after the first."""
    credit = traffic.credits.get(request)
    if credit is None:
        return traffic.tokens_per_event, traffic.tokens_per_event
    return credit.total / request.events, credit.later / max(1, request.events - 1)


def parts_of(traffic: Traffic, name_of: Callable[[RequestState], str]) -> list[Part]:
    decoders = _by_replica(traffic.requests, name_of)
    prefillers = _by_replica(traffic.requests, lambda request: request.prefill_replica)
    has_pool = bool(prefillers or traffic.window.config.prefill_pool)  # the settings may tell, though no reply does
    queued = _queued(traffic, prefillers.values(), decoders.values()) if has_pool else None
    parts = [Part(ReplicaKey(name, True), traffic, requests, queued) for name, requests in prefillers.items()]
    for name, requests in decoders.items():
        elsewhere = [bool(each.prefill_replica) for each in requests if name_of(each)]
        computes_prompts = prefillers and 2 * sum(elsewhere) <= len(elsewhere)
        parts.append(Part(ReplicaKey(name, False), traffic, requests, None if computes_prompts else queued))
    return parts


def _queued(
    traffic: Traffic, prefillers: Collection[Sequence[RequestState]], decoders: Iterable[Sequence[RequestState]]
) -> Queued:
    """A wait was for the prefill worker if that was busy, or if it did not end as a place came free for decode."""
    idle = traffic.window.idle
    queued: dict[RequestState, bool] = {}
    if idle is None:
        return queued
    workers = 1 if prefillers else traffic.window.config.prefill_pool
    for requests in prefillers or [traffic.requests]:
        waited, prompts = traffic.prompts(requests)
        queued |= zip(waited, behind_prompts(prompts, idle, workers).tolist(), strict=True)
    for requests in decoders:
        waited, prompts = traffic.prompts(requests)
        ends_us = np.array([traffic.window.from_us, *(each.ended.at_us for each in requests if each.ended)], float)
        queued |= dict.fromkeys(compress(waited, began_with_no_end(prompts, idle, ends_us)), True)
    return queued


def _by_replica(
    requests: Sequence[RequestState], name_of: Callable[[RequestState], str]
) -> dict[str, list[RequestState]]:
    """A request that has no name while it waits is taken to be where none that was sent later has been answered."""
    found: defaultdict[str, list[RequestState]] = defaultdict(list)
    waiting = []
    for request in requests:
        if name := name_of(request):
            found[name].append(request)
        elif request.first_us is None and not request.replica:
            waiting.append(request)
    names = sorted(found)
    reached_us = {name: max((each.written_us for each in found[name] if each.first_us), default=0) for name in names}
    for turn, request in enumerate(sorted(waiting, key=lambda each: each.due.request) if names else ()):
        possible = [name for name in names if reached_us[name] <= request.written_us] or names
        found[possible[turn % len(possible)]].append(request)
    return {name: found[name] for name in names}
