"""All that one frame is drawn from."""

from dataclasses import dataclass

from phasescope.analysis.figures.summary import Figures, Fleet, Level, Role, ServerFigures
from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.profile.model import Setting
from phasescope.servers.simulator import SLOW_REPLICA
from phasescope.session.control import Position, Status
from phasescope.tui.draw.text import Text


@dataclass(frozen=True)
class Choices:
    """What the viewer has chosen. None of it changes the load."""

    view: str = "live"
    helping: bool = False  # the help covers the view
    view_options: ViewOptions = ViewOptions()  # noqa: RUF009 (it is frozen)
    trade_off: int = 0  # how often its charts were switched
    selected: int | None = None  # a row of the levels view; None follows the newest
    replica: str | None = None  # a row of the fleet view, by name; None follows the odd one
    role: Role | None = None  # of that row, since a worker that serves both pools has two


@dataclass(frozen=True)
class Scene:
    snapshot: Snapshot
    status: Status
    setting: Setting | None  # a live dial's is ahead of the snapshot's
    position: Position | None  # only in a replay
    choices: Choices
    reply: Text | None  # to the last key
    ascii_only: bool

    @property
    def live(self) -> bool:
        """Whether the dial can be turned."""
        return self.position is None and not (self.status.over or self.status.tuning or self.status.capturing)

    @property
    def level(self) -> Level | None:
        return self.snapshot.levels[-1] if self.snapshot.levels else None

    @property
    def figures(self) -> Figures | None:
        """Those that the panels show now."""
        return self.snapshot.current.figures if self.snapshot.current else None

    @property
    def paused(self) -> bool:
        return self.setting is not None and self.setting.paused

    @property
    def has_mix(self) -> bool:
        return len(self.snapshot.info.profile.classes) > 1

    @property
    def one_class(self) -> bool:
        return self.choices.view_options.class_name is not None

    @property
    def classes(self) -> list[Figures]:
        """Those that the current figures are made of, or none while one is shown alone."""
        return list(self.level.classes.values()) if self.level and not self.one_class else []

    @property
    def metrics(self) -> ServerFigures | None:
        """They cover every class, so they say nothing of one."""
        return self.level.server if self.level and not self.one_class else None

    @property
    def selected(self) -> int:
        """The index of a level, or -1 before the first."""
        newest = len(self.snapshot.levels) - 1
        if self.choices.selected is None:
            return newest
        return min(self.choices.selected, newest)

    @property
    def fleet(self) -> Fleet | None:
        fleet = self.level.fleet if self.level else None
        return fleet if fleet and fleet.replicas else None

    @property
    def has_fleet(self) -> bool:
        """At any time so far, so that its view does not come and go."""
        return (
            self.simulates_a_fleet or self.choices.view == "fleet" or any(each.fleet for each in self.snapshot.levels)
        )

    @property
    def simulates_a_fleet(self) -> bool:
        return self.setting is not None and SLOW_REPLICA in self.setting.simulator

    @property
    def fleet_key(self) -> str:
        return "9" if self.status.tuning else "8"

    @property
    def selected_replica(self) -> int:
        """Its index in the fleet."""
        if self.fleet is None:
            return 0
        fleet = self.fleet
        choices = self.choices

        def claim(index: int) -> tuple[bool, ...]:
            replica = fleet.replicas[index]
            chosen = replica.name == choices.replica
            in_telling_pool = (replica.role == "prefill") == (fleet.problem == "prefill_pool")
            return chosen, chosen and replica.role == choices.role, replica.name == fleet.outlier, in_telling_pool

        return max(range(len(fleet.replicas)), key=claim)

    @property
    def weights(self) -> dict[str, float]:
        """The mix in force, by class."""
        mix = self.setting.mix if self.setting else {}
        return {kind.name: mix.get(kind.name, kind.weight) for kind in self.snapshot.info.profile.classes}
