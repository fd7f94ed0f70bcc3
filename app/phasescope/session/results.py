"""What a run came to, the same from the live fold and from its recording."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.compare.like_for_like import requests_by_level
from phasescope.analysis.compare.named_run import NamedRun
from phasescope.analysis.figures.rows import RequestRow, RowCollector
from phasescope.analysis.figures.summary import Summary
from phasescope.analysis.fold.fold import Fold, RequestSink
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.model import LongPrompt, Profile, Stage, Target
from phasescope.session.sources import blaming, open_source

_BOUND_SLACK_S = 0.005  # a timer may fire this early


@dataclass(frozen=True)
class Results:
    summary: Summary
    snapshot: Snapshot  # at the end
    stages: tuple[Stage, ...]  # as they were really run
    rows: Iterable[RequestRow] | None = None  # if they were collected
    profile: Profile | None = None  # of a live run: one that sends the same load again
    recording: Path | None = None  # of a live run, if it was recorded
    failure: str | None = None  # why a live run ended early, if phasescope was at fault


@dataclass(frozen=True)
class _Rows:
    """Makes the rows anew for each reader, since all of them at once take many times the memory."""

    collector: RowCollector
    fold: Fold

    def __iter__(self) -> Iterator[RequestRow]:
        return self.collector.rows(self.fold)


def results_of(fold: Fold, baseline: Baseline | None = None, collector: RowCollector | None = None) -> Results:
    """`collector` is the one that the fold was made with."""
    return _results(fold, SnapshotBuilder(fold, baseline), collector)


def _results(fold: Fold, snapshots: SnapshotBuilder, collector: RowCollector | None) -> Results:
    rows = _Rows(collector, fold) if collector else None
    return Results(snapshots.summary(), snapshots.snapshot(), profile_as_run(fold).stages, rows)


def read_results(path: Path, baseline: Baseline | None = None, *, with_rows: bool = False) -> Results:
    with closing(open_source(path)) as source, blaming(path):
        collector = None
        if with_rows:
            source.events("A row for each request")
            collector = RowCollector()
        fold = source.fold(collector)
        return _results(fold, source.builder(fold, baseline), collector)


def read_for_comparison(path: Path, class_name: str | None, *, with_requests: bool = False) -> NamedRun:
    """With a class's name, its levels have that class's figures alone."""
    name = str(path).encode(errors="replace").decode()
    with closing(open_source(path)) as source, blaming(path):
        known = [each.name for each in source.info.profile.classes]
        if class_name is not None and class_name not in known:
            raise InputError(f"{name} has no class {plain(class_name, 60)!r}. Give --class one of: {', '.join(known)}.")
        if source.tool_result:  # its profile is only a likeness, so the lengths that were measured are compared
            return NamedRun(name, source.builder(source.fold()).summary()).of_class(class_name)
        collector = RowCollector() if with_requests else None
        fold = source.fold(collector)
        summary = source.builder(fold).summary()
    requests = requests_by_level(fold, collector) if collector else ()
    interrupted = summary.search is None and _was_interrupted(fold)
    return NamedRun(name, summary, source.info.profile, requests, interrupted).of_class(class_name)


def _was_interrupted(fold: Fold) -> bool:
    """A level with no bound is meant to be ended by hand."""
    spans = [span for span in fold.levels.spans if not span.stage.setting.paused]
    return bool(spans) and spans[-1].stage.bounded and not _ran_to_its_bound(fold, spans[-1])


def read_baseline(path: Path) -> Baseline:
    with closing(open_source(path)) as source, blaming(path):
        return Baseline.of(source.info.label or path.stem, source.builder(source.fold()))


def read_fold(path: Path, on_request: RequestSink | None = None) -> Fold:
    """Raises InputError for a file that does not have every token's time."""
    with closing(open_source(path)) as source:
        source.events("Reading the requests of a run")
        return source.fold(on_request)


def profile_as_run(fold: Fold) -> Profile:
    """The run so far as a profile that sends the same load: each change of load is a stage."""
    profile = fold.info.profile
    spans = fold.levels.spans
    stages: list[Stage] = []
    move: list[Span] = []
    # Repeats that were all left to the schedule are its stages once. Any others are written out.
    repeat = profile.repeat if all(span.repeat for span in spans if not span.warmup) else 1
    for span in spans:
        if not (span.warmup or span.cool_down or span.suspended) and (repeat == 1 or span.repeat == 1):
            move.append(span)
            if not span.passing:
                stages.append(_stage_as_run(fold, move))
                move = []
    stages = [stage for stage in stages if stage.duration_s != 0]
    if not stages:
        return profile
    warmup_s = _seconds(sum(span.until(fold.now_us) - span.start_us for span in spans if span.warmup))
    if warmup_s > profile.warmup_s - _BOUND_SLACK_S:
        warmup_s = profile.warmup_s
    profile = replace(profile, stages=tuple(stages), warmup_s=warmup_s, repeat=repeat)
    if fold.server == "simulator":
        return _for_any_server(profile)
    return _with_api_left_to_the_url(profile)


def _for_any_server(profile: Profile) -> Profile:
    """The simulator's address dies with it, and switches that were never flipped would tie the load to it."""
    stages = profile.stages
    if all(stage.setting.simulator == stages[0].setting.simulator for stage in stages):
        stages = tuple(replace(stage, setting=replace(stage.setting, simulator={})) for stage in stages)
    return replace(profile, stages=stages, target=Target(extra_body=profile.target.extra_body))


def _with_api_left_to_the_url(profile: Profile) -> Profile:
    """So that a new address may name another. Any API but the default is kept, since the load was for it."""
    if profile.target.api != "chat":
        return profile
    return replace(profile, target=replace(profile.target, api=None))


def _stage_as_run(fold: Fold, move: list[Span]) -> Stage:
    """`move` is a span, after the passing steps that led to it."""
    span = move[-1]
    start_us = move[0].start_us
    dropped: tuple[LongPrompt, ...] = ()
    for step in move:
        dropped += tuple(LongPrompt(_seconds(at_us - start_us), tokens) for at_us, tokens in step.long_prompts)
    if not _ran_to_its_bound(fold, span):
        return Stage(span.stage.setting, _seconds(span.until(fold.now_us) - start_us), long_prompts=dropped)
    if len(dropped) == len(span.stage.long_prompts):
        return span.stage
    return replace(span.stage, long_prompts=dropped)


def _ran_to_its_bound(fold: Fold, span: Span) -> bool:
    stage = span.stage
    length_s = _seconds(span.until(fold.now_us) - span.start_us)
    if stage.duration_s is not None and length_s > stage.duration_s - _BOUND_SLACK_S:
        return True
    if stage.requests is not None:
        return span.sent >= stage.requests
    # What is left is a trace, whose bound is its last row.
    return span.whole and span is fold.levels.spans[-1] and fold.finished and fold.all_waited_for


def _seconds(length_us: int) -> float:
    return round(length_us / 1000) / 1000
