"""Virtual runs as the client's own events, so that the one fold makes their figures, SLOs and verdicts.

The fold's memory grows with the seconds of a run. So where the server is idle for hours, the fold gets shorter pauses,
and the rates that it gives are corrected afterwards.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Figures, Level, Summary
from phasescope.analysis.fold.fold import NEVER_READ_US, Fold
from phasescope.batch import Batch, Outputs
from phasescope.events import (
    CANCELLED,
    OK,
    Ended,
    Event,
    Finished,
    RunInfo,
    Sent,
    Served,
    ServerReading,
    Usage,
)
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.virtual_run import Trip, VirtualRun
from phasescope.profile.model import Profile, Target
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.detection import Floats
from phasescope.steps.idle import idle_timings
from phasescope.version import __version__
from phasescope.workload.messages import CHARS_PER_TOKEN

_OUTPUTS_A_BATCH = 20_000  # each batch costs the fold some milliseconds, and each cut within one a pass over it
_LONGEST_IDLE_TOKENS = 131_072
_MOST_IDLE_S = 3600  # of one virtual run

F = TypeVar("F", bound=Figures)


class VirtualFold:
    """Runs follow one another on one timeline."""

    def __init__(self, model: ServerModel, profile: Profile) -> None:
        self.fold = Fold(_info(model, profile))
        self._knows_cache = model.deployment.config.cache_tokens is not None
        self._reasoning_shares = model.observations.reasoning_shares or (0,)
        self._requests = 0
        # The two clocks, at each moment at which a pause begins or ends.
        self._true_s = [0.0]
        self._fold_s = [0.0]

    def add(self, run: VirtualRun, by_replica: bool = True) -> None:
        start_s = self._true_s[-1]
        idle_s = sum(to_s - from_s for from_s, to_s in run.idle)
        for from_s, to_s in run.idle if idle_s > _MOST_IDLE_S else ():
            self._move_to(start_s + from_s)
            self._move_to(start_s + to_s, _MOST_IDLE_S / idle_s)
        self._move_to(start_s + run.now_s + 1e-5)

        def on_timeline(times_s: Floats) -> Floats:
            times_us: Floats = np.rint(1e6 * np.interp(start_s + times_s, self._true_s, self._fold_s))
            return times_us

        events: list[Event] = [*run.levels]
        for number, trip in enumerate(run.trips, self._requests):
            events += _events_of(trip, number, run.now_us)
        events += [replace(each, kv_usage=each.kv_usage if self._knows_cache else None) for each in run.readings]
        if not by_replica:
            events = [each for each in events if not (isinstance(each, Served | ServerReading) and each.replica)]
        events.sort(key=attrgetter("at_us"))
        times_us = on_timeline(np.array([*(event.at_us for event in events), run.now_us]) / 1e6).astype(int).tolist()
        events = [replace(event, at_us=at_us) for event, at_us in zip(events, times_us, strict=False)]
        outputs = _outputs(run.trips, self._requests, self._reasoning_shares, on_timeline)
        for batch in _batches(events, outputs, times_us[-1]):
            self.fold.add(batch, unread_until_us=NEVER_READ_US)
        self._requests += len(run.trips)

    def finish(self) -> Fold:
        end_us = self.fold.now_us + 1
        self.fold.add(Batch(end_us, [Finished(end_us)]))
        return self.fold

    def level_in_true_time(self, level: Level) -> Level:
        start_s, counted_s, end_s = self._true(level.start_s + np.array([0, level.settle_s, level.duration_s or 0]))
        level = _with_rates_times(level, (level.measured_s or 1) / ((end_s - counted_s) or 1))
        return replace(
            level, start_s=start_s, settle_s=round(counted_s - start_s, 6), duration_s=round(end_s - start_s, 6)
        )

    def in_true_time(self, summary: Summary) -> Summary:
        if self._true_s[-1] == self._fold_s[-1]:
            return summary
        levels = [self.level_in_true_time(level) for level in summary.levels]
        summary = _with_rates_times(summary, self._fold_s[-1] / self._true_s[-1])
        return replace(summary, levels=levels, series=[], duration_s=round(self._true_s[-1], 3))

    def _true(self, fold_s: Floats) -> list[float]:
        true_s: list[float] = np.interp(fold_s, self._fold_s, self._true_s).round(6).tolist()
        return true_s

    def _move_to(self, true_s: float, pace: float = 1) -> None:
        self._fold_s.append(self._fold_s[-1] + pace * (true_s - self._true_s[-1]))
        self._true_s.append(true_s)


def _with_rates_times(figures: F, factor: float) -> F:
    def scaled(rate: float | None) -> float | None:
        return rate and tidy(rate * factor)

    rates = {name: scaled(getattr(figures.throughput, name)) for name in ("output_tok_s", "input_tok_s", "requests_s")}
    changes: dict[str, object] = {"throughput": replace(figures.throughput, **rates)}
    if figures.slo:
        changes["slo"] = replace(figures.slo, goodput_requests_s=scaled(figures.slo.goodput_requests_s))
    if isinstance(figures, Level | Summary):
        changes["classes"] = {name: _with_rates_times(each, factor) for name, each in figures.classes.items()}
    return replace(figures, **changes)


def _info(model: ServerModel, profile: Profile) -> RunInfo:
    identity = model.observations.identity
    limits = model.deployment.config
    config = model.observations.config
    config = replace(config, replicas=config.replicas and 1, prefill_workers=None)  # the workers are the model's own
    if model.changes.cache_tokens:
        config = SchedulerConfig(block_tokens=config.block_tokens)
    return RunInfo(
        profile=replace(profile, target=Target(identity.url, identity.model, identity.api)),
        version=__version__,
        server=identity.server,
        context_tokens=identity.context_tokens,
        idle=idle_timings(model.deployment.cost, limits, _LONGEST_IDLE_TOKENS),
        workers=0,
        config=replace(config, **limits.known()),
    )


def _events_of(trip: Trip, number: int, end_us: int) -> list[Event]:
    events: list[Event] = [replace(trip.send.event(number), synthetic=False)]
    if math.isfinite(trip.sent_s):
        events.append(Sent(round(trip.sent_s * 1e6), number))
    if trip.replica:
        events.append(Served(round(trip.sent_s * 1e6), number, trip.replica, prefill_replica=trip.prefill_replica))
    if not trip.finished:
        return [*events, Ended(end_us, number, CANCELLED)]
    usage = Usage(trip.prompt_tokens, trip.output_tokens, trip.cached_tokens) if trip.outcome == OK else None
    return [*events, Ended(round(trip.token_times_s[-1] * 1e6), number, trip.outcome, usage=usage)]


def _outputs(
    trips: list[Trip], first_number: int, reasoning_shares: Sequence[float], on_timeline: Callable[[Floats], Floats]
) -> Outputs:
    """In order of time. Answers begin with as much reasoning as the measured ones did."""
    counts = [len(trip.token_times_s) for trip in trips]
    times_s = np.concatenate([np.empty(0), *(trip.token_times_s for trip in trips)])
    order = np.argsort(times_s, kind="stable")
    request = np.repeat(first_number + np.arange(len(trips)), counts)[order]
    at_us = on_timeline(times_s[order].round(6)).astype(np.int64)
    reasoning = None
    if any(reasoning_shares):
        reasoning_tokens = np.resize(reasoning_shares, len(trips)) * [trip.output_tokens for trip in trips]
        places = np.concatenate([np.empty(0), *map(np.arange, counts)])
        reasoning = (places < np.repeat(reasoning_tokens.round(), counts))[order].astype(np.int64)
    return Outputs(request, at_us, np.full(len(order), CHARS_PER_TOKEN), reasoning=reasoning)


def _batches(events: list[Event], outputs: Outputs, end_us: int) -> Iterator[Batch]:
    marks_us = sorted({*outputs.at_us[_OUTPUTS_A_BATCH::_OUTPUTS_A_BATCH].clip(max=end_us).tolist(), end_us})
    event_cuts = [0, *np.searchsorted([event.at_us for event in events], marks_us, "right").tolist()]
    output_cuts = [0, *np.searchsorted(outputs.at_us, marks_us, "right").tolist()]
    for index, mark_us in enumerate(marks_us):
        yield Batch(
            mark_us,
            events[event_cuts[index] : event_cuts[index + 1]],
            outputs[output_cuts[index] : output_cuts[index + 1]],
        )
