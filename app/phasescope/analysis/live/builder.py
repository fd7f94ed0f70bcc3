"""Snapshots and summaries of a fold."""

from dataclasses import dataclass, replace

from msgspec.structs import asdict

from phasescope.analysis.compare.differences import panel_changes
from phasescope.analysis.figures.level import Stretch, read_level, read_recent, window_of
from phasescope.analysis.figures.measure import US_PER_MS, spread, tidy
from phasescope.analysis.figures.summary import (
    ClientFigures,
    ErrorGroup,
    Level,
    Requests,
    RunWarning,
    Summary,
    TargetSummary,
)
from phasescope.analysis.figures.warnings import load_not_reached, warnings_for
from phasescope.analysis.fold.counters import TimeSlice, merged_slices
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.curve import curve_of
from phasescope.analysis.live.panels import shape_of
from phasescope.analysis.live.snapshot import LengthBand, Panels, Snapshot, ViewOptions, WorkloadView
from phasescope.analysis.live.story import story
from phasescope.analysis.live.streams import stream_rows
from phasescope.analysis.live.timeline import series_of, timeline_of
from phasescope.hints import hint_for
from phasescope.profile.model import Setting

_WHOLE_RUN_EVERY_US = SECOND_US


@dataclass(frozen=True)
class Baseline:
    """An earlier run, to show under this one."""

    name: str
    snapshot: Snapshot


@dataclass(frozen=True)
class _WholeRun:
    key: object
    workload: WorkloadView
    client: ClientFigures
    warnings: list[RunWarning]


@dataclass(frozen=True)
class _KeptLevel:
    revision: int
    level: Level
    panels: Panels


