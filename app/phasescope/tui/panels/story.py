"""What the last move did."""

from phasescope.display import change_text, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, in_whole_clauses, joined, leading, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment


def draw(canvas: Canvas, scene: Scene) -> None:
    slo = _slo(scene)
    room = canvas.width - width_of(slo) - 2
    move, colon, effects = plain(scene.snapshot.story).partition(": ")
    story = joined(in_whole_clauses([Text(effects)], room - len(move + colon), rows=1))
    if story:  # a move without its effect says nothing
        story.insert(0, Text(move + colon))
    forecast = leading(room - width_of(story) - 3, _forecast(scene), "")
    canvas.write(0, 0, apart(story, joined([forecast, slo], " · "), canvas.width))


def _forecast(scene: Scene) -> list[Line]:
    """How close it was at this level; before the first move, the limit that it predicts."""
    error = scene.snapshot.forecast_error
    forecast = scene.snapshot.forecast
    clauses = []
    if error:
        clauses.append(f"The forecast was {_off_by(error.throughput)} in throughput")
        if error.ttft is not None:
            clauses.append(f", {_off_by(error.ttft)} in TTFT")
    elif forecast and forecast.limit:
        clauses.append(f"PREDICTED: the SLO holds up to {forecast.setting.at_load(forecast.limit.load).label()}")
    return [[Text(clause, "muted")] for clause in clauses]


def _off_by(error: float) -> str:
    size = change_text(error).lstrip("+-")
    if size == "0%":
        return "right"
    return f"{size} too {'high' if error > 0 else 'low'}"


def _slo(scene: Scene) -> Line:
    slo = scene.figures.slo if scene.figures else None
    if slo is None or slo.met is None:
        return []
    return [Text("in SLO ", "muted"), *attainment(slo)]
