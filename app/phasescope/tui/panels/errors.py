"""Errors, warnings, and how far the load generator can be trusted."""

from phasescope.analysis.figures.summary import ClientFigures, ErrorGroup, RunWarning
from phasescope.display import clock, counted, milliseconds, percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, wrapped
from phasescope.tui.scene import Scene
from phasescope.tui.wording import labelled

READABLE_WIDTH = 110
INDENT = [Text("  ")]


def draw(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    gloss = f"{snapshot.requests.failed:,} of {counted(snapshot.requests.sent or 0, 'request')} failed"
    width = min(canvas.framed("Errors", "strong", gloss).width, READABLE_WIDTH)
    errors = [_error(group, width) for group in snapshot.errors] or [[[Text("✓ No request has failed.", "good")]]]
    warnings = [_warning(warning, width) for warning in snapshot.warnings] or [[[Text("✓ No warnings.", "good")]]]
    notes = [
        line for note in snapshot.info.notes for line in wrapped([Text(plain(note), "muted")], width, label=INDENT)
    ]
    found = notes and [[Text("Found before the run", "strong")], *notes]
    canvas.document(*errors, *warnings, _client(snapshot.client), found)


def _error(group: ErrorGroup, width: int) -> list[Line]:
    first = clock(group.first_s)
    last = clock(group.last_s)
    when = f"at {last}" if first == last else f"{first} to {last}"
    kind = Text(f" {plain(group.kind)} ", "badge-bad")
    lines = [[kind, Text(f"  {counted(group.count, 'request')}", "strong"), Text(f"  {when}", "muted")]]
    lines += wrapped([Text(plain(group.message))], width, label=INDENT)
    if group.hint:
        lines += wrapped([Text(plain(group.hint), "muted")], width, label=[Text("  → ", "accent")])
    return lines


def _warning(warning: RunWarning, width: int) -> list[Line]:
    kind = Text(f" {plain(warning.kind)} ", "badge-warning")
    return [[kind], *wrapped([Text(plain(warning.message))], width, label=INDENT)]


def _client(client: ClientFigures) -> list[Line]:
    facts = {
        "Workers": str(client.workers),
        "Busiest worker's CPU": percent(client.cpu),
        "Event loop lag, p99": milliseconds(client.lag_ms_p99),
        "Send delay, p99": milliseconds(client.send_late_ms_p99),
        "Gaps too late to time": f"{client.blurred_gaps:,}",
        "Arrivals timed by": "the kernel" if client.clock == "kernel" else "the worker, as it reads them",
    }
    return [[Text("This load generator", "strong")], *(labelled(f"  {name:23}", fact) for name, fact in facts.items())]
