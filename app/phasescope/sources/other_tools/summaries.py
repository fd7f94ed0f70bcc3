"""Summaries and snapshots of another tool's result."""

import dataclasses
from typing import Any

from msgspec.structs import asdict, replace

from phasescope.analysis.diagnosis.verdicts import Diagnosis, Verdict
from phasescope.analysis.figures.marks import thin_percentiles
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Level, Requests, Spread, Summary, Throughput, Tokens
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import LevelView
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, divided

_NO_VERDICT = Verdict("unclear", "A verdict needs the time of every token, which this file does not have.")
_COUNTS = ("ok", "failed", "cancelled", "input_tokens", "output_tokens")
_SPREADS = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms", "input_length", "output_length")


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
        whole = _joined(self._result.levels)
        figures = _figures(whole.stated)
        classes = {}
        if len(summary.classes) == 1:
            classes = {name: replace(empty, **figures) for name, empty in summary.classes.items()}
        return replace(summary, **figures, classes=classes, duration_s=_tidied(whole.duration_s or None))


def _with_figures(empty: Level, tool_level: ToolLevel) -> Level:
    figures = _figures(tool_level.stated)
    classes = {name: replace(each, **_figures(StatedFigures())) for name, each in empty.classes.items()}
    for name in empty.setting.mix or classes:
        classes[name] = replace(classes[name], **figures)
    return replace(
        empty,
        **figures,
        classes=classes,
        duration_s=_tidied(tool_level.duration_s),
        settle_s=0.0,
        settled=True,
        diagnosis=Diagnosis(_NO_VERDICT, _NO_VERDICT),
    )


def _joined(levels: list[ToolLevel]) -> ToolLevel:
    """Percentiles cannot be pooled, so the whole of several levels has only counts and rates."""
    if len(levels) == 1:
        return levels[0]
    totals = {name: _total([getattr(level.stated, name) for level in levels]) for name in _COUNTS}
    duration_s = _total([level.duration_s or None for level in levels])
    return ToolLevel(levels[0].setting, StatedFigures(**totals), _tidied(duration_s))


def _total(values: list[Any]) -> Any:
    return None if None in values else sum(values)


def _figures(stated: StatedFigures) -> dict[str, Any]:
    """The fields of `Figures` that a file can state."""
    sent = _total([stated.ok, stated.failed, stated.cancelled or 0])
    per_user_tok_s = divided(1000, stated.tpot_ms.mean) if stated.tpot_ms else None
    rates = (stated.output_tok_s, stated.input_tok_s, stated.requests_s, per_user_tok_s)
    spreads = {name: _tidied_spread(getattr(stated, name)) for name in _SPREADS}
    thin = []
    if stated.ok:
        for name in ("ttft_ms", "tpot_ms", "e2e_ms"):
            thin += [f"{name}.{each}" for each in thin_percentiles(stated.ok) if getattr(spreads[name], each, None)]
    return {
        "requests": Requests(sent, stated.ok, stated.failed, stated.cancelled),
        "tokens": Tokens(stated.input_tokens, stated.output_tokens, None, "usage", 0, None, None),
        "throughput": Throughput(*map(_tidied, rates)),
        "noise": {},
        "thin": thin,
        "open_loop": False,  # the tools time a request from when it was sent
        **spreads,
    }


def _tidied_spread(spread: Spread | None) -> Spread | None:
    if spread is None:
        return None
    values = asdict(spread)
    return Spread(values.pop("count"), **{name: _tidied(value) for name, value in values.items()})


def _tidied(value: float | None) -> float | None:
    return value and tidy(value)
