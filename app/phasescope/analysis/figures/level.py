"""One level of a fold, read as figures, a diagnosis and histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec.structs import asdict

from phasescope.analysis.diagnosis.ceilings import Ceiling
from phasescope.analysis.diagnosis.diagnose import diagnose, step_figures
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.figures.labels import level_label
from phasescope.analysis.figures.marks import too_short_for_rates
from phasescope.analysis.figures.measure import Period, figures_of
from phasescope.analysis.figures.repeats import across_repeats
from phasescope.analysis.figures.signals import gpu_figures, with_efficiency_marks
from phasescope.analysis.figures.summary import Figures, Level
from phasescope.analysis.fleet.answer import fleet_answer
from phasescope.analysis.fleet.level import KeptFleets, LevelFleet, as_a_fleet
from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.columns import groups
from phasescope.analysis.fold.counters import Counters, ServerCounters, TimeSlice, merged_slices
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.snapshot import RECENT_S, LevelView, level_view
from phasescope.profile.model import Setting, Stage
from phasescope.steps.sample import StepSample


@dataclass(frozen=True)
class Stretch:
    """Counters, with the period and the setting that they cover."""

    fold: Fold
    totals: TimeSlice
    period: Period
    setting: Setting
    repeats: Sequence["Stretch"] = ()  # if it is the sum of several

    @cached_property
    def _whole_mix(self) -> Counters:
        return self.totals.of_class(None)

    def counters(self, class_index: int | None) -> Counters:
        return self._whole_mix if class_index is None else self.totals.classes[class_index]

    def figures(self, class_index: int | None) -> Figures:
        slo = self.fold.slo_for(self.setting, class_index)
        figures = figures_of(self.counters(class_index), self.period, slo, class_index)
        if not self.repeats:
            return figures
        return across_repeats(figures, [each.figures(class_index) for each in self.repeats])

    def figures_by_class(self, whole: Figures) -> dict[str, Figures]:
        classes = self.fold.info.profile.classes
        if len(classes) == 1 and not classes[0].slo.limits():
            return {classes[0].name: whole}
        return {each.name: self.figures(index) for index, each in enumerate(classes)}


def stretch_of(
    fold: Fold, totals: TimeSlice, stages: Sequence[Stage], from_us: int, to_us: int, settling_us: int = 0
) -> Stretch:
    """`stages` are those that ran in that time. `settling_us` is how long they had run before it."""
    last = stages[-1]
    users = last.setting.concurrency
    if users and last.requests:
        users = min(users, last.requests)
    finished = sum(counters.ok for counters in totals.classes.values())
    open_loops = [stage.setting for stage in stages if stage.setting.open_loop]
    period = Period(
        [(from_us, to_us)],
        fold.per_second,
        fold.ratio.value,
        open_loop=bool(open_loops),
        capped=any(setting.concurrency for setting in open_loops),
        too_short=too_short_for_rates((to_us - from_us + settling_us) / SECOND_US, finished, users),
        turned_away_us=totals.turned_away_us + fold.turned_away.uncounted_us(from_us, to_us),
        user_us=fold.turned_away.user_us(from_us, to_us),
    )
    return Stretch(fold, totals, period, last.setting)


def without_suspensions(run: Stretch) -> Stretch:
    """Of a time in which phasescope sent nothing, only as much counts as its tokens would have taken under load.

    None counts of a warm-up between two levels.
    """
    levels = run.fold.levels
    ((from_us, to_us),) = run.period.parts_us
    spans = [span for span in levels.spans if (span.suspended or span.warmup) and span.start_us >= from_us]
    counted = [[] if span.warmup else levels.slices_of(span, span.start_us) for span in spans]
    tokens = [merged_slices(slices).of_class(None).output_tokens for slices in counted]
    running_us = to_us - from_us - sum(span.until(to_us) - span.start_us for span in spans)
    token_us = running_us / max(1, run.counters(None).output_tokens - sum(tokens))
    parts_us = []
    for span, its_tokens in zip(spans, tokens, strict=True):
        parts_us.append((from_us, min(span.start_us + round(its_tokens * token_us), span.until(to_us))))
        from_us = span.until(to_us)
    return replace(run, period=replace(run.period, parts_us=[*parts_us, (from_us, to_us)], is_whole_run=True))


def counted_from_us(fold: Fold, span: Span) -> tuple[int, bool]:
    """Where a level's figures begin, and whether it had settled. One that would have no TTFT is whole."""
    from_us, settled = fold.levels.cut_us(span, fold.now_us)
    if _has_ttft(fold.levels.slices_of(span, from_us)):
        return from_us, settled
    return span.start_us, settled and from_us == span.start_us


def _stretch_of_span(fold: Fold, span: Span, from_us: int, fleet: LevelFleet) -> tuple[Stretch, StepSample]:
    slices = [*fold.levels.slices_of(span, from_us), in_flight_slice(fold, from_us, span.end_us)]
    sample = fold.steps.sample(span)
    if span.end_us is None:
        latest, sample = fleet.open_window or fold.steps.read_open(
            span, fold.requests.of_window(), from_us, fold.now_us
        )
        slices.append(latest)
    end_us = span.until(fold.now_us)
    return stretch_of(fold, merged_slices(slices), [span.stage], from_us, end_us, from_us - span.start_us), sample


