"""One bar of where the server's time goes: prefill against decode against idle."""

from phasescope.analysis.diagnosis.verdicts import ServerTime
from phasescope.analysis.live.sentences import NO_STEPS, share_text, time_shares
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, first_fit, joined, stacked, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading

FRAMED_FROM_HEIGHT = 3
_NARROWEST_BAR = 12
_GLYPHS = {
    "prefill": Text("█", "prefill"),
    "decode": Text("▄", "decode"),
    "paused": Text("▒", "bad"),
    "idle": Text("░", "faint"),
}


def draw(canvas: Canvas, scene: Scene) -> None:
    if canvas.height >= FRAMED_FROM_HEIGHT:
        inside = canvas.framed(*heading("Where the server's time goes", "accent-strong"))
        inside.write(0, 0, line(scene, inside.width))
        return
    label = [Text(" Server time ", "accent-strong")]
    canvas.write(0, 0, [*label, *line(scene, canvas.width - width_of(label) - 1)])


def line(scene: Scene, width: int) -> Line:
    level = scene.level
    if level is None or not level.tokens.output:
        return [Text("No steps yet", "muted")]
    if level.steps is None:
        wordy = f"{NO_STEPS}: there are too few yet, or several replicas or a buffer on the path hide them."
        terse = f"{NO_STEPS}: too few yet, several replicas, or a buffer."
        return first_fit(width, [Text(wordy, "muted")], [Text(terse, "muted")])
    return _bar_and_legend(level.steps.server_time, width)


def _bar_and_legend(time: ServerTime, width: int) -> Line:
    shares = time_shares(time)
    entries = []
    for name, share in shares.items():
        # Padded, so that the bar keeps its length as the figures change.
        entries.append([_GLYPHS[name], Text(f" {name} ", "muted"), Text(share_text(share).ljust(3), "strong")])
    legend = joined(entries, " ")
    room = width - width_of(legend) - 2
    if room < _NARROWEST_BAR:
        legend = joined(entries[:2], " ")
        room = max(width - width_of(legend) - 2, 0)
    bar = stacked([(_GLYPHS[name], share) for name, share in shares.items()], room)
    return [*bar, Text("  "), *legend]
