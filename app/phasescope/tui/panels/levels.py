"""Every level in a table, and all that is known of the selected one."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import ESSENTIAL, MARK_MEANINGS, UNSETTLED
from phasescope.analysis.figures.summary import Level
from phasescope.display import clock, milliseconds, plain
from phasescope.report.fleet import slowed_by
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, TextColumn, joined, padded, table, width_of
from phasescope.tui.panels import level_detail
from phasescope.tui.scene import Scene
from phasescope.tui.wording import attainment, figure_columns, hint, split_bar, split_legend

FRAME_AND_HEADING = 3
DETAIL_ROWS = 18
DETAIL_FROM_HEIGHT = 12
WIDE_FROM = 130
TOTAL_WIDTH = 9  # of the time after a wait's bar
_CAUSE_INKS = {"unclear": "muted", "client": "warning"}


def draw(canvas: Canvas, scene: Scene) -> None:
    levels = scene.snapshot.levels
    title = ("Levels", "strong", "one row for each setting")
    if not levels:
        canvas.framed(*title).say("No level yet", "Each change of the load starts one.")
        return
    with_detail = canvas.height >= DETAIL_FROM_HEIGHT
    table_height = canvas.height * 2 // 5 + 1 if with_detail else canvas.height
    rows = max(min(len(levels), table_height - FRAME_AND_HEADING), 1)
    first = min(max(scene.selected - rows // 2, 0), len(levels) - rows)
    shown = range(first, first + rows)
    frame = canvas.part(height=rows + FRAME_AND_HEADING)
    inside = frame.framed(*title)
    frame.corner(joined([[Text("↑", "key", "up"), *hint("↓", "select", "down")], hint("p", "pin")]))
    below = canvas.part(0, frame.height)
    waits_apart = below.height >= DETAIL_ROWS + rows + 2  # else they are a column of the table
    heading_line, *lines = table(_columns(scene, shown, inside.width, with_waits=not waits_apart), inside.width)
    clickable = [[text._replace(target=index) for text in line] for index, line in zip(shown, lines, strict=True)]
    inside.write_lines([heading_line, *clickable])
    frame.legend(_notes(scene, shown, heading_line, lines))
    if waits_apart:
        _draw_waits(below.part(height=rows + 2), levels[first : first + rows])
        below = below.part(0, rows + 2)
    if with_detail:
        level_detail.draw(below, scene)


def _columns(scene: Scene, shown: range, width: int, *, with_waits: bool) -> list[TextColumn]:
    levels = [scene.snapshot.levels[index] for index in shown]
    # Only a whole level has drafts and watts, which cover every class.
    rows = [scene.snapshot.level_views[index].figures for index in shown] if scene.one_class else levels
    name_width, bar_width = (34, 16) if width >= WIDE_FROM else (17, 7)
    waits = [split_bar(level.diagnosis.ttft_split, bar_width) for level in levels if with_waits]
    causes = [_slow_cause(slowed_by(level, terse=width < WIDE_FROM)) for level in levels]

    return [
        TextColumn("  #  load", [_name(scene, index, name_width) for index in shown], left=True),
        TextColumn("time", [[Text(clock(level.duration_s or 0), "muted")] for level in levels], ESSENTIAL + 2),
        *figure_columns(rows),
        TextColumn("wait", waits, ESSENTIAL - 1, "prefill", left=True),
        TextColumn("slowed by", causes, ESSENTIAL + 1, left=True),
        TextColumn("preempted", [_faults(level.preemptions) for level in levels], ESSENTIAL),
        TextColumn("in SLO", [attainment(row.slo) for row in rows]),
        TextColumn("failed", [_faults(row.requests.failed) for row in rows]),
    ]


def _faults(count: int | None) -> Line:
    return [Text(f"{count:,}", "bad")] if count else []


def _slow_cause(cause: str) -> Line:
    return [Text(cause, _CAUSE_INKS.get(cause, "text"))] if cause else []


def _name(scene: Scene, index: int, limit: int) -> Line:
    level = scene.snapshot.levels[index]
    selected = index == scene.selected
    pinned = index == scene.choices.view_options.pinned
    return [
        Text("▸" if selected else " ", "key"),
        Text(f"{index + 1:>2} ", "badge" if pinned else "faint"),
        Text(" "),
        Text(plain(level.label, limit), "strong" if selected else "text"),
        Text(UNSETTLED * (not level.settled), "warning"),
    ]


def _notes(scene: Scene, shown: range, heading_line: Line, lines: Sequence[Line]) -> list[Line]:
    notes = []
    count = len(scene.snapshot.levels)
    if len(shown) < count:
        notes.append([Text(f"{shown.start + 1}–{shown.stop} of {count}", "muted")])
    if any(text.text == "wait" for text in heading_line):
        notes.append(split_legend())
    drawn = "".join(text.text for line in lines for text in line)
    return notes + [[Text(f"{mark} {meaning}", "muted")] for mark, meaning in MARK_MEANINGS.items() if mark in drawn]


def _draw_waits(canvas: Canvas, levels: Sequence[Level]) -> None:
    """Each level's mean TTFT as a stacked bar, all on one scale."""
    gloss = "mean TTFT, counting requests that still wait"
    inside = canvas.framed("Where the wait goes", "prefill-strong", gloss)
    canvas.footnote(split_legend())
    splits = [level.diagnosis.ttft_split for level in levels]
    totals_ms = [sum(split.parts_ms().values()) if split else 0 for split in splits]
    names = [[Text(plain(level.label, inside.width // 4 + 1))] for level in levels]
    left = max(map(width_of, names)) + 2
    cells_per_ms = (inside.width - left - TOTAL_WIDTH) / (max(totals_ms) or 1)
    for y, (name, split, total_ms) in enumerate(zip(names, splits, totals_ms, strict=True)):
        bar = [Text("cannot be split; the level's verdict says why", "faint")]
        if split:
            bar = [*split_bar(split, max(round(total_ms * cells_per_ms), 1)), Text(f" {milliseconds(total_ms)}")]
        inside.write(0, y, [*padded(name, left), *bar])
