"""The two histograms: when an answer starts, and how evenly it streams."""

from collections.abc import Iterator, Sequence
from itertools import product, repeat

from phasescope.analysis.figures.catalog import ITL, TPOT_P50, TTFT, TTFT_ON_A_HIT, TTFT_ON_A_MISS, Figure
from phasescope.analysis.figures.slo import headline_figures, misses_of
from phasescope.analysis.figures.summary import Figures
from phasescope.analysis.fold.per_second import Floats
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import counted, percent, plain
from phasescope.report.charts import ITL_CHART, TTFT_CHART, Axis, LatencyChart, brief_ms
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import GHOST, HATCH, draw_axis, draw_bars, draw_shaded, heights, sparse_counts
from phasescope.tui.draw.text import Line, Text, first_fit, joined, leading
from phasescope.tui.scene import Scene
from phasescope.tui.wording import figure_text, labelled, swatch, was

TTFT_RANGE_MS = (30, 10_000)  # the least that each axis covers
ITL_RANGE_MS = (10, 1000)
RULER_FROM_HEIGHT = 9
MARGIN_FROM_HEIGHT = 11


def draw_ttft(canvas: Canvas, scene: Scene) -> None:
    now = scene.snapshot.current
    before = scene.snapshot.reference
    is_capture = scene.snapshot.info.profile.is_capture  # an application's requests have no schedule
    inside = canvas.framed(TTFT_CHART.title(None if is_capture else now), "prefill-strong", TTFT_CHART.gloss)
    if now is None or not now.ttft.count + now.waiting.count:
        inside.say(_awaited(scene, "the first token"), "That wait is the queue, then prefill.")
        return
    canvas.corner([Text(f"{now.ttft.count:,} answered", "faint")])
    above = [
        _percentiles(scene, now.figures, TTFT, "p95", inside.width),
        leading(inside.width, _other_waits(now.figures)),
    ]
    plot, axis = _lay_out(inside, scene, TTFT_CHART, TTFT_RANGE_MS, above)
    if before:
        draw_shaded(plot, heights(sparse_counts(axis, before.ttft), plot.height), GHOST, "ghost")
    _draw_waits(plot, sparse_counts(axis, now.ttft), sparse_counts(axis, now.waiting))
    _draw_limits(plot, axis, TTFT_CHART.limits(scene.snapshot.slo.limits()))
    still = swatch(HATCH, "queue", f"{now.waiting.count:,} still waiting") if now.waiting.count else []
    _draw_legend(canvas, now, before, "prefill", still)


