"""What the whole server delivers, over time."""

import numpy as np

from phasescope.analysis.figures.catalog import INPUT_THROUGHPUT, THROUGHPUT
from phasescope.analysis.live.sentences import cached_note
from phasescope.display import DASH
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Text, joined, width_of
from phasescope.tui.panels import timechart
from phasescope.tui.scene import Scene
from phasescope.tui.wording import swatch, was

SMOOTHING_S = 10
BURSTY_SWING = 0.2  # where one second differs from the next by this share of the mean, their line is a comb


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    output = DASH
    prompts = DASH
    if snapshot.current:
        output = THROUGHPUT.text_of(snapshot.current.figures)
        prompts = INPUT_THROUGHPUT.text_of(snapshot.current.figures)
        prompts += cached_note(snapshot.current.figures, scene.metrics)
    name = [Text("Throughput", "accent-strong")]
    figure = [Text(output, "strong")]
    title = joined([name, figure], " · ")
    inside = canvas.framed(joined([title, was(scene, THROUGHPUT)], " "), title, figure)
    tokens = snapshot.timeline.output_tokens
    if not tokens.any():
        inside.say("No tokens yet", "This will show the output of all streams together, second by second.")
        return
    series = [timechart.by_second(tokens, "accent", timechart.AREA)]
    notes = [[Text("prompts ", "muted"), Text(prompts, "prefill")]]
    if _is_bursty(scene):
        sums = np.convolve(tokens, np.ones(SMOOTHING_S))[: len(tokens)]
        means = sums / np.minimum(np.arange(1, len(tokens) + 1), SMOOTHING_S)
        series = [timechart.by_second(means, "accent", timechart.AREA)]
        notes.insert(0, [Text(f"{SMOOTHING_S} s mean", "muted")])
    if any(mark.kind == "long_prompt" for mark in snapshot.timeline.marks):
        notes.insert(0, swatch("▲", "prefill", "long prompt"))
    timechart.draw(inside, scene, series)
    while len(notes) > 1 and width_of(joined(notes)) + 6 > canvas.width:
        del notes[0]
    canvas.footnote(joined(notes))


def _is_bursty(scene: Scene) -> bool:
    """As on a slow server, where one prefill silences whole seconds."""
    tokens = scene.snapshot.timeline.output_tokens[int(timechart.window_s(scene)[0]) :]
    return len(tokens) >= 2 * SMOOTHING_S and bool(np.abs(np.diff(tokens)).sum() > BURSTY_SWING * tokens.sum())
