"""Summaries and snapshots of another tool's result."""

import dataclasses

from msgspec.structs import asdict, replace

from phasescope.analysis.diagnosis.verdicts import Diagnosis, Verdict
from phasescope.analysis.figures.marks import thin_percentiles
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import (
    Figures,
    Level,
    Requests,
    Spread,
    Summary,
    Throughput,
    Tokens,
)
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import LevelView
from phasescope.sources.other_tools.result import StatedFigures, Statistics, ToolLevel, ToolResult, divided

_NO_VERDICT = Verdict("unclear", "A verdict needs the time of every token, which this file does not have.")


class ToolResultBuilder(SnapshotBuilder):
    """Without token times the fold has the levels and no request, and each level gets its figures from the file."""

    def __init__(self, fold: Fold, result: ToolResult, baseline: Baseline | None = None) -> None:
        super().__init__(fold, baseline)
        assert fold.info.source
        self._source = fold.info.source
        self._result = result

    def levels(self, class_index: int | None = None) -> list[tuple[Level, LevelView]]:
        found = []
        for (level, view), tool_level in zip(super().levels(class_index), self._result.levels, strict=False):
            label = ", ".join([level.setting.label(), *level.setting.mix])  # a class is named after its lengths
            level = replace(level, label=label)
            view = dataclasses.replace(view, label=label)
            if not self._source.token_times:
                level = _with_figures(level, tool_level)
                view = dataclasses.replace(view, figures=level)
            found.append((level, view))
        return found

    def summary(self) -> Summary:
        summary = super().summary()
        summary = replace(summary, source=self._source, target=replace(summary.target, api=self._result.api or ""))
        if not self._source.aligned:
            summary = replace(summary, series=[])
        if self._source.token_times:
            return summary
        levels = self._result.levels
        duration_s = None
        if all(level.duration_s for level in levels):
            duration_s = tidy(sum(level.duration_s or 0 for level in levels))
        whole = _figures(_totals([level.stated for level in levels], duration_s))
        classes = {}
        if len(summary.classes) == 1:
            classes = dict.fromkeys(summary.classes, whole)
        return replace(summary, **asdict(whole), classes=classes, duration_s=duration_s)


def _with_figures(empty: Level, tool_level: ToolLevel) -> Level:
    figures = _figures(tool_level.stated)
    nothing = _figures(StatedFigures())
    mix = empty.setting.mix
    return replace(
        empty,
        **asdict(figures),
        classes={name: figures if not mix or name in mix else nothing for name in empty.classes},
        duration_s=_tidied(tool_level.duration_s),
        settle_s=0.0,
        settled=True,
        diagnosis=Diagnosis(_NO_VERDICT, _NO_VERDICT),
    )


def _totals(levels: list[StatedFigures], duration_s: float | None) -> StatedFigures:
    """Percentiles cannot be pooled, so the whole of several levels has only counts and rates."""
    if len(levels) == 1:
        return levels[0]

    def total(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(filter(None, counts))

    totals = StatedFigures(
        ok=total([level.ok for level in levels]),
        failed=total([level.failed for level in levels]),
        cancelled=total([level.cancelled for level in levels]),
        input_tokens=total([level.input_tokens for level in levels]),
        output_tokens=total([level.output_tokens for level in levels]),
    )
    totals.input_tok_s = divided(totals.input_tokens, duration_s)
    totals.output_tok_s = divided(totals.output_tokens, duration_s)
    totals.requests_s = divided(totals.ok, duration_s)
    return totals


def _figures(stated: StatedFigures) -> Figures:
    sent = None
    if stated.ok is not None and stated.failed is not None:
        sent = stated.ok + stated.failed + (stated.cancelled or 0)
    per_user_tok_s = divided(1000, stated.tpot_ms.mean) if stated.tpot_ms else None
    rates = (stated.output_tok_s, stated.input_tok_s, stated.requests_s, per_user_tok_s)
    thin = []
    if stated.ok:
        for name, latency in {"ttft_ms": stated.ttft_ms, "tpot_ms": stated.tpot_ms, "e2e_ms": stated.e2e_ms}.items():
            thin += [f"{name}.{each}" for each in thin_percentiles(stated.ok) if getattr(latency, each, None)]
    return Figures(
        requests=Requests(sent, stated.ok, stated.failed, stated.cancelled),
        tokens=Tokens(stated.input_tokens, stated.output_tokens, None, "usage", 0, None, None),
        throughput=Throughput(*map(_tidied, rates)),
        ttft_ms=_spread(stated.ttft_ms),
        scheduled_ttft_ms=None,
        first_answer_ms=None,
        itl_ms=_spread(stated.itl_ms),
        tpot_ms=_spread(stated.tpot_ms),
        e2e_ms=_spread(stated.e2e_ms),
        connect_ms=None,
        slo=None,
        input_length=_spread(stated.input_length),
        output_length=_spread(stated.output_length),
        ttft_hit_ms=None,
        ttft_miss_ms=None,
        unanswered_ms=None,
        turns=[],
        noise={},
        thin=thin,
    )


def _spread(statistics: Statistics | None) -> Spread | None:
    if statistics is None:
        return None
    values = asdict(statistics)
    return Spread(values.pop("count"), **{name: value and tidy(value) for name, value in values.items()})


def _tidied(value: float | None) -> float | None:
    return value and tidy(value)
