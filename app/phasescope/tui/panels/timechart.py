"""Figures over time, with the dial's moves marked. Every such chart has the same time axis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.live.snapshot import Mark
from phasescope.display import clock, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import DOTS_ACROSS, Chart, brief, round_up
from phasescope.tui.draw.text import Text
from phasescope.tui.scene import Scene
from phasescope.tui.wording import with_unit

SPANS_S = (30, 45, 60, 90, 120, 180, 300, 450, 600)
AREA = Text("⣿", "accent-fill")

Values = NDArray[np.float64]


class TimeSeries(NamedTuple):
    at_s: Values
    values: Values
    ink: str
    fill: Text | None = None


def by_second(values: Values, ink: str, fill: Text | None = None) -> TimeSeries:
    return TimeSeries(np.arange(len(values), dtype=np.float64) + 0.5, values, ink, fill)


def window_s(scene: Scene) -> tuple[float, float]:
    """It widens in steps as the run goes on, and then slides."""
    now_s = int(scene.snapshot.now_s)
    span_s = next((span for span in SPANS_S if span >= now_s), SPANS_S[-1])
    return max(now_s - span_s, 0), max(now_s, span_s)


def draw(
    canvas: Canvas,
    scene: Scene,
    series: Sequence[TimeSeries],
    *,
    top: float | None = None,
    label: Callable[[float], str] = brief,
) -> None:
    start_s, end_s = window_s(scene)
    shown = [_thinned(each, start_s, end_s, canvas.width * DOTS_ACROSS) for each in series]
    top = top or round_up(max((each.values.max() for each in shown if len(each.values)), default=0))
    chart = Chart.on(canvas, [label(0), label(top / 2), label(top)])
    for each in shown:
        shares = (each.at_s - start_s) / (end_s - start_s)
        chart.line(list(zip(shares.tolist(), (each.values / top).tolist(), strict=True)), each.ink, fill=each.fill)
    # The newest first, so that it is the older label that gives way.
    for mark in reversed(scene.snapshot.timeline.marks):
        if mark.at_s < start_s:
            break
        x, _ = chart.cell(((mark.at_s - start_s) / (end_s - start_s), 0))
        _draw_mark(chart, x, mark)
    chart.label_below(1, clock(end_s))


def _draw_mark(chart: Chart, x: int, mark: Mark) -> None:
    if mark.kind == "long_prompt":
        if chart.below.is_blank(x, 0):
            chart.below.put(x, 0, "▲", "prefill")
        return
    for y in range(chart.plot.height):
        if x and chart.plot.is_blank(x, y):
            chart.plot.put(x, y, "┊", "border")
    label = plain(mark.label, 12)
    for text in (f"▏{with_unit(label)}", f"▏{label}", "▏"):
        if chart.below.is_blank(x, 0, len(text)):
            chart.below.put(x, 0, text)
            return


def _thinned(series: TimeSeries, start_s: float, end_s: float, dots: int) -> TimeSeries:
    """The part in the window, with the mean of the values that share a dot."""
    kept = (series.at_s >= start_s) & np.isfinite(series.values)
    at_s = series.at_s[kept]
    values = series.values[kept]
    if len(values) > dots > 0:
        # The bins are fixed in time, or the line would shimmer as the window slides.
        _, bins, sizes = np.unique(at_s // np.ceil((end_s - start_s) / dots), return_inverse=True, return_counts=True)
        at_s = np.bincount(bins, at_s) / sizes
        values = np.bincount(bins, values) / sizes
    return series._replace(at_s=at_s, values=values)
