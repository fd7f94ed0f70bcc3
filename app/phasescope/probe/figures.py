"""From the probe's timed requests to its figures. One that cannot be told from noise is None.

The overhead is the median TTFT of the tiny prompts. Even they pay for a pass over the weights, so taking all of it off
would overstate a short prompt's prefill speed. Where replies give their prefill time, only the rest is taken off.
Elsewhere a speed is left out if the overhead is a large part of its time and the slope to the next length is far lower.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from phasescope.client.http.single_request import TimedReply
from phasescope.events import IdleTimings
from phasescope.preflight.idle import MIN_GAPS

LONG_TOKENS = 8192  # the prompt length for the headline prefill speed and for the stall test

_CLEAR_OF_NOISE = 5  # a time is told from noise if it is this many times larger
_FLATTERED = 1.25  # a speed this far above the slope to the next length owes too much to the overhead
_MIN_SPAN_MS = 10  # a shorter answer gives no decode speed
_CLUMPED_SHARE = 0.1  # a gap under this share of the mean is two events that a buffer let out together
# The share of the prefill's time that a repeated prompt saves. Between the two, timing does not tell.
_HIT_SAVES = 0.6
_MISS_SAVES = 0.3


class ProbePoint(Struct, frozen=True):
    input_tokens: int
    samples: int
    ttft_ms: float
    prefill_tok_s: float | None
    decode_tok_s: float | None
    server_prefill_tok_s: float | None
    server_decode_tok_s: float | None


class CacheTrial(Struct, frozen=True):
    input_tokens: int
    first_ttft_ms: float
    repeat_ttft_ms: float
    by_timing: bool | None
    cached_tokens: int | None  # by the repeat's usage

    @property
    def works(self) -> bool | None:
        if self.cached_tokens is None:
            return self.by_timing
        by_usage = self.cached_tokens > self.input_tokens / 2
        if self.by_timing is None:
            return by_usage or None  # some gateways always say 0
        return by_usage if by_usage == self.by_timing else None


class StallTrial(Struct, frozen=True):
    input_tokens: int
    ttft_ms: float  # the long prompt's
    usual_gap_ms: float
    longest_gap_ms: float


class Probe(Struct, frozen=True, kw_only=True):
    overhead_ms: float | None = None
    prefill_tok_s: float | None = None
    prefill_at_tokens: int | None = None
    decode_tok_s: float | None = None
    decode_at_tokens: int | None = None
    prefix_cache: bool | None = None
    stall_ms: float | None = None
    noise_ms: float | None = None
    counted_by: str
    curve: list[ProbePoint]
    cache: CacheTrial | None
    stall: StallTrial | None = None
    notes: list[str]


@dataclass
class Measured:
    """Every reply in it gave output."""

    tiny: list[TimedReply] = field(default_factory=list)
    by_length: list[list[TimedReply]] = field(default_factory=list)  # the first of each length streamed an answer
    cache: CacheTrial | None = None
    stalls: list[StallTrial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def overhead_ms(self) -> float:
        return _ttft_ms(self.tiny)

    @property
    def noise_ms(self) -> float:
        """How far a TTFT strays for no reason. A few equal samples do not prove that it is nothing."""
        if len(self.tiny) < 3:
            return self.overhead_ms / 4 + 1
        strays_ms = sorted(abs(reply.ttft_ms - self.overhead_ms) for reply in self.tiny)
        if len(strays_ms) > 3:
            strays_ms.pop()  # one hiccup is allowed
        return max(strays_ms[-1], self.overhead_ms / 50, 1)


def probe_of(measured: Measured) -> Probe:
    by_length = measured.by_length
    curve = [_point(replies, longer, measured) for replies, longer in itertools.zip_longest(by_length, by_length[1:])]
    counted = all(reply.usage.input_tokens for reply in itertools.chain(measured.tiny, *by_length))
    counted_by = "usage" if counted else "estimate"
    probe = Probe(counted_by=counted_by, curve=curve, cache=measured.cache, notes=measured.notes)
    if measured.tiny:
        probe = replace(probe, overhead_ms=_rounded(measured.overhead_ms), noise_ms=_rounded(measured.noise_ms))
    # On a GPU a short prompt's prefill partly hides in the overhead, which flatters its speed.
    if with_prefill := [point for point in curve if point.prefill_tok_s]:
        nearest = min(with_prefill, key=lambda point: abs(math.log(point.input_tokens / LONG_TOKENS)))
        probe = replace(probe, prefill_tok_s=nearest.prefill_tok_s, prefill_at_tokens=nearest.input_tokens)
    if with_decode := [point for point in curve if point.decode_tok_s]:
        shortest = with_decode[0]
        probe = replace(probe, decode_tok_s=shortest.decode_tok_s, decode_at_tokens=shortest.input_tokens)
    if measured.cache:
        probe = replace(probe, prefix_cache=measured.cache.works)
    if measured.stalls:
        stalls = sorted(measured.stalls, key=lambda trial: trial.longest_gap_ms)
        middle = stalls[(len(stalls) - 1) // 2]
        probe = replace(probe, stall=middle, stall_ms=middle.longest_gap_ms)
    return probe


def with_curve(idle: IdleTimings | None, measured: Measured) -> IdleTimings:
    """The preflight's idle timings, with the probe's longer curve in place of its own."""
    curve = tuple((round(_uncached_tokens(replies)), _ttft_ms(replies)) for replies in measured.by_length)
    floor = IdleTimings(measured.overhead_ms, round(_uncached_tokens(measured.tiny)))
    return replace(idle or floor, floor_ms=floor.floor_ms, floor_tokens=floor.floor_tokens, prefill=curve)


def decode_tok_s(reply: TimedReply) -> float | None:
    events = len(reply.times_us)
    span_ms = sum(reply.gaps_ms)
    # What a buffer let out with the first event was made before it.
    clumped_ms = _CLUMPED_SHARE * span_ms / events
    timed_gaps = len(list(itertools.dropwhile(lambda gap_ms: gap_ms < clumped_ms, reply.gaps_ms)))
    if timed_gaps < MIN_GAPS or span_ms < _MIN_SPAN_MS:
        return None
    tokens = reply.usage.output_tokens or events
    answer_tokens = tokens - (reply.usage.reasoning_tokens or 0)
    if events <= answer_tokens:  # any reasoning was hidden
        tokens = answer_tokens
    per_event = 1.0
    if tokens > events + 1:  # one more is the end of sequence
        per_event = tokens / events
    return _rounded(timed_gaps * per_event / span_ms * 1000)


def cache_trial(first: TimedReply, repeat: TimedReply, usual_ttft_ms: float, measured: Measured) -> CacheTrial:
    prefill_ms = min(first.ttft_ms, usual_ttft_ms) - measured.overhead_ms  # a slow first try must not pass for a hit
    by_timing = None
    if prefill_ms >= _CLEAR_OF_NOISE * measured.noise_ms:
        saved = 1 - (repeat.ttft_ms - measured.overhead_ms) / prefill_ms
        if not _MISS_SAVES < saved < _HIT_SAVES:
            by_timing = saved >= _HIT_SAVES
    return CacheTrial(first.input_tokens, first.ttft_ms, repeat.ttft_ms, by_timing, repeat.usage.cached_tokens)


def stall_trial(stream_us: Sequence[int], long: TimedReply) -> StallTrial | None:
    """None unless the stream ran from before the long prompt until its first token."""
    gaps = list(itertools.pairwise(stream_us))
    before_us = [end - start for start, end in gaps if end <= long.sent_us]
    during_us = [end - start for start, end in gaps if end > long.sent_us and start <= long.times_us[0]]
    if not before_us or stream_us[-1] < long.times_us[0]:
        return None
    # Behind a buffer most gaps are nothing, and the usual one is that between two clumps.
    usual_us = median(before_us)
    if usual_us <= _CLUMPED_SHARE * sum(before_us) / len(before_us):
        usual_us = max(before_us)
    return StallTrial(long.input_tokens, long.ttft_ms, usual_us / 1000, max(during_us) / 1000)


def _point(replies: Sequence[TimedReply], longer: Sequence[TimedReply] | None, measured: Measured) -> ProbePoint:
    usage = replies[0].usage
    # The server's decode time starts at the first token, whatever its own per-token figure divides by.
    server_decode = None
    if usage.output_tokens and usage.output_tokens > MIN_GAPS:
        server_decode = _per_s(usage.output_tokens - 1, usage.decode_ms)
    return ProbePoint(
        input_tokens=replies[0].input_tokens,
        samples=len(replies),
        ttft_ms=_rounded(_ttft_ms(replies)),
        prefill_tok_s=_prefill_tok_s(replies, longer, measured),
        decode_tok_s=decode_tok_s(replies[0]),
        server_prefill_tok_s=_median(_server_prefill_tok_s(reply, measured.tiny) for reply in replies),
        server_decode_tok_s=server_decode,
    )


def _prefill_tok_s(
    replies: Sequence[TimedReply], longer: Sequence[TimedReply] | None, measured: Measured
) -> float | None:
    tiny = measured.tiny
    tokens = _uncached_tokens(replies)
    ttft_ms = _ttft_ms(replies)
    outside_ms = _median(
        max(0, reply.ttft_ms - reply.usage.prefill_ms)
        for reply in tiny
        if reply.usage.prefill_ms is not None and reply.usage.cached_tokens is not None
    )
    net_ms = ttft_ms - measured.overhead_ms
    if (
        net_ms < _CLEAR_OF_NOISE * measured.noise_ms
        or median(abs(reply.ttft_ms - ttft_ms) for reply in replies) > net_ms / 4
    ):
        return None
    if outside_ms is not None:
        return _per_s(tokens, ttft_ms - outside_ms)
    speed = _per_s(tokens - _uncached_tokens(tiny), net_ms)
    if speed and longer and measured.overhead_ms > net_ms / 8:
        # The slope to the next length owes nothing to the overhead, so it shows whether that was really fixed.
        onward = _per_s(_uncached_tokens(longer) - tokens, _ttft_ms(longer) - ttft_ms)
        if onward and speed > _FLATTERED * onward:
            return None
    return speed


def _uncached_tokens(replies: Sequence[TimedReply]) -> float:
    return median(reply.uncached_tokens for reply in replies)


def _server_prefill_tok_s(reply: TimedReply, tiny: Sequence[TimedReply]) -> float | None:
    if reply.usage.cached_tokens is not None:
        return _per_s(reply.uncached_tokens, reply.usage.prefill_ms)
    # It does not say how much of the chat template was cached, but the tiny prompt had the same.
    tiny_ms = _median(each.usage.prefill_ms for each in tiny)
    if reply.usage.prefill_ms is None or tiny_ms is None:
        return None
    return _per_s(reply.input_tokens - tiny[0].input_tokens, reply.usage.prefill_ms - tiny_ms)


def _ttft_ms(replies: Sequence[TimedReply]) -> float:
    return median(reply.ttft_ms for reply in replies)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _rounded(median(known)) if known else None


def _per_s(tokens: float, span_ms: float | None) -> float | None:
    if span_ms is None or span_ms <= 0 or tokens <= 0:
        return None
    return _rounded(tokens / span_ms * 1000)


def _rounded(value: float) -> float:
    return round(value, 3)
