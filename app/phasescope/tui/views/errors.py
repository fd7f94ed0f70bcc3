"""Errors, warnings, and how far the instrument itself can be trusted."""

from textual.app import ComposeResult

from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import clock, counted, milliseconds, percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Span, wrapped
from phasescope.tui.pane import Pane
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading

READABLE_WIDTH = 110
INDENT = [Span("  ")]


def compose() -> ComposeResult:
    yield Pane(draw)


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    width = min(canvas.width - 4, READABLE_WIDTH)
    sections = [*_errors(snapshot, width), *_warnings(snapshot, width), _client(snapshot)]
    if notes := snapshot.info.notes:
        found = [line for note in notes for line in wrapped([Span(plain(note), "muted")], width, label=INDENT)]
        sections.append([[Span("Found before the run", "strong")], *found])
    gloss = f"{snapshot.requests.failed:,} of {counted(snapshot.requests.sent, 'request')} failed"
    canvas.document([line for lines in sections for line in (*lines, [])][:-1], *heading("Errors", "strong", gloss))


def _errors(snapshot: Snapshot, width: int) -> list[list[Line]]:
    sections = []
    for group in snapshot.errors:
        first, last = clock(group.first_s), clock(group.last_s)
        when = f"at {last}" if first == last else f"{first} to {last}"
        kind = Span(f" {plain(group.kind)} ", "badge-bad")
        lines = [[kind, Span(f"  {counted(group.count, 'request')}", "strong"), Span(f"  {when}", "muted")]]
        lines += wrapped([Span(plain(group.message))], width, label=INDENT)
        if group.hint:
            lines += wrapped([Span(plain(group.hint), "muted")], width, label=[Span("  → ", "accent")])
        sections.append(lines)
    return sections or [[[Span("✓ No request has failed.", "good")]]]


def _warnings(snapshot: Snapshot, width: int) -> list[list[Line]]:
    return [
        [[Span(f" {plain(each.kind)} ", "badge-warning")], *wrapped([Span(plain(each.message))], width, label=INDENT)]
        for each in snapshot.warnings
    ] or [[[Span("✓ No warnings.", "good")]]]


def _client(snapshot: Snapshot) -> list[Line]:
    client = snapshot.client
    facts = {
        "Workers": str(client.workers),
        "CPU of the busiest": percent(client.cpu),
        "Late to read, p99": milliseconds(client.lag_ms_p99),
        "Late to send, p99": milliseconds(client.send_late_ms_p99),
        "Gaps left out for that": f"{client.blurred_gaps:,}",
        "Clock": client.clock,
    }
    rows = ([Span(f"  {name:24}", "muted"), Span(fact)] for name, fact in facts.items())
    return [[Span("This load generator", "strong")], *rows]
