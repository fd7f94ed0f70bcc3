"""The fold's record of replicas.

A request is counted for its replica when it ends. Its tokens and its wait are counted when the window of steps closes,
since steps need hindsight, and so does telling replicas apart by timing. So the requests of the open window are kept,
unless the window before showed the steps of one engine.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from phasescope.analysis.figures.summary import KnownBy, ReplicaChange
from phasescope.analysis.fleet import counting
from phasescope.analysis.fleet.counting import CountersAt, Outcome, Tally, keys_of
from phasescope.analysis.fleet.pages import Pages, page_name
from phasescope.analysis.fleet.parts import Part, Traffic, parts_of
from phasescope.analysis.fleet.placing import placed
from phasescope.analysis.fleet.prefixes import PrefixHomes
from phasescope.analysis.fleet.presence import Presence, in_order
from phasescope.analysis.fleet.settings import of_one_replica
from phasescope.analysis.fold.counters import ReplicaCounters, ReplicaKey
from phasescope.analysis.fold.levels import Levels, Span
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.step_log import Accounted, StepLog
from phasescope.analysis.fold.tokens import TokenRatio
from phasescope.events import MAX_REPLICA_NAMES, OK, RunInfo, Served
from phasescope.steps.engines import Sighting
from phasescope.steps.sample import NO_STEPS, StepSample
from phasescope.steps.timeline import STEPS_SEEN_SHARE
from phasescope.steps.window import Window

# With this share of the tokens in whole, distinct steps there is one engine. A large one beside a small one has less.
_ONE_ENGINE_SHARE = 0.9
_TELLING_EVENTS = 8  # a stream with fewer may be placed better once it has more
# More names than this are those of replicas only once they recur. A header may just as well name each request.
_FEW_NAMES = 16
_RECURRING = 1.5


class Split(NamedTuple):
    """A window by replica."""

    parts: list[Part]
    by_timing: Mapping[RequestState, str]

    @property
    def streaming(self) -> list[Accounted]:
        """Between them they have each request once."""
        return [part.accounted for part in self.parts if not part.key.prefills]


_WHOLE = Split([], {})


class ReplicaLog:
    def __init__(self, info: RunInfo, levels: Levels, steps: StepLog, ratio: TokenRatio) -> None:
        self.known_by: KnownBy = "timing"
        self.too_many_names = False
        self.pages = Pages()
        self._levels = levels
        self._steps = steps
        self._ratio = ratio
        self._context_tokens = info.context_tokens
        is_predicted = info.source is None and not info.workers
        self._can_time = steps.aligned and not is_predicted
        self._times = self._can_time  # the open window is to be tried
        self._proven = False  # timing has shown several engines in this level
        self._sightings: dict[int, Sighting] = {}
        self.names: Counter[str] = Counter()
        self._ended: list[Outcome] = []  # in the open window
        self._prefixes = PrefixHomes()
        self._presence = {False: Presence(), True: Presence()}  # by whether the pool prefills
        self._samples: dict[tuple[Span, ReplicaKey], StepSample] = {}

    @property
    def names_a_fleet(self) -> bool:
        names = self.names
        recur = len(names) <= _FEW_NAMES or names.total() >= _RECURRING * len(names) or self.known_by == "address"
        return recur and (len(names) > 1 or (bool(names) and len(self.pages.latest) > 1))

    @property
    def may_split(self) -> bool:
        return self.names_a_fleet or (self._times and not self.names)

    @property
    def kept(self) -> int:
        return len(self._ended)

    def saw_served(self, request: RequestState, served: Served) -> None:
        self.known_by = served.known_by
        request.replica = self._admitted(served.replica)
        elsewhere = request.replica and served.prefill_replica != served.replica
        request.prefill_replica = self._admitted(served.prefill_replica) if elsewhere else ""

    def _admitted(self, name: str) -> str:
        if name and name not in self.names and len(self.names) >= MAX_REPLICA_NAMES:
            self.too_many_names = True
            return ""
        if name:
            self.names[name] += 1
        return name

    def saw_first_token(self, request: RequestState, at_us: int) -> None:
        if request.replica:
            for name, prefills in keys_of(request.replica, request):
                self._presence[prefills].saw_first_token(name, at_us, request.due.turn == 1)
            if request.prefill_replica:
                self._presence[True].saw_last_token(request.prefill_replica, at_us, at_us, failed=False)

    def saw_end(self, outcome: Outcome) -> None:
        request = outcome.request
        if self._times or self.names:
            self._ended.append(outcome)
            request.awaits_replica = not (request.replica or self.names)
        if request.replica:
            self._count(self._counters_at, self._prefixes, outcome, request.replica)
        if self.names and request.first_us is not None and request.ended:
            failed = request.ended.outcome != OK and not request.cancelled
            self._presence[False].saw_last_token(request.replica, request.first_us, request.last_us, failed)

    def _counters_at(self, key: ReplicaKey, moment_us: int) -> ReplicaCounters:
        return self._levels.at(moment_us).replicas[key]

    def _count(self, at: CountersAt, prefixes: PrefixHomes, outcome: Outcome, name: str) -> None:
        request = outcome.request
        keys = keys_of(name, request)
        for key in keys:
            counting.count_ended(at, key, outcome, self._context_tokens, self._steps.idle)
        prefixes.count(at(keys[-1], request.due.at_us).prefixes, request, keys[-1].name, self._steps.idle)

    def close(self, window: Window, whole: Accounted, in_flight: Collection[RequestState], level_ends: bool) -> Split:
        """Counts the window for its replicas. The result is empty if it is rather to be taken as one server's."""
        span = self._levels.spans[-1]
        split = self._split(window, whole, in_flight, level_ends, self._sightings)
        for outcome in self._ended:
            if name := split.by_timing.get(outcome.request) if outcome.request.awaits_replica else None:
                self._count(self._counters_at, self._prefixes, outcome, name)
            outcome.request.awaits_replica = False
        for request, name in split.by_timing.items():
            if request.ended or level_ends or request.events >= _TELLING_EVENTS:
                request.replica = name
        for part in split.parts:
            for from_us, to_us in self._levels.stretches_of(span, window.to_us):
                part.add_to(self._counters_at(part.key, from_us), from_us, to_us)
            self._samples[span, part.key] = self.sample(span, part.key).followed_by(part.accounted.sample)
        self._ended = []
        self._prefixes.forget_the_oldest()
        self._proven = (self._proven or bool(split.by_timing)) and not level_ends
        self._times = self._can_time and (level_ends or self._proven or not _is_one_engine(whole))
        if level_ends:
            for presence in self._presence.values():
                presence.begin_level()
        return split if self.may_split or split.by_timing else _WHOLE

    def draft(self, window: Window, in_flight: Collection[RequestState], tally: Tally) -> Split:
        """Adds to `tally` what closing the window now would count, and changes nothing."""
        whole = None if self.names or self._proven else Accounted(window)
        split = self._split(window, whole, in_flight, True, dict(self._sightings))
        prefixes = self._prefixes.draft()
        for outcome in self._ended if split.by_timing else ():
            if outcome.request.awaits_replica and outcome.request in split.by_timing:
                self._count(tally.at, prefixes, outcome, split.by_timing[outcome.request])
        for part in split.parts:
            part.add_to(tally.replicas[part.key], tally.from_us, float("inf"))
        return split

    def _split(
        self,
        window: Window,
        whole: Accounted | None,
        in_flight: Collection[RequestState],
        book_waiting: bool,
        sightings: dict[int, Sighting],
    ) -> Split:
        if not (self.names or self._proven or (self._times and whole and not _is_one_engine(whole))):
            return _WHOLE
        requests = [each for each in (*(outcome.request for outcome in self._ended), *in_flight) if not each.came_whole]
        by_timing = {} if self.names else placed(requests, window.from_us, self._ratio.value, self._proven, sightings)
        if not (by_timing or self.names_a_fleet or len(self.names) == 1):
            return _WHOLE

        def name_of(request: RequestState) -> str:
            return by_timing.get(request) or request.replica

        streams = [name_of(each) for each in requests if each.events > bool(by_timing)]
        if 2 * streams.count("") > len(streams):
            return _WHOLE
        prefill_workers = len({each.prefill_replica for each in requests} - {""}) or self.pages.prefill_workers
        config = of_one_replica(window.config, len(set(streams) - {""}), prefill_workers)
        credits = {outcome.request: outcome.credit for outcome in self._ended}
        traffic = Traffic(replace(window, config=config), requests, credits, self._ratio.value, book_waiting)
        split = Split(parts_of(traffic, name_of), by_timing)
        return split if self.names or self._proven or _each_is_one_engine(split) else _WHOLE

    def sample(self, span: Span, key: ReplicaKey) -> StepSample:
        return self._samples.get((span, key), NO_STEPS)

    def changes(self) -> list[ReplicaChange]:
        """Of the whole run."""
        if not self.names_a_fleet:
            return []
        names = {page_name(name): name for name in self.names}
        restarts = [structs.replace(each, name=names.get(each.name, each.name)) for each in self.pages.restarts]
        return in_order([change for pool in self._presence.values() for change in pool.changes()], restarts)


def _is_one_engine(whole: Accounted) -> bool:
    timeline = whole.parts.timeline
    return timeline.in_step_share >= _ONE_ENGINE_SHARE or not timeline.steps.batch.any()


def _each_is_one_engine(split: Split) -> bool:
    timelines = [accounted.parts.timeline for accounted in split.streaming]
    tokens = [(timeline.steps.batch.sum(), timeline.shows_prompts) for timeline in timelines]
    return bool(sum(count for count, shown in tokens if shown) > STEPS_SEEN_SHARE * sum(count for count, _ in tokens))
