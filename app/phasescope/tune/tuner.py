"""The order of the trials.

Each set-up first gets one search: those of a grid in their order, or else the most promising lead from the leader,
again and again. The leader, the runner-up and the starting point then meet in the finals. The same results always
lead to the same next trial, so an interrupted experiment resumes by being run again on the results that it saved.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Protocol

from phasescope.tune.command import Values
from phasescope.tune.finals import FEWEST_ROUNDS, Ranking, may_yet_part, rank
from phasescope.tune.trial import FIRST_LOOK, Setup, Trial

_MOST_ROUNDS = 4
# A set-up that misses the SLO at this share of the leader's capacity is further behind than drift explains.
_HOPELESS_SHARE = 0.75
_FINALS_SHARE = 0.3  # of the budget, which following leads leaves for the finals
_SHORTEST_TRIAL_SHARE = 0.6  # of the usual one. With less time left, a trial would only be cut off.


class Stopped(Exception):
    """The budget or the user ended a trial."""


@dataclass(frozen=True)
class Aim:
    """Where a trial's search begins."""

    expected: float | None = None
    floor: float | None = None  # a miss here ends it


class Lab(Protocol):
    @property
    def left_s(self) -> float: ...

    def measure(self, setup: Setup, round_number: int, aim: Aim) -> Trial:
        """Raises Stopped."""

    def leads(self, setup: Setup) -> list[Setup]:
        """Set-ups that may hold more than this measured one, the most promising first."""


class Tuner:
    def __init__(self, lab: Lab, grid: Sequence[Values], rounds: int | None = None) -> None:
        """With no grid it leads itself. `rounds` fixes the length of the finals."""
        self.setups = [Setup(values) for values in grid] or [Setup({})]
        self.finalists: list[Setup] = []
        self.out_of_time = False  # something was left untried or unconfirmed for that
        self._lab = lab
        self._finals_s = _FINALS_SHARE * lab.left_s
        self._leads_itself = not grid
        self._rounds = rounds

    def run(self) -> None:
        """Raises Stopped, and what was measured until then stands."""
        for setup in self.setups:
            self._look_at(setup)
        if self._leads_itself:
            self._follow_leads()
        self._hold_finals()

    @property
    def leader(self) -> Setup | None:
        """By the first looks. The later of two equals leads, so that a change that only helps with the next is kept."""
        return next(iter(self._by_first_look(reversed(self.setups))), None)

    @property
    def starting_point(self) -> Setup | None:
        return next((setup for setup in self.setups if setup.is_measured), None)

    def ranking(self) -> Ranking | None:
        finalists = [setup for setup in self.finalists if setup.is_measured] or self._chosen_finalists()
        return rank(finalists) if finalists else None

    def _by_first_look(self, setups: Iterable[Setup]) -> list[Setup]:
        return sorted((setup for setup in setups if setup.is_measured), key=lambda setup: -setup.trials[0].load)

    def _look_at(self, setup: Setup) -> None:
        leader = self.leader
        aim = Aim(setup.predicted)
        if leader and leader.load:
            aim = Aim(setup.predicted or leader.load, _HOPELESS_SHARE * leader.load)
        self._measure(setup, FIRST_LOOK, aim)

    def _measure(self, setup: Setup, round_number: int, aim: Aim) -> None:
        times_s = [trial.seconds for each in self.setups for trial in each.trials if trial.search]
        if self._lab.left_s <= _SHORTEST_TRIAL_SHARE * median(times_s or [0]):
            raise Stopped
        setup.trials.append(self._lab.measure(setup, round_number, aim))

    def _follow_leads(self) -> None:
        known: dict[Setup, list[Setup]] = {}
        while leader := self.leader:
            if leader not in known:
                known[leader] = self._lab.leads(leader)
            lead = next((each for each in known[leader] if self._is_new(each, leader)), None)
            if lead is None:
                return
            if self._lab.left_s < self._finals_s:
                self.out_of_time = True
                return
            self.setups.append(lead)
            self._look_at(lead)

    def _is_new(self, lead: Setup, leader: Setup) -> bool:
        """A guess without the model's backing is made again for a flag only once the capacity has risen."""
        if any(setup.values == lead.values for setup in self.setups):
            return False
        flags = {flag for flag, value in lead.values.items() if leader.values.get(flag) != value}
        earlier = [setup for setup in self.setups if flags & setup.values.keys()]
        if lead.predicted or not earlier:
            return True
        before = self._by_first_look(self.setups[: self.setups.index(earlier[-1])])
        return leader.load > before[0].load

    def _chosen_finalists(self) -> list[Setup]:
        chosen = [*self._by_first_look(self.setups)[:2], self.starting_point]
        return [setup for setup in self.setups if setup in chosen]

    def _hold_finals(self) -> None:
        self.finalists = self._chosen_finalists()
        for number in range(1, (self._rounds or _MOST_ROUNDS) + 1):
            ranking = self.ranking()
            if ranking is None or not ranking.best.load or not (ranking.tied or self._rounds):
                return
            if number > FEWEST_ROUNDS and not (self._rounds or may_yet_part(ranking)):
                return
            running = [each for each in self.finalists if each.is_measured]
            if not self._rounds:
                running = [each for each in running if each not in ranking.beaten]
            # Every other round runs backwards, so that steady drift favours nobody.
            for setup in running[:: 1 if number % 2 else -1]:
                self._measure(setup, number, Aim(setup.load or None))
