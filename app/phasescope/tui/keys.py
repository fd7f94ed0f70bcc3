"""Every key, once: the screen's bindings and the help both come from these tables."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from phasescope.analysis.live.snapshot import RECENT_S
from phasescope.errors import InputError
from phasescope.pacing import dial
from phasescope.servers.config import MAX_BATCH_LIMIT, MIN_CACHE_TOKENS
from phasescope.servers.simulator import MAX_CACHE_TOKENS
from phasescope.tui import actions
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
_STEP_UP = actions.turning(partial(dial.stepped, direction=1))
_STEP_DOWN = actions.turning(partial(dial.stepped, direction=-1))
_SEEK_S = 5
_ASK_FOR_THE_CACHE = actions.asking("cache_tokens", "Tokens in the KV cache", MIN_CACHE_TOKENS, MAX_CACHE_TOKENS)

LOAD: list[Keys[actions.DialAction]] = [
    Keys("+ -", "step the load; arrows do too", {f"{_MORE} up right": _STEP_UP, f"{_LESS} down left": _STEP_DOWN}),
    Keys("] [", "double it, halve it", {_CLOSE: actions.turning(dial.doubled), _OPEN: actions.turning(dial.halved)}),
    Keys("n", "type a number; Enter does too", {"n enter": actions.type_load}),
    Keys("u", "users, or requests a second", {"u": actions.switch_loop}),
    Keys("space", "pause, resume", {"space": actions.pause}),
    Keys("i I", "double, halve the prompts", {"i": actions.scaling(prompts=2), "I": actions.scaling(prompts=0.5)}),
    Keys("o O", "double, halve the answers", {"o": actions.scaling(answers=2), "O": actions.scaling(answers=0.5)}),
    Keys("b", "send one very long prompt", {"b": actions.drop_long_prompt}),
    Keys("x", "change the mix of classes", {"x": actions.edit_mix}),
    Keys("e", "edit the SLO", {"e": actions.edit_slo}),
    Keys("w", "sweep the load upwards", {"w": actions.sweep}),
    Keys("f", "find the SLO's highest load", {"f": actions.search}),
    Keys("m", "begin a new level", {"m": actions.mark}),
    Keys("s", "save the run as a profile", {"s": actions.save}),
]

SIMULATOR: list[Keys[actions.DialAction]] = [
    Keys("c", "chunked prefill", {"c": actions.flipping("chunked_prefill")}),
    Keys("d", "separate prefill workers", {"d": actions.flipping("separate_workers")}),
    Keys("B", "batch limit", {"B": actions.asking("batch_limit", "Requests that run at once", 1, MAX_BATCH_LIMIT)}),
    Keys("K", "size of the KV cache", {"K": _ASK_FOR_THE_CACHE}),
]

FLEET: list[Keys[actions.DialAction]] = [
    Keys("S", "slow a replica, or mend it", {"S": actions.slow_a_replica}),
    Keys("R", "next way of routing", {"R": actions.next_routing}),
    Keys("P", "move a worker to prefill", {"P": actions.moving_a_worker(to_prefill=True)}),
    Keys("D", "move a worker back to decode", {"D": actions.moving_a_worker(to_prefill=False)}),
]

PLAYBACK: list[Keys[actions.PlayerAction]] = [
    Keys("space", "pause, play", {"space": actions.play_or_pause}),
    Keys("+ -", "faster, slower", {f"{_MORE} up": actions.speeding(2), f"{_LESS} down": actions.speeding(0.5)}),
    Keys(
        "← →", f"back, forward by {_SEEK_S} s", {"left": actions.seeking(-_SEEK_S), "right": actions.seeking(_SEEK_S)}
    ),
    Keys("[ ]", "previous, next level", {_OPEN: actions.jumping(-1), _CLOSE: actions.jumping(1)}),
    Keys("g G", "start, end", {"g home": actions.seeking(-math.inf), "G end": actions.seeking(math.inf)}),
]

DISPLAY: list[Keys[Callable[[ScreenState], None]]] = [
    Keys("p", "pin a level to compare with", {"p": actions.pin}),
    Keys("t", f"only the last {RECENT_S} s", {"t": actions.narrow}),
    Keys("a", "trade-off: TTFT, speed, energy", {"a": actions.switch_axis}),
    Keys("v", "one class alone", {"v": actions.next_class}),
    Keys("?", "this help; Esc goes back", {"question_mark f1": actions.toggle_help, "escape": actions.back}),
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


_LOAD = by_name(LOAD + SIMULATOR + FLEET)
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
            if state.viewer.status().capturing:
                raise ValueError(
                    "Your application sets the load. `phasescope run --trace` sends it again, with a dial."
                )
            if state.dial is None:
                raise ValueError("This is a recording, so its load cannot change. `phasescope run` sends it again.")
            if state.dial.status().over and _LOAD[key] is not actions.save:
                raise ValueError("The run is over. s saves it as a profile, and q quits.")
            return _LOAD[key](state, state.dial)
    except (ValueError, InputError) as fault:
        state.reply(str(fault), "warning")
    return None
