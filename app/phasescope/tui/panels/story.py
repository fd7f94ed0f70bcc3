"""What the last move did, and the verdicts where their panels have no room."""

from phasescope.analysis.diagnosis.verdicts import Diagnosis
from phasescope.analysis.figures.slo import missed_text
from phasescope.display import percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, first_fit, joined, width_of
from phasescope.tui.panels.verdicts import start_title, stream_title
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment, hint


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    width = canvas.width
    slo = _slo(scene)
    if canvas.height == 1 or scene.level is None:
        canvas.write(0, 0, apart(_story(snapshot.story, width - width_of(slo) - 2), slo, width))
        return
    story = _story(snapshot.story, width)
    diagnosis = scene.level.diagnosis
    explained = [
        [*start_title(diagnosis), Text(f" · {plain(diagnosis.start.evidence)}", "muted")],
        [*stream_title(diagnosis), Text(f" · {plain(diagnosis.stream.evidence)}", "muted")],
    ]
    if canvas.height > 2 and all(width_of(line) <= width for line in (*explained, joined([story, slo]))):
        canvas.write_lines([apart(story, slo, width), *explained])
    else:
        canvas.write_lines([story, apart(_in_brief(diagnosis, width - width_of(slo) - 2), slo, width)])


def _slo(scene: Scene) -> Line:
    current = scene.snapshot.current
    slo = current.figures.slo if current else None
    if slo is None:
        return []
    return [Text("SLO ", "muted"), *attainment(slo), Text(f" {missed_text(slo)}".rstrip(), "bad")]


def _story(sentence: str, width: int) -> Line:
    """Its last clauses give way whole."""
    clauses = plain(sentence).split(", ")
    return first_fit(width, *([Text(", ".join(clauses[:kept]), "strong")] for kept in range(len(clauses), 0, -1)))


def _in_brief(diagnosis: Diagnosis, width: int) -> Line:
    start = start_title(diagnosis)
    stream = stream_title(diagnosis)
    parts_ms = diagnosis.ttft_split.parts_ms() if diagnosis.ttft_split else {}
    share = []
    if parts_ms.get(diagnosis.start.cause):
        share = [Text(f", {percent(parts_ms[diagnosis.start.cause] / sum(parts_ms.values()))} of the wait", "muted")]
    return first_fit(
        width,
        joined([start + share, stream, hint("3", "says why")], "   "),
        joined([start + share, stream], "   "),
        joined([start, stream]),
    )
