"""The views, and whatever narrows what they show."""

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.display import plain
from phasescope.tui.draw.text import Line, Span, apart, joined, leading, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.views import VIEWS


def lines(scene: Scene, width: int) -> list[Line]:
    notes = _notes(scene)
    for named, gap in ((True, " "), (True, ""), (False, "")):
        tabs = joined((_tab(scene, digit, view.name, named=named) for digit, view in enumerate(VIEWS, 1)), gap)
        if width_of(tabs) + width_of(joined(notes, " ")) < width:
            break
    return [apart(tabs, leading(width - width_of(tabs) - 1, notes, " "), width)]


def _tab(scene: Scene, digit: int, name: str, *, named: bool) -> Line:
    key = str(digit)
    if name == scene.choices.view and not scene.choices.helping:
        return [Span(f" {digit} {name.title()} ", "tab", key)]
    return [Span(f" {digit} ", "key", key), Span(f"{name.title()} " if named else "", "muted", key)]


def _notes(scene: Scene) -> list[Line]:
    view_options, notes = scene.choices.view_options, []
    if view_options.class_name is not None:
        notes.append(Span(f" only {plain(view_options.class_name, 16)} ", "badge", "v"))
    if view_options.recent:
        notes.append(Span(f" last {RECENT_S} s ", "badge", "t"))
    if view_options.pinned is not None:
        notes.append(Span(f" pinned #{view_options.pinned + 1} ", "badge", "p"))
    return [[note] for note in notes]
