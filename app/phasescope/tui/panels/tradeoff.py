"""The whole server's throughput against what each user gets, a point for each load."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from phasescope.analysis.figures.labels import load_label
from phasescope.analysis.live.curve import CurvePoint
from phasescope.display import plain
from phasescope.report.charts import (
    BY_ENERGY,
    BY_SPEED,
    BY_TTFT,
    HEADROOM,
    GridCell,
    LabelRoom,
    Place,
    TradeOff,
    upright_axis,
)
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, Chart, draw_axis
from phasescope.tui.draw.text import Line, Text
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint, swatch, with_unit

BASELINE_MARKER = Text("+", "muted")
LIMIT_MARKER = Text("◇", "muted")
_BOTH_FROM_WIDTH = 70


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    charts = charts_in(canvas, scene)
    if not snapshot.curve + snapshot.baseline_curve:
        how = "Your traffic will add one." if snapshot.info.profile.is_capture else "Each load that you try adds one."
        canvas.inside.say("No point yet", how)
        return
    for room, kind in charts:
        _draw_curve(room, scene, kind)
    canvas.legend(_legend(scene, snapshot.curve))


def charts_in(canvas: Canvas, scene: Scene) -> list[tuple[Canvas, TradeOff]]:
    """Draws the frame. Users pay for throughput in TTFT and in speed, so each has a chart where there is room."""
    wide = canvas.width >= _BOTH_FROM_WIDTH
    pages = [[BY_TTFT, BY_SPEED]] if wide else [[BY_TTFT], [BY_SPEED]]
    if any(level.gpu for level in scene.snapshot.levels):
        pages.append([BY_ENERGY])
    shown, following = (pages[(scene.choices.trade_off + ahead) % len(pages)] for ahead in (0, 1))
    gloss: str = shown[0].gain.unit
    if wide:
        gloss = "total tok/s against TTFT and" if len(shown) > 1 else "tokens for each joule against"
        gloss += " each user's speed"
    inside = canvas.framed("Trade-off", "accent-strong", gloss)
    if following is not shown:
        canvas.corner(hint("a", following[0].title if wide else f"by {following[0].title}"))
    if len(shown) == 1:
        return [(inside, shown[0])]
    half = inside.width // 2
    return [(inside.part(width=half - 1), BY_TTFT), (inside.part(half), BY_SPEED)]


def chart_around(room: Canvas, kind: TradeOff, places: Sequence[Place]) -> Chart:
    across, up = zip(*places, strict=True)
    chart = Chart(room, kind.axis(across, room.width - GUTTER), upright_axis(max(up) * HEADROOM))
    draw_axis(chart.below, chart.x)
    return chart


def write_unit(plot: Canvas, kind: TradeOff) -> set[GridCell]:
    """In the lower corner that the curve leaves free. Returns the cells that it took."""
    text = f"{kind.unit} →"
    x = max(plot.width - len(text), 0) if kind is BY_TTFT else 0
    plot.write(x, plot.height - 1, [Text(text, kind.phase)])
    return {(column, plot.height - 1) for column in range(x, x + len(text))}


def _draw_curve(room: Canvas, scene: Scene, kind: TradeOff) -> None:
    points = kind.places(scene.snapshot.curve)
    baseline = kind.places(scene.snapshot.baseline_curve)
    if not (points or baseline):
        room.say("No point yet")
        return
    ahead = kind.places(_ahead(scene))
    chart = chart_around(room, kind, [*points.values(), *baseline.values(), *ahead.values()])
    chart.dotted(ahead.values(), "muted")
    chart.line(baseline.values(), "faint")
    chart.line((at for point, at in points.items() if point.comparable), "accent")
    # One to a cell, so that a hidden point's label never stands beside another's mark.
    marks = {chart.cell(at): (point, BASELINE_MARKER) for point, at in baseline.items()}
    marks |= {chart.cell(at): (point, LIMIT_MARKER) for point, at in ahead.items() if point.slo_met}
    in_order = sorted(points, key=attrgetter("current", "comparable"))
    marks |= {chart.cell(points[point]): (point, _marker(point)) for point in in_order}
    plot = chart.plot
    labels = LabelRoom(plot.width, plot.height, marks.keys() | write_unit(plot, kind))
    for cell, (point, marker) in reversed(marks.items()):
        plot.write(*cell, [marker])
        label = _label(point, marker)
        start = labels.claim(cell, len(label.text), plot.is_blank)
        if start:
            plot.write(*start, [label])


def _ahead(scene: Scene) -> Iterator[CurvePoint]:
    """The forecast from the dial on. Only the predicted limit has `slo_met`."""
    forecast = scene.snapshot.forecast
    level = scene.level
    if forecast is None or level is None:
        return
    expected = [point for point in forecast.points if point.load >= level.setting.load]
    for point in sorted(filter(None, [*expected, forecast.limit]), key=attrgetter("load")):
        label = load_label(level.setting.at_load(point.load))
        yield CurvePoint(
            label, -1, point.output_tok_s, point.per_user_tok_s, point.ttft_p95_ms, point is forecast.limit
        )


def _marker(point: CurvePoint) -> Text:
    if point.slo_met is False:
        return Text("✗", "bad" if point.comparable else "faint")
    if point.current:
        return Text("◆", "strong")
    if point.comparable:
        return Text("●", "accent")
    return Text("○", "faint")


def _label(point: CurvePoint, marker: Text) -> Text:
    label = plain(point.label, 12)
    if marker == LIMIT_MARKER:
        return Text(f"limit ~{label}", "muted")
    if marker == BASELINE_MARKER:
        return Text(f"({label})", "faint")
    knee = " (knee)" * point.knee
    if point.current:  # its unit also says what the others' numbers count
        return Text(with_unit(label) + knee, "strong")
    return Text(label + knee, "text" if point.comparable else "faint")


def _legend(scene: Scene, points: list[CurvePoint]) -> Iterator[Line]:
    forecast = scene.snapshot.forecast
    if forecast and forecast.points:
        yield swatch("··", "muted", "PREDICTED")
    elif forecast and forecast.missing:
        yield [Text(f"no forecast: {forecast.missing}", "muted")]
    if scene.snapshot.baseline_name:
        yield swatch("+", "muted", plain(scene.snapshot.baseline_name, 24))
    if any(point.slo_met is False for point in points):
        yield swatch("✗", "bad", "misses SLO")
    if any(point.knee for point in points):
        yield [Text("knee: more load adds little", "muted")]
    if len(points) == 1 and scene.live:
        yield [Text("change the load to draw a curve", "muted")]
    if not all(point.comparable for point in points):
        yield swatch("○", "faint", "other settings")
