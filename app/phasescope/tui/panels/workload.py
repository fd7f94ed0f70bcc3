"""What was really sent, and what a prompt's length costs."""

from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.live.snapshot import Shape
from phasescope.analysis.sentences import cached_note
from phasescope.display import percent, plain
from phasescope.profile.distributions import length_text, pause_text
from phasescope.report.charts import brief_ms, log_axis, spacious_log_axis
from phasescope.report.figure_tables import turns_table
from phasescope.report.wording import cache_text
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, Chart, draw_axis, draw_bars, heights, sparse_counts
from phasescope.tui.draw.text import Line, Text, TextColumn, joined, leading, table, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint, labelled, swatch, text_columns

LENGTH_RANGE = (10, 1000)  # the least that the axis covers


def draw_prompts(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed("Prompts", "prefill-strong", "tokens" + cached_note(workload.figures, scene.metrics))
    _draw_lengths(inside, scene, workload.input_tokens, workload.figures.input_length, "prefill")


def draw_answers(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed("Answers", "decode-strong", "tokens")
    _draw_lengths(inside, scene, workload.output_tokens, workload.figures.output_length, "decode")


def _draw_lengths(canvas: Canvas, scene: Scene, shape: Shape, spread: Spread | None, ink: str) -> None:
    if spread is None or not len(shape.values):
        canvas.say("Waiting for a request to end", "These are the real lengths, over the whole run.")
        return
    workload = scene.snapshot.workload
    axis = log_axis([*workload.input_tokens.ends, *workload.output_tokens.ends, *LENGTH_RANGE], canvas.width)
    figures = (
        labelled(name, f"{getattr(spread, name):,.0f}", "strong") for name in ("p50", "p95", "max", "mean", "min")
    )
    canvas.write(0, 0, leading(canvas.width, figures))
    margin = 2 if canvas.height >= 9 else 1
    plot = canvas.part(0, margin, height=canvas.height - 2 * margin)
    draw_bars(plot, heights(sparse_counts(axis, shape), plot.height), [ink] * axis.cells)
    draw_axis(canvas.part(0, max(canvas.height - margin, 1)), axis)


def draw_cost(canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed("TTFT by prompt length", "prefill-strong", "cached tokens included, over the whole run")
    bands = scene.snapshot.workload.ttft_by_length
    if not bands:
        inside.say("Waiting for the first token", "Longer prompts take longer to prefill.")
        return
    medians = [(band.input_tokens, band.ttft_p50_ms) for band in bands]
    tails = [(band.input_tokens, band.ttft_p95_ms) for band in bands]
    tokens, waits_ms = zip(*medians, *tails, strict=True)
    # Both axes are logarithmic, or a queue's p95 would flatten the medians.
    chart = Chart(inside, spacious_log_axis(tokens, inside.width - GUTTER), log_axis(waits_ms, 1, brief_ms))
    draw_axis(chart.below, chart.x)
    chart.line(medians, "prefill")
    for points, glyph, ink in ((tails, "○", "muted"), (medians, "●", "prefill")):
        for point in points:
            chart.plot.put(*chart.cell(point), glyph, ink)
    legend = [swatch("●", "prefill", "p50"), swatch("○", "muted", "p95"), [Text("prompt tokens →", "muted")]]
    canvas.footnote(joined(legend))


def draw_mix(canvas: Canvas, scene: Scene) -> None:
    width = canvas.framed("Mix").width
    if scene.has_mix:
        canvas.corner(joined([hint("v", "one class"), hint("x", "change") if scene.live else []]))
    figures = scene.snapshot.workload.figures
    cache = cache_text(figures, scene.snapshot.info.server) or "The replies report no cached prompt tokens."
    turns = table(text_columns(turns_table(figures.turns)), width)
    canvas.document(_classes(scene, width), wrapped([Text(cache)], width), turns)


def _classes(scene: Scene, width: int) -> list[Line]:
    profile = scene.snapshot.info.profile
    classes = profile.classes
    weights = scene.weights
    total = sum(weights.values()) or 1
    # A trace or a dataset brings its own lengths.
    prompts = ["dataset" if each.dataset else length_text(each.input_tokens) for each in classes]
    answers = [length_text(each.output_tokens) for each in classes]
    if profile.trace is not None:
        prompts = answers = ["trace"] * len(classes)
    prefixes = [[Text(f"{each.prefix_tokens:,}")] if each.prefix_tokens else [] for each in classes]
    pauses = [[Text(pause_text(each.think_time_s))] if each.think_time_s else [] for each in classes]
    models = [[Text(plain(each.model, 24))] if each.model else [] for each in classes]
    columns = [
        TextColumn("class", [[Text(plain(each.name, 16), "strong")] for each in classes], left=True),
        TextColumn("share", [[Text(percent(weights[each.name] / total))] for each in classes]),
        TextColumn("prompt", [[Text(text)] for text in prompts], 1, "prefill", left=True),
        TextColumn("answer", [[Text(text)] for text in answers], 2, "decode", left=True),
        TextColumn("shared prefix", prefixes, 3),
    ]
    optional = {"think time": pauses, "model": models}
    columns += [TextColumn(title, cells, 3, left=True) for title, cells in optional.items() if any(cells)]
    return table(columns, width)
