"""What was really sent, and what a prompt's length costs."""

from textual.app import ComposeResult
from textual.containers import Horizontal

from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.analysis.figures.turns import TURN_COLUMNS
from phasescope.analysis.live.sentences import cached_note
from phasescope.analysis.live.snapshot import Shape
from phasescope.display import percent, plain
from phasescope.profile.values import length_text
from phasescope.report.wording import cache_text
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, Chart, brief, brief_ms
from phasescope.tui.draw.histogram import LogAxis, draw_bars, heights
from phasescope.tui.draw.table import TextColumn, table
from phasescope.tui.draw.text import Line, Text, joined, leading, wrapped
from phasescope.tui.pane import CHART_PERIOD_S, Pane
from phasescope.tui.scene import Scene
from phasescope.tui.wording import PHASE_INKS, heading, hint, labelled, swatch

LENGTH_RANGE = (10, 1000)  # the least that the axis covers


def compose() -> ComposeResult:
    yield Horizontal(Pane(_draw_prompts, period_s=1), Pane(_draw_answers, period_s=1))
    yield Horizontal(Pane(_draw_cost, period_s=CHART_PERIOD_S, classes="aside"), Pane(_draw_mix), classes="second")


def _draw_prompts(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed(
        *heading("Prompts", "prefill-strong", "tokens" + cached_note(workload.figures, scene.metrics))
    )
    _draw_lengths(inside, scene, workload.input_tokens, workload.figures.input_length, "prefill")


def _draw_answers(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed(*heading("Answers", "decode-strong", "tokens"))
    _draw_lengths(inside, scene, workload.output_tokens, workload.figures.output_length, "decode")


def _draw_lengths(canvas: Canvas, scene: Scene, shape: Shape, spread: Spread | None, ink: str) -> None:
    if spread is None or not len(shape.values):
        canvas.say("Waiting for a request to end", "These are the real lengths, over the whole run.")
        return
    workload = scene.snapshot.workload
    ends = workload.input_tokens.ends + workload.output_tokens.ends
    axis = LogAxis.around(min(*ends, LENGTH_RANGE[0]), max(*ends, LENGTH_RANGE[1]), canvas.width)
    figures = (labelled(which, f"{getattr(spread, which):,.0f}") for which in ("p50", "p95", "max", "mean", "min"))
    canvas.write(0, 0, leading(canvas.width, figures))
    margin = 2 if canvas.height >= 9 else 1
    plot = canvas.part(0, margin, height=canvas.height - 2 * margin)
    draw_bars(plot, heights(axis.counts(shape, axis.sparse_bar_width), plot.height), ink)
    axis.draw(canvas.part(0, max(canvas.height - margin, 1)), brief)


def _draw_cost(canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed(
        *heading("TTFT by prompt length", "prefill-strong", "cached tokens included, over the whole run")
    )
    bands = scene.snapshot.workload.ttft_by_length
    if not bands:
        inside.say("Waiting for the first token", "Longer prompts take longer to prefill.")
        return
    across = LogAxis.around(bands[0].input_tokens / 1.1, bands[-1].input_tokens * 1.1, inside.width - GUTTER)
    # Both axes are logarithmic, or a queue's p95 would flatten the medians. The middle label is then the root.
    up = LogAxis.around(min(band.ttft_p50_ms for band in bands), max(band.ttft_p95_ms for band in bands), 1)
    chart = Chart.on(inside, [brief_ms(float(f"{ms:.2g}")) for ms in (up.low, (up.low * up.high) ** 0.5, up.high)])
    across.draw(chart.below, brief)
    medians = [(across.share(band.input_tokens), up.share(band.ttft_p50_ms)) for band in bands]
    chart.line(medians, "prefill")
    for band in bands:
        chart.plot.put(*chart.cell((across.share(band.input_tokens), up.share(band.ttft_p95_ms))), "○", "muted")
    for point in medians:
        chart.plot.put(*chart.cell(point), "●", "prefill")
    legend = [swatch("●", "prefill", "p50"), swatch("○", "muted", "p95"), [Text("prompt tokens →", "muted")]]
    canvas.footnote(joined(legend))


def _draw_mix(canvas: Canvas, scene: Scene) -> None:
    width = canvas.width - 4
    figures = scene.snapshot.workload.figures
    cache = cache_text(figures, scene.snapshot.info.server) or "The replies report no cached prompt tokens."
    sections = [_classes(scene, width), wrapped([Text(cache)], width), _turns(figures, width)]
    keys = []
    if len(scene.weights) > 1:
        keys.append(hint("v", "one class"))
    if len(scene.weights) > 1 and scene.live:
        keys.append(hint("x", "change"))
    lines = [line for section in sections if section for line in (*section, [])][:-1]
    canvas.document(lines, *heading("Mix"), corner=joined(keys))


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
    columns = [
        TextColumn("class", [[Text(plain(each.name, 16), "strong")] for each in classes], left=True),
        TextColumn("share", [[Text(percent(weights[each.name] / total))] for each in classes]),
        TextColumn("prompt", [[Text(text)] for text in prompts], 1, "prefill", left=True),
        TextColumn("answer", [[Text(text)] for text in answers], 2, "decode", left=True),
        TextColumn(
            "shared prefix", [[Text(f"{each.prefix_tokens:,}")] if each.prefix_tokens else [] for each in classes], 3
        ),
    ]
    return table(columns, width)


def _turns(figures: Figures, width: int) -> list[Line]:
    columns = []
    for column in TURN_COLUMNS:
        cells = [[Text(column.text(turn))] for turn in figures.turns]
        columns.append(TextColumn(column.title, cells, column.priority, PHASE_INKS[column.phase]))
    return table(columns, width)