def _pooled(repeats: Sequence[Stretch]) -> Stretch:
    first = repeats[0]
    if len(repeats) == 1:
        return first
    period = replace(
        first.period,
        parts_us=[part for each in repeats for part in each.period.parts_us],
        too_short=all(each.period.too_short for each in repeats),
        turned_away_us=sum(each.period.turned_away_us for each in repeats),
        user_us=sum(each.period.user_us for each in repeats),
    )
    return replace(first, totals=merged_slices(each.totals for each in repeats), period=period, repeats=repeats)


def read_level(
    fold: Fold,
    spans: Sequence[Span],
    class_index: int | None,
    ceilings: Sequence[Ceiling] = (),
    kept_fleets: KeptFleets | None = None,
) -> tuple[Level, LevelView]:
    """`spans` is one level, or its repeats. `ceilings` are those of the run's levels."""
    stretches = [(span, counted_from_us(fold, span)[0]) for span in spans]
    level_fleet = kept_fleets.of(stretches) if kept_fleets else LevelFleet(fold, stretches)
    readings = [_stretch_of_span(fold, *each, level_fleet) for each in stretches]
    stretch = _pooled([each for each, _ in readings])
    _, sample = readings[0]
    setting = stretch.setting
    totals = replace(stretch.totals, server=ServerCounters()) if fold.readings.mixed_up else stretch.totals
    duration_us = sum(span.until(fold.now_us) - span.start_us for span in spans)
    figures = stretch.figures(None)
    classes = stretch.figures_by_class(figures)
    evidence = Evidence(
        totals=totals,
        figures=figures,
        length_us=stretch.period.length_us,
        setting=setting,
        server=fold.server,
        config=fold.steps.config_at(setting),
        idle=fold.info.idle,
        aligned=fold.steps.aligned,
        classes=list(classes.values()),
        ceilings=ceilings,
    )
    replicas = level_fleet.reading(evidence, stretch.period)
    if replicas:
        evidence = as_a_fleet(evidence, replicas)
    diagnosis = diagnose(evidence)
    fleet = None
    if replicas:
        fleet, diagnosis = fleet_answer(fold, spans, replicas, evidence, diagnosis)
    gpu = gpu_figures(totals.gpus.values(), None if evidence.other_requests else figures.throughput.output_tok_s)
    level = Level(
        **asdict(with_efficiency_marks(figures, gpu)),
        label=level_label(setting, fold.levels.spans[0].stage.setting),
        concurrency=setting.concurrency,
        rate=setting.rate,
        setting=setting,
        start_s=spans[0].start_us / SECOND_US,
        duration_s=duration_us / SECOND_US,
        settle_s=(duration_us - stretch.period.length_us) / SECOND_US,
        settled=setting.captured or all(counted_from_us(fold, span)[1] and not span.disturbed for span in spans),
        repeats=len(spans),
        classes=classes,
        server=evidence.metrics,
        speculation=evidence.speculation,
        gpu=gpu,
        diagnosis=diagnosis,
        fleet=fleet,
        steps=step_figures(evidence, fold.steps.costs(spans[0], sample) if evidence.shows_steps else None),
    )
    if class_index is not None:
        figures = level.classes[fold.info.profile.classes[class_index].name]
    view = level_view(level.label, stretch.counters(class_index), figures)
    if level.steps:
        view = replace(view, steps=sample)
    if replicas:
        view = replace(
            view, replica_steps={each.replica.name: each.sample for each in replicas.replicas if each.sample}
        )
    return level, view


def read_recent(fold: Fold, class_index: int | None) -> LevelView:
    """Here everything counts in the second in which it was measured."""
    now_s = fold.now_us // SECOND_US
    first = max(0, now_s - RECENT_S)
    counted = fold.per_second.as_slice(len(fold.info.profile.classes), first, now_s + 1)
    measured = [each for second, each in fold.recent.items() if second >= first]
    totals = merged_slices([*measured, counted, in_flight_slice(fold, 0, None)])
    stretch = stretch_of(fold, totals, [fold.levels.spans[-1].stage], first * SECOND_US, fold.now_us)
    return level_view(f"last {RECENT_S} s", stretch.counters(class_index), stretch.figures(class_index))


def _has_ttft(slices: list[TimeSlice]) -> bool:
    return any(len(counters.ttft_us) for each in slices for counters in each.classes.values())


def in_flight_slice(fold: Fold, from_us: int, to_us: int | None) -> TimeSlice:
    """What the requests in flight would add if the run stopped now. Without them, overload would look good."""
    result = TimeSlice()
    requests = fold.requests.unfinished()
    if requests := requests[(from_us <= requests.due_us) & (to_us is None or requests.due_us < to_us)]:
        entries = accounting.in_flight(requests, fold.now_us, fold.ratio, fold.steps.idle)
        for class_index, rows in groups(requests.class_index):
            entries.post(result.classes[class_index], rows)
    return result
