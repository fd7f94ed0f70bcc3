"""Who won the finals. The finalists run in alternation, so a round's drift is shared and cancels in each pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from phasescope.analysis.figures.intervals import change_between
from phasescope.tune.trial import Setup

FEWEST_ROUNDS = 2
# The test is made after each of up to three rounds. With plain 95% margins, equals would part one time in ten.
_MARGIN_FACTOR = 1.5


@dataclass(frozen=True)
class Ranking:
    best: Setup
    tied: list[Setup]  # with the best
    beaten: list[Setup]


def beats(leader: Setup, other: Setup) -> bool:
    """In every round it held a load at which the other failed, and by more than the rounds differ."""
    pairs = list(zip(leader.finals, other.finals, strict=False))
    if len(pairs) < FEWEST_ROUNDS or any(won.load <= lost.load for won, lost in pairs):
        return False
    failing = [lost.search.first_failing for _, lost in pairs if lost.search and lost.search.first_failing]
    if len(failing) < len(pairs) or median(won.load for won, _ in pairs) < median(failing):
        return False
    gain = change_between([lost.load for _, lost in pairs], [won.load for won, _ in pairs], paired=True)
    if gain is None:  # the other met the SLO at no load
        return True
    step = math.log1p(gain.change)
    margin = step - math.log1p(gain.interval[0])
    return step > _MARGIN_FACTOR * margin


def rank(finalists: Sequence[Setup]) -> Ranking:
    """Among equals the earlier set-up is the best, since it has fewer changes."""
    running = [setup for setup in finalists if not any(beats(other, setup) for other in finalists)]
    best = max(running, key=lambda setup: setup.load)
    tied = [setup for setup in running if setup is not best]
    return Ranking(best, tied, [setup for setup in finalists if setup not in running])


def may_yet_part(ranking: Ranking) -> bool:
    """Whether another round could break a tie. It cannot once the other has drawn level in a round."""
    return any(
        all(won.load > lost.load for won, lost in zip(ranking.best.finals, other.finals, strict=False))
        for other in ranking.tied
    )
