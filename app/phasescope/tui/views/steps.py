"""The server's latest steps, one to a column, and what a step costs."""

from collections.abc import Callable

import numpy as np
from textual.app import ComposeResult

from phasescope.analysis.live import sentences
from phasescope.display import counted, milliseconds
from phasescope.steps.sample import Singles, StepSample
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, brief, brief_ms, round_up
from phasescope.tui.draw.histogram import draw_bars
from phasescope.tui.draw.text import Line, Text, wrapped
from phasescope.tui.pane import Pane
from phasescope.tui.panels import server_time
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading

_AXIS_WIDTH = GUTTER + 1
_WORDS_FROM_HEIGHT = 14
_TOTALS_FROM_HEIGHT = 24


def compose() -> ComposeResult:
    yield Pane(server_time.draw, classes="server-time")
    yield Pane(draw, period_s=1)


def draw(canvas: Canvas, scene: Scene) -> None:
    titles = heading("Steps", "strong", "one to a column, read from when tokens arrive")
    level = scene.level
    if level is None or not level.tokens.output:
        canvas.framed(*titles).say("No steps yet", "In each step, the server gives every running request a token.")
        return
    sample = scene.snapshot.level_views[-1].steps
    if level.steps is None or sample is None or not len(sample.end_s):
        canvas.framed(*titles).say(sentences.NO_STEPS, sentences.NO_STEPS_REASON)
        return
    words: list[Line] = []
    if canvas.height >= _WORDS_FROM_HEIGHT:
        words = wrapped([Text(sentences.costs_text(level.steps.costs))], canvas.width - 2)
    if canvas.height >= _TOTALS_FROM_HEIGHT:
        words += wrapped([Text(sentences.steps_text(level.steps), "muted")], canvas.width - 2)
    frame = canvas.part(height=canvas.height - len(words))
    canvas.part(1, frame.height).write_lines(words)
    columns = max(canvas.width - 4 - _AXIS_WIDTH, 1)
    shown = StepSample._make(column[-columns:] for column in sample)
    span = f"the last {counted(len(shown.end_s), 'step')} took {milliseconds(float(shown.duration_ms.sum()))}"
    _draw_charts(frame.framed(*titles), shown)
    frame.footnote([Text(span, "muted")])


def _draw_charts(canvas: Canvas, steps: StepSample) -> None:
    rows = max(canvas.height // 5, min(canvas.height // 3, 3))
    time_rows = canvas.height - 2 * rows
    inks = ["prefill" if tokens else "decode" for tokens in steps.prompt_tokens]
    _draw_chart(canvas.part(height=time_rows), "Time of the step", steps.duration_ms, inks, brief_ms)
    batch = canvas.part(0, time_rows, height=rows)
    _draw_chart(batch, "Batch: streams that got a token", steps.batch, ["accent-fill"] * len(inks), brief)
    prompts = canvas.part(0, time_rows + rows, height=rows)
    _draw_chart(prompts, "Prompt tokens computed, estimated", steps.prompt_tokens, inks, brief)


def _draw_chart(canvas: Canvas, title: str, values: Singles, inks: list[str], label: Callable[[float], str]) -> None:
    canvas.put(_AXIS_WIDTH, 0, title, "muted")
    plot = canvas.part(_AXIS_WIDTH, 1)
    top = round_up(float(values.max()))
    for y in range(1, canvas.height):
        canvas.put(_AXIS_WIDTH - 1, y, "│", "border")
    if values.any():
        canvas.put(0, 1, label(top).rjust(_AXIS_WIDTH - 1), "muted")
        canvas.put(_AXIS_WIDTH - 1, 1, "┤", "border")
    eighths = np.ceil(values / top * plot.height * 8).astype(int).tolist()
    for x, (height, ink) in enumerate(zip(eighths, inks, strict=True)):
        draw_bars(plot, [height], ink, start=x)
