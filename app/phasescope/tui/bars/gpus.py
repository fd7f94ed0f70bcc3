"""Under the server's time: how active its GPUs are, in the colours of the phases that they limit, and their power."""

from phasescope.display import counted, percent
from phasescope.report.signals import activities, energy_phrases
from phasescope.tui.draw.text import Line, Text, joined, padded, stacked, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import LABEL_WIDTH

_METER_EXTRA = len("compute  100%  ")


def lines(scene: Scene, width: int) -> list[Line]:
    if scene.level is None or not any(level.gpu for level in scene.snapshot.levels):
        return []
    gpu = scene.level.gpu
    label = padded([Text(counted(gpu.count, "GPU") if gpu else "GPUs", "accent-strong")], LABEL_WIDTH)
    if gpu is None:
        return [[*label, Text("The exporter has given no new values in this level yet.", "muted")]]
    energy = joined([Text(phrase, "strong")] for phrase in energy_phrases(gpu))
    active = activities(gpu)
    cells = (width - LABEL_WIDTH - width_of(energy)) // max(len(active), 1) - _METER_EXTRA
    meters = [_meter(phase, name, share, max(cells, 0)) for phase, name, share in active]
    return [[*label, *joined([*meters, energy])]]


def _meter(phase: str, name: str, share: float, cells: int) -> Line:
    bar = stacked([(Text("━", phase), share), (Text("─", "border"), 1 - share)], cells)
    return [Text(f"{name} ", phase), Text(f"{percent(share):<4} ", "strong"), *bar]
