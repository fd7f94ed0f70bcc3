"""Whether two groups of streams that run at the same time are on one engine.

A stream interval, pipeline stages and a busy front end all put one engine's streams in several groups. But such groups
stall for the same prompts, and keep the same pace. So groups are on separate engines only where one goes on while the
other stalls for a prompt, or where they drift apart.
"""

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
_IN_TIME = 0.5  # the mean cosine of the offset; chance gives 0
_OTHER_PACE = 1.25
_FEWEST_TICKS = 8
_FEWEST_TURNS = 40


def is_same_pace(one_us: float, other_us: float) -> bool:
    return max(one_us, other_us) < _OTHER_PACE * min(one_us, other_us)


def kinship_of(one: Group, other: Group, firsts_us: Integers, one_token_a_tick: bool) -> float:
    """The number of steps that show two groups to be on one engine. Those that show the opposite count as negative."""
    shared, apart = _stalled_steps(one, other, firsts_us, one_token_a_tick)
    ticks_us = one.ticks_us[(one.ticks_us >= other.start_us) & (one.ticks_us <= other.end_us)]
    others_us = other.ticks_us[(other.ticks_us >= one.start_us) & (other.ticks_us <= one.end_us)]
    stalls_tell = shared + apart >= _TELLING_STEPS
    if min(len(ticks_us), len(others_us)) < _FEWEST_TICKS:
        return (shared - apart) * stalls_tell
    if apart >= _TELLING_STEPS and _keep_time(ticks_us, others_us, other.pace_us):
        return shared + _HINT * len(ticks_us)  # a preempted stream stalls alone, but it comes back in time
    lead = np.interp(ticks_us, others_us, np.arange(len(others_us))) - np.arange(len(ticks_us))  # in steps
    if len(lead) >= _FEWEST_TURNS and np.ptp(lead[1:-1]) < 1 and apart >= _TELLING_STEPS:
        return shared + apart  # they take turns even through stalls, as the batches in a pipeline do
    wander = _wander(lead) * one_token_a_tick
    other_pace = not is_same_pace(pace_of(ticks_us), pace_of(others_us))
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


def _keep_time(ticks_us: Integers, others_us: Integers, pace_us: float) -> bool:
    """On average, whenever both run. A stall on one of two engines leaves them at any offset."""
    offsets = _offsets_us(ticks_us, others_us) / pace_us
    both_run = offsets[np.abs(offsets) <= 0.5]
    return len(both_run) > 0 and bool(np.cos(2 * np.pi * both_run).mean() > _IN_TIME)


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
