"""What one level lost against the baseline's, and whether that is proven.

Whether there is a loss depends on estimates alone. The new run's noise decides only whether the loss is proven, so a
run that varies more can never pass for that reason.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from phasescope.analysis.compare.differences import Difference, difference_in
from phasescope.analysis.compare.like_for_like import total_time_change, typical_change
from phasescope.analysis.compare.matching import LevelPair
from phasescope.analysis.figures.catalog import ATTAINMENT, GOODPUT, THROUGHPUT, Figure, Value
from phasescope.analysis.figures.intervals import Interval, percentile_intervals, share_range
from phasescope.analysis.figures.marks import RUN_TO_RUN_NOISE
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.histogram import Histogram
from phasescope.events import CANCELLED, HUNG_UP, OK

# These stand for the figure in a regression that is of none in the catalogue.
ALL_FAILED = "requests"
FAILED_SHARE = "failed_share"
CAPACITY = "capacity"

FEWEST_FOR_A_TAIL = 200  # requests, so that ten lie beyond the p95
_RATES = (THROUGHPUT, GOODPUT)
_TAILS = ("p90", "p95", "p99")
_RARE_ORDER = 20  # repeats that could come in so many orders do not fall apart by chance

# Why a figure that looks worse is no loss: the requests that the run drew explain it, or a few of them make it up.
Excuse = Literal["lengths", "few_samples"]


class LongerRun(Struct, frozen=True):
    """What both runs would need at one level."""

    repeats: int
    duration_s: float | None  # of all the repeats together


def longer_run(difference: Difference, level: Level) -> LongerRun:
    times = difference.times_longer
    return LongerRun(times * level.repeats, level.duration_s and times * level.duration_s)


class Regression(Struct, frozen=True):
    run: int
    level: str
    figure: str
    before: float | None
    after: float | None
    difference: Difference | None
    values: tuple[Value, Value] | None = None  # before and after, with their marks
    settled_by: LongerRun | None = None  # only of a doubt
    like_for_like: Difference | None = None  # the change with the effect of lengths taken out
    excuse: Excuse | None = None  # only of a doubt that does not hold up the gate


def more_failures(pair: LevelPair) -> Iterator[Regression]:
    """The limit does not apply to them."""
    (old_failed, old_ended), (new_failed, new_ended) = _failure_counts(pair)
    if not (old_ended and new_ended):
        return
    old = old_failed / old_ended
    new = new_failed / new_ended
    standard_error = math.sqrt(old * (1 - old) * (1 / old_ended + 1 / new_ended))  # none if A had no failure
    if new <= old + standard_error:
        return
    old_range = share_range(old_failed, old_ended)
    new_range = share_range(new_failed, new_ended)
    values = Value(tidy(old), interval=old_range), Value(tidy(new), interval=new_range)
    found = Regression(pair.run, pair.label, FAILED_SHARE, tidy(old), tidy(new), None, values)
    noise = math.hypot(new - new_range[0], old_range[1] - old)
    if new - old > noise:
        yield found
    else:
        rise = new - old
        yield _in_doubt(found, Difference(rise, "noise", interval=(rise - noise, rise + noise)), pair)


def _failure_counts(pair: LevelPair) -> list[tuple[int, int]]:
    """Failed and ended, in each run. Users who are turned away while a level settles may never ask again."""
    if pair.requests is None:
        counts = [level.requests for level in (pair.before, pair.after)]
        return [(each.failed or 0, (each.failed or 0) + (each.ok or 0)) for each in counts]
    outcomes = [run["outcome"][~np.isin(run["outcome"], [CANCELLED, HUNG_UP])] for run in pair.requests]
    return [(int((each != OK).sum()), len(each)) for each in outcomes]


def loss_in(figure: Figure, pair: LevelPair, limit: float) -> Regression | None:
    """None if the figure is within the limit."""
    old = figure.read(pair.before)
    new = figure.read(pair.after)
    shown = difference_in(figure, pair.before, pair.after)
    found = Regression(pair.run, pair.label, figure.key, old.number, new.number, shown, (old, new))
    if shown is None:  # it has vanished, as TPOT does when no answer ends, which is worse than any value
        return found
    alike = None if old.lower_bound or new.lower_bound else _like_for_like(figure, pair)
    found = replace(found, like_for_like=alike)
    looks_worse = _loss(figure, shown.change) > limit
    proven = looks_worse and _is_proven(figure, shown, old, new, limit)
    if alike and _loss(figure, alike.change) > limit and figure not in _RATES:
        return found if proven or alike.judgement == "worse" else _in_doubt(found, alike, pair)
    if not looks_worse:
        if new.lower_bound and not old.lower_bound and not _is_sparse_tail(figure, pair):
            return _in_doubt(found, Difference(0, "unknown"), pair)
        return None
    excuse = _excuse(figure, pair, alike, limit)
    if figure in _RATES and proven and not pair.after.open_loop:
        excuse = None  # users may have stood idle, which no request shows
    if excuse:
        return replace(_in_doubt(found, shown, pair), excuse=excuse)
    return found if proven else _in_doubt(found, shown, pair)


def _in_doubt(found: Regression, difference: Difference, pair: LevelPair) -> Regression:
    return replace(found, settled_by=longer_run(difference, pair.after))


def _loss(figure: Figure, change: float) -> float:
    return -change if figure.higher_is_better else change


def _has_column(figure: Figure, pair: LevelPair) -> bool:
    """Whether each request has a value of this latency. Gaps are many to a request."""
    return pair.requests is not None and figure.field in pair.requests[0].columns


def _like_for_like(figure: Figure, pair: LevelPair) -> Difference | None:
    if pair.requests and figure in _RATES:
        return _rate_like_for_like(figure, pair)
    if not (pair.requests and figure.statistic == "p50" and _has_column(figure, pair)):
        return None
    found = typical_change(figure.field_in(pair.after), *pair.requests)
    if found is None:
        return None
    least, most = found.interval
    if least > RUN_TO_RUN_NOISE:
        return Difference(found.change, "worse", interval=found.interval)
    return Difference(found.change, "better" if most < -RUN_TO_RUN_NOISE else "noise", interval=found.interval)


def _rate_like_for_like(figure: Figure, pair: LevelPair) -> Difference | None:
    """A server that takes no longer over each request serves no fewer, unless some never end."""
    assert pair.requests
    slower = total_time_change(*pair.requests)
    if slower is None or "e2e_ms.mean" in pair.after.lower_bounds:
        return None
    ratio = 1 / (1 + slower)
    attainment = difference_in(ATTAINMENT, pair.before, pair.after)
    if figure is GOODPUT and attainment:
        ratio *= 1 + attainment.change
    return Difference(tidy(ratio - 1), "unknown")


def _is_sparse_tail(figure: Figure, pair: LevelPair) -> bool:
    if not (pair.requests and figure.statistic in _TAILS and _has_column(figure, pair)):
        return False
    return min(len(run.having(figure.field)) for run in pair.requests) < FEWEST_FOR_A_TAIL


def _excuse(figure: Figure, pair: LevelPair, alike: Difference | None, limit: float) -> Excuse | None:
    """For a figure that is shown as worse by more than the limit."""
    if _is_sparse_tail(figure, pair):
        old, _ = _sampling_intervals(figure, pair)
        within = (figure.read(pair.after).number or 0) <= (1 + limit) * old[1]
        return "few_samples" if within else None
    if alike is None or _loss(figure, alike.change) > limit:
        return None
    if figure in _RATES:
        return "lengths"
    old, new = _sampling_intervals(figure, pair)
    return "lengths" if new[0] <= old[1] else None


def _sampling_intervals(figure: Figure, pair: LevelPair) -> list[Interval]:
    """Of a percentile in each run. They are narrower than the figure's own, since neither drift nor queues count."""
    assert pair.requests
    column = figure.field_in(pair.after)
    intervals = []
    for run in pair.requests:
        samples = Histogram()
        samples.add_many((run.having(column)[column] * US_PER_MS).astype(np.int64))
        low, high = percentile_intervals(samples, len(samples)).get(figure.statistic, (0, 0))
        intervals.append((low / US_PER_MS, high / US_PER_MS))
    return intervals


def _is_proven(figure: Figure, difference: Difference, old: Value, new: Value, limit: float) -> bool:
    """Of a loss beyond the limit."""
    if old.lower_bound:  # the baseline may have been as slow
        return False
    if difference.interval is None:  # nothing tells of the noise, as in another tool's summary
        return True
    if difference.judgement == "worse" or _repeats_lie_apart(figure, old, new, limit):
        return True
    # The interval of a few samples is too narrow, so all of it must be beyond the limit.
    least_loss = min(_loss(figure, end) for end in difference.interval)
    return least_loss > (limit if old.thin or new.thin else 0)


def _repeats_lie_apart(figure: Figure, old: Value, new: Value, limit: float) -> bool:
    """Each repeat is beyond the limit from each of the baseline's. A still worse one would only widen a t test."""
    if math.comb(len(old.repeats) + len(new.repeats), len(new.repeats)) < _RARE_ORDER or not all(old.repeats):
        return False
    return all(_loss(figure, after / before - 1) > limit for before in old.repeats for after in new.repeats)
