"""The step cost that best explains some timings, and how sure it is.

Timings are of steps, of single requests on the idle server, or of whole levels. A report fits the first two kinds, and
a prediction adds the third. Errors are relative, and costs are fitted as logarithms, so that they stay positive.

Each cost has a wide prior. It decides only what the timings leave open, and there its width becomes the doubt about
the result: a report leaves such a cost out, and a prediction widens its ranges. A miss counts for less the further out
it is (Cauchy's loss), so a pause or one spoiled level does no harm.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phasescope.steps.cost import MOST_OVERLAP, StepCost
from phasescope.steps.detection import Floats

MEDIAN_TO_SIGMA = 1.48  # of a normal distribution's absolute deviations

# Takes a cost whose fields are arrays, with an axis of their own before any others.
Formula = Callable[[StepCost], Floats]


class Timed(NamedTuple):
    """Timings of one kind."""

    formula: Formula  # what they would be at some cost, in seconds
    measured_ms: Floats
    errors: Floats  # relative: how far a good model is from each


class _Prior(NamedTuple):
    usual: float
    spread: float  # of the logarithm
    per_step: bool = True  # `usual` is a share of the quickest step
    least: float = 0
    most: float = 1e6  # as in StepCost, so that any fit can be saved and read
    follows: str | None = None  # the cost with which `usual` rises and falls


_NOTHING = 1e-12  # stands for 0, which has no logarithm
# Served models on GPUs lie within about one spread of these, and small ones on CPUs within two.
_PRIORS = {
    "step_ms": _Prior(0.9, 0.5, least=1e-3),
    "stream_ms": _Prior(0.002, 1, follows="prompt_token_ms"),  # a stream's token takes the arithmetic of a prompt's
    "experts_ms": _Prior(0.5, 1.5),
    "experts_streams": _Prior(20, 0.3, per_step=False, least=1),
    "context_token_ms": _Prior(2.5e-6, 1.5),
    "prompt_step_ms": _Prior(0.15, 1.5),
    "prompt_token_ms": _Prior(0.004, 2),
    "attention_ms": _Prior(1e-7, 1.5),
    "overlap": _Prior(2, 0.4, per_step=False, least=1, most=MOST_OVERLAP),
    "overhead_ms": _Prior(10, 1.5, per_step=False),
    "tokenize_ms": _Prior(0.002, 1, per_step=False),
    "admission_steps": _Prior(0.3, 1.3, per_step=False, most=1000),
}
# With no bend, the cost of a stream is the slope across the batches that were measured.
_STRAIGHT = _PRIORS | {"stream_ms": _Prior(0.01, 1.5), "experts_ms": _Prior(_NOTHING, 1, per_step=False)}
_LEAST = np.array([prior.least for prior in _PRIORS.values()])
_MOST = np.array([prior.most for prior in _PRIORS.values()])

_OUTLIER = 2.5  # in errors; beyond this a timing's weight falls
_MOST_ROUNDS = 40
_SETTLED = 0.01  # a smaller gain in the loss is a tenth of a standard deviation
_NUDGE = 1e-4
_NUDGES = np.vstack([np.zeros(len(_PRIORS)), _NUDGE * np.eye(len(_PRIORS))])


class CostFit:
    def __init__(self, timings: Sequence[Timed], quickest_step_ms: float, *, bends: bool = True) -> None:
        priors = (_PRIORS if bends else _STRAIGHT).values()
        self._formulas = [timed.formula for timed in timings if len(timed.errors)]
        self._measured = np.log(np.concatenate([timed.measured_ms for timed in timings]) / 1000)
        self._errors = np.concatenate([timed.errors for timed in timings])
        self._usual = np.log([prior.usual * quickest_step_ms**prior.per_step for prior in priors])
        follows = np.array([[prior.follows == name for name in _PRIORS] for prior in priors])
        self._in_spreads = (np.eye(len(priors)) - follows) / [[prior.spread] for prior in priors]

    def solve(self, start: StepCost | None = None) -> StepCost:
        """Gauss-Newton, with the weights renewed in each round, and a move halved until it gains."""
        point = self._usual if start is None else _point_of(start)
        loss, curvature, gradient = self._quadratic(point)
        stride = 1.0
        for _ in range(_MOST_ROUNDS):
            move = -np.linalg.solve(curvature, gradient)
            if -gradient @ move * stride < _SETTLED:
                break
            tried = point + stride * move / max(1, np.abs(move).max())
            found = self._quadratic(tried)
            if found[0] < loss:
                point = tried
                loss, curvature, gradient = found
                stride = 1
            else:
                stride /= 2
        return _cost_of(_bounded(point).tolist())

    def loss(self, cost: StepCost) -> float:
        """About the sum of the squared misses, in errors, of the timings and the priors."""
        return float(self._quadratic(_point_of(cost))[0])

    def covariance(self, cost: StepCost) -> Floats:
        """Of the logarithms. Timings that scatter more than was expected widen it."""
        point = _point_of(cost)
        scatter = max(1, MEDIAN_TO_SIGMA * float(np.median(np.abs(self._misses(point)[0]))))
        return np.linalg.inv(self._quadratic(point, scatter)[1]).astype(float)

    def doubts(self, cost: StepCost) -> dict[str, float]:
        """The relative standard deviation of each field."""
        return dict(zip(_PRIORS, np.sqrt(self.covariance(cost).diagonal()).tolist(), strict=True))

    def _misses(self, point: Floats) -> tuple[Floats, Floats]:
        """In errors, and their slopes."""
        modelled, slopes = _logarithms(self._formulas, point)
        return (modelled - self._measured) / self._errors, slopes / self._errors

    def _quadratic(self, point: Floats, scatter: float = 1) -> tuple[float, Floats, Floats]:
        """The loss, with half its curvature and half its gradient."""
        misses, slopes = self._misses(point)
        outlying = (misses / _OUTLIER) ** 2
        unusual = self._in_spreads @ (point - self._usual)
        weighted = slopes / (scatter**2 + outlying)
        loss = _OUTLIER**2 * np.log1p(outlying).sum() + unusual @ unusual
        curvature = weighted @ slopes.T + self._in_spreads.T @ self._in_spreads
        return loss, curvature, weighted @ misses + unusual @ self._in_spreads


def doubts_of(formula: Formula, cost: StepCost, covariance: Floats) -> list[float]:
    """The relative standard deviation of each of the formula's figures."""
    _, slopes = _logarithms([formula], _point_of(cost))
    doubts: list[float] = np.sqrt(np.diag(slopes.T @ covariance @ slopes)).tolist()
    return doubts


def _logarithms(formulas: Sequence[Formula], point: Floats) -> tuple[Floats, Floats]:
    """Of the formulas' figures, and a row of slopes for each cost. One call tries the point and all its nudges."""
    costs = _cost_of(_bounded(point + _NUDGES).T[:, :, None, None])
    figures = np.log(np.hstack([formula(costs).reshape(len(_NUDGES), -1) for formula in formulas]))
    return figures[0], (figures[1:] - figures[0]) / _NUDGE


def _bounded(point: Floats) -> Floats:
    values: Floats = np.minimum(np.maximum(np.exp(point), _LEAST), _MOST)
    return values


def _cost_of(values: Any) -> StepCost:
    return StepCost(**dict(zip(_PRIORS, values, strict=True)))


def _point_of(cost: StepCost) -> Floats:
    return np.log([max(_NOTHING, getattr(cost, name)) for name in _PRIORS])
