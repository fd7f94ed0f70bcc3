"""Groups of streams that get their tokens at the same moments.

Each stream, in order of its start, is laid against the clock of every group that is still running. It joins the one
that it keeps time with, and carries that clock on past its end; or else it starts a group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from phasescope.steps.detection import Floats, Integers

_MOST_GROUPS = 32  # with more, a step of each no longer fits between two steps of another

_COMPARISONS = 512  # of a token with a clock, for each stream
_FEWEST_COMPARED = 32  # tokens
# In steps. A token at a random moment is a quarter of a step from the nearest tick, and a step's own are far closer.
IN_TIME_OFFSET = 0.1
_EXACT_OFFSET = 0.01
_WORST_SCORE = -2.0  # of one token
_LEAST_SCORE = 3.0  # of a stream; one token can keep time by chance
_APART_US = 2**44  # keeps the clocks apart in one sorted array
_LONG_STEPS = 16
_MOST_SKIPPED = 16  # steps that count against a stream at once, since it may have been preempted
_PLAIN_SHARE = 0.25  # of the steps, at least, hold no prompt


@dataclass(eq=False)
class Group:
    streams: list[int] = field(default_factory=list)  # by their index
    pieces: list[Integers] = field(default_factory=list)  # of its clock
    tokens: int = 0

    @cached_property
    def ticks_us(self) -> Integers:
        return np.concatenate(self.pieces)

    @property
    def start_us(self) -> int:
        return int(self.pieces[0][0])

    @property
    def end_us(self) -> int:
        return int(self.pieces[-1][-1])

    @cached_property
    def pace_us(self) -> float:
        return pace_of(self.ticks_us)


def pace_of(ticks_us: Integers) -> float:
    """The time of a step with no prompt in it."""
    gaps_us = np.sort(ticks_us[1:] - ticks_us[:-1])
    return float(gaps_us[int(_PLAIN_SHARE * len(gaps_us))])


def groups_of(streams: Sequence[Integers]) -> list[Group] | None:
    """Each stream is the times of its tokens, without the first. None if too many groups run at once."""
    groups: list[Group] = []
    running: dict[Group, Integers] = {}  # each with the part of its clock that is still of use
    timed = [index for index, times_us in enumerate(streams) if len(times_us) > 1]
    for index in sorted(timed, key=lambda index: streams[index][0]):
        times_us = streams[index]
        running = {group: ticks_us for group, ticks_us in running.items() if ticks_us[-1] >= times_us[0]}
        compared = max(_FEWEST_COMPARED, _COMPARISONS // max(1, len(running)))
        scores = _scores(times_us[:compared], list(running.values()))
        if scores.max(initial=0) > _LEAST_SCORE:
            group = list(running)[scores.argmax()]
            ticks_us = running[group]
            later_us = times_us[times_us.searchsorted(ticks_us[-1] + (ticks_us[-1] - ticks_us[-2]) // 2) :]
            if len(later_us):
                group.pieces.append(later_us)
                running[group] = np.append(ticks_us[max(0, ticks_us.searchsorted(times_us[0]) - 2) :], later_us)
        elif len(running) < _MOST_GROUPS:
            group = Group(pieces=[times_us])
            groups.append(group)
            running[group] = times_us
        else:
            return None
        group.streams.append(index)
        group.tokens += len(times_us)
    return groups


def _scores(times_us: Integers, clocks: Sequence[Integers]) -> Floats:
    """For each clock, about the logarithm of the odds that the stream keeps time with it."""
    if not clocks:
        return np.empty(0)
    bases_us = _APART_US * np.arange(len(clocks))
    ticks_us = np.concatenate([[-_APART_US], *clocks, [_APART_US]])
    ticks_us[1:-1] += bases_us.repeat([len(clock) for clock in clocks])
    ticks_us[-1] += bases_us[-1]
    gaps_us = times_us[1:] - times_us[:-1]
    gaps_us = np.concatenate([gaps_us[:1], gaps_us])
    at_us = bases_us[:, None] + times_us
    after = ticks_us.searchsorted(at_us)
    nearest = after - (at_us - ticks_us[after - 1] < ticks_us[after] - at_us)
    # Two engines of like pace can keep time for long by chance, but hardly through a long step. So those weigh more.
    pace_us = pace_of(times_us)
    step_us = np.minimum(np.minimum(gaps_us, _LONG_STEPS * pace_us), ticks_us[nearest] - ticks_us[nearest - 1])
    offsets = np.abs(at_us - ticks_us[nearest]) / step_us
    scores = np.maximum(_WORST_SCORE, -np.log((offsets + _EXACT_OFFSET) / IN_TIME_OFFSET)) * (step_us / pace_us)
    skipped = nearest[:, 1:] - nearest[:, :-1] - 1
    scores[:, 1:] += _WORST_SCORE * np.minimum(np.maximum(skipped, 0), _MOST_SKIPPED)
    ends_us = np.array([clock[-1] for clock in clocks])
    totals: Floats = (scores * (times_us < ends_us[:, None] + gaps_us[0] // 2)).sum(axis=1)
    return totals
