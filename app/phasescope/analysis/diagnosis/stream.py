"""Why answers flow as they do: the batch's own pace, other requests' prefill, a full cache, or a buffer on the path."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from phasescope.analysis.diagnosis.evidence import FEWEST_GAPS, Evidence
from phasescope.analysis.diagnosis.verdicts import GapSplit, Verdict
from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.slo import limit_title
from phasescope.analysis.fold.slo import HANG_US
from phasescope.display import counted, milliseconds, percent
from phasescope.steps.detection import stall_threshold_us
from phasescope.steps.prefill import IN_STEP_SHARE

# Streams are smooth while stalls take less of their time than this: about one stall in a long answer.
_SMOOTH_STALL_SHARE = 0.03
# Prompts in small chunks make no stalls. They count once they take this much of the streams' time.
_HEAVY_PREFILL_SHARE = 0.25


@dataclass(frozen=True)
class GapTotals:
    """The time that the level's streams spent between tokens, summed by cause."""

    decode_us: float
    interference_us: float
    interference_stall_us: float  # the part of that in stalls
    preempted_us: float
    unexplained_us: float

    @property
    def whole_us(self) -> float:
        return self.decode_us + self.interference_us + self.preempted_us + self.unexplained_us


def gap_totals(evidence: Evidence) -> GapTotals:
    steps = evidence.steps
    away_us = steps.absent_us + steps.recompute_us + _hanging_us(evidence)
    paused_us = steps.paused_us
    if evidence.preemptions:  # with few streams, all of them may be out at once
        away_us += paused_us
        paused_us = 0
    preempted_us = away_us * evidence.streams_were_preempted
    if evidence.stream_interval and evidence.waits.overhead_us and len(evidence.requests.itl_us):
        return _under_an_interval(evidence, evidence.stream_interval, preempted_us if evidence.preemptions else 0)
    # Behind a balancer, a prompt holds up only the streams of its own replica, while the others go on.
    elsewhere_us = 0.0
    if not (evidence.shows_steps or preempted_us) and steps.absent_by_chance_us < steps.absent_us / 2:
        beyond_chance_us = max(0, steps.absent_for_prefill_us - steps.absent_by_chance_us)
        elsewhere_us = steps.absent_us * beyond_chance_us / (steps.absent_us - steps.absent_by_chance_us)
    # Streams that do not move together cut one another's gaps into false steps, and only their stalls can be trusted.
    prefill_us = steps.prefill_us if evidence.shows_steps else steps.prefill_stall_us
    return GapTotals(
        decode_us=steps.decode_us + steps.prefill_us - prefill_us,
        interference_us=prefill_us + elsewhere_us,
        interference_stall_us=steps.prefill_stall_us + elsewhere_us,
        preempted_us=preempted_us,
        unexplained_us=paused_us + away_us - preempted_us - elsewhere_us,
    )


def _under_an_interval(evidence: Evidence, tokens_an_event: float, preempted_us: float) -> GapTotals:
    """Each gap spans many steps, so the prompts' cost is taken from their own prefill, if the gaps have room for it."""
    gaps = evidence.requests.itl_us
    waits = evidence.waits
    values_us, how_many = gaps.points()
    usual_us, long_us = gaps.quantiles([0.5, 0.99])
    token_us = gaps.total / len(gaps) / tokens_an_event
    idle_us = US_PER_MS * ((evidence.idle and evidence.idle.token_ms) or 0)
    slower_us = gaps.total * max(0, 1 - idle_us / max(1, token_us))
    in_the_way_us = waits.in_the_way_us / (evidence.config.replicas or 1)
    prompt_us = waits.prefill_us / waits.count
    # Unless most gaps have a prompt in them, those that do must stand out. If not, other workers compute the prompts.
    stands_out = long_us - usual_us > IN_STEP_SHARE * prompt_us or in_the_way_us > prompt_us * len(gaps) / 2
    in_steps = stands_out and slower_us > IN_STEP_SHARE * in_the_way_us and not evidence.config.prefill_pool
    interference_us = min(slower_us, in_the_way_us) * in_steps
    step_us = token_us * (1 - interference_us / max(1, gaps.total))
    # A prompt in chunks makes no stall, so only the gaps that are longer by one count as such.
    longer_us = values_us - usual_us
    is_stall = step_us + np.minimum(longer_us, waits.longest_prefill_us) > stall_threshold_us(step_us)
    prompt_stalls_us = float(longer_us @ (how_many * is_stall))
    stalls_us = float(longer_us @ (how_many * (values_us > stall_threshold_us(usual_us))))
    rest_us = max(0, stalls_us - interference_us) + _hanging_us(evidence)
    if evidence.streams_were_preempted:
        preempted_us, rest_us = max(preempted_us, rest_us), 0
    decode_us = max(0, gaps.total - interference_us - preempted_us - rest_us)
    return GapTotals(decode_us, interference_us, min(interference_us, prompt_stalls_us), preempted_us, rest_us)


