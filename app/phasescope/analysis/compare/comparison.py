"""Runs side by side, level by level. The first run is the baseline. The result's JSON form is a public interface."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from phasescope.analysis.compare.cache_state import cached_share, caches_differ, either_is_warmer
from phasescope.analysis.compare.differences import Difference, comparable, difference_from_baseline
from phasescope.analysis.compare.gate import Gate, check_gate
from phasescope.analysis.compare.matching import BASELINE, Match, match_levels
from phasescope.analysis.compare.named_run import NamedRun
from phasescope.analysis.compare.workload_diff import SharedLevel, workload_differences
from phasescope.analysis.figures.catalog import ATTAINMENT, FIGURES_BY_KEY, GATED, OF_THE_SLO, Figure, Value
from phasescope.analysis.figures.summary import SCHEMA, Requests, RunWarning, Summary, TargetSummary
from phasescope.display import counted, percent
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
    summaries = [run.summary for run in runs]
    matches = match_levels([summary.levels for summary in summaries])
    figures = compared_figures(runs)
    return Comparison(
        runs=[_compared_run(run.name, run.summary) for run in runs],
        class_name=class_name,
        levels=[_compared_level(summaries, match, figures) for match in matches],
        warnings=list(_warnings(runs, matches)),
        gate=None if max_regression is None else check_gate(runs, matches, max_regression),
    )


def _compared_run(name: str, summary: Summary) -> ComparedRun:
    return ComparedRun(name, summary.started_at, summary.profile, summary.target, summary.source, summary.label)


def compared_figures(runs: Sequence[NamedRun]) -> list[Figure]:
    levels = [level for run in runs for level in run.summary.levels]
    return [figure for figure in FIGURES_BY_KEY.values() if figure.compared and any(map(figure.applies, levels))]


def _compared_level(summaries: Sequence[Summary], match: Match, figures: Sequence[Figure]) -> ComparedLevel:
    parts = []
    for run, index in match.levels.items():
        level = summaries[run].levels[index]
        values = {figure.key: figure.read(level) for figure in figures}
        differences = {}
        warm_cache = False
        if run != BASELINE and BASELINE in match.levels:
            baseline = summaries[BASELINE].levels[match.levels[BASELINE]]
            warm_cache = either_is_warmer(baseline, level)
            for figure in figures:
                difference = difference_from_baseline(figure, baseline, level)
                if difference is not None:
                    differences[figure.key] = difference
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
            yield from _ways_unlike(runs[BASELINE], run, index, matches)
        requests = run.summary.requests
        if requests.failed:
            message = f"{counted(requests.failed, 'request')} of {requests.sent:,} failed in {run.name}."
            yield RunWarning("failures", message)
        kinds = {warning.kind for warning in run.summary.warnings}
        if "client_lag" in kinds:
            yield RunWarning("client_lag", f"In {run.name}, phasescope itself could not keep up with the streams.")
        if "cut_off" in kinds or run.interrupted:
            yield RunWarning("cut_off", f"{run.name} was cut off before the run ended.")


def _ways_unlike(baseline: NamedRun, run: NamedRun, index: int, matches: Sequence[Match]) -> Iterator[RunWarning]:
    old = baseline.summary
    new = run.summary
    both = f"{baseline.name} and {run.name}"
    shared = [match for match in matches if BASELINE in match.levels and index in match.levels]
    missing = len(old.levels) - len({match.levels[BASELINE] for match in shared})
    if not shared:
        message = f"{both} have no level in common. To send the same load again: phasescope run {baseline.name} URL"
        yield RunWarning("no_shared_level", message)
    elif missing:
        yield RunWarning("missing_levels", f"{run.name} lacks {counted(missing, 'level')} of {baseline.name}.")

    levels = [(match.label, old.levels[match.levels[BASELINE]], new.levels[match.levels[index]]) for match in shared]
    traits = workload_differences(baseline.profile, run.profile, levels)
    if traits:
        message = f"The workloads of {both} differ ({'; '.join(traits)}), so a difference may not be the server's."
        yield RunWarning("workloads_differ", message)
    yield from _cache_warnings(baseline.name, run.name, levels)
    tools = [summary.source.tool if summary.source else "phasescope" for summary in (old, new)]
    if tools[0] != tools[1]:
        message = (
            f"{both} come from different tools ({tools[0]} and {tools[1]}). Their prompts, their own overhead and the "
            "part of a level that they count differ, so a small difference may not be the server's."
        )
        yield RunWarning("tools_differ", message)
    lacking = _gated_in_one_alone(levels)
    if lacking and (old.source or new.source):
        message = f"Only one of {both} has {' and '.join(lacking)}, so that is neither compared nor checked."
        yield RunWarning("figures_missing", message)
    if any((before.slo or after.slo) and not comparable(ATTAINMENT, before, after) for _, before, after in levels):
        message = f"{both} were judged by different SLOs, so attainment and goodput are neither compared nor checked."
        yield RunWarning("slos_differ", message)
    if old.target.model and new.target.model and old.target.model != new.target.model:
        yield RunWarning("models_differ", f"{both} ran different models: {old.target.model} and {new.target.model}.")
    if old.tokens.output and new.tokens.output and old.tokens.counted_by != new.tokens.counted_by:
        message = f"Tokens are the server's count in one of {both}, and estimated in the other."
        yield RunWarning("counts_differ", message)


def _cache_warnings(baseline: str, run: str, levels: Sequence[SharedLevel]) -> Iterator[RunWarning]:
    warm = [(label, a, b) for label, a, b in levels if either_is_warmer(a, b)]
    unlike = warm or [(label, a, b) for label, a, b in levels if caches_differ(a, b)]
    if not unlike:
        return
    label, before, after = unlike[0]
    message = (
        f"At {label}, the server reported {percent(cached_share(before))} of the prompt tokens as cached in "
        f"{baseline}, and {percent(cached_share(after))} in {run}."
    )
    if warm:
        message += (
            " That is more than the workload shares, so the warmer run is not judged better. Restart the server or "
            "clear its prefix cache before each run."
        )
    yield RunWarning("caches_differ", message)


def _gated_in_one_alone(levels: Sequence[SharedLevel]) -> list[str]:
    titles = []
    for figure in GATED:
        given = (
            {figure.read(level).number is None for level in pair}
            for _, *pair in levels
            if any(map(figure.applies, pair))
        )
        if figure not in OF_THE_SLO and any(len(each) > 1 for each in given):
            titles.append(figure.title)
    return titles
