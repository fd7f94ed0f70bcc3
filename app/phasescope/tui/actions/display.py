"""Actions that change what is shown, and never the load."""

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.tui.state import ScreenState


def pin(state: ScreenState) -> None:
    scene = state.scene()
    levels = scene.snapshot.levels
    if not levels:
        raise ValueError("There is no level to pin yet.")
    in_table = state.choices.view == "levels"
    index = scene.selected if in_table else len(levels) - 1
    pinned = state.choices.view_options.pinned
    if pinned == index or (pinned is not None and not in_table):
        state.look(pinned=None)
        state.reply("Unpinned.")
    else:
        state.look(pinned=index)
        state.reply(f"Pinned {levels[index].label}: other levels are now compared with it.")


def narrow(state: ScreenState) -> None:
    state.look(recent=not state.choices.view_options.recent)
    if state.choices.view_options.recent:
        state.reply(f"The panels cover the last {RECENT_S} s.")
    else:
        state.reply("The panels cover the whole level.")


def switch_axis(state: ScreenState) -> None:
    state.choose(speed_axis=not state.choices.speed_axis)


def next_class(state: ScreenState) -> None:
    names = [None, *state.scene().weights]
    if len(names) <= 2:
        raise ValueError("This workload has one class. The bundled profile `mixed` has more.")
    state.look(class_name=names[(names.index(state.choices.view_options.class_name) + 1) % len(names)])


def toggle_help(state: ScreenState) -> None:
    state.choose(helping=not state.choices.helping)


def back(state: ScreenState) -> None:
    if state.choices.helping:
        state.choose(helping=False)
    else:
        state.choose(view="live")


def select(state: ScreenState, index: int) -> None:
    """Selecting the newest level goes back to following it."""
    newest = len(state.scene().snapshot.levels) - 1
    if index >= newest:
        state.choose(selected=None)
    else:
        state.choose(selected=max(index, 0))