class SnapshotBuilder:
    """Reads a fold, and keeps what it made of a level for as long as that level stays unchanged."""

    def __init__(self, fold: Fold, baseline: Baseline | None = None) -> None:
        self._fold, self._baseline = fold, baseline
        self._forget((None, False, None))

    def _forget(self, cache_key: tuple[int | None, bool, str | None]) -> None:
        self._cache_key = cache_key
        self._kept_levels: dict[Span, _KeptLevel] = {}
        self._summed = TimeSlice()
        self._summed_revisions: dict[Span, int] = {}
        self._whole: _WholeRun | None = None

    def levels(self, class_index: int | None = None) -> list[tuple[Level, Panels]]:
        fold = self._fold
        if (cache_key := (class_index, fold.finished, fold.server)) != self._cache_key:
            self._forget(cache_key)
        changing = self._changing_spans()
        found = []
        for span in fold.levels.spans:
            if not span.is_level:
                continue
            kept = self._kept_levels.get(span)
            if kept is None or kept.revision != span.revision:
                kept = _KeptLevel(span.revision, *read_level(fold, span, class_index))
                if span not in changing:
                    self._kept_levels[span] = kept
            found.append((kept.level, kept.panels))
        return found

    def _changing_spans(self) -> set[Span]:
        """Those whose figures move with the clock: the open one, and any whose own requests are still in flight."""
        fold = self._fold
        spans = fold.levels.spans
        if fold.finished or not spans:
            return set()
        changing = {spans[-1]}
        for request in fold.in_flight.values():
            if request.due.at_us < spans[-1].start_us:
                changing.add(fold.levels.span_at(request.due.at_us))
        return changing

    def snapshot(self, view_options: ViewOptions = ViewOptions()) -> Snapshot:  # noqa: B008 - it is frozen
        fold = self._fold
        names = [each.name for each in fold.info.profile.classes]
        class_index = names.index(view_options.class_name) if view_options.class_name in names else None
        readings = self.levels(class_index)
        levels, panels = [level for level, _ in readings], [panel for _, panel in readings]
        span = fold.levels.spans[-1] if fold.levels.spans else None
        current = panels[-1] if panels else None
        if span and view_options.recent:
            current = read_recent(fold, class_index)
        elif span and span.warmup:
            current = replace(read_level(fold, span, class_index)[1], label="warm-up")
        reference = self._reference(view_options, levels, panels)
        changes = panel_changes(reference, current) if reference and current else {}
        pace = current.figures.itl_ms if current else None
        waiting = sum(request.first_us is None for request in fold.in_flight.values())
        whole = self._whole_run(class_index)
        return Snapshot(
            info=fold.info,
            now_s=fold.now_us / SECOND_US,
            simulated=fold.server == "simulator",
            finished=fold.finished,
            setting=span.stage.setting if span else None,
            slo=fold.slo_for(self._setting(), class_index),
            warming_up=span is not None and span.warmup,
            waiting=waiting,
            streaming=len(fold.in_flight) - waiting,
            requests=Requests(fold.totals.sent, fold.totals.ok, fold.totals.failed, fold.totals.cancelled),
            levels=levels,
            level_panels=panels,
            current=current,
            reference=reference,
            changes=changes,
            story=story(reference, current, changes) if current else "",
            curve=curve_of(levels, panels, len(levels) - 1),
            timeline=timeline_of(fold, class_index, fold.now_us // SECOND_US),
            streams=stream_rows(fold, view_options.streams, class_index, pace.p50 * US_PER_MS if pace else None),
            workload=whole.workload,
            server=list(fold.readings.kept),
            errors=self._errors(),
            warnings=self._notices() + whole.warnings,
            client=whole.client,
            search=fold.search,
            baseline_name=self._baseline.name if self._baseline else None,
            baseline_curve=self._baseline.snapshot.curve if self._baseline else [],
        )

    def _reference(self, view_options: ViewOptions, levels: list[Level], panels: list[Panels]) -> Panels | None:
        if view_options.pinned is not None and 0 <= view_options.pinned < len(panels) - (not view_options.recent):
            return panels[view_options.pinned]
        if self._baseline and levels:
            earlier = self._baseline.snapshot
            for level, panel in zip(reversed(earlier.levels), reversed(earlier.level_panels), strict=True):
                if level.setting.label() == levels[-1].setting.label():
                    return replace(panel, label=self._baseline.name)
        return next((panel for panel in reversed(panels[:-1]) if panel.figures.tokens.output), None)

    def _setting(self) -> Setting:
        spans = self._fold.levels.spans
        return spans[-1].stage.setting if spans else Setting()

    def _after_warmup(self) -> Stretch:
        fold = self._fold
        levels = fold.levels
        if any(span.revision != revision for span, revision in self._summed_revisions.items()):
            self._summed = TimeSlice()
            self._summed_revisions = {}
        changing = self._changing_spans()
        open_slices = []
        closed_slices = []
        for span in levels.spans:
            if span.warmup or span in self._summed_revisions:
                continue
            if span in changing:
                open_slices += levels.slices_of(span, span.start_us)
            else:
                closed_slices += levels.slices_of(span, span.start_us)
                self._summed_revisions[span] = span.revision
        if closed_slices:
            self._summed = merged_slices([self._summed, *closed_slices])
        from_us = next((span.start_us for span in levels.spans if not span.warmup), fold.now_us)
        totals = merged_slices([self._summed, *open_slices])
        return Stretch(fold, totals, window_of(fold, from_us, fold.now_us), self._setting())

    def _whole_run(self, class_index: int | None) -> _WholeRun:
        key = self._fold.now_us // _WHOLE_RUN_EVERY_US
        if self._whole is None or self._whole.key != key:
            stretch = self._after_warmup()
            counters, client = stretch.totals.of_class(class_index), self._client(stretch)
            bands = [
                LengthBand(band.input_tokens / ttft_ms.count, ttft_ms)
                for _, band in sorted(counters.by_length.items())
                if (ttft_ms := spread(band.ttft_us))
            ]
            prompts = shape_of(counters.input_length, 1)
            answers = shape_of(counters.output_length, 1)
            workload = WorkloadView(stretch.figures(class_index), prompts, answers, bands)
            warnings = warnings_for(stretch.totals.of_class(None), stretch.totals.client, client, self._fold.info)
            self._whole = _WholeRun(key, workload, client, list(warnings))
        return self._whole

    def _client(self, stretch: Stretch) -> ClientFigures:
        fold = self._fold
        counts = stretch.totals.of_class(None)
        cpu = fold.health.busiest_cpu
        lag_ms = spread(stretch.totals.client.lag_us)
        late_ms = spread(stretch.totals.client.send_late_us)
        return ClientFigures(
            cpu=cpu and tidy(cpu),
            lag_ms_p99=lag_ms.p99 if lag_ms else None,
            blurred_gaps=counts.blurred_gaps,
            blurred_ttfts=counts.blurred_ttfts,
            send_late_ms_p99=late_ms.p99 if late_ms else None,
            clock=fold.info.clock,
            workers=fold.info.workers,
        )

    def _notices(self) -> list[RunWarning]:
        fold = self._fold
        notices = [RunWarning(kind, message) for kind, message in fold.health.notices.items()]
        not_reached = filter(None, (load_not_reached(span, fold.info.profile) for span in fold.levels.spans))
        return notices + list(not_reached)[-1:]

    def _errors(self) -> list[ErrorGroup]:
        groups = [
            ErrorGroup(
                kind, found.count, found.message, hint_for(kind), found.first_us / SECOND_US, found.last_us / SECOND_US
            )
            for kind, found in self._fold.health.errors.items()
        ]
        return sorted(groups, key=lambda group: -group.count)

    def summary(self) -> Summary:
        fold, info = self._fold, self._fold.info
        levels = [level for level, _ in self.levels()]
        stretch, whole, target = self._after_warmup(), self._whole_run(None), info.profile.target
        figures = stretch.figures(None)
        return Summary(
            **asdict(figures),
            version=info.version,
            started_at=info.started_at,
            profile=info.profile.name,
            seed=info.profile.seed,
            duration_s=tidy(stretch.window.length_s),
            target=TargetSummary(
                target.url or "",
                target.model or "",
                target.api or "chat",
                fold.server == "simulator",
                fold.server,
                info.context_tokens,
            ),
            levels=levels,
            classes=stretch.figures_by_class(figures),
            series=series_of(fold),
            errors=self._errors(),
            warnings=self._notices() + whole.warnings,
            client=whole.client,
            search=fold.search,
        )
