"""The viewer's side of the screen: what is chosen, and what the last key answered."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from phasescope.analysis.live.snapshot import Snapshot
from phasescope.analysis.live.steady import SteadyVerdict
from phasescope.display import plain
from phasescope.session.control import Dial, Player, Viewer
from phasescope.tui.draw.text import Text
from phasescope.tui.scene import Choices, Scene

REPLY_S = 6
_FLEET_VERDICT = ("problem", "outlier", "outliers", "evidence")


@dataclass(frozen=True)
class Question:
    title: str
    hint: str
    text: str  # what the field starts with
    answer: Callable[[str], None]  # raises a ValueError that says what is wrong
    numeric: bool = False  # no answer starts with q, so q still quits


class ScreenState:
    def __init__(self, viewer: Viewer, *, ascii_only: bool) -> None:
        self.viewer = viewer
        self.dial = viewer if isinstance(viewer, Dial) else None
        self.player = viewer if isinstance(viewer, Player) else None
        self.choices = Choices("tune") if viewer.status().tuning else Choices()
        self._ascii_only = ascii_only
        self._reply: Text | None = None
        self._reply_until = 0.0
        self._scene: Scene | None = None
        self._verdict = SteadyVerdict()
        self._true: Snapshot | None = None  # which the scene's snapshot was made from
        self._stands_still = False

    @property
    def has_reply(self) -> bool:
        return self._reply is not None and time.monotonic() < self._reply_until

    def scene(self) -> Scene:
        """The same object for as long as nothing has changed, so that nothing is drawn again."""
        status = self.viewer.status()
        position = self.player.position() if self.player else None
        stands_still = status.over or (position is not None and position.paused)
        true = self.viewer.snapshot()
        if self._scene and true is self._true and stands_still == self._stands_still:
            snapshot = self._scene.snapshot
        else:
            snapshot = self._steady(true, final=stands_still)
        self._true = true
        self._stands_still = stands_still
        scene = Scene(
            snapshot,
            status,
            self.dial.setting() if self.dial else snapshot.setting,
            position,
            self.choices,
            self._reply if self.has_reply else None,
            self._ascii_only,
        )
        if self._scene is None or self._scene.snapshot is not snapshot or self._scene != scene:
            self._scene = scene
        return self._scene

    def _steady(self, true: Snapshot, *, final: bool) -> Snapshot:
        """The snapshot with a verdict for its last level that does not flicker, so that all views show the same one."""
        if not true.levels:
            return true
        *earlier, level = true.levels
        diagnosis = self._verdict.shown(level.diagnosis, len(earlier), true.now_s, final=final or true.finished)
        fleet = level.fleet
        held = self._scene.fleet if self._scene else None
        if fleet and held and diagnosis is not level.diagnosis:
            fleet = structs.replace(fleet, **{name: getattr(held, name) for name in _FLEET_VERDICT})
        return replace(true, levels=[*earlier, structs.replace(level, diagnosis=diagnosis, fleet=fleet)])

    def choose(self, **choices: Any) -> None:
        self.choices = replace(self.choices, **choices)

    def look(self, **changes: Any) -> None:
        view_options = replace(self.choices.view_options, **changes)
        if view_options != self.choices.view_options:
            self.choose(view_options=view_options)
            self.viewer.look(view_options)

    def reply(self, text: str, ink: str = "strong") -> None:
        self._reply = Text(plain(text), ink)
        self._reply_until = time.monotonic() + REPLY_S

    def forget_reply(self) -> None:
        self._reply = None
