"""How many engines are behind one address, and which streams each had, from the times of tokens alone.

Groups of streams are joined by their kinship. An engine is lost from sight whenever it has no stream left. So there are
as many as are seen at once, and one that comes back is told only by elimination, or by its pace.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phasescope.steps.detection import Integers
from phasescope.steps.grouping import Group
from phasescope.steps.kinship import is_same_pace, kinship_of

_SUSTAINED_SHARE = 0.3  # of the time, in which so many engines must be seen at once
_FEWEST_PROOF_STEPS = 40
_PROOF_OVER_DOUBT = 5
_FEWEST_IN_A_STEP = 1.5  # streams that have no company may be on one engine that does not batch, or on hundreds
_MOST_GROUPS_AN_ENGINE = 3

Kinship = Mapping[tuple[Group, Group], float]


@dataclass(frozen=True)
class Engines:
    count: int
    proven: bool  # to be several
    at_sight: list[list[Group]]  # each time that an engine was in sight, in order of time
    kinship: Kinship


def engines_of(groups: Sequence[Group], firsts_us: Integers, one_token_a_tick: bool) -> Engines:
    """`firsts_us` are all first tokens, in order. Where a tick brings several tokens, a front end may set the pace."""
    kinship = {(one, other): kinship_of(one, other, firsts_us, one_token_a_tick) for one, other in _overlapping(groups)}
    clusters = _clustered(groups, kinship)
    count = _at_once([_extent_us(cluster) for cluster in clusters])
    cluster_of = {group: index for index, cluster in enumerate(clusters) for group in cluster}
    between = [value for (one, other), value in kinship.items() if cluster_of[one] != cluster_of[other]]
    within = [value for (one, other), value in kinship.items() if cluster_of[one] == cluster_of[other]]
    proof = -sum(value for value in between if value < 0)
    doubt = sum(value for value in between if value > 0) - sum(value for value in within if value < 0)
    in_company = sum(each.tokens for each in groups) >= _FEWEST_IN_A_STEP * sum(len(each.ticks_us) for each in groups)
    in_step = _at_once([_extent_us([group]) for group in groups]) <= _MOST_GROUPS_AN_ENGINE * count
    return Engines(
        count,
        count > 1 and proof >= max(_FEWEST_PROOF_STEPS, _PROOF_OVER_DOUBT * doubt) and in_company and in_step,
        clusters,
        kinship,
    )


def _overlapping(groups: Sequence[Group]) -> Iterator[tuple[Group, Group]]:
    running: list[Group] = []
    for group in groups:
        running = [each for each in running if each.end_us > group.start_us]
        yield from ((each, group) for each in running)
        running.append(group)


def _clustered(groups: Sequence[Group], kinship: Kinship) -> list[list[Group]]:
    """Joins the closest kin first, unless more speaks against joining all of their relatives."""
    cluster_of = {group: [group] for group in groups}
    for (one, other), value in sorted(kinship.items(), key=lambda item: -item[1]):
        ours, theirs = cluster_of[one], cluster_of[other]
        if value > 0 and ours is not theirs and _between(ours, theirs, kinship) > 0:
            ours += theirs
            cluster_of |= dict.fromkeys(theirs, ours)
    return sorted({id(cluster): cluster for cluster in cluster_of.values()}.values(), key=_extent_us)


def _between(ours: Sequence[Group], theirs: Sequence[Group], kinship: Kinship) -> float:
    return sum(kinship.get((one, other), 0) + kinship.get((other, one), 0) for one in ours for other in theirs)


def _extent_us(groups: Sequence[Group]) -> tuple[int, int]:
    return min(group.start_us for group in groups), max(group.end_us for group in groups)


def _at_once(extents_us: Sequence[tuple[int, int]]) -> int:
    """The most that overlap for a good part of the time, since a stream that fits no clock makes a group of its own."""
    moments_us = np.ravel(extents_us)
    order = np.argsort(moments_us, kind="stable")
    counts = np.tile([1, -1], len(extents_us))[order].cumsum()[:-1]
    at_least_us = np.bincount(counts, np.diff(moments_us[order]), 2)[::-1].cumsum()[::-1]
    return int(np.flatnonzero(at_least_us >= _SUSTAINED_SHARE * at_least_us[1])[-1])


class Sighting(NamedTuple):
    """The last that was seen of an engine."""

    until_us: int
    pace_us: float


def numbered(engines: Engines, known: Mapping[int, int], seen: dict[int, Sighting]) -> dict[int, int]:
    """The engine of each stream. `known` has those that were told before, and `seen` is brought up to date."""
    numbers = set(known.values())
    unused = [each for each in range(engines.count) if each not in numbers]
    numbers.update(unused[: max(0, engines.count - len(numbers))])
    groups_on: defaultdict[int, list[Group]] = defaultdict(list)
    found: dict[int, int] = {}
    for cluster in engines.at_sight:
        pace_us = max(cluster, key=lambda group: group.tokens).pace_us
        start_us, _ = _extent_us(cluster)
        ranks = {}
        for number in sorted(numbers):
            last = seen.get(number)
            groups_on[number] = [group for group in groups_on[number] if group.end_us > start_us]
            kinship = _between(cluster, groups_on[number], engines.kinship)
            alike = 1 if last is None else 2 * is_same_pace(pace_us, last.pace_us)
            ranks[number] = (min(0, kinship), alike, -last.until_us if last else 0)
        likeliest = _most_known(cluster, known, max(ranks, key=ranks.__getitem__))
        for group in cluster:
            number = _most_known([group], known, likeliest)
            groups_on[number].append(group)
            found |= dict.fromkeys(group.streams, number)
            if number not in seen or group.end_us > seen[number].until_us:
                seen[number] = Sighting(group.end_us, group.pace_us)
    return found | dict(known)


def _most_known(groups: Sequence[Group], known: Mapping[int, int], otherwise: int) -> int:
    votes = Counter(known[stream] for group in groups for stream in group.streams if stream in known)
    return max(votes, key=votes.__getitem__, default=otherwise)
