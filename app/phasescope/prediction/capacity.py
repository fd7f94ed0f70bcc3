"""The highest load at which the model meets the SLO, with a range.

The ends of the range are the limits of a slower server with a tighter limit on TTFT, and of a faster one with a looser.
Of a large fleet only a part is run, at its share of the load.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, load_text, with_pauses_said
from phasescope.analysis.figures.slo import missed_text
from phasescope.errors import InputError
from phasescope.pacing.bracket import Bracket, By, rounded_load, setting_at
from phasescope.prediction.caveats import distance_text, doubts_about
from phasescope.prediction.level_run import LevelRun, TooLarge
from phasescope.prediction.limits import BEST_ROUTING, WORST_ROUTING
from phasescope.prediction.observed import Layout
from phasescope.prediction.predict import QUICK_EFFORT, quick_level
from phasescope.prediction.ranges import NINE_IN_TEN, Uncertainty
from phasescope.prediction.server_model import Deployment, ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting, Slo, Stage
from phasescope.servers.config import SchedulerConfig
from phasescope.workload.lengths import think_time_of

_PRECISION = 1.04
PART_WORKERS = 12  # past this, more workers change little of what each one sees
_FIRST_STRIDE = 2
_NEAR_STRIDE = 1.25
_LIGHTEST_SHARE = 1 / 64  # of the rate at which the server saturates
# Doubt about TTFT and doubt about the steps are independent, so both are rarely at their worst together.
_TTFT_SIGMAS = 1


def find_limit(
    model: ServerModel, demand: Demand, by: By, base: Setting | None = None, start: float | None = None
) -> Bracket:
    """With no range, which takes a third of the time. `base` gives the mix, the scales and any SLO of its own."""
    return LimitSearch(model, demand, by, base or Setting(), start).limit


def _limit_text(capacity: Capacity) -> str:
    assert capacity.best and capacity.range
    low, high = capacity.range
    spread = f"{low:g} or more" if high is None else f"{low:g} to {high:g}"
    return f"The SLO is predicted to hold up to {load_text(capacity.by, capacity.best)} (range {spread})."


def _part_of(layout: Layout) -> Layout:
    """With its pools in the same proportion, which may leave it whole."""
    units = math.gcd(layout.replicas, layout.prefill_workers)
    kept = min(units, math.ceil(PART_WORKERS * units / layout.workers))
    return Layout(layout.replicas * kept // units, layout.prefill_workers * kept // units)


class LimitSearch:
    """It searches as it is made. `limit` and `capacity` are of the whole fleet, and all other loads of the part."""

    def __init__(self, model: ServerModel, demand: Demand, by: By, base: Setting, near: float | None = None) -> None:
        """`near` is a likely limit."""
        config = model.deployment.config
        part = _part_of(Layout.of(config))
        self.model = model
        self._parts = config.workers / part.workers
        self._model = replace(model, deployment=Deployment(model.deployment.cost, part.put_in(config)))
        profile = demand.profile
        if not any((base.slo or profile.slo).overlaid(kind.slo).limits() for kind in profile.classes):
            raise InputError("No request fails in a prediction, so its SLO needs a limit on latency, such as ttft=1s.")
        self._demand = demand
        self._by: By = by
        self._base = base
        self._level = cache(lambda load: quick_level(self._model, demand, setting_at(base, by, load)))
        alone = LevelRun(self._model.deployment, demand, [Stage(setting_at(base, "concurrency", 1))], QUICK_EFFORT)
        time = alone.request_time
        # Where requests take about twice as long as on the idle server.
        in_flight = max(1, min(time.replicas * time.largest_batch, time.alone_s / time.busy_share(1)))
        rate = in_flight / time.with_in_flight(in_flight)
        start = in_flight + rate * alone.lengths.think_time_s
        self._least: float = 1
        self._most: float = MAX_USERS
        if by == "rate":
            start = rate
            self._least = rounded_load(by, rate * _LIGHTEST_SHARE)
            self._most = MAX_RATE
        start, stride = (near / self._parts, _NEAR_STRIDE) if near else (start, _FIRST_STRIDE)
        self._found = self._bisect(lambda load: self._level(load).passes, start, stride)
        passing, failing = (load and self._of_the_whole(load) for load in (self._found.passing, self._found.failing))
        self.limit = dataclasses.replace(self._found, passing=passing, failing=failing)

    @property
    def cause(self) -> str | None:
        """What is missed past the limit. None if no load was found to fail."""
        if self._found.failing is None:
            return None
        slo = self._level(self._found.failing).level.slo
        return (slo and missed_text(slo)) or "throughput, and the queue grows without end"

    def capacity(self) -> Capacity:
        capacity = Capacity(
            by=self._by,
            best=self.limit.passing,
            predicted=True,
            replicas_tested=self.model.deployment.config.workers,
            prefill_workers_tested=self.model.deployment.config.prefill_pool,
            think_time_s=think_time_of(self._demand.profile),
        )
        if self._found.passing is None:
            lightest = load_text(self._by, self.limit.failing or 0)
            message = f"No load is predicted to meet the SLO: even {lightest} misses it on {self.cause}."
            return replace(capacity, message=message)
        best = self._level(self._found.passing)
        low, high = self._range_around(self._found.passing)
        throughput = best.level.throughput
        capacity = replace(
            capacity,
            range=(self._of_the_whole(low), high and self._of_the_whole(high)),
            output_tok_s=self._parts * (throughput.output_tok_s or 0),
            input_tok_s=self._parts * (throughput.input_tok_s or 0),
        )
        sentences = [_limit_text(capacity)]
        if self.cause:
            sentences.append(f"Past that, it misses on {self.cause}.")
        else:
            sentences.append("No limit was found up to there, and a higher load is too large to run.")
        distance = distance_text(self.model, best.state)
        if distance:
            sentences.append(f"That load is {distance}.")
        if doubts_about(self.model):
            sentences.append("The model is in doubt, so size nothing by this.")
        return with_pauses_said(replace(capacity, message=" ".join(sentences)), self._demand.profile)

    def _of_the_whole(self, load: float) -> float:
        return rounded_load(self._by, load * self._parts, digits=4)

    def _range_around(self, best: float) -> tuple[float, float | None]:
        doubt = Uncertainty(self._model).at(self._level(best).state)

        def limit_when(sign: int) -> Bracket:
            deployment = self._model.deployment.slowed(math.exp(sign * NINE_IN_TEN * doubt.step))
            if deployment.config.routing is None:
                deployment = deployment.changed(SchedulerConfig(routing=WORST_ROUTING if sign > 0 else BEST_ROUTING))
            factor = math.exp(-sign * _TTFT_SIGMAS * doubt.ttft)
            demand = _with_ttft_limits(self._demand, factor)
            base = replace(self._base, slo=self._base.slo and _scaled(self._base.slo, factor))
            return self._bisect(
                lambda load: quick_level(self._model, demand, setting_at(base, self._by, load), deployment).passes,
                best * _NEAR_STRIDE**-sign,
                _NEAR_STRIDE,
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