def _hanging_us(evidence: Evidence) -> float:
    """The long silences that no token has ended yet. Those that a waiting prompt may explain are left out."""
    silences_us, how_many = evidence.requests.silence_us.points()
    unanswered = evidence.requests.unanswered_us
    explained_us = HANG_US
    if len(unanswered) and evidence.steps.prompt_steps:
        explained_us = max(HANG_US, 2 * evidence.steps.with_prompt_us // evidence.steps.prompt_steps)
    hanging = silences_us >= explained_us
    return float(silences_us[hanging] @ how_many[hanging])


def gap_split(evidence: Evidence) -> GapSplit | None:
    totals = gap_totals(evidence)
    gaps = evidence.steps.gaps
    if gaps < FEWEST_GAPS or evidence.clumped:
        return None
    parts_us = totals.decode_us, totals.interference_us, totals.preempted_us, totals.unexplained_us
    return GapSplit(*(tidy(part_us / gaps / US_PER_MS) for part_us in parts_us))


def stream_verdict(evidence: Evidence, missed_ms: Mapping[str, float]) -> Verdict:
    """`missed_ms` has the limits that the level misses."""
    gaps = evidence.requests.itl_us
    totals = gap_totals(evidence)
    if evidence.requests.blurred_gaps > len(gaps):
        return Verdict("client", "phasescope itself was too late to time most of the gaps.")
    if not totals.preempted_us and _hanging_us(evidence) > totals.whole_us / 2:
        longest = milliseconds(evidence.requests.silence_us.quantiles([1])[0] / US_PER_MS)
        return Verdict("unclear", f"Streams were silent for up to {longest} mid-answer, when last seen.")
    if len(gaps) < FEWEST_GAPS:
        return Verdict("unclear", f"Too few tokens have streamed to judge: {counted(len(gaps), 'gap')} so far.")
    if evidence.clumped:
        return _clumps(evidence)
    if evidence.stream_interval and not evidence.waits.overhead_us and evidence.waits.alone < evidence.waits.count / 2:
        hidden = f"Tokens come about {evidence.stream_interval:.2g} at a time, which hides the steps"
        return Verdict("unclear", f"{hidden}. Run the load with phasescope, or with a stream interval of 1.")
    if not totals.whole_us:
        return Verdict("decode", f"Tokens come evenly, every {milliseconds(gaps.median() / US_PER_MS)}.")
    verdict = _largest_loss(evidence, totals)
    if verdict.cause != "decode" and (missed := _missed_by_decode_alone(evidence, totals, missed_ms)):
        lost = percent(1 - totals.decode_us / totals.whole_us)
        aside = (
            f"That alone misses the {limit_title(missed)} limit, though other waits take {lost} of the streams' time."
        )
        return Verdict("decode", f"{_pace(evidence)} {aside}")
    is_even = totals.interference_stall_us < _SMOOTH_STALL_SHARE * totals.whole_us
    if verdict.cause == "interference" and evidence.stream_interval and is_even:
        either = "That may be the batch, or prefill in small chunks: a stream interval of 1 would show which."
        return Verdict("unclear", f"{_pace(evidence)} {either}")
    return verdict


def _missed_by_decode_alone(evidence: Evidence, totals: GapTotals, missed_ms: Mapping[str, float]) -> str | None:
    """The limit that would still be missed with no prefill or preemption in the way."""
    gap_ms = totals.decode_us / max(1, evidence.steps.gaps) / US_PER_MS
    tpot = evidence.figures.tpot_ms
    token_ms = ((tpot and tpot.mean) or 0) * totals.decode_us / totals.whole_us  # a gap may hold several tokens
    alone_ms = {"tpot": token_ms, "itl": gap_ms, "stall": gap_ms}
    return next((name for name, limit_ms in missed_ms.items() if alone_ms.get(name, 0) > limit_ms), None)


def _largest_loss(evidence: Evidence, totals: GapTotals) -> Verdict:
    interference_us = totals.interference_stall_us
    if totals.interference_us >= _HEAVY_PREFILL_SHARE * totals.whole_us:
        interference_us = totals.interference_us
    if interference_us + totals.preempted_us + totals.unexplained_us < _SMOOTH_STALL_SHARE * totals.whole_us:
        return Verdict("decode", _pace(evidence) + _preemptions_aside(evidence))
    if totals.preempted_us > max(interference_us / 2, totals.unexplained_us):
        return Verdict("cache_pressure", _preempted(evidence, percent(totals.preempted_us / totals.whole_us)))
    if interference_us > totals.unexplained_us:
        sentence = (
            f"Other requests' prefill takes {percent(totals.interference_us / totals.whole_us)} of the streams' time"
        )
        return Verdict("interference", f"{sentence}{_prompt_steps(evidence)}.{_preemptions_aside(evidence)}")
    reason = "neither prefill nor the KV cache explains them"
    if evidence.cache_is_full is None:
        reason = "prefill does not explain them; the server's metrics would show whether the KV cache does"
    share = percent(totals.unexplained_us / totals.whole_us)
    return Verdict("unclear", f"Stalls take {share} of the streams' time, and {reason}.{_preemptions_aside(evidence)}")


def _clumps(evidence: Evidence) -> Verdict:
    sentence = f"{percent(evidence.clumped_gaps / len(evidence.requests.itl_us))} of tokens arrive in clumps"
    if evidence.buffered:
        return Verdict("buffering", f"{sentence}, as they do on the idle server.")
    return Verdict("unclear", f"{sentence}, but were not seen to on the idle server.")


def _pace(evidence: Evidence) -> str:
    steps = evidence.steps
    pace_ms = gap_totals(evidence).decode_us / max(1, steps.gaps) / US_PER_MS
    pace = milliseconds(pace_ms)
    batch = round(evidence.batch_mean)
    tokens = evidence.figures.tokens
    if tokens.several_per_event:
        sentence = f"Tokens come about {tokens.per_event:.2g} at a time, every {pace}"
    elif not evidence.shows_steps:
        sentence = f"Tokens come evenly, every {pace}"
    elif batch > 1:
        sentence = f"A decode step takes {pace} with {batch:,} streams"
    else:
        return f"A decode step takes {pace} with one stream."
    idle = evidence.idle
    if idle and idle.token_ms and not evidence.idle_was_busy:
        together = (tokens.several_per_event and tokens.per_event) or 1
        if evidence.config.speculative:  # a step's tokens may also come as a clump of events
            together *= len(evidence.requests.itl_us) / max(1, evidence.unclumped_gaps)
        return f"{sentence}, against {milliseconds(idle.token_ms * together)} alone."
    return f"{sentence}."


def _prompt_steps(evidence: Evidence) -> str:
    steps = evidence.steps
    if not (evidence.shows_steps and steps.prompt_steps):
        return ""
    with_prompt = milliseconds(steps.with_prompt_us / steps.prompt_steps / US_PER_MS)
    plain = milliseconds(steps.decode_us / steps.gaps / US_PER_MS)
    return f": a step takes {with_prompt} with a prompt in it, and {plain} without"


def _preempted(evidence: Evidence, share: str) -> str:
    if evidence.preemptions:
        return f"The KV cache ran out: {counted(evidence.preemptions, 'preemption')} took {share} of the streams' time."
    if evidence.kv_usage is not None:
        return f"The KV cache is {percent(evidence.kv_usage)} full, and stalls take {share} of the streams' time."
    return f"Streams leave the batch for {share} of their time, and return when others end, as preempted ones do."


def _preemptions_aside(evidence: Evidence) -> str:
    if not evidence.preemptions:
        return ""
    return f" The server also made {counted(evidence.preemptions, 'preemption')}."
