"""The two histograms: when an answer starts, and how it flows."""

from phasescope.analysis.figures.derived import bundled_tokens
from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.live.snapshot import Panels
from phasescope.display import counted, milliseconds, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import brief_ms
from phasescope.tui.draw.histogram import GHOST, HATCH, LogAxis, draw_bars, draw_shaded, heights
from phasescope.tui.draw.text import Line, Span, first_fit, joined, leading, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import arrow, heading, labelled, percentile, swatch

TTFT_RANGE_MS = (30, 10_000)  # the least that each axis covers
ITL_RANGE_MS = (10, 1000)


def draw_ttft(canvas: Canvas, scene: Scene) -> None:
    now, before = scene.snapshot.current, scene.snapshot.reference
    name = "Scheduled TTFT" if now and now.scheduled else "TTFT"
    answered, waiting = (now.ttft.count, now.waiting.count) if now else (0, 0)
    corner = [Span(counted(answered, "request"), "faint")] if answered else None
    inside = canvas.framed(*heading(name, "prefill-strong", "when does it start?"), corner=corner)
    if now is None or not answered + waiting:
        inside.say(_awaited(scene, "the first token"), "That wait is the queue, then prefill: reading the prompt.")
        return
    limits = {"SLO": scene.snapshot.slo.ttft_ms}
    axis = _axis(TTFT_RANGE_MS, [panels.ttft_ms for panels in _all_panels(scene)], limits, inside.width)
    plot = _lay_out(inside, axis, _percentiles(scene, now, "ttft_ms", inside.width), _cache_split(now, inside.width))
    bar_width = axis.sparse_bar_width
    counts, ages = axis.counts(now.ttft, bar_width), axis.counts(now.waiting, bar_width)
    if before:
        draw_shaded(plot, heights(axis.counts(before.ttft, bar_width), plot.height), GHOST, "ghost")
    peak = (counts + ages).max()
    stacks, bars = heights((counts + ages) * (ages > 0), plot.height, peak), heights(counts, plot.height, peak)
    draw_shaded(plot, stacks, HATCH, "queue")
    # Under a shade, a bar ends on a whole cell, or a hole would open between the two.
    draw_bars(
        plot,
        [max(bar // 8, 1) * 8 if bar and stack else bar for bar, stack in zip(bars, stacks, strict=True)],
        "prefill",
    )
    _draw_limits(plot, axis, limits)
    still = swatch(HATCH, "queue", f"{waiting:,} still waiting") if waiting else []
    _draw_legend(canvas, scene, "prefill", still)


def draw_itl(canvas: Canvas, scene: Scene) -> None:
    now, before, slo = scene.snapshot.current, scene.snapshot.reference, scene.snapshot.slo
    gaps = now.itl.count if now else 0
    corner = [Span(counted(gaps, "gap"), "faint")] if gaps else None
    inside = canvas.framed(*heading("ITL", "decode-strong", "does it flow?"), corner=corner)
    if now is None or not gaps:
        inside.say(_awaited(scene, "tokens to flow"), "The gaps between them are decode: writing the answer.")
        return
    limits = {"SLO": slo.itl_ms, "stall SLO": slo.stall_ms, "TPOT SLO": slo.tpot_ms}
    axis = _axis(ITL_RANGE_MS, [panels.figures.itl_ms for panels in _all_panels(scene)], limits, inside.width)
    plot = _lay_out(inside, axis, _percentiles(scene, now, "itl_ms", inside.width), _bundling(now))
    if before:
        draw_shaded(plot, heights(axis.counts(before.itl), plot.height), GHOST, "ghost")
    bars = heights(axis.counts(now.itl), plot.height)
    smooth = axis.column(now.stall_ms) + 1 if now.stall_ms else len(bars)
    draw_bars(plot, bars[:smooth], "decode")
    draw_bars(plot, bars[smooth:], "bad", start=smooth)
    _draw_limits(plot, axis, limits)
    if now.figures.itl_ms and any(bars[smooth:]):
        _label_stalls(plot, next(x for x in range(smooth, len(bars)) if bars[x]), now.figures.itl_ms.max)
    _draw_legend(canvas, scene, "decode", [])


def _awaited(scene: Scene, what: str) -> str:
    snapshot = scene.snapshot
    if snapshot.warming_up:
        return "Warming up"
    if scene.setting and scene.setting.paused:
        return "Paused"
    if snapshot.requests.failed and not snapshot.requests.ok and not snapshot.streaming:
        return "Requests are failing: see view 5"
    return "Nothing was measured" if snapshot.finished else f"Waiting for {what}"


def _all_panels(scene: Scene) -> list[Panels]:
    snapshot = scene.snapshot
    return [*snapshot.level_panels, *filter(None, (snapshot.current, snapshot.reference))]


def _axis(
    range_ms: tuple[int, int], spreads: list[Spread | None], limits: dict[str, float | None], width: int
) -> LogAxis:
    """Wide enough for every level so far, so that a move of the dial moves the bars and not the axis."""
    shown_ms = [*range_ms, *filter(None, limits.values())]
    # Not down to the least, since a few gaps of zero would squeeze all others.
    shown_ms += [end_ms for spread in spreads if spread for end_ms in (spread.p50 / 2, spread.max)]
    return LogAxis.around(min(shown_ms), max(shown_ms), width)


def _percentiles(scene: Scene, panels: Panels, figure: str, width: int) -> Line:
    def part(which: str, *, compared: bool = True) -> Line:
        change = arrow(scene.snapshot.changes.get(f"{figure}.{which}")) if compared else []
        return [Span(f"{which} ", "muted"), percentile(panels, figure, which), *change]

    tail = "p95" if figure == "ttft_ms" else "p99"
    return first_fit(
        width,
        joined(map(part, ("p50", "p95", "p99", "max")), "   "),
        joined(map(part, ("p50", "p95", "p99"))),
        joined(map(part, ("p50", tail))),
        joined([part("p50"), part(tail, compared=False)]),
        joined([part("p50", compared=False), part(tail, compared=False)]),
        part("p50", compared=False),
        [percentile(panels, figure, "p50")],
    )


def _cache_split(panels: Panels, width: int) -> Line:
    figures = panels.figures
    if figures.ttft_hit_ms is None:
        return []
    sides = (("cache hit", figures.ttft_hit_ms), ("miss", figures.ttft_miss_ms))
    return leading(width, (labelled(name, milliseconds(spread.p50), "text") for name, spread in sides if spread))


def _bundling(panels: Panels) -> Line:
    if (per_event := bundled_tokens(panels.figures)) is None:
        return []
    tpot = [Span("TPOT ", "muted"), percentile(panels, "tpot_ms", "p50")]
    return joined([labelled("tokens an event", f"{per_event:.1f}"), tpot])


def _lay_out(inside: Canvas, axis: LogAxis, figures: Line, extra: Line) -> Canvas:
    """Writes the figures and the axis, and returns the room for the bars."""
    above = [figures, extra] if extra else [figures]
    inside.write_lines(above)
    axis_rows = 2 if inside.height >= 9 else 1 if inside.height > len(above) + 1 else 0
    axis.draw(inside.part(0, inside.height - axis_rows), lambda tick: "≤" * (tick == axis.low) + brief_ms(tick))
    top = len(above) + (inside.height >= 11)
    return inside.part(0, top, height=inside.height - top - axis_rows)


def _draw_limits(plot: Canvas, axis: LogAxis, limits: dict[str, float | None]) -> None:
    marks = [(name, limit_ms, axis.column(limit_ms)) for name, limit_ms in limits.items() if limit_ms]
    for _, _, x in marks:
        for y in range(plot.height):
            if y == 0 or plot.is_blank(x, y):
                plot.put(x, y, "┊", "text")
    for name, limit_ms, x in marks:
        texts = (f"{name} {brief_ms(limit_ms)}", name)
        places = [(left, y, text) for text in texts for y in (0, 1) for left in (x + 1, x - len(text))]
        if place := next((place for place in places if plot.is_blank(place[0], place[1], len(place[2]))), None):
            plot.put(*place, "muted")


def _label_stalls(plot: Canvas, start: int, longest_ms: float) -> None:
    """As low over their bars as there is room."""
    for text in (f"stalls, up to {milliseconds(longest_ms)}", "stalls"):
        for y in range(plot.height - 2, -1, -1):
            for x in range(min(start, plot.width - len(text)), plot.width - len(text) + 1):
                if plot.is_blank(x - 1, y, len(text) + 1):
                    plot.put(x, y, text, "bad")
                    return


def _draw_legend(canvas: Canvas, scene: Scene, ink: str, extra: Line) -> None:
    now, before = scene.snapshot.current, scene.snapshot.reference
    current = swatch("█", ink, plain(now.label)) if now else []
    earlier = swatch(GHOST, "ghost", plain(before.label)) if before else []
    terse = swatch(GHOST, "ghost", "before") if before else []
    wordings = [joined(parts) for parts in ([current, extra, earlier], [extra, earlier], [extra, terse], [extra])]
    canvas.footnote(next((line for line in wordings if width_of(line) + 6 <= canvas.width), []))
