"""The CI gate: whether a run is worse than the baseline by more than a limit.

It passes only what it has seen. Every level that the baseline measured must have been measured in the run too.
A loss beyond the limit that noise could explain does not fail it, and is listed as a doubt.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from phasescope.analysis.compare.differences import Difference, comparable, difference_in
from phasescope.analysis.compare.matching import BASELINE, Match
from phasescope.analysis.figures.catalog import GATED, THROUGHPUT, Figure, Value
from phasescope.analysis.figures.summary import Level, Summary

ALL_FAILED = "requests"  # stands for the figure in the regression of a level in which nothing succeeded

Gap = Literal["missing", "too_short", "cut_off", "no_shared_figure"]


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


class UncheckedLevel(Struct, frozen=True):
    run: int
    level: str
    reason: Gap


class Gate(Struct, frozen=True):
    max_regression: float
    passed: bool
    regressions: list[Regression]
    unchecked: list[int]  # runs that have an unchecked level, or no measured level in common with the baseline
    unchecked_levels: list[UncheckedLevel] = field(default_factory=list)
    doubts: list[Regression] = field(default_factory=list)


def check_gate(runs: Sequence[Summary], matches: Sequence[Match], limit: float) -> Gate:
    losses: list[Regression] = []
    unchecked_levels: list[UncheckedLevel] = []
    unchecked = []
    for run in range(1, len(runs)):
        found, gaps, checked = _check_run(runs, run, matches, limit)
        losses += found
        unchecked_levels += gaps
        if gaps or not (checked or found):
            unchecked.append(run)
    regressions = [loss for loss in losses if not loss.settled_by]
    doubts = [loss for loss in losses if loss.settled_by]
    passed = not regressions and not unchecked
    return Gate(limit, passed, regressions, unchecked, unchecked_levels, doubts)


def _check_run(
    runs: Sequence[Summary], run: int, matches: Sequence[Match], limit: float
) -> tuple[list[Regression], list[UncheckedLevel], int]:
    """Its regressions and doubts, the levels that could not be checked, and how many could."""
    regressions = []
    gaps: dict[int, UncheckedLevel] = {}  # by the baseline's level, which a run may visit more than once
    checked = set()
    for match in matches:
        if BASELINE not in match.levels:
            continue
        index = match.levels[BASELINE]
        before = runs[BASELINE].levels[index]
        after = runs[run].levels[match.levels[run]] if run in match.levels else None
        if after and after.requests.all_failed and not before.requests.all_failed:
            regressions.append(Regression(run, match.label, ALL_FAILED, before.requests.ok, 0, None))
            continue
        if not _is_measured(before):
            continue
        gap = _gap_in(runs[run], after)
        if gap:
            gaps.setdefault(index, UncheckedLevel(run, match.label, gap))
        elif after:
            figures = _checkable(before, after, runs[run])
            if figures:
                checked.add(index)
                regressions += _regressions(run, match.label, before, after, figures, limit)
            else:
                gaps.setdefault(index, UncheckedLevel(run, match.label, "no_shared_figure"))
    return regressions, [gap for index, gap in gaps.items() if index not in checked], len(checked)


def _is_measured(level: Level) -> bool:
    throughput = THROUGHPUT.read(level)
    if throughput.number is None and level.tokens.output is None:  # a table of levels may give latencies alone
        return any(figure.read(level).number for figure in GATED)
    return bool(throughput.number) and not throughput.thin


def _gap_in(run: Summary, level: Level | None) -> Gap | None:
    """Why the run's level cannot stand for the baseline's."""
    if level is None:
        chose_its_own_loads = run.search is not None and run.search.done
        return None if chose_its_own_loads else "missing"
    if level is run.levels[-1] and any(warning.kind == "cut_off" for warning in run.warnings):
        return "cut_off"
    if THROUGHPUT.read(level).thin:
        return "too_short"
    return None


def _checkable(before: Level, after: Level, run: Summary) -> list[Figure]:
    """A figure that another tool's summary does not state has not vanished, and cannot be checked."""
    figures = [each for each in GATED if each.applies(before) and each.read(before).number]
    figures = [each for each in figures if comparable(each, before, after)]
    if run.source and not run.source.token_times:
        return [each for each in figures if each.read(after).number is not None]
    return figures


def _regressions(
    run: int, label: str, before: Level, after: Level, figures: Sequence[Figure], limit: float
) -> list[Regression]:
    found = []
    for figure in figures:
        old = figure.read(before)
        new = figure.read(after)
        difference = difference_in(figure, before, after)
        regression = Regression(run, label, figure.key, old.number, new.number, difference, (old, new))
        if difference is None:  # it has vanished, as TPOT does when no answer ends, which is worse than any value
            found.append(regression)
        elif _loss(figure, difference.change) > limit:
            if not _is_certain(figure, difference, old, new, limit):
                regression = replace(regression, settled_by=longer_run(difference, after))
            found.append(regression)
        elif new.lower_bound and not old.lower_bound:
            found.append(replace(regression, settled_by=longer_run(Difference(0, "unknown"), after)))
    return found


def _loss(figure: Figure, change: float) -> float:
    return -change if figure.higher_is_better else change


def _is_certain(figure: Figure, difference: Difference, old: Value, new: Value, limit: float) -> bool:
    """Of a loss beyond the limit."""
    if old.lower_bound:  # the baseline may have been as slow
        return False
    if difference.interval is None:  # nothing tells of the noise, as in another tool's summary
        return True
    if difference.judgement == "worse":
        return True
    # The interval of a few samples is too narrow, so all of it must be beyond the limit.
    least_loss = min(_loss(figure, end) for end in difference.interval)
    return least_loss > (limit if old.thin or new.thin else 0)
