"""Where the server's time goes, its latest steps, and what a step costs."""

import numpy as np

from phasescope.analysis import sentences
from phasescope.analysis.figures.summary import Level
from phasescope.display import counted, milliseconds
from phasescope.report.charts import Label, brief, brief_ms, upright_axis
from phasescope.report.fleet import pools_of
from phasescope.steps.sample import Singles, StepSample
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, draw_bars, draw_upright
from phasescope.tui.draw.text import Line, Text, first_fit, joined, stacked, width_of, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import labelled

_AXIS_WIDTH = GUTTER + 1
_WORDS_FROM_HEIGHT = 14
_TOTALS_FROM_HEIGHT = 24
_FRAMED_FROM_HEIGHT = 3
_NARROWEST_BAR = 12
_GLYPHS = {
    "prefill": Text("█", "prefill"),
    "decode": Text("▄", "decode"),
    "paused": Text("▒", "bad"),
    "idle": Text("░", "faint"),
}


def draw_server_time(canvas: Canvas, scene: Scene) -> None:
    divided = scene.fleet and pools_of(scene.fleet)  # then the steps are those of the workers that stream
    if canvas.height >= _FRAMED_FROM_HEIGHT:
        inside = canvas.framed(f"Where the {'decode pool' if divided else 'server'}'s time goes", "accent-strong")
        inside.write(0, 0, _time_bar(scene.level, inside.width))
        return
    label = [Text(" Decode pool " if divided else " Server time ", "accent-strong")]
    canvas.write(0, 0, [*label, *_time_bar(scene.level, canvas.width - width_of(label) - 1)])


def _time_bar(level: Level | None, width: int) -> Line:
    if level is None or not level.tokens.output:
        return [Text("No steps yet", "muted")]
    if level.steps is None:
        wordy = f"{sentences.NO_STEPS}: there are too few yet, or unnamed replicas or a buffer on the path hide them."
        terse = f"{sentences.NO_STEPS}: too few yet, unnamed replicas, or a buffer."
        return first_fit(width, [Text(wordy, "muted")], [Text(terse, "muted")])
    shares = sentences.time_shares(level.steps.server_time)
    # Padded, so that the bar keeps its length as the figures change.
    entries = [[_GLYPHS[name], *labelled(f" {name}", f"{share:<3.0%}", "strong")] for name, share in shares.items()]
    legend = joined(entries, " ")
    if width - width_of(legend) - 2 < _NARROWEST_BAR:
        legend = joined(entries[:2], " ")
    bar = stacked([(_GLYPHS[name], share) for name, share in shares.items()], max(width - width_of(legend) - 2, 0))
    return [*bar, Text("  "), *legend]


def draw(canvas: Canvas, scene: Scene) -> None:
    level = scene.level
    steps = level.steps if level else None
    words: list[Line] = []
    if steps and canvas.height >= _WORDS_FROM_HEIGHT:
        words = wrapped([Text(sentences.costs_text(steps.costs))], canvas.width - 2)
    if steps and canvas.height >= _TOTALS_FROM_HEIGHT:
        words += wrapped([Text(sentences.steps_text(steps), "muted")], canvas.width - 2)
    frame = canvas.part(height=canvas.height - len(words))
    canvas.part(1, frame.height).write_lines(words)
    gloss = "of a typical replica, one to a column" if scene.fleet else "one to a column, read from when tokens arrive"
    inside = frame.framed("Steps", "strong", gloss)
    if level is None or not level.tokens.output:
        inside.say("No steps yet", "In each step, the server gives every running request a token.")
        return
    sample = scene.snapshot.level_views[-1].steps
    if sample is None or not len(sample.end_s):
        inside.say(sentences.NO_STEPS, sentences.NO_STEPS_REASON)
        return
    shown = draw_charts(inside, sample)
    span = f"the last {counted(len(shown.end_s), 'step')} took {milliseconds(float(shown.duration_ms.sum()))}"
    frame.footnote([Text(span, "muted")])


def draw_charts(canvas: Canvas, sample: StepSample) -> StepSample:
    """Returns the latest steps, for which there was room."""
    steps = StepSample._make(column[-max(canvas.width - _AXIS_WIDTH, 1) :] for column in sample)
    rows = max(canvas.height // 5, min(canvas.height // 3, 3))
    time_rows = canvas.height - 2 * rows
    inks = ["prefill" if tokens else "decode" for tokens in steps.prompt_tokens]
    _draw_chart(canvas.part(height=time_rows), "Time of the step", steps.duration_ms, inks, brief_ms)
    batch = canvas.part(0, time_rows, height=rows)
    _draw_chart(batch, "Batch: streams that got a token", steps.batch, ["accent-fill"] * len(inks), brief)
    prompts = canvas.part(0, time_rows + rows, height=rows)
    _draw_chart(prompts, "Prompt tokens computed, estimated", steps.prompt_tokens, inks, brief)
    return steps


def _draw_chart(canvas: Canvas, title: str, values: Singles, inks: list[str], label: Label) -> None:
    canvas.put(_AXIS_WIDTH, 0, title, "muted")
    top = upright_axis(float(values.max())).high
    draw_upright(canvas.part(0, 1, _AXIS_WIDTH), {0: label(top)} if values.any() else {})
    plot = canvas.part(_AXIS_WIDTH, 1)
    draw_bars(plot, np.ceil(values / top * plot.height * 8).astype(int).tolist(), inks)
