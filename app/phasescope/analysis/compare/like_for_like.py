"""Two runs' requests at one level, compared with the effect of their lengths taken out.

Long prompts wait longer than short ones in both runs, and that spread is not noise. So the logarithm of a latency is
fitted to each request's class, turn and lengths, and the runs are compared by what the fit leaves over.
"""

import math
from collections.abc import Callable

import numpy as np

from phasescope.analysis.figures.intervals import RelativeChange, change_between
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.rows import RowCollector, Rows
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US, Floats
from phasescope.events import OK

_BATCHES = 8  # they stand in for repeats. Each is long, so that it is nearly independent of the next.
_TRIMMED_SHARE = 0.2  # at each end, so that a few stalls hide no loss and feign none
_RIDGE = 0.05  # lengths that hardly vary get no slope


def requests_by_level(fold: Fold, collector: RowCollector) -> list[Rows]:
    """With a column for the `repeat` of each. `collector` is the one that the fold was made with."""
    requests = collector.rows(fold)
    levels = []
    for index, spans in enumerate(fold.levels.pooled()):
        level = requests.where(requests["level"] == index)
        starts_s = [span.start_us / SECOND_US for span in spans]
        level.columns["repeat"] = np.searchsorted(starts_s, level["due_s"], "right")
        levels.append(level)
    return levels


def typical_change(latency: str, before: Rows, after: Rows) -> RelativeChange | None:
    """In a typical request's latency, which is named by its column. None with too few requests."""
    runs = [before.having(latency), after.having(latency)]
    if min(map(len, runs)) < _BATCHES:
        return None
    ratios = [run[latency] / expected for run, expected in zip(runs, _expected(latency, runs), strict=True)]
    return _change(runs, ratios, _trimmed_mean)


def total_time_change(before: Rows, after: Rows) -> float | None:
    """In the time that all answers took together, in which every stall counts. None with too few requests."""
    runs = [before.having("e2e_ms"), after.having("e2e_ms")]
    if min(map(len, runs)) < _BATCHES:
        return None
    old, new = (run["e2e_ms"].sum() / fit.sum() for run, fit in zip(runs, _expected("e2e_ms", runs), strict=True))
    return float(new / old - 1)


def answer_length_change(before: Rows, after: Rows) -> RelativeChange | None:
    """In how much of the asked length the finished answers have. None with too few requests."""
    runs = [run.where(run["outcome"] == OK).having("asked_output_tokens") for run in (before, after)]
    if min(map(len, runs)) < _BATCHES:
        return None
    shares = [run["output_tokens"] / run["asked_output_tokens"] for run in runs]
    return _change(runs, shares, lambda values: float(values.mean()))


def _expected(latency: str, runs: list[Rows]) -> list[Floats]:
    """By one fit for both. Its slopes come from within each run, so they cannot absorb a difference between them."""
    kinds = sorted({kind for run in runs for kind in zip(run["class"], run["turn"] > 1, strict=True)})
    traits = [_traits(run, kinds) for run in runs]
    logs = [np.log(run[latency]) for run in runs]
    x = np.concatenate([each - each.mean(axis=0) for each in traits])
    y = np.concatenate([each - each.mean() for each in logs])
    slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ y)
    return [np.exp(each @ slopes) for each in traits]


def _traits(run: Rows, kinds: list[tuple[str, bool]]) -> Floats:
    lengths = [np.log1p(run[name]) for name in ("input_tokens", "output_tokens")]
    of_kind = [(run["class"] == name) & ((run["turn"] > 1) == later) for name, later in kinds]
    return np.column_stack([*lengths, *of_kind])


def _change(runs: list[Rows], values: list[Floats], average: Callable[[Floats], float]) -> RelativeChange | None:
    """Its noise is that between repeats, which includes the server's drift, or else that between batches."""
    repeated = any(np.ptp(run["repeat"]) for run in runs)
    averages = []
    for run, own in zip(runs, values, strict=True):
        parts = np.array_split(own, _BATCHES)
        if repeated:
            parts = [own[run["repeat"] == repeat] for repeat in np.unique(run["repeat"])]
        averages.append([average(part) for part in parts])
    found = change_between(*averages)
    if found is None:
        return None
    ratio = average(values[1]) / average(values[0])
    margin = (1 + found.interval[1]) / (1 + found.change)
    return RelativeChange(tidy(ratio - 1), (tidy(ratio / margin - 1), tidy(ratio * margin - 1)))


def _trimmed_mean(values: Floats) -> float:
    """Geometric, since a slower server multiplies a time."""
    cut = int(_TRIMMED_SHARE * len(values))
    return math.exp(np.log(np.sort(values))[cut : len(values) - cut].mean())
