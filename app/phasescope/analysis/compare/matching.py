"""Which level of one run is the same as which of another. `--baseline`, `compare` and the gate all go by this.

Levels are matched by load. If any run visits a load more than once, the load alone is ambiguous, so its levels are
matched by their whole label, such as "8 users, prompts ×2". Levels of one label are matched in order, and a visit
that the baseline does not have is held against the baseline's last one.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from phasescope.analysis.figures.rows import Rows
from phasescope.analysis.figures.summary import Level, Summary
from phasescope.profile.model import Profile

BASELINE = 0  # the index of its run


@dataclass(frozen=True)
class LevelPair:
    """One level in the baseline and in another run."""

    run: int
    label: str
    before: Level
    after: Level
    requests: tuple[Rows, Rows] | None  # another tool's result has none


@dataclass
class Match:
    label: str
    levels: dict[int, int] = field(default_factory=dict)  # a level's index by its run's index, ascending

    def pair(self, runs: Sequence["NamedRun"], run: int) -> LevelPair | None:
        if run == BASELINE or not self.levels.keys() >= {BASELINE, run}:
            return None
        baseline = runs[BASELINE]
        other = runs[run]
        old = self.levels[BASELINE]
        new = self.levels[run]
        requests = None
        if baseline.requests and other.requests:
            requests = baseline.requests[old], other.requests[new]
        return LevelPair(run, self.label, baseline.summary.levels[old], other.summary.levels[new], requests)


def match_levels(runs: Sequence[Sequence[Level]]) -> list[Match]:
    """Every level of every run, in order of load. The first run is the baseline."""
    ambiguous = _loads_visited_twice(runs)
    matches: dict[tuple[str, int], Match] = {}
    last_in_baseline: dict[str, int] = {}
    for run, levels in enumerate(runs):
        visits: Counter[str] = Counter()
        for index, level in enumerate(levels):
            name = level.setting.label()
            if name in ambiguous:
                name = level.label
            visits[name] += 1
            visit = visits[name]
            match = matches.setdefault((name, visit), Match(name if visit == 1 else f"{name} #{visit}"))
            if run == BASELINE:
                last_in_baseline[name] = index
            elif name in last_in_baseline:
                match.levels.setdefault(BASELINE, last_in_baseline[name])
            match.levels[run] = index

    def load_of(match: Match) -> tuple[bool, float]:
        run, index = next(iter(match.levels.items()))
        setting = runs[run][index].setting
        return setting.open_loop, setting.load

    return sorted(matches.values(), key=load_of)


def level_in_baseline(baseline: Sequence[Level], levels: Sequence[Level], index: int) -> int | None:
    """The index of the baseline's level that `levels[index]` is held against."""
    for match in match_levels([baseline, levels]):
        if match.levels.get(1) == index:
            return match.levels.get(BASELINE)
    return None


def _loads_visited_twice(runs: Sequence[Sequence[Level]]) -> set[str]:
    loads: set[str] = set()
    for levels in runs:
        visits = Counter(level.setting.label() for level in levels)
        loads.update(load for load, count in visits.items() if count > 1)
    return loads


@dataclass(frozen=True)
class NamedRun:
    name: str
    summary: Summary
    profile: Profile | None = None
    requests: Sequence[Rows] = ()  # of each level, for the gate
    interrupted: bool = False  # it was stopped before its last level's bound

    @property
    def title(self) -> str:
        """Its label, or else its file."""
        return self.summary.label or self.name

    def of_class(self, class_name: str | None) -> "NamedRun":
        """With the figures of one class alone in its levels."""
        if class_name is None:
            return self
        levels = [level.of_class(class_name) for level in self.summary.levels]
        requests = [each.where(each["class"] == class_name) for each in self.requests]
        return dataclasses.replace(self, summary=replace(self.summary, levels=levels), requests=requests)

    @property
    def cut_off(self) -> bool:
        return self.interrupted or any(warning.kind == "cut_off" for warning in self.summary.warnings)
