"""Why answers start and stream as they do, and what to try."""

from phasescope.analysis.diagnosis.verdicts import Diagnosis, Verdict
from phasescope.display import plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, width_of, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import cause, hint, remedies, split_bar, split_legend


def draw_start(canvas: Canvas, scene: Scene) -> None:
    if scene.level is None:
        canvas.framed([Text("Start", "prefill-strong")]).say("No verdict yet", "It will name what the wait is made of.")
        return
    diagnosis = scene.level.diagnosis
    _draw(canvas, start_title(diagnosis), diagnosis.start, split_lines(diagnosis, canvas.width - 4))


def draw_stream(canvas: Canvas, scene: Scene) -> None:
    if scene.level is None:
        canvas.framed([Text("Stream", "decode-strong")]).say(
            "No verdict yet", "It will name what sets the speed of decode."
        )
        return
    _draw(canvas, stream_title(scene.level.diagnosis), scene.level.diagnosis.stream, [])


def start_title(diagnosis: Diagnosis) -> Line:
    return [Text("Start: ", "prefill-strong"), cause(diagnosis.start, "strong")]


def stream_title(diagnosis: Diagnosis) -> Line:
    return [Text("Stream: ", "decode-strong"), cause(diagnosis.stream, "strong")]


def split_lines(diagnosis: Diagnosis, width: int) -> list[Line]:
    if diagnosis.ttft_split is None:
        return []
    legend = split_legend(diagnosis.ttft_split)
    return [split_bar(diagnosis.ttft_split, width), *([legend] if width_of(legend) <= width else [])]


def _draw(canvas: Canvas, title: Line, verdict: Verdict, above: list[Line]) -> None:
    inside = canvas.framed(title)
    room = max(inside.height - len(above), 1)
    lines = [*above, *wrapped([Text(plain(verdict.evidence, 800))], inside.width, most=room)]
    for paragraph in remedies(verdict, inside.width):
        if len(lines) + len(paragraph) > inside.height:
            canvas.footnote(hint("3", "more to try"))
            break
        lines += paragraph
    inside.write_lines(lines)
