"""The two histograms: when an answer starts, and how evenly it streams."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import ITL, TPOT_P50, TTFT, TTFT_ON_A_HIT, TTFT_ON_A_MISS, Figure, figures_for
from phasescope.analysis.figures.slo import GAP_LIMITS, limit_lines, misses_of
from phasescope.analysis.figures.summary import Figures
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import counted, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import brief_ms
from phasescope.tui.draw.histogram import GHOST, HATCH, LogAxis, draw_bars, draw_shaded, heights
from phasescope.tui.draw.text import Line, Text, first_fit, joined, leading, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import figure_text, heading, labelled, swatch, was

TTFT_RANGE_MS = (30, 10_000)  # the least that each axis covers
ITL_RANGE_MS = (10, 1000)
RULER_FROM_HEIGHT = 9
MARGIN_FROM_HEIGHT = 11


def draw_ttft(canvas: Canvas, scene: Scene) -> None:
    now = scene.snapshot.current
    before = scene.snapshot.reference
    name = "Scheduled TTFT" if now and now.figures.open_loop else "TTFT"
    titles = heading(name, "prefill-strong", "time to first token")
    if now is None or not now.ttft.count + now.waiting.count:
        canvas.framed(*titles).say(_awaited(scene, "the first token"), "That wait is the queue, then prefill.")
        return
    inside = canvas.framed(*titles, corner=[Text(f"{now.ttft.count:,} answered", "faint")])
    limits = limit_lines(scene.snapshot.slo.limits(), ["ttft"])
    axis = _axis(scene, TTFT, TTFT_RANGE_MS, limits, inside.width)
    percentiles = _percentiles(scene, now.figures, TTFT, "p95", inside.width)
    plot = _lay_out(inside, axis, percentiles, leading(inside.width, _other_waits(now.figures)))
    if before:
        draw_shaded(plot, heights(axis.counts(before.ttft, axis.sparse_bar_width), plot.height), GHOST, "ghost")
    _draw_waits(plot, axis, now)
    _draw_limits(plot, axis, limits)
    still = []
    if now.waiting.count:
        still = swatch(HATCH, "queue", f"{now.waiting.count:,} still waiting")
    _draw_legend(canvas, now, before, "prefill", still)


def _draw_waits(plot: Canvas, axis: LogAxis, now: LevelView) -> None:
    """Answered requests as bars, and those that still wait as a shade on top of them."""
    answered = axis.counts(now.ttft, axis.sparse_bar_width)
    waiting = axis.counts(now.waiting, axis.sparse_bar_width)
    peak = (answered + waiting).max()
    stacks = heights((answered + waiting) * (waiting > 0), plot.height, peak)
    bars = heights(answered, plot.height, peak)
    for x, stack in enumerate(stacks):
        if stack and bars[x]:  # under a shade, a bar ends on a whole cell, or a hole would open between the two
            bars[x] = max(bars[x] // 8, 1) * 8
    draw_shaded(plot, stacks, HATCH, "queue")
    draw_bars(plot, bars, "prefill")


def draw_itl(canvas: Canvas, scene: Scene) -> None:
    now = scene.snapshot.current
    before = scene.snapshot.reference
    titles = heading("ITL", "decode-strong", "gaps between tokens")
    if now is None or not now.itl.count:
        canvas.framed(*titles).say(_awaited(scene, "tokens"), "Each gap is one step of decode.")
        return
    inside = canvas.framed(*titles, corner=[Text(counted(now.itl.count, "gap"), "faint")])
    limits = limit_lines(scene.snapshot.slo.limits(), GAP_LIMITS)
    axis = _axis(scene, ITL, ITL_RANGE_MS, limits, inside.width)
    percentiles = _percentiles(scene, now.figures, ITL, "p99", inside.width)
    plot = _lay_out(inside, axis, percentiles, leading(inside.width, _per_token(scene, now.figures)))
    if before:
        draw_shaded(plot, heights(axis.counts(before.itl), plot.height), GHOST, "ghost")
    bars = heights(axis.counts(now.itl), plot.height)
    smooth = len(bars)  # the columns before the first stall
    if now.stall_ms:
        smooth = axis.column(now.stall_ms) + 1
    draw_bars(plot, bars[:smooth], "decode")
    draw_bars(plot, bars[smooth:], "bad", start=smooth)
    _draw_limits(plot, axis, limits)
    stalls = [x for x in range(smooth, len(bars)) if bars[x]]
    if stalls:
        _label_stalls(plot, stalls[0], ITL.figure("max").text_of(now.figures))
    _draw_legend(canvas, now, before, "decode", [])


def _awaited(scene: Scene, what: str) -> str:
    snapshot = scene.snapshot
    if snapshot.warming_up:
        return "Warming up"
    if scene.setting and scene.setting.paused:
        return "Paused"
    if snapshot.requests.failed and not snapshot.requests.ok and not snapshot.streaming:
        return "Requests are failing: see view 5"
    if snapshot.finished:
        return "Nothing was measured"
    return f"Waiting for {what}"


def _axis(scene: Scene, latency: Figure, range_ms: tuple[int, int], limits: dict[str, float], width: int) -> LogAxis:
    """Wide enough for every level so far, so that a change of load moves the bars and not the axis."""
    snapshot = scene.snapshot
    shown_ms = [*range_ms, *limits.values()]
    for view in (*snapshot.level_views, *filter(None, (snapshot.current, snapshot.reference))):
        # Not down to the least, since a few gaps of zero would squeeze all others.
        median_ms = latency.spread(view.figures).p50
        longest_ms = latency.read(view.figures, "max").number
        if median_ms is not None:
            shown_ms.append(median_ms / 2)
        if longest_ms is not None:
            shown_ms.append(longest_ms)
    return LogAxis.around(min(shown_ms), max(shown_ms), width)


def _percentiles(scene: Scene, figures: Figures, latency: Figure, tail: str, width: int) -> Line:
    """A percentile with too few samples gives way to the longest time, which is a fact however few they are."""
    tails = [statistic for statistic in ("p95", "p99") if not latency.read(figures, statistic).thin]
    if tail not in tails:
        tail = tails[-1] if tails else "max"

    def parts(statistics: Sequence[str], compared: Sequence[str]) -> Line:
        shown = []
        for statistic in statistics:
            figure = latency.figure(statistic)
            change = was(scene, figure) if statistic in compared else []
            shown.append(joined([[Text(statistic, "muted")], [figure_text(figure, figures)], change], " "))
        return joined(shown)

    return first_fit(
        width,
        parts(["p50", *tails, "max"], compared=["p50", tail]),
        parts(["p50", tail], compared=["p50", tail]),
        parts(["p50", tail], compared=["p50"]),
        parts(["p50", tail], compared=[]),
        parts(["p50"], compared=[]),
    )


def _other_waits(figures: Figures) -> list[Line]:
    """The big figures of this phase that only some runs have, then the median by cache hit and miss."""
    parts = []
    for figure in figures_for([figures]):
        if figure.headline and figure.is_optional and figure.phase == "prefill":
            parts.append(labelled(figure.title, figure.text_of(figures), "text"))
    for name, latency in (("cached", TTFT_ON_A_HIT), ("uncached", TTFT_ON_A_MISS)):
        if latency.applies(figures) and latency.spread(figures).count:
            parts.append(labelled(name, latency.figure("p50").text_of(figures), "text"))
    return parts


def _per_token(scene: Scene, figures: Figures) -> list[Line]:
    """TPOT, where the SLO limits it or the gaps do not show it. It is a mean, so it has no line among the gaps."""
    parts = []
    if scene.snapshot.slo.tpot_ms is not None or figures.tokens.several_per_event:
        parts.append(labelled(TPOT_P50.title, TPOT_P50.text_of(figures), "text"))
    for miss in misses_of(figures.slo, scene.classes):
        if miss.name == "tpot":
            parts.append([Text(f"{miss.share} over {miss.limit}", "bad" if miss.decides else "muted")])
    if figures.tokens.several_per_event:
        parts.append(labelled("tokens a chunk", f"{figures.tokens.per_event:.1f}", "text"))
    return parts


def _lay_out(inside: Canvas, axis: LogAxis, figures: Line, extra: Line) -> Canvas:
    """Writes the figures and the axis, and returns the room for the bars."""
    above = [line for line in (figures, extra) if line]
    inside.write_lines(above)
    axis_rows = 0
    if inside.height >= RULER_FROM_HEIGHT:
        axis_rows = 2
    elif inside.height > len(above) + 1:
        axis_rows = 1
    axis.draw(inside.part(0, inside.height - axis_rows), lambda tick: "≤" * (tick == axis.low) + brief_ms(tick))
    top = len(above) + (inside.height >= MARGIN_FROM_HEIGHT)
    return inside.part(0, top, height=inside.height - top - axis_rows)


def _draw_limits(plot: Canvas, axis: LogAxis, limits: dict[str, float]) -> None:
    for limit_ms in limits.values():
        x = axis.column(limit_ms)
        for y in range(plot.height):
            if y == 0 or plot.is_blank(x, y):
                plot.put(x, y, "┊", "text")
    for name, limit_ms in limits.items():
        _label_line(
            plot, axis.column(limit_ms), (f"{name} {brief_ms(limit_ms)}", f"limit {brief_ms(limit_ms)}", "limit")
        )


def _label_line(plot: Canvas, x: int, wordings: Sequence[str]) -> None:
    """With the first wording that finds room on either side of its top."""
    for text in wordings:
        for y in (0, 1):
            for left in (x + 1, x - len(text)):
                if plot.is_blank(left, y, len(text)):
                    plot.put(left, y, text, "muted")
                    return


def _label_stalls(plot: Canvas, start: int, longest: str) -> None:
    """As low over their bars as there is room."""
    for text in (f"stalls, up to {longest}", "stalls"):
        for y in range(plot.height - 2, -1, -1):
            for x in range(min(start, plot.width - len(text)), plot.width - len(text) + 1):
                if plot.is_blank(x - 1, y, len(text) + 1):
                    plot.put(x, y, text, "bad")
                    return


def _draw_legend(canvas: Canvas, now: LevelView, before: LevelView | None, ink: str, extra: Line) -> None:
    current = swatch("█", ink, plain(now.label))
    earlier = []
    terse = []
    if before:
        earlier = swatch(GHOST, "ghost", plain(before.label))
        terse = swatch(GHOST, "ghost", "before")
    wordings = [joined(parts) for parts in ([current, extra, earlier], [extra, earlier], [extra, terse], [extra])]
    canvas.footnote(next((line for line in wordings if width_of(line) + 6 <= canvas.width), []))
