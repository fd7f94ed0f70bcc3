"""What was really sent, and what a prompt's length costs."""

from textual.app import ComposeResult
from textual.containers import Horizontal

from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.analysis.live.snapshot import Shape
from phasescope.display import milliseconds, percent, plain
from phasescope.profile.values import length_text
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GUTTER, Chart, brief, brief_ms
from phasescope.tui.draw.histogram import LogAxis, draw_bars, heights
from phasescope.tui.draw.table import Column, table
from phasescope.tui.draw.text import Line, Span, joined, leading, wrapped
from phasescope.tui.pane import CHART_PERIOD_S, Pane
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading, hint, labelled, spread_text, swatch

LENGTH_RANGE = (10, 1000)  # the least that the axis covers


def compose() -> ComposeResult:
    yield Horizontal(Pane(_draw_prompts, period_s=1), Pane(_draw_answers, period_s=1))
    yield Horizontal(Pane(_draw_cost, period_s=CHART_PERIOD_S, classes="aside"), Pane(_draw_mix), classes="second")


def _draw_prompts(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed(*heading("Prompts", "prefill-strong", "tokens to prefill"))
    _draw_lengths(inside, scene, workload.input_tokens, workload.figures.input_length, "prefill")


def _draw_answers(canvas: Canvas, scene: Scene) -> None:
    workload = scene.snapshot.workload
    inside = canvas.framed(*heading("Answers", "decode-strong", "tokens to decode"))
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
    inside = canvas.framed(*heading("TTFT by prompt length", "prefill-strong", "over the whole run"))
    bands = scene.snapshot.workload.ttft_by_length
    if not bands:
        inside.say("Waiting for the first token", "Longer prompts take longer to prefill.")
        return
    across = LogAxis.around(bands[0].input_tokens / 1.1, bands[-1].input_tokens * 1.1, inside.width - GUTTER)
    # Both axes are logarithmic, or a queue's p95 would flatten the medians. The middle label is then the root.
    up = LogAxis.around(min(band.ttft_ms.p50 for band in bands), max(band.ttft_ms.p95 for band in bands), 1)
    chart = Chart.on(inside, [brief_ms(float(f"{ms:.2g}")) for ms in (up.low, (up.low * up.high) ** 0.5, up.high)])
    across.draw(chart.below, brief)
    medians = [(across.share(band.input_tokens), up.share(band.ttft_ms.p50)) for band in bands]
    chart.line(medians, "prefill")
    for band in bands:
        chart.plot.put(*chart.cell((across.share(band.input_tokens), up.share(band.ttft_ms.p95))), "○", "muted")
    for point in medians:
        chart.plot.put(*chart.cell(point), "●", "prefill")
    legend = [swatch("●", "prefill", "p50"), swatch("○", "muted", "p95"), [Span("tokens →", "muted")]]
    canvas.footnote(joined(legend))


def _draw_mix(canvas: Canvas, scene: Scene) -> None:
    width, figures = canvas.width - 4, scene.snapshot.workload.figures
    sections = [_classes(scene, width), _cache(figures, width), _turns(figures, width)]
    keys = [hint("v", "one class"), hint("x", "change") if scene.live else []] if len(scene.weights) > 1 else []
    lines = [line for section in sections if section for line in (*section, [])][:-1]
    canvas.document(lines, *heading("Mix"), corner=joined(keys))


def _classes(scene: Scene, width: int) -> list[Line]:
    classes, weights = scene.snapshot.info.profile.classes, scene.weights
    total = sum(weights.values()) or 1
    # A trace or a dataset brings its own lengths.
    traced = scene.snapshot.info.profile.trace is not None
    prompts = ["trace" if traced else "dataset" if each.dataset else length_text(each.input_tokens) for each in classes]
    answers = ["trace" if traced else length_text(each.output_tokens) for each in classes]
    columns = [
        Column("class", [[Span(plain(each.name, 16), "strong")] for each in classes], left=True),
        Column("share", [[Span(percent(weights[each.name] / total))] for each in classes]),
        Column("prompt", [[Span(text)] for text in prompts], 1, "prefill", left=True),
        Column("answer", [[Span(text)] for text in answers], 2, "decode", left=True),
        Column("prefix", [[Span(f"{each.prefix_tokens:,}")] if each.prefix_tokens else [] for each in classes], 3),
    ]
    return table(columns, width)


def _cache(figures: Figures, width: int) -> list[Line]:
    share = figures.tokens.cached_share
    if share is None:
        return wrapped([Span("The server has not said how much it took from its prefix cache.", "muted")], width)
    lines = wrapped([Span(percent(share), "strong"), Span(" of prompt tokens came from the prefix cache.")], width)
    for name, spread in (("hit", figures.ttft_hit_ms), ("miss", figures.ttft_miss_ms)):
        if spread and figures.ttft_hit_ms:
            lines.append(labelled(f"TTFT p50 on a {name:4}", milliseconds(spread.p50), "prefill"))
    return lines


def _turns(figures: Figures, width: int) -> list[Line]:
    turns = figures.turns
    columns = [
        Column("turn", [[Span(str(each.turn), "strong")] for each in turns]),
        Column("prompt", [[Span(f"{each.input_tokens:,.0f}")] if each.input_tokens else [] for each in turns], 1),
        Column("cached", [[Span(percent(each.cached_share))] for each in turns], 1),
        Column("TTFT p50", [spread_text(each.ttft_ms, "p50") for each in turns], 0, "prefill"),
        Column("TTFT p95", [spread_text(each.ttft_ms, "p95") for each in turns], 2, "prefill"),
    ]
    return table(columns, width)
