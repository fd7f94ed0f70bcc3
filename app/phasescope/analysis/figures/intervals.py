"""How far chance alone could move a figure: 95% ranges."""

import math

import numpy as np

from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.per_second import Floats

Range = tuple[float, float]

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}

_Z = 1.96
_MAX_BATCHES = 8
_STUDENT_T = {2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36}  # by degrees of freedom


def too_few(count: float, share: float) -> bool:
    """A percentile needs two samples beyond it to be more than the largest one."""
    return count * (1 - share) < 1.999


def percentile_ranges(samples: Histogram, independent: float) -> dict[str, Range]:
    """From order statistics. `independent` is how many of the samples are not copies of one another."""
    if independent < 3:
        return {}
    edges = []
    for share in PERCENTILES.values():
        reach = _Z * math.sqrt(share * (1 - share) / independent)
        edges += [max(0, share - reach), min(1, share + reach)]
    values = samples.quantiles(edges)
    return {name: (values[2 * index], values[2 * index + 1]) for index, name in enumerate(PERCENTILES)}


def rate_range(value: float, amounts: Floats, times: Floats) -> Range | None:
    """From the rates of a few long batches of seconds, since neighbouring seconds are alike."""
    if len(amounts) < 3:
        return None
    starts = np.linspace(0, len(amounts), min(len(amounts), _MAX_BATCHES), endpoint=False).astype(np.intp)
    amounts, times = np.add.reduceat(amounts, starts), np.add.reduceat(times, starts)
    if not times.sum():
        return None
    residuals = amounts - times * amounts.sum() / times.sum()
    reach = _STUDENT_T[len(starts) - 1] * float(residuals.std(ddof=1) / math.sqrt(len(starts)) / times.mean())
    return max(0, value - reach), value + reach


def share_range(hits: int, count: int) -> Range:
    """Wilson's interval."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0, middle - reach), min(1, middle + reach)
