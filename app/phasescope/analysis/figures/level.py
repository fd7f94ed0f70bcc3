"""One level of a fold, read as figures, a diagnosis and panels."""

from dataclasses import dataclass

from msgspec.structs import asdict

from phasescope.analysis.diagnosis.diagnose import diagnose
from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.figures.labels import level_label
from phasescope.analysis.figures.measure import Window, figures_of, ratio
from phasescope.analysis.figures.summary import Figures, Level, ServerFigures
from phasescope.analysis.fold.counters import NO_CLASS, ByClass, Counters, by_class, merged_by_class
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.health import GAUGES, MILLIONTHS
from phasescope.analysis.fold.in_flight import unfinished_tallies
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.live.panels import panels_of
from phasescope.analysis.live.snapshot import RECENT_S, Panels
from phasescope.profile.model import Setting


@dataclass(frozen=True)
class Stretch:
    """Tallies by class, with the window and the setting that they cover."""

    fold: Fold
    tallies: ByClass
    window: Window
    setting: Setting

    def tally(self, class_index: int | None) -> Counters:
        if class_index is not None:
            return self.tallies[class_index]
        classes = [tally for index, tally in self.tallies.items() if index != NO_CLASS]
        return classes[0] if len(classes) == 1 else Counters.merged(classes)

    def figures(self, class_index: int | None) -> Figures:
        return figures_of(
            self.tally(class_index), self.window, self.fold.slo_for(self.setting, class_index), class_index
        )

    def figures_by_class(self, whole: Figures) -> dict[str, Figures]:
        classes = self.fold.info.profile.classes
        if len(classes) == 1 and not classes[0].slo.limits():
            return {classes[0].name: whole}
        return {each.name: self.figures(index) for index, each in enumerate(classes)}

    def panels(self, label: str, figures: Figures, class_index: int | None) -> Panels:
        return panels_of(label, self.tally(class_index), self.window, figures, scheduled=self.setting.open_loop)


def window_of(fold: Fold, from_us: int, to_us: int) -> Window:
    return Window(from_us, to_us, fold.seconds, fold.ratio.value)


def counted_from_us(fold: Fold, span: Span) -> tuple[int, bool]:
    """Where a level's figures begin, and whether it had settled. One that would have no TTFT is whole."""
    from_us, settled = fold.levels.cut_us(span, fold.now_us)
    if _has_ttft(fold.levels.slices_of(span, from_us)):
        return from_us, settled
    return span.start_us, settled and from_us == span.start_us


def read_level(fold: Fold, span: Span, class_index: int | None) -> tuple[Level, Panels]:
    setting, end_us = span.stage.setting, span.until(fold.now_us)
    from_us, settled = counted_from_us(fold, span)
    tallies = merged_by_class([*fold.levels.slices_of(span, from_us), unfinished_tallies(fold, from_us, span.end_us)])
    stretch = Stretch(fold, tallies, window_of(fold, from_us, end_us), setting)
    figures, server = stretch.figures(None), _server_figures(tallies[NO_CLASS])
    slo = fold.slo_for(setting, None)
    evidence = Evidence(stretch.tally(None), tallies[NO_CLASS], server, end_us - from_us, fold.info, fold.server, slo)
    level = Level(
        **asdict(figures),
        label=level_label(setting, fold.levels.spans[0].stage.setting),
        concurrency=setting.concurrency,
        rate=setting.rate,
        setting=setting,
        start_s=span.start_us / SECOND_US,
        duration_s=(end_us - span.start_us) / SECOND_US,
        settle_s=(from_us - span.start_us) / SECOND_US,
        settled=settled and not span.disturbed,
        classes=stretch.figures_by_class(figures),
        server=server,
        diagnosis=diagnose(evidence),
    )
    seen = figures if class_index is None else level.classes[fold.info.profile.classes[class_index].name]
    return level, stretch.panels(level.label, seen, class_index)


def read_recent(fold: Fold, class_index: int | None) -> Panels:
    """Here everything counts in the second in which it was measured."""
    now_s = fold.now_us // SECOND_US
    first = max(0, now_s - RECENT_S)
    counted = by_class()
    for index, totals in fold.seconds.totals(first, now_s + 1).items():
        counted[index].counts.update(totals.items())
    measured = [tallies for second, tallies in fold.recent.items() if second >= first]
    tallies = merged_by_class([*measured, counted, unfinished_tallies(fold, 0, None)])
    stretch = Stretch(
        fold, tallies, window_of(fold, first * SECOND_US, fold.now_us), fold.levels.spans[-1].stage.setting
    )
    return stretch.panels(f"last {RECENT_S} s", stretch.figures(class_index), class_index)


def _has_ttft(slices: list[ByClass]) -> bool:
    return any(len(tally.samples["ttft"]) for tallies in slices for tally in tallies.values())


def _server_figures(tally: Counters) -> ServerFigures | None:
    counts = tally.counts
    running, waiting, kv_usage = (
        ratio(counts[f"server_{name}"] / MILLIONTHS, counts[f"server_{name}_readings"]) for name in GAUGES
    )
    preemptions = round(counts["server_preemptions"] / MILLIONTHS) if counts["server_preemptions_readings"] else None
    hit_share = ratio(counts["server_cache_hits"], counts["server_cache_queries"])
    found = (running, waiting, kv_usage, preemptions, hit_share)
    return None if all(value is None for value in found) else ServerFigures(*found)
