"""Whether two sets of repeated measurements differ beyond noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance, variance

from phasescope.analysis.figures.intervals import Interval, student_t


@dataclass(frozen=True)
class Change:
    """As shares of the first set's mean: 0.1 is a tenth more."""

    change: float
    interval: Interval  # its 95% confidence interval


def change_between(before: Sequence[float], after: Sequence[float], *, paired: bool = False) -> Change | None:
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
    return Change(math.expm1(step), (math.expm1(step - margin), math.expm1(step + margin)))
