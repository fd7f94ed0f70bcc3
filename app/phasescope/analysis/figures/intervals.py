"""95% confidence intervals: how far sampling noise alone could move a figure."""

import math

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


def percentile_intervals(samples: Histogram, independent: float) -> dict[str, Interval]:
    """From order statistics. `independent` is how many of the samples are not copies of one another."""
    if independent < _FEWEST_SAMPLES:
        return {}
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
    batches = min(len(amounts), _MAX_BATCHES)
    starts = np.linspace(0, len(amounts), batches, endpoint=False).astype(np.intp)
    amounts = np.add.reduceat(amounts, starts)
    times = np.add.reduceat(times, starts)
    if not times.sum():
        return None
    residuals = amounts - times * amounts.sum() / times.sum()
    standard_error = float(residuals.std(ddof=1) / math.sqrt(batches) / times.mean())
    margin = student_t(batches - 1) * standard_error
    return max(0, value - margin), value + margin


def share_range(hits: int, count: int) -> Interval:
    """Wilson's interval."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0, middle - margin), min(1, middle + margin)
