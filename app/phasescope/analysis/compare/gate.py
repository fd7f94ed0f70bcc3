"""The CI gate: whether a run is worse than the baseline by more than a limit.

It passes only what it has seen. Every level that the baseline measured must have been measured in the run too, with
the same work. A loss beyond the limit is a regression if it is proven, and otherwise a doubt. Neither passes.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from phasescope.analysis.compare.differences import Difference, comparable, is_warmer
from phasescope.analysis.compare.like_for_like import answer_length_change
from phasescope.analysis.compare.losses import ALL_FAILED, CAPACITY, LongerRun, Regression, loss_in, more_failures
from phasescope.analysis.compare.matching import BASELINE, LevelPair, Match, NamedRun
from phasescope.analysis.compare.workload_diff import EXTRA_BODY, workload_differences
from phasescope.analysis.figures.catalog import ATTAINMENT, GATED, THROUGHPUT, Figure
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Level, Summary

Gap = Literal["missing", "too_short", "cut_off", "no_shared_figure", "other_workload", "short_answers", "warm_cache"]

_SEARCHES_TO_SETTLE = 3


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


def check_gate(runs: Sequence[NamedRun], matches: Sequence[Match], limit: float) -> Gate:
    losses: list[Regression] = []
    unchecked_levels: list[UncheckedLevel] = []
    unchecked = []
    for run in range(1, len(runs)):
        found, gaps, checked = _check_run(runs, run, matches, limit)
        found += _lost_capacity(runs[BASELINE].summary, runs[run].summary, run, limit)
        losses += found
        unchecked_levels += gaps
        if gaps or not (checked or found):
            unchecked.append(run)
    regressions = [loss for loss in losses if not loss.settled_by]
    doubts = [loss for loss in losses if loss.settled_by]
    passed = not unchecked and all(loss.excuse for loss in losses)
    return Gate(limit, passed, regressions, unchecked, unchecked_levels, doubts)


def _check_run(
    runs: Sequence[NamedRun], run: int, matches: Sequence[Match], limit: float
) -> tuple[list[Regression], list[UncheckedLevel], int]:
    """Its regressions and doubts, the levels that could not be checked, and how many could."""
    baseline = runs[BASELINE]
    candidate = runs[run]
    search = candidate.summary.search
    chose_its_own_loads = search is not None and search.done
    losses = []
    gaps: dict[int, UncheckedLevel] = {}  # by the baseline's level, which a run may visit more than once
    checked = set()
    for match in matches:
        if BASELINE not in match.levels:
            continue
        index = match.levels[BASELINE]
        before = baseline.summary.levels[index]
        pair = match.pair(runs, run)
        if pair is None:
            if _is_measured(before) and not chose_its_own_loads:
                gaps.setdefault(index, UncheckedLevel(run, match.label, "missing"))
            continue
        if pair.after.requests.all_failed and not before.requests.all_failed:
            losses.append(Regression(run, match.label, ALL_FAILED, before.requests.ok, 0, None))
            continue
        losses += more_failures(pair)
        if not _is_measured(before):
            continue
        found, gap = _check_level(baseline, candidate, pair, limit)
        losses += found
        if gap:
            gaps.setdefault(index, UncheckedLevel(run, match.label, gap))
        else:
            checked.add(index)
    return losses, [gap for index, gap in gaps.items() if index not in checked], len(checked)


def _check_level(
    baseline: NamedRun, candidate: NamedRun, pair: LevelPair, limit: float
) -> tuple[list[Regression], Gap | None]:
    """Its losses, and why it cannot pass even with none."""
    if THROUGHPUT.read(pair.after).thin:
        return [], "too_short"
    if candidate.cut_off and pair.after is candidate.summary.levels[-1]:
        return [], "cut_off"
    if is_warmer(pair.before, pair.after):
        return [], "warm_cache"
    figures = _checkable(pair.before, pair.after, candidate.summary)
    if not figures:
        return [], "no_shared_figure"
    gap = _unlike_work(baseline, candidate, pair, limit)
    if gap:  # so lengths excuse nothing
        pair = LevelPair(pair.run, pair.label, pair.before, pair.after, None)
    return [loss for figure in figures if (loss := loss_in(figure, pair, limit))], gap


def _unlike_work(baseline: NamedRun, candidate: NamedRun, pair: LevelPair, limit: float) -> Gap | None:
    """A run that had less to do would pass on a slower server."""
    if is_warmer(pair.after, pair.before):
        return "warm_cache"
    traits = workload_differences(baseline.profile, candidate.profile, [pair])
    if set(traits) - {EXTRA_BODY}:  # a request's settings may be the very change that is tested
        return "other_workload"
    lengths = pair.requests and answer_length_change(*pair.requests)
    if lengths and lengths.change < -limit and lengths.interval[1] < 0:
        return "short_answers"
    return None


def _is_measured(level: Level) -> bool:
    throughput = THROUGHPUT.read(level)
    if throughput.number is None and level.tokens.output is None:  # a table of levels may give latencies alone
        return any(figure.read(level).number for figure in GATED)
    return bool(throughput.number) and not throughput.thin


def _checkable(before: Level, after: Level, run: Summary) -> list[Figure]:
    """A figure that another tool's summary does not state has not vanished, and cannot be checked."""
    figures = [each for each in GATED if each.applies(before) and each.read(before).number]
    figures = [each for each in figures if comparable(each, before, after)]
    if run.source and not run.source.token_times:
        return [each for each in figures if each.read(after).number is not None]
    return figures


def _lost_capacity(baseline: Summary, candidate: Summary, run: int, limit: float) -> Iterator[Regression]:
    """Two searches may share only their lightest load, at which a server that holds far less looks the same."""
    old = baseline.search
    new = candidate.search
    if not (old and new and old.best and new.done and old.by == new.by and new.first_failing):
        return
    change = tidy((new.best or 0) / old.best - 1)
    if -change <= limit or not comparable(ATTAINMENT, baseline.levels[0], candidate.levels[0]):
        return
    found = Regression(run, "the search's limit", CAPACITY, old.best, new.best or 0, Difference(change, "worse"))
    # Searches that are one step apart differ by a single level's luck.
    if max((new.first_failing, *new.repeats)) < min((old.best, *old.repeats)):
        yield found
    else:
        needed = LongerRun(_SEARCHES_TO_SETTLE * max(1, len(new.repeats)), None)
        yield replace(found, difference=Difference(change, "noise"), settled_by=needed)
