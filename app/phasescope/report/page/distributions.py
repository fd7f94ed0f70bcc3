"""Histograms on a log axis."""

from collections.abc import Iterable

import numpy as np

from phasescope.analysis.figures.catalog import ITL, MARK_MEANINGS, THIN, TTFT, Figure
from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.analysis.live.snapshot import LevelView, Shape, WorkloadView
from phasescope.display import milliseconds, number, plain
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, Plot, figure, legend, linear_axis, log_axis, short_number, short_time

_BINS = 56
_LOWEST_BAR = 0.035  # so that one stall shows beside ten thousand smooth gaps
_HEIGHT = Axis(0, 1)
_FLOOR_MS = 1
_STATISTICS = ("p50", "p95", "p99")
_LABEL_WIDTH = 30  # of a limit's label, as a percentage of the axis


def shared_axis(shapes: Iterable[Shape], limits_ms: Iterable[float]) -> Axis:
    """One axis for every level, so that a shift between them can be seen."""
    ends = [end for shape in shapes for end in shape.ends]
    return log_axis([*ends, *limits_ms], short_time, _FLOOR_MS)


def ttft_figure(now: LevelView, before: LevelView | None, axis: Axis, limits_ms: dict[str, float]) -> Html:
    key = [("prefill", plain(now.label))]
    earlier = None
    if before:
        key.append(("before", plain(before.label)))
        earlier = before.ttft
    if now.waiting.count:
        key.append(("bad", "no first token yet: time waited"))
    title = "Scheduled TTFT" if now.figures.open_loop else "TTFT"
    drawn = _histogram("TTFT", axis, "prefill", now.ttft, earlier, limits_ms, now.waiting)
    return figure(title, "time to first token", _percentiles(TTFT, now.figures), drawn, legend(*key), ink="prefill")


def itl_figure(now: LevelView, before: LevelView | None, axis: Axis, limits_ms: dict[str, float]) -> Html:
    key = [("decode", plain(now.label))]
    earlier = None
    if before:
        key.append(("before", plain(before.label)))
        earlier = before.itl
    drawn = _histogram("ITL", axis, "decode", now.itl, earlier, limits_ms)
    return figure("ITL", "gaps between tokens", _percentiles(ITL, now.figures), drawn, legend(*key), ink="decode")


def workload_figures(workload: WorkloadView) -> list[Html]:
    figures = []
    for title, ink, shape, spread in (
        ("Prompts", "prefill", workload.input_tokens, workload.figures.input_length),
        ("Answers", "decode", workload.output_tokens, workload.figures.output_length),
    ):
        if spread and shape.count:
            drawn = _histogram(title, log_axis(shape.ends, short_number, 1), ink, shape, None, {})
            figures.append(figure(title, "tokens", _length_percentiles(spread), drawn, ink=ink))
    if len(workload.ttft_by_length) > 1:
        figures.append(_ttft_by_length(workload))
    return figures


def _ttft_by_length(workload: WorkloadView) -> Html:
    points = [(band.input_tokens, band.ttft_p50_ms) for band in workload.ttft_by_length]
    plot = Plot(log_axis((x for x, _ in points), short_number, 1), linear_axis(max(y for _, y in points), short_time))
    dots = (plot.dot(point, "prefill", f"{number(point[0])} tokens: {milliseconds(point[1])}", 4) for point in points)
    drawn = plot.drawn("Median TTFT against prompt length", plot.line(points, "prefill"), dots)
    return figure("Median TTFT", "by prompt tokens, cached ones included; all levels", drawn, ink="prefill")


def _percentiles(latency: Figure, figures: Figures) -> Html:
    shown = []
    for statistic in _STATISTICS:
        each = latency.figure(statistic)
        value = each.read(figures)
        text = tag("b", each.text(value))
        if value.thin:
            text = tag("b.dim", each.text(value), title=MARK_MEANINGS[THIN])
        shown.append(tag("span", f"{statistic} ", text))
    return tag("p.percentiles", shown)


def _length_percentiles(lengths: Spread) -> Html:
    shown = [tag("span", f"{name} ", tag("b", f"{getattr(lengths, name):,.0f}")) for name in _STATISTICS]
    return tag("p.percentiles", shown)


def _histogram(
    name: str,
    axis: Axis,
    ink: str,
    shape: Shape,
    before: Shape | None,
    limits_ms: dict[str, float],
    waiting: Shape | None = None,
) -> Html:
    plot = Plot(axis, _HEIGHT)
    own = _binned(shape, axis)
    whole = own + _binned(waiting, axis)
    earlier = _binned(before, axis)
    marks = [
        plot.bars(_heights(earlier, earlier.max()), "before"),
        plot.bars(_heights(whole * (whole > own), whole.max()), "bad"),
        plot.bars(_heights(own, whole.max()), ink),
    ]
    tightest = min(limits_ms.values(), default=0)
    for label, limit_ms in limits_ms.items():
        crowded = limit_ms != tightest and axis.place(limit_ms) - axis.place(tightest) < _LABEL_WIDTH
        text = f"{label} {short_time(limit_ms)}"
        marks.append(plot.rule(limit_ms, "" if crowded else text, "slo"))
    return plot.drawn(f"{name} histogram", marks, size="low")


def _binned(shape: Shape | None, axis: Axis) -> np.ndarray:
    if shape is None:
        return np.zeros(_BINS)
    bins = [min(int(axis.place(value) * _BINS / 100), _BINS - 1) for value in shape.values.tolist()]
    return np.bincount(np.array(bins, np.intp), shape.counts, _BINS).astype(float)


def _heights(counts: np.ndarray, most: float) -> list[float]:
    return [max(count / most, _LOWEST_BAR) if count else 0 for count in counts.tolist()]
