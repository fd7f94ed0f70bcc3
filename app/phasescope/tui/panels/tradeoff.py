"""The whole server's throughput against what each user gets, a point for each load."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from phasescope.analysis.figures.labels import load_label
from phasescope.analysis.live.curve import CurvePoint
from phasescope.display import plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import Chart, Place, brief, brief_ms, round_up
from phasescope.tui.draw.histogram import LogAxis
from phasescope.tui.draw.text import Line, Text, leading
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading, hint, swatch, with_unit

HEADROOM = 1.08  # for the label of the outermost point
BASELINE_MARKER = Text("+", "muted")
LIMIT_MARKER = Text("◇", "muted")
LEAST_SPAN = 0.3  # of the speed axis, as a share of the highest speed
_BOTH_FROM_WIDTH = 70


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    charts = charts_in(canvas, scene)
    if not snapshot.curve + snapshot.baseline_curve:
        canvas.part(2, 1, canvas.width - 4, canvas.height - 2).say("No point yet", "Each load that you try adds one.")
        return
    for room, x_axis in charts:
        _draw_curve(room, scene, x_axis)
    canvas.footnote(leading(canvas.width - 6, _legend(scene, snapshot.curve)))


def charts_in(canvas: Canvas, scene: Scene) -> list[tuple[Canvas, "XAxis"]]:
    """Draws the frame. Users pay for throughput in TTFT and in speed, so each has a chart where there is room."""
    if canvas.width >= _BOTH_FROM_WIDTH:
        inside = canvas.framed(*heading("Trade-off", "accent-strong", "total tok/s against TTFT and each user's speed"))
        half = inside.width // 2
        return [(inside.part(width=half - 1), _BY_TTFT), (inside.part(half), _BY_SPEED)]
    shown, other = (_BY_SPEED, _BY_TTFT) if scene.choices.speed_axis else (_BY_TTFT, _BY_SPEED)
    inside = canvas.framed(*heading("Trade-off", "accent-strong", "tok/s"), corner=hint("a", f"by {other.title}"))
    return [(inside, shown)]


def _draw_curve(inside: Canvas, scene: Scene, x_axis: "XAxis") -> None:
    snapshot = scene.snapshot

    def placed(curve: list[CurvePoint]) -> list[tuple[CurvePoint, float]]:
        places = [(point, x_axis.value_of(point)) for point in curve]
        return [(point, x) for point, x in places if x]

    points = placed(snapshot.curve)
    baseline = placed(snapshot.baseline_curve)
    if not points + baseline:
        return
    ahead = placed(_ahead(scene))
    top = round_up(max(point.output_tok_s for point, _ in points + baseline + ahead) * HEADROOM)
    chart = Chart.on(inside, ["0", brief(top / 2), brief(top)])
    across = [x for _, x in points + baseline + ahead]
    share = x_axis.draw(chart, across)

    def at(point: CurvePoint, x: float) -> Place:
        return share(x), point.output_tok_s / top

    chart.dotted([at(*each) for each in ahead], "muted")
    chart.line([at(*each) for each in baseline], "faint")
    chart.line([at(*each) for each in points if each[0].comparable], "accent")
    # One to a cell, so that a hidden point's label never stands beside another's mark.
    marks = {chart.cell(at(point, x)): (point, BASELINE_MARKER) for point, x in baseline}
    marks |= {chart.cell(at(point, x)): (point, LIMIT_MARKER) for point, x in ahead if point.slo_met}
    in_order = sorted(points, key=lambda each: (each[0].current, each[0].comparable))
    marks |= {chart.cell(at(point, x)): (point, _marker(point)) for point, x in in_order}
    taken = marks.keys() | x_axis.write_unit(chart.plot)
    for cell, (point, marker) in reversed(marks.items()):
        chart.plot.write(*cell, [marker])
        _label(chart.plot, cell, point, marker, taken)


def _ahead(scene: Scene) -> list[CurvePoint]:
    """The forecast from the dial on. Only the predicted limit has `slo_met`."""
    forecast = scene.snapshot.forecast
    level = scene.level
    if forecast is None or level is None:
        return []
    expected = [point for point in forecast.points if point.load >= level.setting.load]
    expected += filter(None, [forecast.limit])
    return [
        CurvePoint(
            label=load_label(level.setting.at_load(point.load)),
            level=-1,
            output_tok_s=point.output_tok_s,
            per_user_tok_s=point.per_user_tok_s,
            ttft_p95_ms=point.ttft_p95_ms,
            slo_met=point is forecast.limit or None,
            current=False,
            comparable=True,
            knee=False,
        )
        for point in sorted(expected, key=attrgetter("load"))
    ]


def _speed_axis(chart: Chart, speeds: list[float]) -> Callable[[float], float]:
    """It need not start at zero, but is never so narrow that noise looks like a trade-off."""
    least = min(min(speeds) / HEADROOM, max(speeds) * (1 - LEAST_SPAN))
    most = max(speeds) * HEADROOM
    least_step = (most - least) / min(max(chart.plot.width // 9, 2), 6)
    decade = 10.0 ** math.floor(math.log10(least_step))
    step = next(size * decade for size in (1, 2, 5, 10) if size * decade >= least_step)
    first = math.floor(least / step)
    last = math.ceil(most / step)
    for tick in range(first, last + 1):
        chart.label_below((tick - first) / (last - first), brief(tick * step))
    return lambda speed: (speed / step - first) / (last - first)


def _ttft_axis(chart: Chart, waits_ms: list[float]) -> Callable[[float], float]:
    axis = LogAxis.around(min(waits_ms) / HEADROOM, max(waits_ms) * HEADROOM, chart.plot.width)
    axis.draw(chart.below, brief_ms)
    return axis.share


class XAxis(NamedTuple):
    title: str
    unit: Text
    value_of: Callable[[CurvePoint], float | None]
    draw: Callable[[Chart, list[float]], Callable[[float], float]]  # returns where a value lies, from 0 to 1
    rises: bool  # with the load

    def write_unit(self, plot: Canvas) -> set[tuple[int, int]]:
        """In the lower corner that the curve leaves free. Returns the cells that it took."""
        width = len(self.unit.text)
        x = max(plot.width - width, 0) if self.rises else 0
        plot.write(x, plot.height - 1, [self.unit])
        return {(column, plot.height - 1) for column in range(x, x + width)}


_BY_SPEED = XAxis("speed", Text("tok/s per user →", "decode"), attrgetter("per_user_tok_s"), _speed_axis, rises=False)
_BY_TTFT = XAxis("TTFT", Text("TTFT p95 →", "prefill"), attrgetter("ttft_p95_ms"), _ttft_axis, rises=True)


def _marker(point: CurvePoint) -> Text:
    if point.slo_met is False:
        return Text("✗", "bad" if point.comparable else "faint")
    if point.current:
        return Text("◆", "strong")
    if point.comparable:
        return Text("●", "accent")
    return Text("○", "faint")


def _label(plot: Canvas, cell: tuple[int, int], point: CurvePoint, marker: Text, taken: set[tuple[int, int]]) -> None:
    """Beside its point, off the line if it can be, and never over another point or label."""
    label = plain(point.label, 12)
    # The current point's unit also says what the others' numbers count.
    text = (with_unit(label) if point.current else label) + " knee" * point.knee
    ink = "strong" if point.current else "text"
    if marker == LIMIT_MARKER:
        text = f"limit ~{label}"
        ink = "muted"
    if marker == BASELINE_MARKER:
        text = f"({label})"
    if marker == BASELINE_MARKER or not point.comparable:
        ink = "faint"
    x, y = cell
    right = x + 2
    left = x - len(text) - 1
    places = [(right, y), (left, y), (x, y - 1), (x - len(text) + 1, y + 1), (x - len(text) + 1, y - 1), (x, y + 1)]
    free = [
        (column, row)
        for column, row in places
        if 0 <= column <= plot.width - len(text)
        and 0 <= row < plot.height
        and taken.isdisjoint((each, row) for each in range(column - 1, column + len(text) + 1))
    ]
    if free:
        column, row = next((place for place in free if plot.is_blank(*place, len(text))), free[0])
        plot.put(column, row, text, ink)
        taken.update((each, row) for each in range(column, column + len(text)))


def _legend(scene: Scene, points: list[CurvePoint]) -> list[Line]:
    entries = []
    forecast = scene.snapshot.forecast
    if forecast and forecast.points:
        entries.append(swatch("··", "muted", "PREDICTED"))
    elif forecast and forecast.missing:
        entries.append([Text(f"no forecast: {forecast.missing}", "muted")])
    if scene.snapshot.baseline_name:
        entries.append(swatch("+", "muted", plain(scene.snapshot.baseline_name, 24)))
    if any(point.slo_met is False for point in points):
        entries.append(swatch("✗", "bad", "misses SLO"))
    if any(point.knee for point in points):
        entries.append([Text("knee: more load adds little", "muted")])
    if len(points) == 1 and scene.live:
        entries.append([Text("change the load to draw a curve", "muted")])
    if not all(point.comparable for point in points):
        entries.append(swatch("○", "faint", "other settings"))
    return entries
