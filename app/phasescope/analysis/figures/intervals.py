"""95% confidence intervals: how far sampling noise alone could move a figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance, stdev, variance

import numpy as np

from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.per_second import Floats

Interval = tuple[float, float]

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}

_Z = 1.96  # 95% of a normal distribution lies within this many standard deviations
_FEWEST_SAMPLES = 3  # two say next to nothing about their own spread
_MAX_BATCHES = 8  # few and long, so that each is nearly independent of the next
# By degrees of freedom. Between these it is all but linear in their reciprocal.
_STUDENT_T = {math.inf: _Z, 20: 2.086, 10: 2.228, 7: 2.365, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


def student_t(freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side, with so many degrees of freedom."""
    return float(np.interp(1 / freedom, [1 / each for each in _STUDENT_T], list(_STUDENT_T.values())))


def percentile_intervals(samples: Histogram, distinct: float, alike: float = 1) -> dict[str, Interval]:
    """From order statistics. `distinct` is how many samples are not copies, and `alike` is their `dependence`."""
    if distinct < _FEWEST_SAMPLES:
        return {}
    independent = max(distinct / alike, _FEWEST_SAMPLES)
    edges = []
    for share in PERCENTILES.values():
        margin = _Z * math.sqrt(share * (1 - share) / independent)
        edges += [max(0, share - margin), min(1, share + margin)]
    values = samples.quantiles(edges)
    return {name: (values[2 * index], values[2 * index + 1]) for index, name in enumerate(PERCENTILES)}


def rate_interval(value: float, amounts: Floats, times: Floats) -> Interval | None:
    """By the method of batch means, since neighbouring seconds are alike. The arrays have an entry a second."""
    if len(amounts) < _FEWEST_SAMPLES:
        return None
    amounts = _in_batches(amounts)
    times = _in_batches(times)
    batches = len(amounts)
    if not times.sum():
        return None
    residuals = amounts - times * amounts.sum() / times.sum()
    standard_error = float(residuals.std(ddof=1) / math.sqrt(batches) / times.mean())
    margin = student_t(batches - 1) * standard_error
    return max(0, value - margin), value + margin


def dependence(moments: Floats) -> float:
    """How many requests tell no more than one does, because a queue or a slow spell makes neighbours alike.

    `moments` has a row a second: the count of some samples, their sum, and the sum of their squares. The result is the
    variance of their mean by batch means, over the variance that it would have if they were independent.
    """
    moments = moments[moments[:, 0] > 0]
    if len(moments) < _FEWEST_SAMPLES:
        return 1
    count, total, squares = moments.sum(axis=0)
    if count * squares <= total**2:
        return 1
    counts, totals, _ = _in_batches(moments).T
    batches = len(counts)
    between = ((totals - counts * total / count) ** 2).sum() * batches / (batches - 1)
    # The batches are few, so their variance is itself uncertain.
    ratio = between / (squares - total**2 / count) * (student_t(batches - 1) / _Z) ** 2
    return max(1, float(ratio))


def _in_batches(by_second: Floats) -> Floats:
    batches = min(len(by_second), _MAX_BATCHES)
    return np.add.reduceat(by_second, np.linspace(0, len(by_second), batches, endpoint=False).astype(np.intp))


def interval_of_repeats(values: Sequence[float]) -> Interval:
    """Of their mean, by Student's t. On the logarithms where it can be, since drift multiplies a time or a rate."""
    reach = student_t(len(values) - 1) / math.sqrt(len(values))
    if min(values) <= 0:
        margin = reach * stdev(values)
        return max(0, fmean(values) - margin), fmean(values) + margin
    logs = [math.log(value) for value in values]
    margin = reach * stdev(logs)
    return math.exp(fmean(logs) - margin), math.exp(fmean(logs) + margin)


def spanning(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def share_range(hits: float, count: float) -> Interval:
    """Wilson's interval."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0, middle - margin), min(1, middle + margin)


@dataclass(frozen=True)
class RelativeChange:
    """As shares of the first set's mean: 0.1 is a tenth more."""

    change: float
    interval: Interval  # its 95% confidence interval


def change_between(before: Sequence[float], after: Sequence[float], *, paired: bool = False) -> RelativeChange | None:
    """Student's t test on the logarithms. None without a repeat, or with a value that is not positive.

    A side with one measurement is taken to vary as the other does.
    `paired` is for measurements taken in alternation, one pair after another. Drift that a pair shares then cancels.
    """
    if not (before and after) or max(len(before), len(after)) < 2 or min(*before, *after) <= 0:
        return None
    old = [math.log(value) for value in before]
    new = [math.log(value) for value in after]
    if paired:
        steps = [second - first for first, second in zip(old, new, strict=True)]
        margin = student_t(len(steps) - 1) * math.sqrt(variance(steps) / len(steps))
    else:
        freedom = len(old) + len(new) - 2
        pooled = (len(old) * pvariance(old) + len(new) * pvariance(new)) / freedom
        margin = student_t(freedom) * math.sqrt(pooled / len(old) + pooled / len(new))
    step = fmean(new) - fmean(old)
    return RelativeChange(math.expm1(step), (math.expm1(step - margin), math.expm1(step + margin)))
