"""How a figure differs between two levels, and whether sampling noise could explain it."""

import math
from typing import Literal

from msgspec import Struct

from phasescope.analysis.figures.catalog import Figure, Value
from phasescope.analysis.figures.marks import RUN_TO_RUN_NOISE
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Figures

# "unknown" is for too few samples, and for a lower bound whose true value could lie on either side of the other.
Judgement = Literal["better", "worse", "noise", "unknown"]

# A change whose whole confidence interval is within this would not alter a choice of hardware or settings.
_SMALL_CHANGE = 0.1


class Difference(Struct, frozen=True):
    change: float  # 0.1 is a tenth more than before
    judgement: Judgement
    small: bool = False  # known to be small, which is more than not known to be large

    @property
    def clear(self) -> bool:
        return self.judgement in ("better", "worse")


def difference_in(figure: Figure, before: Figures, after: Figures) -> Difference | None:
    """None if either lacks the figure, or it was 0 before."""
    old = figure.read(before)
    new = figure.read(after)
    if not old.number or new.number is None:
        return None
    step = new.number - old.number
    change = tidy(step / old.number)
    if old.thin or new.thin or old.interval is None or new.interval is None:
        return Difference(change, "unknown")

    # The confidence interval of the step, from the sides of the two intervals that could move it each way.
    least = step - math.hypot(new.number - new.interval[0], old.interval[1] - old.number)
    most = step + math.hypot(new.interval[1] - new.number, old.number - old.interval[0])
    significant = (least > 0 or most < 0) and abs(change) > RUN_TO_RUN_NOISE
    if _bound_leaves_it_open(old, new, significant, rose=step > 0):
        return Difference(change, "unknown")
    bounded = old.lower_bound or new.lower_bound
    small = not bounded and max(-least, most) <= _SMALL_CHANGE * old.number
    if not significant:
        return Difference(change, "noise", small)
    improved = (step > 0) == figure.higher_is_better
    return Difference(change, "better" if improved else "worse", small)


def _bound_leaves_it_open(old: Value, new: Value, significant: bool, *, rose: bool) -> bool:
    """A lower bound can show only that it is the higher of the two."""
    if not significant:
        return old.lower_bound or new.lower_bound
    lower = old if rose else new
    return lower.lower_bound
