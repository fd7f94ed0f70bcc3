"""How far a prediction may be off.

Three things add up: what the measurements leave open about the costs, how far the model is from its own sources, and
how far the level lies outside what was measured. Doubt about the steps' times is run through the scheduler, on a
slower and on a faster server. That keeps a range narrow at a light load, and opens it wide near saturation, where a few
percent decide whether a queue forms. So are other limits that the server may have. Doubt about what else goes into TTFT
is added to the result.
"""

import math
from dataclasses import dataclass

import numpy as np

from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.figures.summary import Level
from phasescope.prediction.formulas import GAP, TTFT_P50, cost_fit, level_formula
from phasescope.prediction.limits import Reach
from phasescope.prediction.observed import MeasuredLevel
from phasescope.prediction.readout import Readout
from phasescope.prediction.server_model import ServerModel
from phasescope.steps.detection import Floats
from phasescope.steps.fit import MEDIAN_TO_SIGMA, doubts_of

NINE_IN_TEN = 1.645  # standard deviations

# Standard deviations of logarithms. The floors are for what the model leaves out, such as a client's own costs.
_LEAST_STEP_DOUBT = 0.025
_LEAST_TTFT_DOUBT = 0.1
_STEP_DOUBT_A_DOUBLING = 0.05  # for each doubling beyond what was measured
_TTFT_DOUBT_A_DOUBLING = 0.15
_CHANGED_FLAG_DOUBT = 0.05
_NO_STEPS_DOUBT = 0.25  # the server may not work as the model does at all
_TAIL_DOUBT = 0.15  # hiccups, which the model has none of
_LARGEST_DOUBT = 1
_REQUESTS_A_USER = 10  # in a usual benchmark


@dataclass(frozen=True)
class Doubt:
    step: float
    ttft: float
    burst_ms: float  # what the start of a closed loop may add to the mean TTFT


class Uncertainty:
    def __init__(self, model: ServerModel) -> None:
        self._model = model
        self._reach = Reach.of(model.observations)
        cost = model.deployment.cost
        straight, bent = (cost_fit(model.observations, model.deployment.config, bends=each) for each in (False, True))
        self._covariance = (bent if cost.experts_ms else straight).covariance(cost)
        # A bend that the steps did not prove may still be there.
        self._rivals = (cost, cost) if cost.experts_ms else (straight.solve(), bent.solve())

    def at(self, level: MeasuredLevel) -> Doubt:
        """`level` is a predicted one, as one replica has it."""
        model = self._model
        formula = level_formula([level], model.deployment.config)
        from_costs = doubts_of(formula, model.deployment.cost, self._covariance)
        straight_s, bent_s = (formula(cost)[0, GAP] for cost in self._rivals)
        doublings = math.log2(max(self._reach.times_beyond(level).values()))
        common = math.hypot(
            _CHANGED_FLAG_DOUBT * bool(model.changes.known()), _NO_STEPS_DOUBT * model.observations.hides_steps
        )
        step = math.hypot(
            max(_LEAST_STEP_DOUBT, model.deployment.cost.noise),  # a machine whose steps vary also drifts
            from_costs[GAP],
            math.log(straight_s / bent_s) / NINE_IN_TEN,
            MEDIAN_TO_SIGMA * math.log1p(model.misfit.tpot),
            _STEP_DOUBT_A_DOUBLING * doublings,
            common,
        )
        ttft = math.hypot(
            _LEAST_TTFT_DOUBT,
            from_costs[TTFT_P50],
            MEDIAN_TO_SIGMA * math.log1p(model.misfit.ttft),
            _TTFT_DOUBT_A_DOUBLING * doublings,
            common,
        )
        return Doubt(min(step, _LARGEST_DOUBT), min(ttft, _LARGEST_DOUBT), self._burst_ms(level))

    def _burst_ms(self, level: MeasuredLevel) -> float:
        """Other tools start all users at once and count that wait, which a mean alone cannot tell from the rest."""
        timings = [each.timings for each in self._model.observations.levels]
        if level.load.rate or any(each.ttft_p50_ms for each in timings):
            return 0
        prompt_s = self._model.deployment.cost.prefill_s([(0, int(level.lengths.prompt))])
        return 1000 * prompt_s * (level.streams - 1) / 2 / _REQUESTS_A_USER


def ranges_of(level: Level, middle: Readout, extremes: list[Readout], doubt: Doubt) -> dict[str, tuple[float, float]]:
    """`extremes` are of the faster and the slower server, under each of the limits that it may have."""
    ranges = {}

    def add(key: str, value: float | None, figures: list[float], other_doubt: float) -> None:
        if not value:
            return
        moves = np.log(np.array(figures) / figures[0])
        more = NINE_IN_TEN * other_doubt
        low = value * math.exp(-math.hypot(moves.min(), more))
        high = value * math.exp(math.hypot(moves.max(), more))
        ranges[key] = (float(f"{low:.4g}"), float(f"{high:.4g}"))

    runs = [middle, *extremes]
    sampling = 0.5 / math.sqrt(len(middle.ttft_ms))
    gaps_ms = [run.gap_ms for run in runs]
    for statistic in ("mean", *PERCENTILES):
        tail = _TAIL_DOUBT * (statistic not in ("mean", "p50"))
        for name, samples, other_doubt in (
            ("ttft_ms", "ttft_ms", math.hypot(doubt.ttft, sampling, tail)),
            ("scheduled_ttft_ms", "ttft_ms", math.hypot(doubt.ttft, sampling, tail)),
            ("tpot_ms", "tpot_ms", math.hypot(sampling / 4, tail / 2)),
            ("e2e_ms", "e2e_ms", math.hypot(sampling, tail / 2)),
        ):
            figures = [_statistic(getattr(run, samples), statistic) for run in runs]
            if (name, statistic) == ("ttft_ms", "mean"):
                figures.append(figures[0] + doubt.burst_ms)
            add(f"{name}.{statistic}", getattr(getattr(level, name), statistic, None), figures, other_doubt)
        add(f"itl_ms.{statistic}", getattr(level.itl_ms, statistic, None), gaps_ms, 2 * tail)
    throughputs = [run.output_tok_s for run in runs]
    for name in ("output_tok_s", "input_tok_s", "requests_s"):
        add(name, getattr(level.throughput, name), throughputs, sampling)
    add("per_user_tok_s", level.throughput.per_user_tok_s, [1 / gap_ms for gap_ms in gaps_ms], sampling / 4)
    return ranges


def _statistic(samples: Floats, name: str) -> float:
    if name == "mean":
        return float(samples.mean())
    return float(np.quantile(samples, PERCENTILES[name]))
