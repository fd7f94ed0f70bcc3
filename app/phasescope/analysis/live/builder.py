"""Snapshots and summaries of a fold."""

from dataclasses import dataclass, replace

from msgspec.structs import asdict

from phasescope.analysis.compare.differences import panel_changes
from phasescope.analysis.figures.level import Stretch, read_level, read_recent, window_of
from phasescope.analysis.figures.measure import US_PER_MS, ratio, spread, tidy
from phasescope.analysis.figures.summary import (
    ClientFigures,
    ErrorGroup,
    Level,
    Requests,
    RunWarning,
    Summary,
    TargetSummary,
)
from phasescope.analysis.figures.warnings import warnings_for
from phasescope.analysis.fold.counters import NO_CLASS, ByClass, by_class, merged_by_class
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


class SnapshotBuilder:
    """Reads a fold, and remembers the levels that can no longer change."""

    def __init__(self, fold: Fold, baseline: Baseline | None = None) -> None:
        self._fold, self._baseline = fold, baseline
        self._forget((None, False, None))

    def _forget(self, cache_key: tuple[int | None, bool, str | None]) -> None:
        self._cache_key = cache_key
        self._closed: dict[Span, tuple[Level, Panels]] = {}
        self._summed_spans = 0
        self._summed: ByClass = by_class()
        self._whole: _WholeRun | None = None

    def levels(self, class_index: int | None = None) -> list[tuple[Level, Panels]]:
        fold = self._fold
        if (cache_key := (class_index, fold.finished, fold.server)) != self._cache_key:
            self._forget(cache_key)
        closed_us, found = self._closed_before_us(), []
        for span in fold.levels.spans:
            if span.is_level:
                found.append(self._closed.get(span) or read_level(fold, span, class_index))
                if span.end_us is not None and span.end_us < closed_us:
                    self._closed[span] = found[-1]
        return found

    def _closed_before_us(self) -> int:
        fold = self._fold
        return next((flight.due.at_us for flight in fold.flights.values()), fold.now_us + fold.finished)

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
        waiting = sum(flight.first_us is None for flight in fold.flights.values())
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
            streaming=len(fold.flights) - waiting,
            requests=Requests(**fold.outcomes),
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
            server=list(fold.surroundings.readings),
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
        fold, levels = self._fold, self._fold.levels
        closed_us, open_slices = self._closed_before_us(), []
        for span in levels.spans[self._summed_spans :]:
            slices = [] if span.warmup else levels.slices_of(span, span.start_us)
            if span.end_us is not None and span.end_us < closed_us:
                self._summed = merged_by_class([self._summed, *slices])
                self._summed_spans += 1
            else:
                open_slices += slices
        from_us = next((span.start_us for span in levels.spans if not span.warmup), fold.now_us)
        tallies = merged_by_class([self._summed, *open_slices])
        return Stretch(fold, tallies, window_of(fold, from_us, fold.now_us), self._setting())

    def _whole_run(self, class_index: int | None) -> _WholeRun:
        key = self._fold.now_us // _WHOLE_RUN_EVERY_US
        if self._whole is None or self._whole.key != key:
            stretch = self._after_warmup()
            tally, client = stretch.tally(class_index), self._client(stretch)
            bands = [
                LengthBand(tally.counts["length_by_length", band] / ttft_ms.count, ttft_ms)
                for band in tally.numbered("ttft_by_length")
                if (ttft_ms := spread(tally.samples["ttft_by_length", band]))
            ]
            prompts, answers = (shape_of(tally.samples[name], 1) for name in ("input_length", "output_length"))
            workload = WorkloadView(stretch.figures(class_index), prompts, answers, bands)
            warnings = warnings_for(stretch.tally(None), stretch.tallies[NO_CLASS], client, self._fold.info)
            self._whole = _WholeRun(key, workload, client, list(warnings))
        return self._whole

    def _client(self, stretch: Stretch) -> ClientFigures:
        fold, counts, health = self._fold, stretch.tally(None).counts, stretch.tallies[NO_CLASS].samples
        cpu_us, span_us = fold.surroundings.worker_cpu_us, fold.surroundings.worker_span_us
        lag_ms, late_ms = spread(health["lag"]), spread(health["send_late"])
        return ClientFigures(
            cpu=max((ratio(cpu_us[worker], span_us[worker]) or 0 for worker in cpu_us), default=None),
            lag_ms_p99=lag_ms.p99 if lag_ms else None,
            blurred_gaps=counts["blurred_gaps"],
            blurred_ttfts=counts["blurred_ttfts"],
            send_late_ms_p99=late_ms.p99 if late_ms else None,
            clock=fold.info.clock,
            workers=fold.info.workers,
        )

    def _notices(self) -> list[RunWarning]:
        return [RunWarning(kind, message) for kind, message in self._fold.surroundings.notices.items()]

    def _errors(self) -> list[ErrorGroup]:
        groups = [
            ErrorGroup(
                kind, found.count, found.message, hint_for(kind), found.first_us / SECOND_US, found.last_us / SECOND_US
            )
            for kind, found in self._fold.surroundings.errors.items()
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
