"""Snapshots and summaries of a fold."""

from dataclasses import dataclass, replace

from msgspec import structs
from msgspec.structs import asdict

from phasescope.analysis.compare.differences import cache_warning, either_is_warmer
from phasescope.analysis.compare.matching import level_in_baseline
from phasescope.analysis.diagnosis.ceilings import Ceiling
from phasescope.analysis.figures.capacity import Capacity, think_time_text, with_pauses_said
from phasescope.analysis.figures.catalog import ITL_P50
from phasescope.analysis.figures.level import Stretch, read_level, read_recent, stretch_of, without_suspensions
from phasescope.analysis.figures.measure import spread, tidy
from phasescope.analysis.figures.searches import TOO_EASY
from phasescope.analysis.figures.summary import (
    ClientFigures,
    ErrorGroup,
    Level,
    Requests,
    RunWarning,
    Summary,
    TargetSummary,
)
from phasescope.analysis.figures.warnings import load_not_reached, other_traffic, short_levels, warnings_for
from phasescope.analysis.fleet.level import KeptFleets
from phasescope.analysis.fleet.whole_run import fleet_warnings, loads_now, reported_config, shows_one_page
from phasescope.analysis.fold.counters import TimeSlice, merged_slices
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.curve import curve_of
from phasescope.analysis.live.snapshot import LevelView, Snapshot, ViewOptions, WorkloadView, workload_view
from phasescope.analysis.live.story import story, withheld_story
from phasescope.analysis.live.streams import stream_rows
from phasescope.analysis.live.timeline import series_of, timeline_of
from phasescope.hints import hint_for
from phasescope.profile.model import Setting, Stage
from phasescope.servers.engines import engine_named
from phasescope.workload.lengths import think_time_of

_WHOLE_RUN_EVERY_US = SECOND_US  # the whole run's figures cost the most, and move slowly


@dataclass(frozen=True)
class Baseline:
    """An earlier run, to show under this one."""

    name: str
    by_class: dict[str | None, Snapshot]  # None is the whole mix, against which one class is never held

    @staticmethod
    def of(name: str, builder: "SnapshotBuilder") -> "Baseline":
        names = [None, *(each.name for each in builder._fold.info.profile.classes)]
        return Baseline(name, {each: builder.snapshot(ViewOptions(each)) for each in names})


@dataclass(frozen=True)
class _WholeRun:
    second: int
    workload: WorkloadView
    client: ClientFigures
    warnings: list[RunWarning]


