"""A window of the run, cut into one for each replica, which is then read as a single server's is."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from phasescope.analysis.fleet.settings import with_limit_unless_passed
from phasescope.analysis.fold.columns import NONE, Integers, Objects, groups, ranges
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey, merged
from phasescope.analysis.fold.request import NO_GAP, Requests, Streams
from phasescope.analysis.fold.step_log import Accounted, prompts_of
from phasescope.steps.accounts import PaceSums
from phasescope.steps.detection import Flags, LaterTokens, StepFinder, Steps, no_steps
from phasescope.steps.gaps import pace_ledger
from phasescope.steps.waits import began_with_no_end, behind_prompts, without_queue
from phasescope.steps.window import Prompts, Window, count_until, covered_us


@dataclass(frozen=True)
class WindowTraffic:
    """The requests that were in flight during a window."""

    window: Window  # of all of them together
    requests: Requests  # each with its replica as far as that is known
    tokens_per_event: float  # of those that have not ended
    book_waiting: bool

    def prompts(self, requests: Requests) -> tuple[Integers, Prompts]:
        """The rows of those that waited for their first token in the window, and their prompts."""
        window = self.window
        wait_end_us = requests.wait_end_us
        waited = (~requests.refused & ((wait_end_us == NONE) | (wait_end_us > window.from_us))).nonzero()[0]
        return waited, prompts_of(requests, waited, window.to_us, self.book_waiting, window.config)


class Part:
    """One replica's share of a window."""

    def __init__(self, key: ReplicaKey, traffic: WindowTraffic, rows: Integers, queued: Flags | None) -> None:
        """`queued` tells which of the traffic waited for a prefill worker. None if it computes its own prompts."""
        self.key = key
        requests = traffic.requests[rows]
        waited, self._prompts = traffic.prompts(requests)
        streams = requests[requests.answered & (not key.prefills)]
        self._tokens = _Tokens(streams, traffic)
        window = replace(traffic.window, prompts=self._prompts)
        if queued is not None and window.idle:
            window = replace(window, behind_prefill=queued[rows[waited]])
        if key.prefills:
            window = _of_a_prefill_worker(window)
            self._sent_us, self._left_us = window.prompts.sent_us, window.prompts.until_us
        else:
            window = replace(_with_streams(window, streams, self._tokens), decodes_only=queued is not None)
            self._sent_us = requests.written_us.astype(float)
            self._left_us = np.where(requests.has_ended, requests.ended_us, window.to_us).astype(float)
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


def _with_streams(window: Window, streams: Requests, tokens: "_Tokens") -> Window:
    steps = Steps(*StepFinder().add(tokens.later()))
    return replace(
        window,
        steps=steps,
        config=with_limit_unless_passed(window.config, steps.batch.max(initial=0)),
        streaming_before=int(np.count_nonzero(streams.first_us <= window.from_us)),
        stream_ends_us=streams.stream_end_us[streams.has_ended].astype(float),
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

    def __init__(self, requests: Requests, traffic: WindowTraffic) -> None:
        streams = Streams(requests, np.arange(len(requests)), traffic.window.from_us)
        events = streams.events
        place = ranges(streams.skipped, events)  # in its stream
        kept = streams.at_us > traffic.window.from_us
        self._at_us = streams.at_us[kept]
        self._gap_us = streams.gap_us[kept].astype(np.int64)
        self._later = place[kept] > 0
        self._since_us = np.diff(streams.at_us, prepend=0)[kept] * self._later
        self._context_tokens = (requests.input_tokens.repeat(events) + place)[kept]
        # The tokens in a request's mean event, and the timed ones in each after the first.
        credited = requests.output_tokens / requests.events, requests.later_tokens / np.maximum(1, requests.events - 1)
        sizes = np.where(requests.has_ended, credited, traffic.tokens_per_event)
        self._tokens, self._timed_tokens = (column.repeat(events)[kept] for column in sizes)

    def later(self) -> LaterTokens:
        columns = self._at_us, self._since_us, self._gap_us == NO_GAP, self._context_tokens
        return LaterTokens._make(column[self._later] for column in columns)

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


def parts_of(traffic: WindowTraffic) -> list[Part]:
    requests = traffic.requests
    decoders = _by_replica(requests, requests.replica)
    prefillers = _by_replica(requests, requests.prefill_replica)
    has_pool = bool(prefillers or traffic.window.config.prefill_pool)  # the settings may tell, though no reply does
    queued = _queued(traffic, prefillers.values(), decoders.values()) if has_pool else None
    parts = [Part(ReplicaKey(name, True), traffic, rows, queued) for name, rows in prefillers.items()]
    for name, rows in decoders.items():
        elsewhere = requests.prefill_replica[rows[requests.replica[rows] != ""]]
        computes_prompts = prefillers and 2 * np.count_nonzero(elsewhere) <= len(elsewhere)
        parts.append(Part(ReplicaKey(name, False), traffic, rows, None if computes_prompts else queued))
    return parts


def _queued(traffic: WindowTraffic, prefillers: Collection[Integers], decoders: Iterable[Integers]) -> Flags:
    """A wait was for the prefill worker if that was busy, or if it did not end as a place came free for decode."""
    idle = traffic.window.idle
    queued = np.zeros(len(traffic.requests), bool)
    if idle is None:
        return queued
    workers = 1 if prefillers else traffic.window.config.prefill_pool
    for rows in prefillers or [np.arange(len(queued))]:
        waited, prompts = traffic.prompts(traffic.requests[rows])
        queued[rows[waited]] = behind_prompts(prompts, idle, workers)
    for rows in decoders:
        requests = traffic.requests[rows]
        waited, prompts = traffic.prompts(requests)
        ends_us = np.append(float(traffic.window.from_us), requests.ended_us[requests.has_ended])
        queued[rows[waited]] |= began_with_no_end(prompts, idle, ends_us)
    return queued


def _by_replica(requests: Requests, names: Objects) -> dict[str, Integers]:
    """A request that has no name while it waits is taken to be where none that was sent later has been answered."""
    found = dict(sorted((name, rows) for name, rows in groups(names) if name))
    written_us = requests.written_us
    answered_us = written_us * requests.answered
    reached_us = {name: int(answered_us[rows].max()) for name, rows in found.items()}
    waiting = (~requests.answered & (requests.replica == "")).nonzero()[0]
    guessed = defaultdict(list)
    for turn, row in enumerate(waiting[requests.number[waiting].argsort()].tolist() if found else ()):
        possible = [name for name in found if reached_us[name] <= written_us[row]] or list(found)
        guessed[possible[turn % len(possible)]].append(row)
    return {name: np.array([*rows.tolist(), *guessed[name]]) for name, rows in found.items()}
