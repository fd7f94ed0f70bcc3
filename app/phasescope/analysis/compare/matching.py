"""Which level of one run is the same as which of another. `--baseline`, `compare` and the gate all go by this.

Levels are matched by load. If any run visits a load more than once, the load alone is ambiguous, so its levels are
matched by their whole label, such as "8 users, prompts ×2". Levels of one label are matched in order, and a visit
that the baseline does not have is held against the baseline's last one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from phasescope.analysis.figures.summary import Level

BASELINE = 0  # the index of its run


@dataclass
class Match:
    label: str
    levels: dict[int, int] = field(default_factory=dict)  # a level's index by its run's index, ascending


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
