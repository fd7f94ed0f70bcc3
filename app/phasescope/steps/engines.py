"""How many engines are behind one address, and which streams each had, from the times of tokens alone.

Streams that keep time with one another are on one engine. The reverse does not hold: a stream interval, pipeline stages
and a busy front end all put one engine's streams in several groups. But such groups stall for the same prompts, and
keep the same pace. So groups count as separate engines only where one goes on while another stalls for a prompt, or
where they drift apart.

An engine is lost from sight whenever it has no stream left. So there are as many as are seen at once, and one that
comes back is told only by elimination, or by its pace.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phasescope.steps.detection import Floats, Integers
from phasescope.steps.grouping import IN_TIME_OFFSET, Group, pace_of

_STALL_STEPS = 2.5
_FRONT_END_LAG_US = 10_000  # between the first and the last token of a step
_LEAST_LAG_STEPS = 0.25
_TELLING_STEPS = 8  # of stalls, which then decide
_DRIFT_STEPS = 2
_DOUBTED = 0.1  # the weight of a step of drift, between groups that stall together
_HINT = 0.002  # and of a step that shows little either way
_DRIFT_SHARE = 0.01  # of the steps; jitter alone adds up to less
_REGULAR = 0.2  # two steps that differ by less had no hiccup in them
_SPELL_STEPS = 4
_STILL_STEPS = 0.15
_FEWEST_SPELLS = 8
_SCATTERED = 0.6  # the length of the mean of phases on the unit circle
_OTHER_PACE = 1.25
_FEWEST_TICKS = 8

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
    kinship = {(one, other): _kinship(one, other, firsts_us, one_token_a_tick) for one, other in _overlapping(groups)}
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


def _kinship(one: Group, other: Group, firsts_us: Integers, one_token_a_tick: bool) -> float:
    """The number of steps that show two groups to be on one engine. Those that show the opposite count as negative."""
    shared, apart = _stalled_steps(one, other, firsts_us, one_token_a_tick)
    ticks_us = one.ticks_us[(one.ticks_us >= other.start_us) & (one.ticks_us <= other.end_us)]
    others_us = other.ticks_us[(other.ticks_us >= one.start_us) & (other.ticks_us <= one.end_us)]
    stalls_tell = shared + apart >= _TELLING_STEPS
    if min(len(ticks_us), len(others_us)) < _FEWEST_TICKS:
        return (shared - apart) * stalls_tell
    lead = np.interp(ticks_us, others_us, np.arange(len(others_us))) - np.arange(len(ticks_us))  # in steps
    if len(lead) >= _FEWEST_PROOF_STEPS and np.ptp(lead[1:-1]) < 1 and apart >= _TELLING_STEPS:
        return shared + apart  # they take turns even through stalls, as the batches in a pipeline do
    wander = _wander(lead) * one_token_a_tick
    other_pace = abs(math.log(pace_of(ticks_us) / pace_of(others_us))) > math.log(_OTHER_PACE)
    if one_token_a_tick and (other_pace or wander > _DRIFT_STEPS or _drifts(lead)):
        stall_together = stalls_tell and shared > 2 * apart
        return shared - apart - _DOUBTED * len(ticks_us) if stall_together else -apart - len(ticks_us)
    if stalls_tell:
        return shared - apart
    return _HINT * len(ticks_us) * (-1 if wander else 1)


def _stalled_steps(one: Group, other: Group, firsts_us: Integers, one_token_a_tick: bool) -> tuple[float, float]:
    """The time in which either stalled for a prompt: together with the other, and alone."""
    pace_us = max(one.pace_us, other.pace_us)
    shared = apart = 0.0
    for stalled, beside in ((one, other), (other, one)):
        from_us, to_us = _prompt_stalls_us(stalled, beside, firsts_us, pace_us)
        ticks_us = beside.ticks_us
        alone = ticks_us.searchsorted(to_us - pace_us) - ticks_us.searchsorted(from_us + pace_us) > 1
        late_us = _offsets_us(to_us, ticks_us)
        offsets_us = np.abs(late_us)
        if one_token_a_tick:
            lag_us = max(_FRONT_END_LAG_US, _LEAST_LAG_STEPS * pace_us)
            other_length = np.abs(late_us - _offsets_us(from_us, ticks_us)) > lag_us
            alone |= (offsets_us > pace_us) | ((offsets_us > lag_us) & other_length)
            midway = ticks_us.searchsorted((from_us + to_us) // 2).clip(1, len(ticks_us) - 1)
            alone |= 2 * (ticks_us[midway] - ticks_us[midway - 1]) < to_us - from_us
        steps = (to_us - from_us) / pace_us
        shared += steps[~alone].sum()
        apart += steps[alone & (offsets_us > IN_TIME_OFFSET * pace_us)].sum()  # a preempted stream returns in time
    return shared, apart


def _prompt_stalls_us(group: Group, beside: Group, firsts_us: Integers, pace_us: float) -> tuple[Integers, Integers]:
    """From and to: the group's long steps that end in a first token, while the other group runs."""
    from_us, to_us = group.ticks_us[:-1], group.ticks_us[1:]
    stalls = (to_us - from_us > _STALL_STEPS * pace_us) & (from_us > beside.start_us - pace_us)
    stalls &= to_us < beside.end_us + pace_us
    from_us, to_us = from_us[stalls], to_us[stalls]
    for_a_prompt = np.abs(_offsets_us(to_us, firsts_us)) < _STALL_STEPS * pace_us
    return from_us[for_a_prompt], to_us[for_a_prompt]


def _offsets_us(moments_us: Integers, ticks_us: Integers) -> Integers:
    """From each moment to the nearest tick."""
    after = ticks_us.searchsorted(moments_us).clip(max=len(ticks_us) - 1)
    later_us, earlier_us = ticks_us[after] - moments_us, ticks_us[np.maximum(0, after - 1)] - moments_us
    offsets_us: Integers = np.where(np.abs(later_us) < np.abs(earlier_us), later_us, earlier_us)
    return offsets_us


def _drifts(lead: Floats) -> bool:
    """Steadily: a front end that falls behind may lose a few ticks at once."""
    gains = np.diff(lead)
    steady = np.cumsum(gains * (np.abs(gains) < _REGULAR))
    return bool(min(np.ptp(steady), np.ptp(lead)) > max(_DRIFT_STEPS, _DRIFT_SHARE * len(lead)))


def _wander(lead: Floats) -> float:
    """How far the lead ranges, if it takes any value in the long run while it holds still for a few steps at a time.

    On one engine it stays near a whole number, or else it jitters.
    """
    spells = lead[: len(lead) - len(lead) % _SPELL_STEPS].reshape(-1, _SPELL_STEPS)
    still = spells[np.ptp(spells, axis=1) < _STILL_STEPS].mean(axis=1)
    if len(still) < max(_FEWEST_SPELLS, len(spells) / 3) or abs(np.exp(2j * np.pi * still).mean()) > _SCATTERED:
        return 0
    return float(np.ptp(still))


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
    numbers |= set(
        [each for each in range(engines.count) if each not in numbers][: max(0, engines.count - len(numbers))]
    )
    groups_on: defaultdict[int, list[Group]] = defaultdict(list)
    found: dict[int, int] = {}
    for cluster in engines.at_sight:
        pace_us = max(cluster, key=lambda group: group.tokens).pace_us
        ranks = {}
        for number in sorted(numbers):
            last = seen.get(number)
            kinship = _between(cluster, groups_on[number], engines.kinship)
            alike = 1 if last is None else 2 * (abs(math.log(pace_us / last.pace_us)) < math.log(_OTHER_PACE))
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
