"""The fold's record of replicas.

A request is counted for its replica when it ends. Its tokens and its wait are counted when the window of steps closes,
since steps need hindsight, and so does telling replicas apart by timing. So the outputs of the open window are kept,
unless the window before showed the steps of one engine.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from phasescope.analysis.figures.summary import KnownBy, ReplicaChange
from phasescope.analysis.fleet import counting
from phasescope.analysis.fleet.counting import Slices, Tally
from phasescope.analysis.fleet.pages import Pages, page_name
from phasescope.analysis.fleet.parts import Part, WindowTraffic, parts_of
from phasescope.analysis.fleet.placing import placed
from phasescope.analysis.fleet.prefixes import PrefixHomes
from phasescope.analysis.fleet.presence import Presence, in_order
from phasescope.analysis.fleet.settings import of_one_replica
from phasescope.analysis.fold.counters import ReplicaKey
from phasescope.analysis.fold.levels import Levels, Span
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.request_log import RequestLog
from phasescope.analysis.fold.step_log import Accounted, StepLog
from phasescope.analysis.fold.tokens import TokenRatio
from phasescope.events import MAX_REPLICA_NAMES, RunInfo, Served, ServerReading
from phasescope.steps.engines import Sighting
from phasescope.steps.sample import NO_STEPS, StepSample
from phasescope.steps.timeline import STEPS_SEEN_SHARE
from phasescope.steps.window import Window

# With this share of the tokens in whole, distinct steps there is one engine. A large one beside a small one has less.
_ONE_ENGINE_SHARE = 0.9
_MOST_ABSENT_SHARE = 0.03  # of the streams' time. A few misplaced streams give half as much.
_FEWEST_IN_FLIGHT = 3
_ON_THE_WAY = 0.1  # of the requests, to or from the server at a reading
_FEWEST_READINGS = 3
_MOSTLY = 0.7
_TELLING_EVENTS = 8  # a stream with fewer may be placed better once it has more
# More names than this are those of replicas only once they recur. A header may just as well name each request.
_FEW_NAMES = 16
_RECURRING = 1.5


class Split(NamedTuple):
    """A window by replica."""

    parts: list[Part]
    by_timing: Mapping[int, str]  # by request number

    @property
    def streaming(self) -> list[Accounted]:
        """Between them they have each request once."""
        return [part.accounted for part in self.parts if not part.key.prefills]

    def names_of(self, requests: Requests) -> list[str]:
        known = zip(requests.number.tolist(), requests.replica.tolist(), strict=True)
        return [self.by_timing.get(number, name) for number, name in known]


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
        self._has_all: Counter[bool] = Counter()  # this level's readings, by whether they count all our requests
        self._sightings: dict[int, Sighting] = {}
        self.names: Counter[str] = Counter()
        self._named_us = np.inf  # when the first name came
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
    def keeps_outputs(self) -> bool:
        return self._times or bool(self.names)

    def saw_reading(self, reading: ServerReading, in_flight: int) -> None:
        """Of the whole server. One engine that has all of our requests leaves none for another."""
        engines = max(reading.replicas, self._steps.config.replicas or 1)
        if engines == 1 and reading.running is not None and in_flight >= _FEWEST_IN_FLIGHT:
            missing = abs(in_flight - reading.running - (reading.waiting or 0))
            self._has_all[missing <= _ON_THE_WAY * in_flight] += 1

    @property
    def _page_has_all(self) -> bool:
        return self._has_all[True] >= max(_FEWEST_READINGS, _MOSTLY * self._has_all.total())

    def saw_served(self, log: RequestLog, events: Sequence[Served]) -> None:
        for served in events:
            row = log.in_flight[served.request]
            self.known_by = served.known_by
            name = log.table.replica[row] = self._admitted(served.replica)
            elsewhere = name and served.prefill_replica != served.replica
            log.table.prefill_replica[row] = self._admitted(served.prefill_replica) if elsewhere else ""
            if name and served.at_us < self._named_us:
                self._named_us = served.at_us

    def _admitted(self, name: str) -> str:
        if name and name not in self.names and len(self.names) >= MAX_REPLICA_NAMES:
            self.too_many_names = True
            return ""
        if name:
            self.names[name] += 1
        return name

    def saw_answers(self, started: Requests, ended: Requests) -> None:
        """The requests that had their first output in a batch, and those that ended."""
        if self.names:
            self._note_presence(started, ended[ended.answered & (ended.ended_us >= self._named_us)])
        if ended:
            self._count(self._levels, self._prefixes, ended)

    def _note_presence(self, started: Requests, ended: Requests) -> None:
        streaming, prefilling = self._presence[False], self._presence[True]
        firsts = _listed(started.replica, started.prefill_replica, started.first_us, started.turn == 1)
        lasts = _listed(ended.replica, ended.first_us, ended.last_us, ended.failed)
        for index in np.concatenate([started.first_us, ended.ended_us]).argsort(kind="stable").tolist():
            if index >= len(firsts):
                streaming.saw_last_token(*lasts[index - len(firsts)])
                continue
            name, prefill_name, at_us, begins_conversation = firsts[index]
            if name:
                streaming.saw_first_token(name, at_us, begins_conversation)
            if prefill_name:
                prefilling.saw_first_token(prefill_name, at_us, begins_conversation)
                prefilling.saw_last_token(prefill_name, at_us, at_us, failed=False)

    def _count(self, slices: Slices, prefixes: PrefixHomes, ended: Requests) -> None:
        if (is_named := ended.replica != "").any():
            named = ended[is_named]
            counting.count_ended(slices, named, self._context_tokens, self._steps.idle)
            prefixes.count(slices, named, self._steps.idle)

    def _count_placed(self, slices: Slices, prefixes: PrefixHomes, requests: Requests, split: Split) -> None:
        """Those that ended with no replica."""
        if split.by_timing:
            awaiting = requests[requests.has_ended & (requests.replica == "")]
            awaiting.replica[:] = split.names_of(awaiting)
            self._count(slices, prefixes, awaiting)

    def close(self, window: Window, whole: Accounted, requests: Requests, level_ends: bool) -> Split:
        """Counts the window for its replicas, and gives its `requests` those that timing has shown.

        The result is empty if it is rather to be taken as one server's.
        """
        span = self._levels.spans[-1]
        split = self._split(window, whole, requests, level_ends, self._sightings)
        self._count_placed(self._levels, self._prefixes, requests, split)
        if split.by_timing:
            is_sure = requests.has_ended | level_ends | (requests.events >= _TELLING_EVENTS)
            np.copyto(requests.replica, np.array(split.names_of(requests), object), where=is_sure)
        for part in split.parts:
            for from_us, to_us in self._levels.stretches_of(span, window.to_us):
                part.add_to(self._levels.at(from_us).replicas[part.key], from_us, to_us)
            self._samples[span, part.key] = self.sample(span, part.key).followed_by(part.accounted.sample)
        self._prefixes.forget_the_oldest()
        self._proven = (self._proven or bool(split.by_timing)) and not level_ends
        self._times = self._can_time and (level_ends or self._proven or not _is_one_engine(whole))
        if level_ends:
            self._has_all.clear()
            for presence in self._presence.values():
                presence.begin_level()
        return split if self.may_split or split.by_timing else _WHOLE

    def draft(self, window: Window, requests: Requests, tally: Tally) -> Split:
        """Adds to `tally` what closing the window now would count, and changes nothing."""
        whole = None if self.names or self._proven else Accounted(window)
        split = self._split(window, whole, requests, True, dict(self._sightings))
        self._count_placed(tally, self._prefixes.draft(), requests, split)
        for part in split.parts:
            part.add_to(tally.replicas[part.key], tally.from_us, float("inf"))
        return split

    def _split(
        self,
        window: Window,
        whole: Accounted | None,
        requests: Requests,
        book_waiting: bool,
        sightings: dict[int, Sighting],
    ) -> Split:
        may_be_several = self._times and whole and not (_is_one_engine(whole) or self._page_has_all)
        if not (self.names or self._proven or may_be_several):
            return _WHOLE
        is_kept = ~requests.has_ended | self._times | (requests.ended_us >= self._named_us)
        requests = requests[is_kept & ~requests.came_whole]
        by_timing = {} if self.names else placed(requests, window.from_us, self._ratio.value, self._proven, sightings)
        if not (by_timing or self.names_a_fleet or len(self.names) == 1):
            return _WHOLE
        requests.replica[:] = Split([], by_timing).names_of(requests)
        streams = requests.replica[requests.events > bool(by_timing)].tolist()
        if 2 * streams.count("") > len(streams):
            return _WHOLE
        prefill_workers = len(set(requests.prefill_replica) - {""}) or self.pages.prefill_workers
        config = of_one_replica(window.config, len(set(streams) - {""}), prefill_workers)
        traffic = WindowTraffic(replace(window, config=config), requests, self._ratio.value, book_waiting)
        split = Split(parts_of(traffic), by_timing)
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


def _listed(*columns: NDArray[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _is_one_engine(whole: Accounted) -> bool:
    timeline = whole.parts.timeline
    return timeline.in_step_share >= _ONE_ENGINE_SHARE or not timeline.steps.batch.any()


def _each_is_one_engine(split: Split) -> bool:
    """Streams that are held up one by one also fall out of step. But they do so within each supposed replica too."""
    timelines = [accounted.parts.timeline for accounted in split.streaming]
    streams_us = sum(timeline.steps.batch @ timeline.duration_us for timeline in timelines)
    if sum(timeline.steps.absent_us.sum() for timeline in timelines) > _MOST_ABSENT_SHARE * streams_us:
        return False
    tokens = [(timeline.steps.batch.sum(), timeline.shows_prompts) for timeline in timelines]
    return bool(sum(count for count, shown in tokens if shown) > STEPS_SEEN_SHARE * sum(count for count, _ in tokens))
