"""Every level in a table, and all that is known of the selected one."""

from textual.app import ComposeResult

from phasescope.analysis.figures.summary import Level
from phasescope.display import clock, number, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.table import Column, table
from phasescope.tui.draw.text import Line, Span, joined, leading
from phasescope.tui.pane import Pane
from phasescope.tui.panels import level_detail, waits
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment, cause, heading, hint, percentile, split_bar, split_legend

FRAME_AND_HEADING = 3
DETAIL_ROWS = 18


def compose() -> ComposeResult:
    yield Pane(draw, period_s=1)


def draw(canvas: Canvas, scene: Scene) -> None:
    levels = scene.snapshot.levels
    titles = heading("Levels", "strong", "one row for each setting")
    if not levels:
        canvas.framed(*titles).say("No level yet", "Each move of the dial starts one.")
        return
    roomy = canvas.height >= 12
    rows = max(min(len(levels), (canvas.height * 2 // 5 + 1 if roomy else canvas.height) - FRAME_AND_HEADING), 1)
    first = min(max(scene.selected - rows // 2, 0), len(levels) - rows)
    shown = range(first, first + rows)
    frame = canvas.part(height=rows + FRAME_AND_HEADING)
    keys = joined([[Span("↑", "key", "up"), *hint("↓", "select", "down")], hint("p", "pin")])
    inside = frame.framed(*titles, corner=keys)
    below = canvas.part(0, frame.height)
    own_panel = below.height >= DETAIL_ROWS + rows + 2  # for the waits, which else are a column
    heading_line, *lines = table(_columns(scene, shown, inside.width, with_waits=not own_panel), inside.width)
    clickable = [[span._replace(target=index) for span in line] for index, line in zip(shown, lines, strict=True)]
    inside.write_lines([heading_line, *clickable])
    notes = [
        [Span(f"{first + 1}–{first + rows} of {len(levels)}", "muted")] if rows < len(levels) else [],
        split_legend() if not own_panel and any(levels[index].diagnosis.ttft_split for index in shown) else [],
        [Span("~ not settled", "muted")] if not all(levels[index].settled for index in shown) else [],
    ]
    frame.footnote(leading(frame.width - 6, notes))
    if own_panel:
        waits.draw(below.part(height=rows + 2), levels[first : first + rows])
        below = below.part(0, rows + 2)
    if roomy:
        level_detail.draw(below, scene)


def _columns(scene: Scene, shown: range, width: int, *, with_waits: bool) -> list[Column]:
    levels = [scene.snapshot.levels[index] for index in shown]
    panels = [scene.snapshot.level_panels[index] for index in shown]
    figures = [each.figures for each in panels]
    wide = width >= 130

    def pace(title: str, name: str, rank: int, ink: str) -> Column:
        return Column(title, [[Span(number(getattr(each.throughput, name)))] for each in figures], rank, ink)

    def delay(title: str, figure: str, which: str, rank: int, ink: str) -> Column:
        spans = [percentile(each, figure, which) for each in panels]
        return Column(title, [[Span(span.text) if span.ink == "strong" else span] for span in spans], rank, ink)

    def split(level: Level) -> Line:
        return split_bar(level.diagnosis.ttft_split, 16 if wide else 7) if level.diagnosis.ttft_split else []

    failed = [[Span(f"{each.requests.failed:,}", "bad")] if each.requests.failed else [] for each in figures]
    return [
        Column("  #  load", [_name(scene, index, 34 if wide else 17) for index in shown], left=True),
        Column("time", [[Span(clock(level.duration_s), "muted")] for level in levels], 8),
        pace("tok/s", "output_tok_s", 0, "accent"),
        pace("req/s", "requests_s", 9, "accent"),
        delay("TTFT p50", "ttft_ms", "p50", 4, "prefill"),
        delay("TTFT p95", "ttft_ms", "p95", 1, "prefill"),
        Column("wait", [split(level) for level in levels if with_waits], 3, "prefill", left=True),
        Column("start", [[cause(level.diagnosis.start, "text")] for level in levels], 6, "prefill", left=True),
        pace("per user", "per_user_tok_s", 2, "decode"),
        delay("ITL p50", "itl_ms", "p50", 7, "decode"),
        delay("ITL p99", "itl_ms", "p99", 2, "decode"),
        Column("stream", [[cause(level.diagnosis.stream, "text")] for level in levels], 6, "decode", left=True),
        delay("TPOT p50", "tpot_ms", "p50", 10, "decode"),
        delay("e2e p50", "e2e_ms", "p50", 11, "muted"),
        Column("SLO", [attainment(each.slo) for each in figures], 1),
        Column("failed", failed, 1),
    ]


def _name(scene: Scene, index: int, limit: int) -> Line:
    level, selected = scene.snapshot.levels[index], index == scene.selected
    return [
        Span("▸" if selected else " ", "key"),
        Span(f"{index + 1:>2} ", "badge" if index == scene.choices.view_options.pinned else "faint"),
        Span(" "),
        Span(plain(level.label, limit), "strong" if selected else "text"),
        Span("" if level.settled else " ~", "warning"),
    ]
