"""The step costs that best explain the measurements, and how sure they are.

Errors are relative, and costs are fitted as logarithms, so that they stay positive. Each cost has a wide prior, in
proportion to the server's quickest step. It decides only what the measurements leave open, and there its width
becomes the width of the ranges. An error counts for less the further out it is, so one spoiled level does no harm.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from phasescope.prediction.formulas import TTFT_MEAN, LevelFormulas, StepFormulas, figures_table, lone_ttft_ms
from phasescope.prediction.observed import MeasuredLevel, Observations
from phasescope.prediction.server_model import fitted_hardware
from phasescope.simulator.hardware import Hardware
from phasescope.steps.detection import Floats


@dataclass(frozen=True)
class _Prior:
    field: str  # of Hardware
    usual: float
    spread: float  # of the logarithm
    per_step: bool = True  # `usual` is a share of the quickest step


# Served models on GPUs lie within about one spread of these, and small ones on CPUs within two.
_PRIORS = (
    _Prior("weights_s", 0.9, 0.5),
    _Prior("sequence_s", 0.01, 1.5),
    _Prior("context_token_s", 5e-6, 1.5),
    _Prior("prefill_launch_s", 0.15, 1.5),
    _Prior("prompt_token_s", 0.004, 2),
    _Prior("attention_s", 1e-7, 1.5),
    _Prior("overlap", 2, 0.4, per_step=False),
    _Prior("overhead_s", 0.005, 1.5, per_step=False),
    _Prior("tokenize_s", 2e-6, 1, per_step=False),
    _Prior("admission_steps", 0.3, 1.3, per_step=False),
)
COST_FIELDS = tuple(prior.field for prior in _PRIORS)

# How far a good model is from each figure of FIGURES in a long level, and how much one request varies about it.
# A mean or a tail of TTFT is easily moved by a few slow requests.
_MODEL_ERRORS = np.array([0.025, 0.025, 0.2, 0.05, 0.25])
_REQUEST_SPREADS = np.array([0.1, 0.15, 0.6, 0.6, 1.2])
_USUAL_REQUESTS = 200  # where a source does not say
_LONE_ERROR = 0.12
_STEP_ERROR = 0.1  # for a group of steps. The groups of a level drift together, so each counts for little.
_STEP_SPREAD = 0.25
_MOST_LEVERAGE = 3
_OUTLIER = 2.5  # in errors; beyond this a measurement's weight falls
# A TTFT this many times what the idlest level suggests is mostly a queue, which says nothing of the costs.
_QUEUED_TIMES = 3

_MOST_ROUNDS = 40
_NUDGE = 1e-4
_LONGEST_MOVE = 1
_SETTLED = 1e-3


def queued(level: MeasuredLevel, levels: tuple[MeasuredLevel, ...]) -> bool:
    if level.waits_for in ("batch_limit", "kv_cache", "cap"):
        return True
    unqueued_ms = min(
        (other.timings.ttft_ms or math.inf) * max(1, level.lengths.prompt / other.lengths.prompt) for other in levels
    )
    return (level.timings.ttft_ms or 0) > _QUEUED_TIMES * (unqueued_ms + 2 * level.timings.gap_ms)


def _leverage(level: MeasuredLevel, quickest_step_ms: float) -> float:
    """At a fixed rate, slower steps make a larger batch, which slows them again. An error grows by this factor."""
    if not level.load.rate:
        return 1
    return min(_MOST_LEVERAGE, level.timings.gap_ms / quickest_step_ms)


def hardware_of(logarithms: Floats) -> Hardware:
    costs = dict(zip(COST_FIELDS, np.exp(logarithms).tolist(), strict=True))
    costs["overlap"] = min(max(1, costs["overlap"]), 8)
    return fitted_hardware(costs)


def logarithms_of(hardware: Hardware) -> Floats:
    return np.log([max(1e-15, getattr(hardware, field)) for field in COST_FIELDS])


def slopes(function: Callable[[Floats], Floats], point: Floats) -> Floats:
    """A column for each coordinate."""
    here = function(point)
    return np.column_stack([(function(point + nudge) - here) / _NUDGE for nudge in _NUDGE * np.eye(len(point))])


class Regression:
    def __init__(self, observations: Observations, chunk_tokens: int | None) -> None:
        levels = observations.levels
        self._chunk_tokens = chunk_tokens
        self._levels = LevelFormulas(levels, chunk_tokens)
        self._steps = StepFormulas(levels)
        self._lone_tokens = np.array([lone.prompt_tokens for lone in observations.lone_requests], float)
        figures_ms = figures_table(levels)
        figures_ms[[queued(level, levels) for level in levels], TTFT_MEAN:] = np.nan
        self._stated = ~np.isnan(figures_ms)
        self.corrections = np.ones(figures_ms.shape)  # what the scheduler gives, over what the formulas give

        lone_ms = [lone.ttft_ms for lone in observations.lone_requests]
        self._measured = np.log(np.concatenate([figures_ms[self._stated], self._steps.measured_ms, lone_ms]))
        requests = np.array([level.requests or _USUAL_REQUESTS for level in levels])[:, None]
        step_ms = min([level.timings.gap_ms for level in levels] + self._steps.measured_ms.tolist())
        model_errors = np.tile(_MODEL_ERRORS, (len(levels), 1))
        model_errors[:, :TTFT_MEAN] /= np.array([_leverage(level, step_ms) for level in levels])[:, None]
        self._errors = np.concatenate(
            [
                np.hypot(model_errors, _REQUEST_SPREADS / np.sqrt(requests))[self._stated],
                np.hypot(_STEP_ERROR, _STEP_SPREAD / np.sqrt(self._steps.counts)),
                np.full(len(lone_ms), _LONE_ERROR),
            ]
        )
        self.usual = np.log([prior.usual * (step_ms / 1000 if prior.per_step else 1) for prior in _PRIORS])
        self._spreads = np.array([prior.spread for prior in _PRIORS])

    def solve(self, start: Floats) -> Floats:
        """Gauss-Newton, with the weights renewed in each round."""
        point = start
        for _ in range(_MOST_ROUNDS):
            curvature, gradient = self._quadratic(point)
            move = -np.linalg.solve(curvature, gradient)
            move /= max(1, np.abs(move).max() / _LONGEST_MOVE)
            loss = self._loss(point)
            while self._loss(point + move) > loss and np.abs(move).max() > _SETTLED:
                move /= 2
            point = point + move
            if loss - self._loss(point) < _SETTLED:
                break
        return point

    def covariance(self, point: Floats) -> Floats:
        """Of the logarithms. Measurements that scatter more than was expected widen it."""
        scatter = max(1, float(np.median(np.abs(self._misses(point)))) / 0.67)
        return np.linalg.inv(self._quadratic(point, scatter)[0]).astype(float)

    def _misses(self, point: Floats) -> Floats:
        hardware = hardware_of(point)
        modelled_ms = [
            (self._levels.figures_ms(hardware) * self.corrections)[self._stated],
            self._steps.durations_ms(hardware),
            lone_ttft_ms(hardware, self._lone_tokens, self._chunk_tokens),
        ]
        misses: Floats = (np.log(np.concatenate(modelled_ms)) - self._measured) / self._errors
        return misses

    def _loss(self, point: Floats) -> float:
        data = _OUTLIER**2 * np.log1p((self._misses(point) / _OUTLIER) ** 2)
        return float(data.sum() + (((point - self.usual) / self._spreads) ** 2).sum())

    def _quadratic(self, point: Floats, scatter: float = 1) -> tuple[Floats, Floats]:
        misses = self._misses(point)
        jacobian = slopes(self._misses, point)
        weighted = jacobian.T / (scatter**2 + (misses / _OUTLIER) ** 2)
        curvature = weighted @ jacobian + np.diag(self._spreads**-2)
        return curvature, weighted @ misses + (point - self.usual) / self._spreads**2
