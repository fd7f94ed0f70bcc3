"""Throughput and the server's own metrics over time, all on one axis, with the dial's moves marked."""

from itertools import product

import numpy as np

from phasescope.analysis.figures.catalog import INPUT_THROUGHPUT, THROUGHPUT
from phasescope.analysis.figures.summary import ReplicaChange
from phasescope.analysis.fold.per_second import SECOND_US, Floats
from phasescope.analysis.sentences import cached_note, config_text
from phasescope.display import DASH, clock, number, percent, plain
from phasescope.report.charts import Axis, Series, by_second, upright_axis
from phasescope.report.signals import acceptance_text
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import DOTS_ACROSS, GUTTER, Chart, draw_axis
from phasescope.tui.draw.text import Line, Text, apart, first_fit, joined, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import labelled, swatch, was, with_unit

SPANS_S = (30, 45, 60, 90, 120, 180, 300, 450, 600)
SMOOTHING_S = 10
BURSTY_SWING = 0.2  # where one second differs from the next by this share of the mean, their line is a comb
STALE_S = 3  # the metrics are read once a second
# By the ink of the line above each. The queue is stacked on the batch.
_FILLS = {"accent": Text("⣿", "accent-fill"), "decode": Text("⣿", "decode-fill"), "prefill": Text("░", "queue")}


def draw_throughput(canvas: Canvas, scene: Scene) -> None:
    output = prompts = DASH
    if scene.figures:
        output = THROUGHPUT.text_of(scene.figures)
        prompts = INPUT_THROUGHPUT.text_of(scene.figures) + cached_note(scene.figures, scene.metrics)
    figure = [Text(output, "strong")]
    title = joined([[Text("Throughput", "accent-strong")], figure], " · ")
    inside = canvas.bordered(joined([title, was(scene, THROUGHPUT)], " "), title, figure)
    timeline = scene.snapshot.timeline
    tokens = timeline.output_tokens
    if not tokens.any():
        inside.say("No tokens yet", "This will show the output of all streams together, second by second.")
        return
    notes = []
    if any(mark.kind == "long_prompt" for mark in timeline.marks):
        notes.append(swatch("▲", "prefill", "long prompt"))
    if _is_bursty(tokens[int(_time_axis(canvas, scene).low) :]):
        sums = np.convolve(tokens, np.ones(SMOOTHING_S))[: len(tokens)]
        tokens = sums / np.minimum(np.arange(1, len(tokens) + 1), SMOOTHING_S)
        notes.append([Text(f"{SMOOTHING_S} s mean", "muted")])
    notes.append(labelled("prompts", prompts, "prefill"))
    _draw(inside, scene, by_second(tokens, "accent"))
    canvas.footnote(*(joined(notes[first:]) for first in range(len(notes))))


def _is_bursty(tokens: Floats) -> bool:
    """As on a slow server, where one prefill silences whole seconds."""
    return len(tokens) >= 2 * SMOOTHING_S and bool(np.abs(np.diff(tokens)).sum() > BURSTY_SWING * tokens.sum())


def draw_reading(canvas: Canvas, scene: Scene) -> None:
    """The server's settings, and its latest metrics."""
    snapshot = scene.snapshot
    reported = config_text(snapshot.config)
    settings = Text(reported) if reported else Text("not reported", "muted")
    lines = wrapped([settings], canvas.width, label=[Text("Settings ", "muted")], most=3)
    if scene.level and scene.level.speculation:
        lines[2:] = [labelled("Drafts  ", acceptance_text(scene.level.speculation))]
    canvas.part(0, 1).write_lines(lines)
    if not snapshot.server:
        lack = "No metrics from the server."
        advice = f"{lack} Name its Prometheus page with --metrics URL."
        canvas.write(0, 0, first_fit(canvas.width, [Text(advice, "muted")], [Text(lack, "muted")]))
        return
    age_s = max(snapshot.now_s - snapshot.server[-1].at_us / SECOND_US, 0)
    age = Text(f"read {age_s:.0f} s ago", "muted")
    if age_s > STALE_S:
        age = Text(f"! last {age.text}", "warning")
    figures = scene.level.server if scene.level else None
    facts = [[Text(plain(snapshot.info.server or "server"), "strong")]]
    if figures and figures.preemptions is not None:
        ink = "bad" if figures.preemptions else "text"
        facts.append(labelled("preemptions in this level", f"{figures.preemptions:,}", ink))
    if figures and figures.cache_hit_share is not None:
        facts.append(labelled("prefix cache hits", percent(figures.cache_hit_share)))
    canvas.write(0, 0, apart(joined(facts, " · "), [age], canvas.width))


