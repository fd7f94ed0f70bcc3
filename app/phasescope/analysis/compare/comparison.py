"""Runs side by side, level by level. The first run is the baseline. The result's JSON form is a public interface."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from phasescope.analysis.compare.differences import (
    Difference,
    cache_warning,
    caches_differ,
    comparable,
    difference_from_baseline,
    either_is_warmer,
)
from phasescope.analysis.compare.gate import Gate, check_gate
from phasescope.analysis.compare.matching import BASELINE, LevelPair, Match, NamedRun, match_levels
from phasescope.analysis.compare.workload_diff import workload_differences
from phasescope.analysis.figures.catalog import ATTAINMENT, COMPARED, GATED, OF_THE_SLO, Figure, Value
from phasescope.analysis.figures.summary import SCHEMA, Requests, RunWarning, Summary, TargetSummary
from phasescope.display import counted
from phasescope.events import ResultSource


class RunAtLevel(Struct, frozen=True):
    """One run's part in a compared level. The dictionaries are by a figure's key."""

    run: int
    level: int  # its index in that run's own summary
    requests: Requests
    figures: dict[str, float | None]
    values: dict[str, Value]  # the same numbers, with their marks
    differences: dict[str, Difference]  # from the baseline
    warm_cache: bool = False  # it or the baseline found prompts in the server's cache that the other did not


class ComparedLevel(Struct, frozen=True):
    label: str
    runs: list[RunAtLevel]


class ComparedRun(Struct, frozen=True):
    name: str
    started_at: str
    profile: str
    target: TargetSummary
    source: ResultSource | None = None
    label: str = ""


class Comparison(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    runs: list[ComparedRun]
    class_name: str | None  # the one class that the figures are of
    levels: list[ComparedLevel]
    warnings: list[RunWarning]
    gate: Gate | None

    def shared_levels(self, run: int) -> list[tuple[str, RunAtLevel]]:
        """The levels that a run shares with the baseline: the label, and the run's part in it."""
        shared = []
        for level in self.levels:
            if level.runs[0].run == BASELINE:
                shared += [(level.label, part) for part in level.runs[1:] if part.run == run]
        return shared


def compare_runs(
    runs: Sequence[NamedRun], max_regression: float | None = None, class_name: str | None = None
) -> Comparison:
    """`class_name` only records which class the runs were narrowed to, with `NamedRun.of_class`."""
    matches = match_levels([run.summary.levels for run in runs])
    figures = compared_figures(runs)
    return Comparison(
        runs=[_compared_run(run.name, run.summary) for run in runs],
        class_name=class_name,
        levels=[_compared_level(runs, match, figures) for match in matches],
        warnings=list(_warnings(runs, matches)),
        gate=None if max_regression is None else check_gate(runs, matches, max_regression),
    )


def _compared_run(name: str, summary: Summary) -> ComparedRun:
    return ComparedRun(name, summary.started_at, summary.profile, summary.target, summary.source, summary.label)


def compared_figures(runs: Sequence[NamedRun]) -> list[Figure]:
    levels = [level for run in runs for level in run.summary.levels]
    return [figure for figure in COMPARED if any(map(figure.applies, levels))]


def _compared_level(runs: Sequence[NamedRun], match: Match, figures: Sequence[Figure]) -> ComparedLevel:
    parts = []
    for run, index in match.levels.items():
        level = runs[run].summary.levels[index]
        values = {figure.key: figure.read(level) for figure in figures}
        pair = match.pair(runs, run)
        found = {figure.key: difference_from_baseline(figure, pair.before, level) for figure in figures if pair}
        differences = {key: difference for key, difference in found.items() if difference}
        warm_cache = pair is not None and either_is_warmer(pair.before, level)
        numbers = {key: value.number for key, value in values.items()}
        parts.append(RunAtLevel(run, index, level.requests, numbers, values, differences, warm_cache))
    return ComparedLevel(match.label, parts)


