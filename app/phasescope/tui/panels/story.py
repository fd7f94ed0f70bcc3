"""What the last move did."""

from phasescope.analysis.figures.slo import missed_text
from phasescope.display import change_text, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, first_fit, joined, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment

IN_FULL_FROM_WIDTH = 130


def draw(canvas: Canvas, scene: Scene) -> None:
    right = joined([_forecast(scene, canvas.width), _slo(scene)])
    story = _story(scene.snapshot.story, canvas.width - width_of(right) - 2)
    canvas.write(0, 0, apart(story, right, canvas.width))


def _forecast(scene: Scene, width: int) -> Line:
    """How close it was at this level; before the first move, the limit that it predicts."""
    error = scene.snapshot.forecast_error
    forecast = scene.snapshot.forecast
    if error is None:
        if forecast and forecast.limit:
            return [Text(f"PREDICTED limit {forecast.setting.at_load(forecast.limit.load).label()}", "muted")]
        return []
    if width < IN_FULL_FROM_WIDTH:
        return [Text(f"forecast {change_text(error.throughput)} tok/s", "muted")]
    text = f"forecast was off by {change_text(error.throughput)} in throughput"
    if error.ttft is not None:
        text += f", {change_text(error.ttft)} in TTFT"
    return [Text(text, "muted")]


def _slo(scene: Scene) -> Line:
    current = scene.snapshot.current
    slo = current.figures.slo if current else None
    if slo is None:
        return []
    return [Text("SLO ", "muted"), *attainment(slo), Text(f" {missed_text(slo)}".rstrip(), "bad")]


def _story(sentence: str, width: int) -> Line:
    """Its last clauses give way whole."""
    clauses = plain(sentence).split(", ")
    return first_fit(width, *([Text(", ".join(clauses[:kept]))] for kept in range(len(clauses), 0, -1)))
