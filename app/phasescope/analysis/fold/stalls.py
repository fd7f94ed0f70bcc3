"""Finds one stream's stalls, and whether another request's prefill explains each."""

from dataclasses import dataclass

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.prefill import SAME_STEP_US, PrefillLog
from phasescope.analysis.fold.request import RequestState

_STALL_TIMES = 3
_STALL_MARGIN_US = 40_000

# A prefill explains a stall only if, on the idle server, it would take this share of the time lost:
# a loaded machine can be several times slower.
# Any pause of the whole server ends with the first tokens of the requests that came during it.
_EXPLAINED_SHARE = 0.25


def stall_threshold_us(median_gap_us: float) -> float:
    return max(_STALL_TIMES * median_gap_us, median_gap_us + _STALL_MARGIN_US)


@dataclass(slots=True)
class Stall:
    """Consecutive long gaps count as one stall, as when a prompt is prefilled in chunks."""

    from_us: int
    to_us: int
    lost_us: int
    culprit: int | None = None  # the request at whose first token it ended
    by_chance: bool = False  # the same test passes in the middle of the stall, where it can only be chance


def find_stalls(request: RequestState, prefills: PrefillLog, pace_us: float | None = None) -> list[Stall]:
    """`pace_us` is the usual gap; by default the stream's own."""
    if request.longest_gap_us <= _STALL_MARGIN_US:
        return []
    gaps_us = request.gaps_us().tolist()
    if pace_us is None:
        ordered = sorted(gaps_us)
        blurred = ordered.count(ordered[0])  # the first row has no gap, and sorts with the blurred ones
        pace_us = ordered[(blurred + len(ordered) - 1) // 2]
    threshold_us = stall_threshold_us(pace_us)
    if request.longest_gap_us <= threshold_us:
        return []
    times_us, stalls = request.times_us(), list[Stall]()
    for index in [index for index, gap_us in enumerate(gaps_us) if gap_us > threshold_us]:
        from_us, to_us = times_us[index - 1], times_us[index]
        if not stalls or stalls[-1].to_us != from_us:
            stalls.append(Stall(from_us, to_us, 0))
        stalls[-1].to_us = to_us
        stalls[-1].lost_us += round(to_us - from_us - pace_us)
    # Streams resume with the culprit's first token, or one step later where prefill runs alone.
    # The last chunk of a prompt may be too short to stall anyone, so it may also come a step after.
    reach_us = round(1.5 * pace_us) + SAME_STEP_US
    for stall in stalls:
        stall.culprit = _culprit(prefills, stall, stall.to_us, reach_us)
        middle_us = (stall.from_us + stall.to_us) // 2
        if stall.to_us - middle_us > 2 * reach_us:
            stall.by_chance = _culprit(prefills, stall, middle_us, reach_us) is not None
        else:
            stall.by_chance = _culprit(prefills, stall, stall.from_us - 2 * reach_us, reach_us) is not None
    return stalls


def _culprit(prefills: PrefillLog, stall: Stall, moment_us: int, reach_us: int) -> int | None:
    ending = prefills.within(moment_us - reach_us, moment_us + reach_us)
    if not ending:
        return None
    from_us = moment_us - (stall.to_us - stall.from_us)
    during = prefills.within(from_us + SAME_STEP_US, moment_us + reach_us)
    if not during or min(prefills.written_us[during.start : during.stop]) > from_us + reach_us:
        return None  # it began before any of these prompts was sent
    if prefills.joint_cost_us(during) < _EXPLAINED_SHARE * stall.lost_us:
        return None
    return prefills.requests[max(ending, key=lambda entry: prefills.cost_us(range(entry, entry + 1)))]


def count_stall(counters: Counters, stall: Stall) -> None:
    counts = counters
    counts.waits.stalls += 1
    counts.waits.stall_us += stall.lost_us
    counts.waits.stalls_by_chance += stall.by_chance
    if stall.culprit is not None:
        counts.waits.stalls_explained += 1
        counts.waits.stall_explained_us += stall.lost_us
