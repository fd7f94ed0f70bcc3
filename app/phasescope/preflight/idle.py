"""Times the idle server, and calibrates prompt length against its own count.

It sends a few tiny prompts for the least TTFT, one stream for the pace of decode, and then longer and longer prompts
for prefill. Each prompt is sized from the earlier ones to fit a time budget, so a slow server gets shorter prompts.
A server may compile a kernel for each new length, so a prompt that takes longer than expected is timed again.
"""

import math
import statistics
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient, TimedReply
from phasescope.events import IdleTimings
from phasescope.profile.model import Profile
from phasescope.steps.detection import CLUMP_US
from phasescope.steps.idle import STREAM_TOKENS, IdleCurve
from phasescope.workload.lengths import quantile, typical
from phasescope.workload.text import MIN_WORDS, Calibration

OnProgress = Callable[[str], None]

SHORT_WORDS = 40  # the shortest prompt that asks for a long answer
PAID_TOKENS = 4000  # the longest prompt that is sent to a paid API only to time it
CONTEXT_SHARE = 0.9  # of the context, the most that a timed prompt takes, since its length is not yet exact
CLASSES_TIMED = 3
LONGER_BY = 1.3  # a prompt that is less than this much longer than the last adds little to the curve
MIN_GAPS = 4  # fewer give no pace
CUT_SHARE = 0.75  # a prompt that counts for less of its length was cut. Ollama cuts to half of its context.

_REASONING_ROOM_TOKENS = 16  # a model that reasons may show nothing of a shorter answer
_CALIBRATING_TOKENS = 256
_DEFAULT_TRACE_TOKENS = 2048
_DIALLED_TOKENS = (2048, 8192)  # the dial can lengthen the prompts, and drop a long one in
_CLUMP_MS = CLUMP_US / 1000
_SEVERAL_TOKENS_AN_EVENT = 1.25  # below this, the extra tokens may be only the end of sequence and blank ones
_TOKENS_PER_WORD = (0.2, 10)  # outside this range, the server's count does not follow the prompt

_MOST_RETRIES = 2
_NOISE_FACTOR = 1.2  # two timings this near, give or take the slack, are the same
_NOISE_SLACK_MS = 5
# The workload's usual lengths may take this long, and are scaled down on a server that is slower.
_NEEDED_PROMPT_S = 6
_NEEDED_TOTAL_S = 10
# Longer ones are timed only while the whole preflight stays this short.
_OPTIONAL_TOTAL_S = 2.2
_SLOPE_MARGIN = 1.5  # attention makes prefill grow faster than the prompt
_FURTHEST_LEAP = 128  # a short prompt hides in the least TTFT, so its slope says little of one this much longer


async def time_idle(
    client: SingleRequestClient, profile: Profile, context_tokens: int | None, first: TimedReply, progress: OnProgress
) -> tuple[IdleTimings | None, Calibration]:
    """`first` is the reply that settled the dialect. It paid for any cold start, so its time is not used."""
    began_us = client.clock.now_us()
    answer_tokens = 1 if first.usage.reasoning_tokens is None else _REASONING_ROOM_TOKENS
    stalled_s = 0.0

    def spent_s() -> float:
        return (client.clock.now_us() - began_us) / 1e6 - stalled_s

    async def call(words: int, output_tokens: int, shorter: list[TimedReply]) -> TimedReply:
        """The quickest of as many tries as it takes to get the expected TTFT, or the same one twice."""
        nonlocal stalled_s
        best = await client.call(client.text(words), output_tokens)
        for _ in range(_MOST_RETRIES):
            if not best.times_us or (
                shorter and _within(best.ttft_ms, idle_curve_of(shorter).ttft_ms(best.input_tokens))
            ):
                break
            again = await client.call(client.text(words), output_tokens)
            if again.fault:
                break
            best, worse = sorted([best, again], key=lambda reply: reply.ttft_ms)
            stalled_s += (worse.ttft_ms - best.ttft_ms) / 1000
            if _within(worse.ttft_ms, best.ttft_ms):
                break
        return best

    progress("timing a short prompt")
    quickest = await call(MIN_WORDS, answer_tokens, [])
    if not quickest.times_us:  # it may have met a passing error
        quickest = await call(MIN_WORDS, answer_tokens, [])
    tiny = [quickest] if quickest.times_us else []

    progress("timing a stream")
    stream = await call(SHORT_WORDS, STREAM_TOKENS, tiny)
    if tiny and not stream.times_us:  # nothing else gives the pace
        stream = await call(SHORT_WORDS, STREAM_TOKENS, tiny)
    if len(client.replicas) > 1 and stream.gaps_ms:  # one slow replica must not set the pace that all are held to
        again = await call(SHORT_WORDS, STREAM_TOKENS, tiny)
        if len(again.gaps_ms) >= MIN_GAPS and again.mean_gap_ms < stream.mean_gap_ms:
            stream = again
    counted = [first, stream]
    timed = [stream] if stream.times_us else []

    needed, optional = _lengths_to_time(profile)
    for tokens in sorted(needed | optional):
        if tokens in needed:
            left_s = min(_NEEDED_PROMPT_S, _NEEDED_TOTAL_S - spent_s())
        else:
            left_s = _OPTIONAL_TOTAL_S - spent_s()
        affordable = int(min(tokens, _longest_prompt(client, context_tokens), tokens_within(left_s, tiny + timed)))
        if affordable < LONGER_BY * max(reply.input_tokens for reply in counted):
            continue
        progress(f"timing a prompt of {affordable:,} tokens")
        words = calibration_from(counted, context_tokens).words(affordable)
        reply = await call(words, answer_tokens, tiny + timed)
        if reply.fault and reply.fault.kind != "empty":
            break
        counted.append(reply)
        if reply.times_us:
            timed.append(reply)
    return _timings(tiny, stream, timed), calibration_from(counted, context_tokens)


