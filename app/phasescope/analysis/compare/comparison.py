"""Runs side by side, level by level. The first run is the baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from phasescope.analysis.compare.differences import RATES, changes_between, figure
from phasescope.analysis.compare.workload_diff import workload_differences
from phasescope.analysis.figures.derived import all_failed, is_thin
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import SCHEMA, Level, Requests, RunWarning, Summary, TargetSummary
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import counted

GATED = ("output_tok_s", "ttft_ms.p50", "ttft_ms.p95", "tpot_ms.p50")
COMPARED = (*GATED, "per_user_tok_s", "itl_ms.p99")
ALL_FAILED = "requests"  # stands for a figure in the regression of a level in which nothing succeeded

Judgement = Literal["better", "worse", "noise", "unknown"]


@dataclass(frozen=True)
class Run:
    name: str
    summary: Summary
    snapshot: Snapshot


class Difference(Struct, frozen=True):
    change: float  # 0.1 is a tenth more than the baseline's
    judgement: Judgement  # "unknown" where samples are too few to tell a change from noise


class Side(Struct, frozen=True):
    """One run's part in a compared level."""

    run: int
    level: int  # its index in that run's own summary
    requests: Requests
    figures: dict[str, float | None]
    differences: dict[str, Difference]


class ComparedLevel(Struct, frozen=True):
    label: str
    runs: list[Side]

    @property
    def shared(self) -> bool:
        return len(self.runs) > 1 and self.runs[0].run == 0


class Regression(Struct, frozen=True):
    run: int
    level: str
    figure: str
    before: float | None
    after: float | None
    difference: Difference | None


class Gate(Struct, frozen=True):
    max_regression: float
    passed: bool
    regressions: list[Regression]
    unchecked: list[int]  # runs that have no measured level in common with the baseline


class ComparedRun(Struct, frozen=True):
    name: str
    started_at: str
    profile: str
    target: TargetSummary


