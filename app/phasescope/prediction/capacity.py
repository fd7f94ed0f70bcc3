"""The highest load at which the model meets the SLO, with a range.

The ends of the range are the limits of a slower server with a tighter limit on TTFT, and of a faster one with a looser.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, load_text, think_time_of, with_pauses_said
from phasescope.analysis.figures.slo import missed_text
from phasescope.pacing.bracket import Bracket, By, rounded_load, setting_at
from phasescope.prediction.caveats import distance_text, doubts_about
from phasescope.prediction.level_run import LevelRun, TooLarge
from phasescope.prediction.predict import QUICK_EFFORT, QuickLevel, quick_level
from phasescope.prediction.ranges import NINE_IN_TEN, Uncertainty
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting, Slo, Stage
from phasescope.servers.config import SchedulerConfig

_PRECISION = 1.04
_FIRST_STRIDE = 2
_RANGE_STRIDE = 1.25
_LIGHTEST_SHARE = 1 / 64  # of the rate at which the server saturates
# Doubt about TTFT and doubt about the steps are independent, so both are rarely at their worst together.
_TTFT_SIGMAS = 1


def find_limit(
    model: ServerModel, demand: Demand, by: By, base: Setting | None = None, start: float | None = None
) -> Bracket:
    """With no range, which takes a third of the time. `base` gives the mix, the scales and any SLO of its own."""
    return _Search(model, demand, by, base or Setting()).middle(start)


def find_capacity(model: ServerModel, demand: Demand, by: By, base: Setting | None = None) -> tuple[Capacity, Bracket]:
    """The workload must have an SLO. The capacity is that of all the model's replicas."""
    search = _Search(model, demand, by, base or Setting())
    limit = search.middle()
    replicas = model.deployment.config.replicas or 1
    capacity = Capacity(
        by=by, best=None, predicted=True, replicas_tested=replicas, think_time_s=think_time_of(demand.profile)
    )
    if limit.passing is None:
        assert limit.failing
        missed = _cause(search.level(limit.failing))
        message = f"No load is predicted to meet the SLO: even {load_text(by, limit.failing)} misses it on {missed}."
        return replace(capacity, message=message), limit
    best = search.level(limit.passing)
    low, high = search.range_around(limit.passing)
    throughput = best.level.throughput
    capacity = replace(
        capacity,
        best=rounded_load(by, replicas * limit.passing, digits=6),
        range=(rounded_load(by, replicas * low, digits=6), high and rounded_load(by, replicas * high, digits=6)),
        output_tok_s=replicas * (throughput.output_tok_s or 0),
        input_tok_s=replicas * (throughput.input_tok_s or 0),
    )
    sentences = [_limit_text(capacity)]
    if limit.failing:
        sentences.append(f"Past that, it misses on {_cause(search.level(limit.failing))}.")
    else:
        sentences.append("No limit was found up to there, and a higher load is too large to run.")
    distance = distance_text(model, best.state)
    if distance:
        sentences.append(f"That load is {distance}.")
    if doubts_about(model):
        sentences.append("The model is in doubt, so size nothing by this.")
    return with_pauses_said(replace(capacity, message=" ".join(sentences))), limit


def _limit_text(capacity: Capacity) -> str:
    assert capacity.best and capacity.range
    low, high = capacity.range
    spread = f"{low:g} or more" if high is None else f"{low:g} to {high:g}"
    return f"The SLO is predicted to hold up to {load_text(capacity.by, capacity.best)} (range {spread})."


def _cause(failing: QuickLevel) -> str:
    slo = failing.level.slo
    return (slo and missed_text(slo)) or "throughput, and the queue grows without end"


class _Search:
    def __init__(self, model: ServerModel, demand: Demand, by: By, base: Setting) -> None:
        self._model = replace(model, deployment=model.deployment.changed(SchedulerConfig(replicas=1)))
        self._demand = demand
        self._by: By = by
        self._base = base
        alone = LevelRun(self._model.deployment, demand, [Stage(setting_at(base, "concurrency", 1))], QUICK_EFFORT)
        time = alone.request_time
        # Where requests take about twice as long as on the idle server.
        batch = max(1, min(time.largest_batch, time.alone_s / time.work_s))
        rate = batch / time.with_in_flight(batch)
        self._start = batch + rate * alone.lengths.think_time_s
        self._least: float = 1
        self._most: float = MAX_USERS
        if by == "rate":
            self._start = rate
            self._least = rounded_load(by, rate * _LIGHTEST_SHARE)
            self._most = MAX_RATE
        self.level = cache(self._level)

    def _level(self, load: float) -> QuickLevel:
        return quick_level(self._model, self._demand, setting_at(self._base, self._by, load))

    def middle(self, start: float | None = None) -> Bracket:
        return self._bisect(lambda load: self.level(load).passes, start or self._start, _FIRST_STRIDE)

    def range_around(self, best: float) -> tuple[float, float | None]:
        doubt = Uncertainty(self._model).at(self.level(best).state)

        def limit_when(sign: int) -> Bracket:
            deployment = self._model.deployment.slowed(math.exp(sign * NINE_IN_TEN * doubt.step))
            factor = math.exp(-sign * _TTFT_SIGMAS * doubt.ttft)
            demand = _with_ttft_limits(self._demand, factor)
            base = replace(self._base, slo=self._base.slo and _scaled(self._base.slo, factor))
            return self._bisect(
                lambda load: quick_level(self._model, demand, setting_at(base, self._by, load), deployment).passes,
                best * _RANGE_STRIDE**-sign,
                _RANGE_STRIDE,
            )

        slower = limit_when(1)
        faster = limit_when(-1)
        return min(best, slower.passing or 0), faster.failing and max(best, faster.passing or 0)

    def _bisect(self, passes: Callable[[float], bool], start: float, stride: float) -> Bracket:
        bracket = Bracket(self._by, start, self._least, self._most, _PRECISION)
        while (load := bracket.next_load(stride)) is not None:
            try:
                bracket.add(load, passes(load))
            except TooLarge:
                if bracket.passing:
                    break
                if load == self._least:
                    raise
                self._most = bracket.most = max(self._least, rounded_load(self._by, load / _FIRST_STRIDE))
        return bracket


def _scaled(slo: Slo, factor: float) -> Slo:
    return replace(slo, ttft_ms=slo.ttft_ms and slo.ttft_ms * factor)


def _with_ttft_limits(demand: Demand, factor: float) -> Demand:
    profile = demand.profile
    classes = tuple(replace(kind, slo=_scaled(kind.slo, factor)) for kind in profile.classes)
    return dataclasses.replace(demand, profile=replace(profile, slo=_scaled(profile.slo, factor), classes=classes))
