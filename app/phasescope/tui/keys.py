"""Every key, once: the screen's bindings and the help both come from these tables."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.errors import InputError
from phasescope.load import dial
from phasescope.simulator.switches import MAX_BATCH_LIMIT, MAX_CACHE_TOKENS, MIN_CACHE_TOKENS
from phasescope.tui.actions import display, load, playback
from phasescope.tui.state import Question, ScreenState

A = TypeVar("A")


@dataclass(frozen=True)
class Keys(Generic[A]):
    """One line of the help."""

    shown: str
    meaning: str
    actions: Mapping[str, A]  # by Textual's names of the keys, with spaces between those that do the same


_MORE = "plus equals_sign"
_LESS = "minus underscore"
_OPEN = "left_square_bracket"
_CLOSE = "right_square_bracket"

LOAD: list[Keys[load.Action]] = [
    Keys(
        "+ -",
        "step the load; arrows do too",
        {
            f"{_MORE} up right": load.turning(partial(dial.stepped, direction=1)),
            f"{_LESS} down left": load.turning(partial(dial.stepped, direction=-1)),
        },
    ),
    Keys("] [", "double it, halve it", {_CLOSE: load.turning(dial.doubled), _OPEN: load.turning(dial.halved)}),
    Keys("n", "type a number; Enter does too", {"n enter": load.type_load}),
    Keys("u", "users, or requests a second", {"u": load.switch_loop}),
    Keys("space", "pause, resume", {"space": load.pause}),
    Keys("i I", "double, halve the prompts", {"i": load.scaling(prompts=2), "I": load.scaling(prompts=0.5)}),
    Keys("o O", "double, halve the answers", {"o": load.scaling(answers=2), "O": load.scaling(answers=0.5)}),
    Keys("b", "send one very long prompt", {"b": load.drop_long_prompt}),
    Keys("x", "change the mix of classes", {"x": load.edit_mix}),
    Keys("e", "edit the SLO", {"e": load.edit_slo}),
    Keys("w", "sweep the load upwards", {"w": load.sweep}),
    Keys("f", "find the SLO's highest load", {"f": load.search}),
    Keys("m", "begin a new level", {"m": load.mark}),
    Keys("s", "save the run as a profile", {"s": load.save}),
]

SIMULATOR: list[Keys[load.Action]] = [
    Keys("c", "chunked prefill", {"c": load.flipping("chunked_prefill")}),
    Keys("d", "separate prefill workers", {"d": load.flipping("separate_workers")}),
    Keys(
        "B",
        "batch limit",
        {"B": load.asking("batch_limit", "Requests that run at once", 1, MAX_BATCH_LIMIT)},
    ),
    Keys(
        "K",
        "size of the KV cache",
        {"K": load.asking("cache_tokens", "Tokens in the KV cache", MIN_CACHE_TOKENS, MAX_CACHE_TOKENS)},
    ),
]

PLAYBACK: list[Keys[playback.Action]] = [
    Keys("space", "pause, play", {"space": playback.pause}),
    Keys("+ -", "faster, slower", {f"{_MORE} up": playback.speeding(2), f"{_LESS} down": playback.speeding(0.5)}),
    Keys(
        "← →",
        f"back, forward by {playback.SEEK_S} s",
        {"left": playback.seeking(-playback.SEEK_S), "right": playback.seeking(playback.SEEK_S)},
    ),
    Keys("[ ]", "previous, next level", {_OPEN: playback.jumping(-1), _CLOSE: playback.jumping(1)}),
    Keys("g G", "start, end", {"g home": playback.seeking(-math.inf), "G end": playback.seeking(math.inf)}),
]

DISPLAY: list[Keys[Callable[[ScreenState], None]]] = [
    Keys("p", "pin a level to compare with", {"p": display.pin}),
    Keys("t", f"only the last {RECENT_S} s", {"t": display.narrow}),
    Keys("a", "trade-off: TTFT or user's speed", {"a": display.switch_axis}),
    Keys("v", "one class alone", {"v": display.next_class}),
    Keys("?", "this help; Esc goes back", {"question_mark f1": display.toggle_help, "escape": display.back}),
]

# The screen itself handles these, since they need its widgets.
SCREEN: list[Keys[str]] = [
    Keys("Tab", "next view, or press its digit", {"tab": "next_view(1)", "shift+tab": "next_view(-1)"}),
    Keys("↑ ↓", "move in a list; j and k do too", {"k": "move(-1)", "j": "move(1)"}),
    Keys("PgDn", "scroll; the wheel does too", {"pageup": "page(-1)", "pagedown": "page(1)"}),
    Keys("T", "dark or light theme", {"T": "app.switch_theme"}),
    Keys("q", "quit", {"q": "app.quit"}),
]


def by_name(table: list[Keys[A]]) -> dict[str, A]:
    return {name: action for keys in table for names, action in keys.actions.items() for name in names.split()}


_LOAD = by_name(LOAD + SIMULATOR)
_PLAYBACK = by_name(PLAYBACK)
_DISPLAY = by_name(DISPLAY)
STATE_KEYS = [*{**_LOAD, **_PLAYBACK, **_DISPLAY}]


def press(state: ScreenState, key: str) -> Question | None:
    """A key that cannot do its job says why."""
    had_reply = state.has_reply
    state.forget_reply()
    if key == "enter" and had_reply:  # it confirms the reply, as after saving, and must open nothing
        return None
    try:
        if key in _DISPLAY:
            _DISPLAY[key](state)
        elif state.player and key in _PLAYBACK:
            _PLAYBACK[key](state, state.player)
        elif key in _LOAD:
            if state.viewer.status().tuning:
                raise ValueError("The experiment sets the load. q interrupts it, and the same command resumes it.")
            if state.dial is None:
                raise ValueError("This is a recording, so its load cannot change. `phasescope run` sends it again.")
            if state.dial.status().over and _LOAD[key] is not load.save:
                raise ValueError("The run is over. s saves it as a profile, and q quits.")
            return _LOAD[key](state, state.dial)
    except (ValueError, InputError) as fault:
        state.reply(str(fault), "warning")
    return None
