"""In the live view: that there is a fleet, what is wrong with it, and the way to its view."""

from collections.abc import Iterator

from phasescope.analysis.figures.summary import Fleet
from phasescope.report.fleet import ODD, PROBLEMS, names_in, replica_change_text, size_text
from phasescope.tui.draw.text import Line, Text, apart, leading, padded, width_of
from phasescope.tui.panels.replicas import name_limit
from phasescope.tui.scene import Scene
from phasescope.tui.wording import LABEL_WIDTH


def lines(scene: Scene, width: int) -> list[Line]:
    if not scene.has_fleet:
        return []
    key = scene.fleet_key
    label = padded([Text("Fleet", "accent-strong", key)], LABEL_WIDTH)
    way = [Text("each in view ", "muted", key), Text(key, "key", key)]
    facts = _facts(scene, scene.fleet, width) if scene.fleet else [[Text("No replica shows yet", "muted")]]
    return [apart(label + leading(width - LABEL_WIDTH - width_of(way) - 2, facts, " · "), way, width)]


def _facts(scene: Scene, fleet: Fleet, width: int) -> Iterator[Line]:
    """The most urgent first."""
    changes = scene.snapshot.replica_changes
    names = names_in(fleet, name_limit(width), changes)
    if fleet.problem:
        odd = [names[name] for name in fleet.outliers if name in names]
        who = f": {odd[0]}" if odd else ""
        if len(odd) > 1:
            who += f" and {len(odd) - 1} more"
        yield [Text(f"{ODD} {PROBLEMS[fleet.problem]}{who}", "bad", scene.fleet_key)]
    yield [Text(size_text(fleet)), Text(", by timing" * (fleet.known_by == "timing"), "muted")]
    for change in reversed(changes):
        yield [Text(replica_change_text(change, names[change.name]), "warning")]