def _longest_prompt(client: SingleRequestClient, context_tokens: int | None) -> float:
    longest = PAID_TOKENS if client.route.endpoint.vendor else math.inf
    if context_tokens:
        return min(longest, int(CONTEXT_SHARE * context_tokens) - 2 * _REASONING_ROOM_TOKENS)
    return longest


def _lengths_to_time(profile: Profile) -> tuple[set[int], set[int]]:
    """Those that are needed, and those that would be good. Prefill is not linear, so they follow the workload."""
    needed = {_CALIBRATING_TOKENS}
    optional = set(_DIALLED_TOKENS)
    heaviest = sorted(profile.classes, key=lambda kind: -kind.weight)[:CLASSES_TIMED]
    for kind in heaviest:
        if profile.trace or kind.dataset:
            needed.add(_DEFAULT_TRACE_TOKENS)
        else:
            needed.add(typical(kind.input_tokens))
        optional.add(quantile(kind.input_tokens, 0.95))
    optional.add(4 * max(needed))
    return needed, optional


def tokens_within(seconds: float, replies: list[TimedReply]) -> int:
    """The longest prompt whose first token should come within that time."""
    if not replies:
        return _CALIBRATING_TOKENS
    curve = idle_curve_of(replies)
    tokens = curve.tokens_within(max(0, seconds * 1e6 - curve.floor_us) / _SLOPE_MARGIN)
    return round(min(tokens, _FURTHEST_LEAP * max(reply.input_tokens for reply in replies)))


def idle_curve_of(replies: Sequence[TimedReply]) -> IdleCurve:
    """What they lead one to expect of the next prompt."""
    timed = sorted((reply.input_tokens, reply.ttft_ms) for reply in replies)
    return IdleCurve(IdleTimings(min(reply.ttft_ms for reply in replies), timed[0][0], tuple(timed)))


def _within(ttft_ms: float, expected_ms: float) -> bool:
    return ttft_ms <= _NOISE_FACTOR * expected_ms + _NOISE_SLACK_MS


def calibration_from(replies: list[TimedReply], context_tokens: int | None) -> Calibration:
    """A line through the server's counts of the shortest and the longest prompt."""
    counts = _uncut_counts(replies, context_tokens)
    long_enough = [(words, tokens) for words, tokens in counts if words >= SHORT_WORDS]
    if len(long_enough) > 1:
        counts = long_enough
    line = _line_through(counts) or Calibration()
    return replace(line, context_tokens=context_tokens)


def _uncut_counts(replies: list[TimedReply], context_tokens: int | None) -> list[tuple[int, int]]:
    """Words and tokens, shortest first, up to the first prompt that the server cut to fit."""
    counts: list[tuple[int, int]] = []
    for reply in sorted(replies, key=lambda reply: reply.words):
        tokens = reply.usage.input_tokens
        if not tokens:
            continue
        line = _line_through(counts)
        far_shorter = line is not None and line.words(tokens) < CUT_SHARE * reply.words
        if far_shorter or tokens >= (context_tokens or math.inf):
            break
        counts.append((reply.words, tokens))
    return counts


def _line_through(counts: list[tuple[int, int]]) -> Calibration | None:
    if len(counts) < 2:
        return None
    few_words, few_tokens = counts[0]
    words, tokens = counts[-1]
    if words == few_words:
        return None
    per_word = (tokens - few_tokens) / (words - few_words)
    lowest, highest = _TOKENS_PER_WORD
    if not lowest <= per_word <= highest:
        return None
    return Calibration(max(0, few_tokens - per_word * few_words), per_word)


def _timings(tiny: list[TimedReply], stream: TimedReply, timed: list[TimedReply]) -> IdleTimings | None:
    if not tiny and not timed:
        return None
    quickest = min(tiny or timed, key=lambda reply: reply.ttft_ms)
    floor_ms = min(reply.ttft_ms for reply in tiny + timed)
    prefill = [(reply.uncached_tokens, reply.ttft_ms) for reply in timed]
    timings = IdleTimings(floor_ms, quickest.uncached_tokens, floor_model_ms=quickest.usage.prefill_ms)
    if len(stream.gaps_ms) >= MIN_GAPS:
        timings = _with_pace(timings, stream)
    if timings.is_buffered:
        # A buffer holds the first token back until it fills, which a one-token answer never shows.
        held_ms = max(0, stream.ttft_ms - floor_ms)
        timings = replace(timings, floor_ms=floor_ms + held_ms)
        prefill = [(tokens, ttft_ms + held_ms) for tokens, ttft_ms in prefill[1:]]
    return replace(timings, prefill=tuple(sorted(prefill)))


def _with_pace(timings: IdleTimings, stream: TimedReply) -> IdleTimings:
    gaps_ms = stream.gaps_ms
    shown_tokens = (stream.usage.output_tokens or 0) - (stream.usage.reasoning_tokens or 0)
    per_event = shown_tokens / len(stream.times_us)
    # More tokens than were asked for, in so few events, are a bogus count.
    if per_event <= _SEVERAL_TOKENS_AN_EVENT or per_event > STREAM_TOKENS / MIN_GAPS:
        per_event = 1
    clumped_share = sum(gap_ms < _CLUMP_MS for gap_ms in gaps_ms) / len(gaps_ms)
    timings = replace(timings, clumped_share=clumped_share, tokens_per_event=per_event)
    if not timings.is_buffered:
        return replace(timings, token_ms=statistics.median(gaps_ms) / per_event)
    if statistics.mean(gaps_ms) > _CLUMP_MS:
        return replace(timings, token_ms=statistics.mean(gaps_ms) / per_event)
    return timings
