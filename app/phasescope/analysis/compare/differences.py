"""How a figure differs between two levels, and whether noise or a warm prefix cache could explain it."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from phasescope.analysis.figures.catalog import OF_THE_SLO, Figure, Value
from phasescope.analysis.figures.intervals import Interval, change_between, spanning
from phasescope.analysis.figures.marks import RUN_TO_RUN_NOISE
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Figures, Level, RunWarning
from phasescope.display import percent

# "unknown" is for too few samples, a lower bound that leaves it open, and a gain that a warm cache may explain.
Judgement = Literal["better", "worse", "noise", "unknown"]

# A change whose whole confidence interval is within this would not alter a choice of hardware or settings.
SMALL_CHANGE = 0.1
# A change that is just at the edge of the noise shows only half the time. With twice the samples, four times in five.
_SAMPLES_TO_SPARE = 2
_LEAST_TIMES_LONGER = 3


_UNLIKE_SHARES = 0.1  # of the prompt tokens


class Difference(Struct, frozen=True):
    change: float  # 0.1 is a tenth more than before
    judgement: Judgement
    small: bool = False  # known to be small, which is more than not known to be large
    interval: Interval | None = None  # the change's 95% confidence interval

    @property
    def clear(self) -> bool:
        return self.judgement in ("better", "worse")

    @property
    def times_longer(self) -> int:
        """How many times as long both runs would have to be to show this change, if it is real."""
        if not (self.interval and self.change):
            return _LEAST_TIMES_LONGER
        toward_zero = self.interval[0] if self.change > 0 else self.interval[1]
        return max(_LEAST_TIMES_LONGER, math.ceil(_SAMPLES_TO_SPARE * (1 - toward_zero / self.change) ** 2))


def comparable(figure: Figure, before: Figures, after: Figures) -> bool:
    if figure not in OF_THE_SLO:
        return True
    if not (before.slo and after.slo):
        return False
    return (before.slo.limits_ms, before.slo.error_limit) == (after.slo.limits_ms, after.slo.error_limit)


def difference_in(figure: Figure, before: Figures, after: Figures) -> Difference | None:
    """None if either lacks the figure, or it was 0 before."""
    old = figure.read(before)
    new = figure.read(after)
    if not old.number or new.number is None or not comparable(figure, before, after):
        return None
    change = tidy(new.number / old.number - 1)
    interval = _interval_of_change(old, new)
    if old.thin or new.thin or interval is None:
        return Difference(change, "unknown", interval=interval)
    least, most = interval
    significant = (least > 0 or most < 0) and abs(change) > RUN_TO_RUN_NOISE
    bounded = old.lower_bound or new.lower_bound
    lower = old if change > 0 else new
    if lower.lower_bound or (bounded and not significant):  # a bound can show only that it is the higher of the two
        return Difference(change, "unknown", interval=interval)
    small = not bounded and max(-least, most) <= SMALL_CHANGE
    if not significant:
        return Difference(change, "noise", small, interval)
    improved = (change > 0) == figure.higher_is_better
    return Difference(change, "better" if improved else "worse", small, interval)


def difference_from_baseline(figure: Figure, before: Level, after: Level) -> Difference | None:
    """Between one level of two runs, of which one may have found the other's prompts in the server's cache."""
    difference = difference_in(figure, before, after)
    if difference is None or not difference.clear:
        return difference
    winner, loser = (after, before) if difference.judgement == "better" else (before, after)
    if is_warmer(winner, loser):
        return replace(difference, judgement="unknown")
    return difference


def _interval_of_change(old: Value, new: Value) -> Interval | None:
    """By the variation between repeats where there is any, since that includes the server's drift."""
    assert old.number and new.number is not None
    change = new.number / old.number - 1
    intervals = []
    repeated = change_between(old.repeats or [old.number], new.repeats or [new.number])
    if repeated:
        intervals.append(repeated.interval)
    if old.interval and new.interval and not (repeated and old.repeats and new.repeats):
        # From the sides of the two intervals that could move the change each way.
        below = math.hypot(new.number - new.interval[0], old.interval[1] - old.number)
        above = math.hypot(new.interval[1] - new.number, old.number - old.interval[0])
        intervals.append((change - below / old.number, change + above / old.number))
    if not intervals:
        return None
    least, most = spanning((change, change), *intervals)
    return tidy(max(least, -1)), tidy(most)


def cached_share(level: Level) -> float:
    """By the replies' usage, or else by the server's metrics. Some servers say nothing until they have a hit."""
    if level.tokens.cached_share is not None:
        return level.tokens.cached_share
    return (level.server and level.server.cache_hit_share) or 0


def caches_differ(before: Level, after: Level) -> bool:
    return abs(cached_share(after) - cached_share(before)) > _UNLIKE_SHARES


def is_warmer(level: Level, other: Level) -> bool:
    """Hits on what the workload shares on purpose are the server's merit. Any others come from an earlier run."""
    deserved = max(cached_share(other), level.reusable_share)
    return cached_share(level) - deserved > _UNLIKE_SHARES


def either_is_warmer(before: Level, after: Level) -> bool:
    return is_warmer(before, after) or is_warmer(after, before)


def cache_warning(label: str, names: tuple[str, str], before: Level, after: Level) -> RunWarning:
    message = (
        f"At {label}, the server reported {percent(cached_share(before))} of the prompt tokens as cached in "
        f"{names[0]}, and {percent(cached_share(after))} in {names[1]}."
    )
    if either_is_warmer(before, after):
        message += (
            " That is more than the workload shares, so the warmer run is not judged better. Restart the server or "
            "clear its prefix cache before each run."
        )
    return RunWarning("caches_differ", message)