class SnapshotBuilder:
    """Reads a fold, and keeps what it made of a level for as long as that level stays unchanged."""

    def __init__(self, fold: Fold, baseline: Baseline | None = None, watched: bool = True) -> None:
        self._fold = fold
        self._watched = watched
        self._baseline = baseline
        self._forget(None)

    def _forget(self, cache_key: object) -> None:
        self._cache_key = cache_key
        self._kept_fleets = KeptFleets(self._fold, self._watched)
        self._kept_levels: dict[Span, tuple[int, tuple[Level, LevelView]]] = {}  # each with its span's revision
        self._summed = TimeSlice()
        self._summed_revisions: dict[Span, int] = {}
        self._whole: _WholeRun | None = None

    def levels(self, class_index: int | None = None) -> list[tuple[Level, LevelView]]:
        """As they were run, with each repeat by itself."""
        fold = self._fold
        cache_key = (class_index, fold.finished, fold.server, fold.readings.mixed_up)
        if cache_key != self._cache_key:
            self._forget(cache_key)
        changing = self._changing_spans()
        self._kept_fleets.keep_only(changing)
        found = []
        for span in fold.levels.spans:
            if not span.is_level:
                continue
            revision, reading = self._kept_levels.get(span, (None, None))
            if reading is None or revision != span.revision:
                reading = read_level(fold, [span], class_index, kept_fleets=self._kept_fleets)
                if span not in changing:
                    self._kept_levels[span] = span.revision, reading
            found.append(reading)
        return self._judged_together([[span] for span in fold.levels.spans if span.is_level], found, class_index)

    def _judged_together(
        self, groups: list[list[Span]], readings: list[tuple[Level, LevelView]], class_index: int | None
    ) -> list[tuple[Level, LevelView]]:
        """Once the run is over, a level that held requests back is read again beside the others."""
        if not self._fold.finished or len(readings) < 2:
            return readings
        found = []
        for spans, (level, view) in zip(groups, readings, strict=True):
            if level.diagnosis.ceiling:
                alike = [other for other, _ in readings if other.setting.simulator == level.setting.simulator]
                level, view = read_level(self._fold, spans, class_index, list(map(Ceiling.of, alike)))
            found.append((level, view))
        return found

    def _final_levels(self, class_index: int | None) -> list[tuple[Level, LevelView]]:
        """With the repeats of a level as one."""
        fold = self._fold
        if fold.info.profile.repeat == 1:
            return self.levels(class_index)
        groups = fold.levels.pooled()
        return self._judged_together(groups, [read_level(fold, spans, class_index) for spans in groups], class_index)

    def _changing_spans(self) -> set[Span]:
        """Those whose figures move with the clock: the open one, and any whose own requests are still in flight."""
        fold = self._fold
        spans = fold.levels.spans
        if fold.finished or not spans:
            return set()
        due_us = fold.requests.unfinished().due_us
        return {spans[-1], *(fold.levels.span_at(at_us) for at_us in due_us[due_us < spans[-1].start_us].tolist())}

    def snapshot(self, view_options: ViewOptions = ViewOptions()) -> Snapshot:  # noqa: B008 - it is frozen
        fold = self._fold
        names = [each.name for each in fold.info.profile.classes]
        class_name = view_options.class_name if view_options.class_name in names else None
        class_index = None if class_name is None else names.index(class_name)
        readings = self._final_levels(class_index) if fold.finished else self.levels(class_index)
        levels = [level for level, _ in readings]
        views = [view for _, view in readings]
        span = fold.levels.spans[-1] if fold.levels.spans else None
        current = views[-1] if views else None
        if span and view_options.recent:
            current = read_recent(fold, class_index)
        elif span and span.warmup:
            current = replace(read_level(fold, [span], class_index, kept_fleets=self._kept_fleets)[1], label="warm-up")
        baseline = self._baseline.by_class.get(class_name) if self._baseline else None
        reference, withheld = self._reference(view_options, levels, views, baseline)
        told = story(reference, current, finished=fold.finished) if current else ""
        cautions = []
        if withheld and self._baseline:
            told = withheld_story(withheld, levels[-1])
            cautions = [cache_warning(levels[-1].label, (self._baseline.name, "this run"), withheld, levels[-1])]
        usual_gap_ms = ITL_P50.read(current.figures).number if current else None
        waiting = int((~fold.requests.unfinished().answered).sum())
        whole = self._whole_run(class_index)
        return Snapshot(
            info=fold.info,
            now_s=fold.now_us / SECOND_US,
            simulated=engine_named(fold.server).is_simulated,
            finished=fold.finished,
            setting=span.stage.setting if span else None,
            slo=fold.slo_for(self._setting(), class_index),
            warming_up=span is not None and span.warmup,
            waiting=waiting,
            streaming=fold.in_flight - waiting,
            requests=Requests(fold.totals.sent, fold.totals.ok, fold.totals.failed, fold.totals.cancelled),
            levels=levels,
            level_views=views,
            current=current,
            reference=reference,
            story=told,
            curve=curve_of([level.of_class(class_name) for level in levels]),
            timeline=timeline_of(fold, class_index, fold.now_us // SECOND_US),
            streams=stream_rows(fold, view_options.streams, class_index, usual_gap_ms),
            workload=whole.workload,
            server=[] if shows_one_page(fold, levels) else list(fold.readings.kept),
            errors=self._errors(),
            warnings=self._notices(levels) + whole.warnings + cautions,
            client=whole.client,
            search=fold.search,
            baseline_name=self._baseline.name if self._baseline else None,
            baseline_curve=baseline.curve if baseline else [],
            config=reported_config(fold.steps.config_at(self._setting()), levels[-1:]),
            replica_loads=loads_now(fold),
            replica_changes=fold.replicas.changes(),
        )

    def _reference(
        self, view_options: ViewOptions, levels: list[Level], views: list[LevelView], baseline: Snapshot | None
    ) -> tuple[LevelView | None, Level | None]:
        """What the current level is compared with: the pinned level, else the baseline's, else the previous one.

        If the server's cache would make the difference, there is none, and the second result is the baseline's level.
        """
        pinnable = len(views) if view_options.recent else len(views) - 1  # the last seconds may face their own level
        if view_options.pinned is not None and 0 <= view_options.pinned < pinnable:
            return views[view_options.pinned], None
        index = level_in_baseline(baseline.levels, levels, len(levels) - 1) if baseline else None
        if not (self._baseline and baseline) or index is None:
            return next((view for view in reversed(views[:-1]) if view.figures.tokens.output), None), None
        if either_is_warmer(baseline.levels[index], levels[-1]):
            return None, baseline.levels[index]
        view = baseline.level_views[index]
        if view.label == levels[-1].label:
            return replace(view, label=self._baseline.name), None
        return replace(view, label=f"{self._baseline.name} at {view.label}"), None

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
        stages = [span.stage for span in levels.spans] or [Stage(Setting())]
        return without_suspensions(stretch_of(fold, totals, stages, from_us, fold.now_us))

    def _whole_run(self, class_index: int | None) -> _WholeRun:
        second = self._fold.now_us // _WHOLE_RUN_EVERY_US
        if self._whole is None or self._whole.second != second:
            stretch = self._after_warmup()
            client = self._client(stretch)
            workload = workload_view(stretch.totals.of_class(class_index), stretch.figures(class_index))
            self._whole = _WholeRun(second, workload, client, list(warnings_for(stretch, client)))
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
            workers=max(fold.info.workers, fold.health.workers),
        )

    def _notices(self, levels: list[Level]) -> list[RunWarning]:
        fold = self._fold
        notices = [RunWarning(kind, message) for kind, message in fold.health.notices.items()]
        not_reached = filter(None, (load_not_reached(span, fold.info.profile) for span in fold.levels.spans))
        of_the_levels = [*other_traffic(levels, fold.info.idle), *fleet_warnings(fold, levels)]
        if fold.finished:
            of_the_levels += short_levels(levels, fold.info)
        return notices + list(not_reached)[-1:] + of_the_levels

    def _errors(self) -> list[ErrorGroup]:
        groups = sorted(self._fold.health.errors.values(), key=lambda group: -group.count)
        return [structs.replace(group, hint=hint_for(group.kind, group.message)) for group in groups]

    def summary(self) -> Summary:
        fold = self._fold
        info = fold.info
        levels = [level for level, _ in self._final_levels(None)]
        stretch = self._after_warmup()
        whole = self._whole_run(None)
        target = info.profile.target
        figures = stretch.figures(None)
        return Summary(
            **asdict(figures),
            version=info.version,
            started_at=info.started_at,
            label=info.label,
            profile=info.profile.name,
            seed=info.profile.seed,
            duration_s=tidy(stretch.period.length_s),
            target=TargetSummary(
                target.url or "",
                target.model or "",
                target.api or ("" if info.profile.is_capture else "chat"),
                engine_named(fold.server).is_simulated,
                fold.server,
                info.context_tokens,
                reported_config(fold.steps.config, levels),
                more_urls=target.more_urls or (),
            ),
            levels=levels,
            classes=stretch.figures_by_class(figures),
            series=series_of(fold),
            errors=self._errors(),
            warnings=self._notices(levels) + whole.warnings,
            client=whole.client,
            search=fold.search,
            capacity=self._capacity(levels),
            think_time=think_time_text(info.profile) or None,
            think_time_s=None if info.source else tidy(think_time_of(info.profile)),
        )

    def _capacity(self, levels: list[Level]) -> Capacity | None:
        """Of a search that found a load."""
        fold = self._fold
        search = fold.search
        at_best = [level for level in levels if search and level.setting.load == search.best]
        if not (search and search.best and at_best):
            return None
        throughput = at_best[-1].throughput
        config = reported_config(fold.steps.config, at_best)
        capacity = Capacity(
            by=search.by,
            best=search.best,
            range=search.range,
            replicas_tested=config.workers,
            prefill_workers_tested=config.prefill_pool,
            output_tok_s=throughput.output_tok_s,
            input_tok_s=throughput.input_tok_s,
            message=f"This is an upper bound: {TOO_EASY}" if search.upper_bound else "",
        )
        return with_pauses_said(capacity, fold.info.profile)
