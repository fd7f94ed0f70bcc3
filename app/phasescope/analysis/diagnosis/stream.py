"""Why answers flow as they do: the batch's own pace, others' prefill, a full cache, or a buffer on the path."""

import math

from phasescope.analysis.diagnosis.evidence import Evidence
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.summary import Verdict
from phasescope.analysis.fold.stalls import stall_threshold_us
from phasescope.display import counted, milliseconds, percent

_FEWEST_GAPS = 20
_FEWEST_STALLS = 3
_SMOOTH_STALL_SHARE = 0.03
_FULL_CACHE = 0.95

# The share of the level that its prompts take at the idle server's speed. Far above one, they run side by side
# and say nothing of the streams' device.
_BUSY_PREFILL, _ONE_DEVICE = 0.4, 1.5


def stream_verdict(evidence: Evidence) -> Verdict:
    counts, gaps = evidence.requests, evidence.requests.itl_us
    if counts.blurred_gaps > len(gaps):
        return evidence.verdict("client", "phasescope itself was too late to time most of the gaps.")
    if len(gaps) < _FEWEST_GAPS:
        return evidence.verdict("unclear", f"Only {counted(len(gaps), 'gap')} between tokens, too few to judge.")
    if evidence.clumped:
        return _clumps(evidence)
    median_us = gaps.median()
    values_us, how_many = gaps.points()
    long = values_us > stall_threshold_us(median_us)
    stalled = float((values_us[long] - median_us) @ how_many[long]) / max(1, gaps.total)
    if stalled < _SMOOTH_STALL_SHARE:
        return _crowded_out(evidence) or _decode(evidence, _pace(evidence, median_us))
    cost = f"stalls take {percent(stalled)} of streaming time"
    return (
        _ended_by_prefills(evidence, cost)
        or _cache_pressure(evidence, cost)
        or _crowded_out(evidence)
        or _each_at_its_own_pace(evidence, stalled)
        or evidence.verdict("unclear", f"{cost.capitalize()}, and {_no_cause(evidence)}.")
    )


def _decode(evidence: Evidence, sentence: str) -> Verdict:
    """A smaller batch cannot help a stream that runs alone."""
    alone = evidence.requests.stream_us < 1.1 * evidence.length_us
    return Verdict("decode", sentence) if alone else evidence.verdict("decode", sentence)


def _clumps(evidence: Evidence) -> Verdict:
    gaps = evidence.requests.itl_us
    sentence = f"{percent(evidence.clumped_gaps / len(gaps))} of events arrive in clumps"
    if evidence.buffered:
        return evidence.verdict("buffering", f"{sentence}, as they do on the idle server.")
    return evidence.verdict("unclear", f"{sentence}, but were not seen to on the idle server.")


def _idle_gap_us(evidence: Evidence) -> float | None:
    idle, counts = evidence.info.idle, evidence.requests
    if not (idle and idle.token_ms):
        return None
    per_event = counts.streamed_tokens / counts.streamed_events if counts.streamed_events else idle.tokens_per_event
    return idle.token_ms * US_PER_MS * per_event


def _pace(evidence: Evidence, median_us: float) -> str:
    sentence = f"Gaps are even, at {milliseconds(median_us / US_PER_MS)}"
    if idle_us := _idle_gap_us(evidence):
        return f"{sentence}; one stream on the idle server has {milliseconds(idle_us / US_PER_MS)}."
    return f"{sentence}."


def _ended_by_prefills(evidence: Evidence, cost: str) -> Verdict | None:
    counts = evidence.requests
    stalls, explained = counts.waits.stalls, counts.waits.stalls_explained
    chance = (counts.waits.stalls_by_chance + 1) / (stalls + 2)
    beyond_chance = explained - chance * stalls > max(0.25 * stalls, 2 * math.sqrt(stalls * chance * (1 - chance)))
    if stalls < _FEWEST_STALLS or not beyond_chance or counts.waits.stall_explained_us <= 0.6 * counts.waits.stall_us:
        return None
    return evidence.verdict("interference", f"{explained:,} of {stalls:,} stalls end with another's prefill; {cost}.")


def _cache_pressure(evidence: Evidence, cost: str) -> Verdict | None:
    server = evidence.server_figures
    if server and server.preemptions:
        full = "" if server.kv_usage is None else f", KV cache {percent(server.kv_usage)} full"
        return evidence.verdict("cache_pressure", f"{counted(server.preemptions, 'preemption')}{full}; {cost}.")
    if server and server.preemptions is None and (server.kv_usage or 0) >= _FULL_CACHE:
        return evidence.verdict("cache_pressure", f"The KV cache is {percent(server.kv_usage)} full; {cost}.")
    return None


def _crowded_out(evidence: Evidence) -> Verdict | None:
    """Where most steps hold a prompt, the median gap is itself a stall, and none stands out against it."""
    counts, gaps, idle_us = evidence.requests, evidence.requests.itl_us, _idle_gap_us(evidence)
    if counts.waits.waits_among_others < counts.waits.waits / 2 or evidence.info.slots == 1:
        return None  # a request's own prefill does not slow its stream
    if evidence.idle_was_busy:
        return None
    busy, mean_us = counts.waits.prefill_us / max(1, evidence.length_us), gaps.total / len(gaps)
    if not idle_us or mean_us < 2 * idle_us or not _BUSY_PREFILL < busy < _ONE_DEVICE:
        return None
    quick_us = max(idle_us, gaps.quantiles([0.1])[0])
    if counts.waits.stall_us - counts.waits.stall_explained_us > (gaps.total - len(gaps) * idle_us) / 3:
        return None  # much of the lost time is in stalls that no prefill explains
    sentence = f"Prefill takes {percent(min(1, busy))} of the time; gaps average {milliseconds(mean_us / US_PER_MS)}"
    if mean_us > 2 * quick_us:
        return evidence.verdict("interference", f"{sentence}, the quick ones {milliseconds(quick_us / US_PER_MS)}.")
    return evidence.verdict("unclear", f"{sentence}, from that or from the batch.")


def _each_at_its_own_pace(evidence: Evidence, stalled: float) -> Verdict | None:
    """Where a long context decodes several times slower, its gaps are long beside the others' but no stalls."""
    counts, gaps = evidence.requests, evidence.requests.itl_us
    if counts.finished < 2 or counts.waits.stall_us > min(_SMOOTH_STALL_SHARE, stalled / 4) * gaps.total:
        return None
    quick, slow = (milliseconds(gap_us / US_PER_MS) for gap_us in gaps.quantiles([0.1, 0.95]))
    return _decode(evidence, f"Each stream is even, at a pace of its own, from {quick} to {slow}.")


def _no_cause(evidence: Evidence) -> str:
    server = evidence.server_figures
    if evidence.requests.waits.stalls < _FEWEST_STALLS:
        return "are too few to show a cause"
    if server and (server.preemptions is not None or server.kv_usage is not None):
        return "neither prefill nor the cache explains them"
    return "prefill does not explain them; the KV cache cannot be seen"
