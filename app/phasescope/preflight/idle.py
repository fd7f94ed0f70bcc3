"""Times the idle server, and calibrates prompt length against its own count."""

import statistics
from collections.abc import Callable

from phasescope.engine.http.single_request import Call, SingleRequestClient
from phasescope.events import IdleTimings
from phasescope.profile.model import Profile
from phasescope.workload.lengths import quantile, typical
from phasescope.workload.text import MIN_WORDS, Calibration

SHORT_WORDS = 40  # the shortest prompt that asks for a long answer

_STREAM_TOKENS = 30
_CALIBRATING_TOKENS = 256
_DEFAULT_TRACE_TOKENS = 2048
_PAID_TOKENS = 4000  # the longest prompt that the preflight will pay for
_CLUMP_MS = 1
_FLOOR_TOTAL_S = 0.9  # for up to three tiny prompts, since one alone may meet a hiccup

# The workload's usual lengths may take this long, and are scaled down on a server that is slower.
_NEEDED_PROMPT_S, _NEEDED_TOTAL_S = 6, 10
# Longer ones are timed only while the whole preflight stays this short.
_OPTIONAL_TOTAL_S = 2.2


async def time_idle(
    caller: SingleRequestClient,
    profile: Profile,
    context_tokens: int | None,
    first: Call,
    progress: Callable[[str], None],
) -> tuple[IdleTimings | None, Calibration]:
    """`first` is the request that found the dialect. It paid for any cold start, so its time is not used."""
    began_us, spare_tokens = caller.clock.now_us(), 1 if first.usage.reasoning_tokens is None else 16

    def spent_s() -> float:
        return (caller.clock.now_us() - began_us) / 1e6

    progress("timing a short prompt")
    tiny = [await caller.call(caller.text(MIN_WORDS), spare_tokens)]
    while len(tiny) < 3 and spent_s() * (1 + 1 / len(tiny)) < _FLOOR_TOTAL_S:
        tiny.append(await caller.call(caller.text(MIN_WORDS), spare_tokens))
    progress("timing a stream")
    stream = await caller.call(caller.text(SHORT_WORDS), _STREAM_TOKENS)
    if not stream.times_us and any(call.times_us for call in tiny):  # nothing else gives the pace
        stream = await caller.call(caller.text(SHORT_WORDS), _STREAM_TOKENS)
    tiny = [call for call in tiny if call.times_us]
    counted, timed = [first, stream], [stream] if stream.times_us else []

    needed, optional = _lengths_to_time(profile)
    limit = min(int(0.9 * (context_tokens or 10**9)) - 32, _PAID_TOKENS if caller.route.endpoint.vendor else 10**9)
    for tokens in sorted({*needed, *optional}):
        left_s = (
            min(_NEEDED_PROMPT_S, _NEEDED_TOTAL_S - spent_s()) if tokens in needed else _OPTIONAL_TOTAL_S - spent_s()
        )
        longest = max(call.input_tokens for call in counted)
        affordable = min(tokens, limit, _tokens_within(left_s, tiny + timed))
        if affordable < 1.3 * longest:
            continue
        progress(f"timing a prompt of {affordable:,} tokens")
        known = calibration_from(counted, context_tokens)
        call = await caller.call(
            caller.text(round((affordable - known.overhead_tokens) / known.tokens_per_word)), spare_tokens
        )
        if call.fault and call.fault.kind != "empty":
            break
        counted.append(call)
        timed += [call] if call.times_us else []
    return _timings(tiny, stream, timed), calibration_from(counted, context_tokens)


def _lengths_to_time(profile: Profile) -> tuple[set[int], set[int]]:
    """Prefill is not linear in length, so it is timed where the workload is."""
    needed, optional = {_CALIBRATING_TOKENS}, set()
    for kind in sorted(profile.classes, key=lambda kind: -kind.weight)[:3]:
        from_file = profile.trace or kind.dataset
        needed.add(_DEFAULT_TRACE_TOKENS if from_file else typical(kind.input_tokens))
        optional.add(quantile(kind.input_tokens, 0.95))
    # The dial can lengthen the prompts, and drop a long one in.
    return needed, optional | {2048, 8192, 4 * max(needed)}


def _tokens_within(seconds: float, calls: list[Call]) -> int:
    """The longest prompt that should start within that time."""
    if not calls:
        return _CALIBRATING_TOKENS
    shortest, longest = (pick(calls, key=lambda call: call.input_tokens) for pick in (min, max))
    floor_ms = min(call.ttft_ms for call in calls)
    token_ms = (longest.ttft_ms - floor_ms) / max(1, longest.input_tokens - shortest.input_tokens)
    room_ms = max(0, seconds * 1000 - floor_ms)
    # A short prompt hides in the floor, so its slope says little of a much longer one.
    return min(round(room_ms / max(1.25 * token_ms, 0.001)), 128 * longest.input_tokens)


def calibration_from(calls: list[Call], context_tokens: int | None) -> Calibration:
    counts = sorted(
        (call.words, tokens)
        for call in calls
        if (tokens := call.usage.input_tokens) and tokens < (context_tokens or tokens + 1)  # else it was cut
    )
    long_enough = [(words, tokens) for words, tokens in counts if words >= SHORT_WORDS]
    counts = long_enough if len(long_enough) > 1 else counts
    if len(counts) < 2 or counts[0][0] == counts[-1][0]:
        return Calibration(context_tokens=context_tokens)
    (few_words, few_tokens), (words, tokens) = counts[0], counts[-1]
    per_word = (tokens - few_tokens) / (words - few_words)
    if not 0.2 <= per_word <= 10:  # the server's count does not follow the prompt
        return Calibration(context_tokens=context_tokens)
    return Calibration(max(0, few_tokens - per_word * few_words), per_word, context_tokens)


def _timings(tiny: list[Call], stream: Call, timed: list[Call]) -> IdleTimings | None:
    if not tiny + timed:
        return None
    floor = min(tiny or timed, key=lambda call: call.ttft_ms)
    floor_ms = statistics.median_low(call.ttft_ms for call in tiny or [floor])
    floor_ms = min([floor_ms, *(call.ttft_ms for call in timed)])
    prefill = [(call.uncached_tokens, call.ttft_ms) for call in timed]
    gaps_ms, token_ms, clumped, per_event = stream.gaps_ms, None, None, 1.0
    if len(gaps_ms) >= 4:
        shown = (stream.usage.output_tokens or 0) - (stream.usage.reasoning_tokens or 0)
        per_event = shown / len(stream.times_us) if shown > 1.25 * len(stream.times_us) else 1
        clumped = sum(gap_ms < _CLUMP_MS for gap_ms in gaps_ms) / len(gaps_ms)
        token_ms = (statistics.median(gaps_ms) if clumped < 0.5 else statistics.mean(gaps_ms)) / per_event
        if clumped >= 0.5:
            # A buffer holds the first token back until it fills, which a one-token answer never shows.
            held_ms = max(0, stream.ttft_ms - floor_ms)
            floor_ms += held_ms
            prefill = [(tokens, ttft_ms + held_ms) for tokens, ttft_ms in prefill[1:]]
            token_ms = token_ms if sum(gaps_ms) > len(gaps_ms) * _CLUMP_MS else None
    model_ms = floor.usage.prefill_ms
    return IdleTimings(floor_ms, floor.uncached_tokens, tuple(sorted(prefill)), token_ms, clumped, per_event, model_ms)
