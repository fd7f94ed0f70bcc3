"""What the last move did."""

from phasescope.analysis.figures.slo import missed_text
from phasescope.display import plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, first_fit, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment


def draw(canvas: Canvas, scene: Scene) -> None:
    slo = _slo(scene)
    story = _story(scene.snapshot.story, canvas.width - width_of(slo) - 2)
    canvas.write(0, 0, apart(story, slo, canvas.width))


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