def _draw_waits(plot: Canvas, answered: Floats, waiting: Floats) -> None:
    """Answered requests as bars, and those that still wait as a shade on top of them."""
    peak = (answered + waiting).max()
    stacks = heights((answered + waiting) * (waiting > 0), plot.height, peak)
    bars = heights(answered, plot.height, peak)
    for x, stack in enumerate(stacks):
        if stack and bars[x]:  # under a shade, a bar ends on a whole cell, or a hole would open between the two
            bars[x] = max(bars[x] // 8, 1) * 8
    draw_shaded(plot, stacks, HATCH, "queue")
    draw_bars(plot, bars, repeat("prefill"))


def draw_itl(canvas: Canvas, scene: Scene) -> None:
    now = scene.snapshot.current
    before = scene.snapshot.reference
    inside = canvas.framed(ITL_CHART.title(now), "decode-strong", ITL_CHART.gloss)
    if now is None or now.stall_ms is None:
        inside.say(_awaited(scene, "tokens"), "Each gap is one step of decode.")
        return
    canvas.corner([Text(counted(now.itl.count, "gap"), "faint")])
    above = [
        _percentiles(scene, now.figures, ITL, "p99", inside.width),
        leading(inside.width, _per_token(scene, now.figures)),
    ]
    plot, axis = _lay_out(inside, scene, ITL_CHART, ITL_RANGE_MS, above)
    if before:
        draw_shaded(plot, heights(axis.counts(before.itl), plot.height), GHOST, "ghost")
    bars = heights(axis.counts(now.itl), plot.height)
    smooth = axis.column(now.stall_ms) + 1  # the columns before the first stall
    draw_bars(plot, bars, ["decode"] * smooth + ["bad"] * len(bars))
    _draw_limits(plot, axis, ITL_CHART.limits(scene.snapshot.slo.limits()))
    first_stall = next((x for x in range(smooth, len(bars)) if bars[x]), None)
    if first_stall:  # labelled as low over their bars as there is room
        wordings = (f" stalls, up to {ITL.figure('max').text_of(now.figures)}", " stalls")
        rows = range(plot.height - 2, -1, -1)
        places = ((x, y, text) for text, y in product(wordings, rows) for x in _starts(plot, first_stall - 1, text))
        plot.put_first(places, "bad")
    _draw_legend(canvas, now, before, "decode", [])


def _starts(plot: Canvas, x: int, text: str) -> range:
    last = plot.width - len(text)
    return range(min(x, last), last + 1)


def _awaited(scene: Scene, what: str) -> str:
    snapshot = scene.snapshot
    if snapshot.warming_up:
        return "Warming up"
    if scene.paused:
        return "Paused"
    if snapshot.requests.all_failed and not snapshot.streaming:
        return "Requests are failing: see view 5"
    if snapshot.finished:
        return "Nothing was measured"
    return f"Waiting for {what}"


def _percentiles(scene: Scene, figures: Figures, latency: Figure, tail: str, width: int) -> Line:
    """A percentile with too few samples gives way to the longest time, which is a fact however few they are."""
    tails = [statistic for statistic in ("p95", "p99") if not latency.read(figures, statistic).thin]
    if tail not in tails:
        tail = tails[-1] if tails else "max"
    shown = {statistic: latency.figure(statistic) for statistic in ("p50", *tails, "max")}
    parts = {name: [Text(f"{name} ", "muted"), figure_text(figure, figures)] for name, figure in shown.items()}
    compared = parts | {name: joined([parts[name], was(scene, shown[name])], " ") for name in ("p50", tail)}
    terser = [[compared["p50"], compared[tail]], [compared["p50"], parts[tail]], [parts["p50"], parts[tail]]]
    return first_fit(width, joined(compared.values()), *map(joined, terser), parts["p50"])


def _other_waits(figures: Figures) -> Iterator[Line]:
    """The big figures of this phase that only some runs have, then the median by cache hit and miss."""
    for figure in headline_figures(figures):
        if figure.is_optional and figure.phase == "prefill":
            yield labelled(figure.title, figure.text_of(figures))
    for name, latency in (("cached", TTFT_ON_A_HIT), ("uncached", TTFT_ON_A_MISS)):
        if latency.applies(figures) and latency.spread(figures).count:
            yield labelled(name, latency.figure("p50").text_of(figures))


def _per_token(scene: Scene, figures: Figures) -> Iterator[Line]:
    """TPOT, where the SLO limits it or the gaps do not show it, and what sets it apart from them."""
    limit_ms = scene.snapshot.slo.tpot_ms
    if limit_ms is not None or figures.tokens.several_per_event:
        yield labelled(TPOT_P50.title, TPOT_P50.text_of(figures))
    # The share is of all judged requests. While most of those still wait, it would contradict the median.
    slo = figures.slo
    is_few = slo is not None and 2 * slo.misses.get("tpot", 0) < slo.judged
    contradicts = is_few and limit_ms is not None and (TPOT_P50.read(figures).number or 0) > limit_ms
    for miss in misses_of(slo, scene.classes):
        if miss.name == "tpot" and not contradicts:
            yield [Text(f"{miss.share} over {miss.limit}", "bad" if miss.decides else "muted")]
    if drafts := scene.level and scene.level.speculation:
        yield labelled("acceptance", f"{drafts.acceptance_length:.1f}")
        if drafts.acceptance_rate is not None:
            yield [Text(percent(drafts.acceptance_rate)), Text(" of drafts", "muted")]
    elif figures.tokens.several_per_event:
        yield labelled("tokens a chunk", f"{figures.tokens.per_event:.1f}")


def _lay_out(
    inside: Canvas, scene: Scene, chart: LatencyChart, range_ms: Sequence[int], above: list[Line]
) -> tuple[Canvas, Axis]:
    """Writes the figures and the axis, and returns the room for the bars."""
    snapshot = scene.snapshot
    views = filter(None, (*snapshot.level_views, snapshot.current, snapshot.reference))
    axis = chart.axis(views, [*range_ms, *chart.limits(snapshot.slo.limits()).values()], inside.width)
    above = list(filter(None, above))
    inside.write_lines(above)
    axis_rows = (inside.height >= RULER_FROM_HEIGHT) + (inside.height > len(above) + 1)
    draw_axis(inside.part(0, inside.height - axis_rows), axis)
    top = len(above) + (inside.height >= MARGIN_FROM_HEIGHT)
    return inside.part(0, top, height=inside.height - top - axis_rows), axis


def _draw_limits(plot: Canvas, axis: Axis, limits: dict[str, float]) -> None:
    """Each line has the first wording that finds room on either side of its top."""
    for limit_ms in limits.values():
        plot.put(axis.column(limit_ms), 0, "┊")
        plot.rule(axis.column(limit_ms), "text")
    for name, limit_ms in limits.items():
        x = axis.column(limit_ms)
        wordings = (f"{name} {brief_ms(limit_ms)}", f"limit {brief_ms(limit_ms)}", "limit")
        places = ((left, y, text) for text, y in product(wordings, (0, 1)) for left in (x + 1, x - len(text)))
        plot.put_first(places, "muted")


def _draw_legend(canvas: Canvas, now: LevelView, before: LevelView | None, ink: str, extra: Line) -> None:
    current = swatch("█", ink, plain(now.label))
    earlier = swatch(GHOST, "ghost", plain(before.label)) if before else []
    terse = earlier and swatch(GHOST, "ghost", "before")
    canvas.footnote(*map(joined, ([current, extra, earlier], [extra, earlier], [extra, terse], [extra])))