def _warnings(runs: Sequence[NamedRun], matches: Sequence[Match]) -> Iterator[RunWarning]:
    simulated = [run.name for run in runs if run.summary.target.simulated]
    if simulated:
        beside = ", so it says nothing of the real one beside it" if len(simulated) < len(runs) else ""
        yield RunWarning("simulated", f"SIMULATED: {' and '.join(simulated)} ran on a model of a server{beside}.")
    for index, run in enumerate(runs):
        if index != BASELINE:
            yield from _ways_unlike(
                runs[BASELINE], run, [pair for match in matches if (pair := match.pair(runs, index))]
            )
        requests = run.summary.requests
        if requests.failed:
            message = f"{counted(requests.failed, 'request')} of {requests.sent:,} failed in {run.name}."
            yield RunWarning("failures", message)
        if any(warning.kind == "client_lag" for warning in run.summary.warnings):
            yield RunWarning("client_lag", f"In {run.name}, phasescope itself could not keep up with the streams.")
        if run.cut_off:
            yield RunWarning("cut_off", f"{run.name} was cut off before the run ended.")


def _ways_unlike(baseline: NamedRun, run: NamedRun, pairs: Sequence[LevelPair]) -> Iterator[RunWarning]:
    old = baseline.summary
    new = run.summary
    both = f"{baseline.name} and {run.name}"
    missing = len(old.levels) - len({id(pair.before) for pair in pairs})
    if not pairs:
        message = f"{both} have no level in common. To send the same load again: phasescope run {baseline.name} URL"
        yield RunWarning("no_shared_level", message)
    elif missing:
        yield RunWarning("missing_levels", f"{run.name} lacks {counted(missing, 'level')} of {baseline.name}.")

    traits = workload_differences(baseline.profile, run.profile, pairs)
    if traits:
        message = f"The workloads of {both} differ ({'; '.join(traits)}), so a difference may not be the server's."
        yield RunWarning("workloads_differ", message)
    warm = [pair for pair in pairs if either_is_warmer(pair.before, pair.after)]
    unlike = warm or [pair for pair in pairs if caches_differ(pair.before, pair.after)]
    if unlike:
        yield cache_warning(unlike[0].label, (baseline.name, run.name), unlike[0].before, unlike[0].after)
    tools = [summary.source.tool if summary.source else "phasescope" for summary in (old, new)]
    if tools[0] != tools[1]:
        message = (
            f"{both} come from different tools ({tools[0]} and {tools[1]}). Their prompts, their own overhead and the "
            "part of a level that they count differ, so a small difference may not be the server's."
        )
        yield RunWarning("tools_differ", message)
    lacking = [each.title for each in GATED if any(_in_one_alone(each, pair) for pair in pairs)]
    if lacking and (old.source or new.source):
        message = f"Only one of {both} has {' and '.join(lacking)}, so that is neither compared nor checked."
        yield RunWarning("figures_missing", message)
    judged = [pair for pair in pairs if pair.before.slo or pair.after.slo]
    if not all(comparable(ATTAINMENT, pair.before, pair.after) for pair in judged):
        message = f"{both} were judged by different SLOs, so attainment and goodput are neither compared nor checked."
        yield RunWarning("slos_differ", message)
    if old.target.model and new.target.model and old.target.model != new.target.model:
        yield RunWarning("models_differ", f"{both} ran different models: {old.target.model} and {new.target.model}.")
    if old.tokens.output and new.tokens.output and old.tokens.counted_by != new.tokens.counted_by:
        message = f"Tokens are the server's count in one of {both}, and estimated in the other."
        yield RunWarning("counts_differ", message)


def _in_one_alone(figure: Figure, pair: LevelPair) -> bool:
    if figure in OF_THE_SLO or not (figure.applies(pair.before) or figure.applies(pair.after)):
        return False
    return (figure.read(pair.before).number is None) != (figure.read(pair.after).number is None)
