"""Errors, warnings, and how far the load generator can be trusted."""

from textual.app import ComposeResult

from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import clock, counted, milliseconds, percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, wrapped
from phasescope.tui.pane import Pane
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading

READABLE_WIDTH = 110
INDENT = [Text("  ")]


def compose() -> ComposeResult:
    yield Pane(draw)


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    width = min(canvas.width - 4, READABLE_WIDTH)
    sections = [*_errors(snapshot, width), *_warnings(snapshot, width), _client(snapshot)]
    if snapshot.info.notes:
        found = [[Text("Found before the run", "strong")]]
        for note in snapshot.info.notes:
            found += wrapped([Text(plain(note), "muted")], width, label=INDENT)
        sections.append(found)
    gloss = f"{snapshot.requests.failed:,} of {counted(snapshot.requests.sent or 0, 'request')} failed"
    canvas.document([line for lines in sections for line in (*lines, [])][:-1], *heading("Errors", "strong", gloss))


def _errors(snapshot: Snapshot, width: int) -> list[list[Line]]:
    sections = []
    for group in snapshot.errors:
        first = clock(group.first_s)
        last = clock(group.last_s)
        when = f"at {last}" if first == last else f"{first} to {last}"
        kind = Text(f" {plain(group.kind)} ", "badge-bad")
        lines = [[kind, Text(f"  {counted(group.count, 'request')}", "strong"), Text(f"  {when}", "muted")]]
        lines += wrapped([Text(plain(group.message))], width, label=INDENT)
        if group.hint:
            lines += wrapped([Text(plain(group.hint), "muted")], width, label=[Text("  → ", "accent")])
        sections.append(lines)
    return sections or [[[Text("✓ No request has failed.", "good")]]]


def _warnings(snapshot: Snapshot, width: int) -> list[list[Line]]:
    sections = []
    for warning in snapshot.warnings:
        kind = Text(f" {plain(warning.kind)} ", "badge-warning")
        sections.append([[kind], *wrapped([Text(plain(warning.message))], width, label=INDENT)])
    return sections or [[[Text("✓ No warnings.", "good")]]]


def _client(snapshot: Snapshot) -> list[Line]:
    client = snapshot.client
    facts = {
        "Workers": str(client.workers),
        "Busiest worker's CPU": percent(client.cpu),
        "Event loop lag, p99": milliseconds(client.lag_ms_p99),
        "Send delay, p99": milliseconds(client.send_late_ms_p99),
        "Gaps too late to time": f"{client.blurred_gaps:,}",
        "Arrivals timed by": "the kernel" if client.clock == "kernel" else "the worker, as it reads them",
    }
    rows = ([Text(f"  {name:24}", "muted"), Text(fact)] for name, fact in facts.items())
    return [[Text("This load generator", "strong")], *rows]