def draw_requests(canvas: Canvas, scene: Scene) -> None:
    others = scene.metrics and scene.metrics.other_requests
    gloss = f"{number(others)} are other people's" if others else "by the server's metrics"
    inside = canvas.framed("Requests", "strong", gloss)
    running = Series(*scene.snapshot.server_series("running"), "decode", "running")
    queued = Series(*scene.snapshot.server_series("waiting"), "prefill", "queued")
    if len(running.values) and len(queued.values):
        canvas.footnote(_draw_stacked(inside, scene, running, queued))
    else:
        inside.say("Not reported", "vLLM, SGLang, TGI, TensorRT-LLM and llama.cpp with --metrics report them.")


def draw_in_flight(canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed("Requests", "strong", "as the client sees them")
    timeline = scene.snapshot.timeline
    streaming = by_second(timeline.streaming, "decode", "streaming")
    if timeline.in_flight.any():
        canvas.footnote(_draw_stacked(inside, scene, streaming, by_second(timeline.waiting, "prefill", "waiting")))
    else:
        inside.say("None sent yet")


def _draw_stacked(canvas: Canvas, scene: Scene, served: Series, waiting: Series) -> Line:
    """Returns the legend, with the latest values."""
    together = waiting.values + np.interp(waiting.at_s, served.at_s, served.values)
    _draw(canvas, scene, waiting._replace(values=together), served)
    swatches = (("⣿", "decode", served), ("░", "queue", waiting))
    return joined(swatch(glyph, ink, f"{each.values[-1]:,.0f} {each.name}") for glyph, ink, each in swatches)


def draw_cache(canvas: Canvas, scene: Scene) -> None:
    usage = Series(*scene.snapshot.server_series("kv_usage"), "accent")
    if not len(usage.values):
        canvas.framed("KV cache").say("Not reported", "When it is full, the server preempts requests to make room.")
        return
    inside = canvas.framed("KV cache", "strong", f"{percent(usage.values[-1])} full now")
    _draw(inside, scene, usage, y=upright_axis(1, percent))
    if total := scene.snapshot.preemptions():
        canvas.footnote([Text(f"preemptions in this run: {total:,.0f}", "bad")])


def _time_axis(canvas: Canvas, scene: Scene) -> Axis:
    """It widens in steps as the run goes on, and then slides."""
    now_s = int(scene.snapshot.now_s)
    span_s = next((span for span in SPANS_S if span >= now_s), SPANS_S[-1])
    end_s = max(now_s, span_s)
    return Axis(end_s - span_s, end_s, [end_s], clock, canvas.width - GUTTER)


def _draw(canvas: Canvas, scene: Scene, *series: Series, y: Axis | None = None) -> None:
    time = _time_axis(canvas, scene)
    lines = {each.ink: each.points(time, canvas.width * DOTS_ACROSS) for each in series}
    most = max((value for points in lines.values() for _, value in points), default=0)
    chart = Chart(canvas, time, y or upright_axis(most))
    for ink, points in lines.items():
        chart.line(points, ink, fill=_FILLS[ink])
    # The newest first, so that it is the older label that gives way.
    for mark in reversed(scene.snapshot.timeline.marks):
        if mark.at_s < time.low:
            break
        x, _ = chart.cell((mark.at_s, 0))
        if mark.kind == "long_prompt":
            chart.below.put_first([(x, 0, "▲")], "prefill")
            continue
        if x:
            chart.plot.rule(x, "border")
        label = plain(mark.label, 12)
        wordings = (with_unit(plain(mark.label, 20)), label, "")
        chart.below.put_first(((x, 0, f"▏{text}") for text in wordings), "text")
    draw_axis(chart.below, time)
    _draw_changes(chart, [change for change in scene.snapshot.replica_changes if change.at_s >= time.low])


def _draw_changes(chart: Chart, changes: list[ReplicaChange]) -> None:
    """Of replicas. They are drawn over the line's fill, and the newest gets its label first."""
    plot = chart.plot
    columns = [chart.cell((change.at_s, 0))[0] for change in changes]
    for x, y in product(set(columns), range(plot.height)):
        plot.put(x, y, "┊", "warning")
    free_to = plot.width
    for change, x in zip(reversed(changes), reversed(columns), strict=True):
        start = min(x + 1, plot.width - len(change.kind))
        if start + len(change.kind) <= free_to:
            plot.put(start, plot.height - 1, change.kind, "warning")
        free_to = min(free_to, start - 1)