class Comparison(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    runs: list[ComparedRun]
    class_name: str | None  # the one class that the figures are of
    levels: list[ComparedLevel]
    warnings: list[RunWarning]
    gate: Gate | None


def compare_runs(runs: Sequence[Run], max_regression: float | None = None, class_name: str | None = None) -> Comparison:
    levels = [ComparedLevel(label, _sides(runs, indexes)) for label, indexes in _matched(runs).items()]
    return Comparison(
        runs=[ComparedRun(run.name, run.summary.started_at, run.summary.profile, run.summary.target) for run in runs],
        class_name=class_name,
        levels=levels,
        warnings=list(_warnings(runs, levels)),
        gate=None if max_regression is None else _gate(len(runs), levels, max_regression),
    )


def pairs(levels: Sequence[ComparedLevel], run: int) -> list[tuple[str, Side, Side]]:
    """The levels that a run shares with the baseline: the label, the baseline's side and its own."""
    return [
        (level.label, level.runs[0], side)
        for level in levels
        for side in level.runs[1:]
        if level.shared and side.run == run
    ]


def _matched(runs: Sequence[Run]) -> dict[str, dict[int, int]]:
    """Each run's level at each load. A load that a run has several times is matched by label, then in order."""
    visits = [Counter(level.setting.label() for level in run.summary.levels) for run in runs]
    repeated = {load for counts in visits for load, count in counts.items() if count > 1}
    matched: dict[str, dict[int, int]] = {}
    for run_index, run in enumerate(runs):
        seen: Counter[str] = Counter()
        for level_index, level in enumerate(run.summary.levels):
            label = level.label if level.setting.label() in repeated else level.setting.label()
            seen[label] += 1
            matched.setdefault(label if seen[label] == 1 else f"{label} #{seen[label]}", {})[run_index] = level_index

    def load_of(label: str) -> tuple[bool, float]:
        run_index, level_index = next(iter(matched[label].items()))
        setting = runs[run_index].summary.levels[level_index].setting
        return setting.open_loop, setting.load

    return {label: matched[label] for label in sorted(matched, key=load_of)}


def _sides(runs: Sequence[Run], indexes: dict[int, int]) -> list[Side]:
    baseline = runs[0].summary.levels[indexes[0]] if 0 in indexes else None
    sides = []
    for run, index in indexes.items():
        level = runs[run].summary.levels[index]
        figures = {name: figure(level, _measured(level, name)) for name in COMPARED}
        sides.append(
            Side(run, index, level.requests, figures, _differences(baseline, level) if baseline and run else {})
        )
    return sides


def _measured(level: Level, name: str) -> str:
    """In an open loop the wait for a cap counts, or a slower server would show the same TTFT."""
    return f"scheduled_{name}" if level.setting.open_loop and name.startswith("ttft") else name


def _differences(before: Level, after: Level) -> dict[str, Difference]:
    changes, differences = changes_between(before, after), {}
    for name in COMPARED:
        measured = _measured(after, name)
        if change := changes.get(measured):
            judgement: Judgement = "noise"
            if _thin(before, measured) or _thin(after, measured):
                judgement = "unknown"
            elif change.clear:
                judgement = "better" if change.better else "worse"
            differences[name] = Difference(tidy(change.ratio - 1), judgement)
    return differences


def _thin(level: Level, name: str) -> bool:
    spread, _, percentile = name.partition(".")
    if name not in level.noise:
        return True
    return name not in RATES and is_thin(getattr(level, spread), percentile)


def _gate(run_count: int, levels: Sequence[ComparedLevel], limit: float) -> Gate:
    regressions, unchecked = [], []
    for run in range(1, run_count):
        shared = pairs(levels, run)
        found = [each for pair in shared for each in _regressions(*pair, limit)]
        if not found and not any(side.differences for _, _, side in shared):
            unchecked.append(run)
        regressions += found
    return Gate(limit, not regressions and not unchecked, regressions, unchecked)


def _regressions(label: str, baseline: Side, side: Side, limit: float) -> Iterator[Regression]:
    if all_failed(side.requests):
        yield Regression(side.run, label, ALL_FAILED, baseline.requests.ok, 0, None)
        return
    for name in GATED:
        before, difference = baseline.figures[name], side.differences.get(name)
        # A figure that has vanished, as TTFT does when nothing is answered, is worse than any value.
        if before and (difference is None or (-difference.change if name in RATES else difference.change) > limit):
            yield Regression(side.run, label, name, before, side.figures[name], difference)


def _warnings(runs: Sequence[Run], levels: Sequence[ComparedLevel]) -> Iterator[RunWarning]:
    if simulated := [run.name for run in runs if run.summary.target.simulated]:
        beside = ", so it says nothing of the real one beside it" if len(simulated) < len(runs) else ""
        yield RunWarning("simulated", f"SIMULATED: {' and '.join(simulated)} ran on a model of a server{beside}.")
    for index, run in enumerate(runs):
        if index:
            yield from _unlike(runs[0], run, pairs(levels, index))
        if failed := run.summary.requests.failed:
            yield RunWarning(
                "failures", f"{counted(failed, 'request')} of {run.summary.requests.sent:,} failed in {run.name}."
            )
        if any(warning.kind == "client_lag" for warning in run.summary.warnings):
            yield RunWarning("client_lag", f"In {run.name}, phasescope itself was late.")


def _unlike(baseline: Run, run: Run, shared: Sequence[tuple[str, Side, Side]]) -> Iterator[RunWarning]:
    both = f"{baseline.name} and {run.name}"
    if not shared:
        yield RunWarning(
            "no_shared_level",
            f"{both} have no level in common. To send the same load again: phasescope run {baseline.name} URL",
        )
    elif missing := len(baseline.summary.levels) - len(shared):
        yield RunWarning("missing_levels", f"{run.name} lacks {counted(missing, 'level')} of {baseline.name}.")
    old, new = baseline.summary, run.summary
    levels = [(label, old.levels[first.level], new.levels[second.level]) for label, first, second in shared]
    if traits := workload_differences(baseline.snapshot.info.profile, run.snapshot.info.profile, levels):
        yield RunWarning(
            "workloads_differ",
            f"The workloads of {both} differ ({'; '.join(traits)}), so a difference may not be the server's.",
        )
    if old.target.model != new.target.model:
        yield RunWarning("models_differ", f"{both} ran different models: {old.target.model} and {new.target.model}.")
    if old.tokens.output and new.tokens.output and old.tokens.counted_by != new.tokens.counted_by:
        yield RunWarning(
            "counts_differ", f"Tokens are the server's count in one of {both}, and estimated in the other."
        )
