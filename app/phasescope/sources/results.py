"""What a run came to, the same from the live fold and from its recording."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from phasescope.analysis.as_run import ran_to_its_bound
from phasescope.analysis.compare.like_for_like import requests_by_level
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.figures.rows import RequestRow, RowCollector
from phasescope.analysis.figures.summary import Summary
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.sources.joined import open_joined
from phasescope.sources.other_slo import OtherSlo
from phasescope.sources.source import blaming, reading


@dataclass(frozen=True)
class Results:
    summary: Summary
    snapshot: Snapshot  # at the end
    fold: Fold
    rows: Iterable[RequestRow] | None = None  # if they were collected
    recording: Path | None = None  # of a live run, if it was recorded
    failure: str | None = None  # why a live run ended early, if phasescope was at fault


def results_of(fold: Fold, baseline: Baseline | None = None, collector: RowCollector | None = None) -> Results:
    """`collector` is the one that the fold was made with."""
    builder = SnapshotBuilder(fold, baseline)
    return Results(builder.summary(), builder.snapshot(), fold, collector.rows(fold) if collector else None)


def read_results(
    path: Path,
    baseline: Baseline | None = None,
    *,
    with_rows: bool = False,
    followed_by: Sequence[Path] = (),
    other_slo: OtherSlo | None = None,
) -> Results:
    """The results in `followed_by` become later levels of the same run."""
    with closing(open_joined([path, *followed_by])) as source, blaming(path):
        if other_slo:
            source.judge_by(other_slo)
        collector = None
        if with_rows:
            source.events("A row for each request")
            collector = RowCollector()
        fold = source.fold(collector)
        builder = source.builder(fold, baseline)
        return Results(builder.summary(), builder.snapshot(), fold, collector.rows(fold) if collector else None)


def read_for_comparison(path: Path, class_name: str | None, *, with_requests: bool = False) -> NamedRun:
    """With a class's name, its levels have that class's figures alone."""
    name = str(path).encode(errors="replace").decode()
    with reading(path) as source:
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
    if 0 < max((span.repeat for span in spans), default=0) < fold.info.profile.repeat:
        return True
    return bool(spans) and spans[-1].stage.bounded and not ran_to_its_bound(fold, spans[-1])


def read_baseline(path: Path) -> Baseline:
    with reading(path) as source:
        return Baseline.of(source.info.label or path.stem, source.builder(source.fold()))


def read_fold(path: Path) -> Fold:
    """Raises InputError for a file that does not have every token's time."""
    with reading(path) as source:
        source.events("Reading the requests of a run")
        return source.fold()
