"""What the dashboard may see and do. Every call returns at once and is safe from any thread."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.profile.model import Setting

if TYPE_CHECKING:
    from phasescope.tune.outcome import Outcome


@dataclass(frozen=True)
class TuneStatus:
    outcome: "Outcome"  # so far
    current: str | None  # the name of the set-up that is being tried
    detail: str  # what goes on while no load is sent
    left_s: int  # of the budget


@dataclass(frozen=True)
class Status:
    recording: Path | None = None  # the file being written, or played
    schedule_step: str | None = None  # what sets the load, such as "stage 2 of 5"; None when the user does
    remaining_s: float | None = None  # of the current stage
    over: bool = False  # no more load will be sent
    failure: str | None = None  # why, if it was not meant to end
    tuning: TuneStatus | None = None
    capturing: bool = False  # an application sends the load


class Viewer(Protocol):
    def snapshot(self) -> Snapshot:
        """The latest one. It is replaced a few times a second, and at once after `look` or a move."""

    def status(self) -> Status: ...

    def look(self, view_options: ViewOptions) -> None: ...


@runtime_checkable
class Dial(Viewer, Protocol):
    """A live run. A move takes the dial from the stages, a sweep or a search."""

    def setting(self) -> Setting:
        """The last one asked for, which the snapshot may not show yet."""

    def turn(self, setting: Setting) -> None: ...

    def mark(self) -> None:
        """Begin a new level with the same setting."""

    def drop_long_prompt(self) -> int:
        """Returns its length in tokens."""

    def sweep(self) -> None:
        """Double the load level by level, from the current one, until throughput stops rising."""

    def search(self) -> None:
        """Look for the highest load that meets the SLO. Raises InputError if there is none."""

    def save_profile(self) -> Path:
        """Raises InputError if the file cannot be written."""


@dataclass(frozen=True)
class Position:
    at_s: float
    length_s: float
    speed: float
    paused: bool


@runtime_checkable
class Player(Viewer, Protocol):
    """A recording being played. It pauses at its end."""

    def position(self) -> Position: ...

    def play(self, *, paused: bool, speed: float) -> None: ...

    def seek(self, at_s: float) -> None: ...

    def jump(self, levels: int) -> None:
        """To the end of the next (1) or the previous (-1) level, where its figures are whole."""
