"""From the probe's timed requests to its figures. One that cannot be told from noise is None."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from msgspec import Struct

from phasescope.engine.http.single_request import Call

_HEADLINE_TOKENS = 8192
_CLEAR = 5  # times the noise
_FLATTERED = 1.25
_MIN_GAPS, _MIN_SPAN_MS = 4, 10
_HIT_SAVES, _MISS_SAVES = 0.6, 0.3  # of the prefill's time


class Point(Struct, frozen=True):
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


class Probe(Struct, frozen=True):
    overhead_ms: float | None
    prefill_tok_s: float | None
    prefill_at_tokens: int | None
    decode_tok_s: float | None
    decode_at_tokens: int | None
    prefix_cache: bool | None
    stall_ms: float | None
    noise_ms: float | None
    counted_by: str
    curve: list[Point]
    cache: CacheTrial | None
    stall: StallTrial | None
    notes: list[str]


@dataclass
class Measured:
    """Every call in it gave output."""

    tiny: list[Call] = field(default_factory=list)
    rungs: list[list[Call]] = field(default_factory=list)  # of one prompt length each; the first streamed an answer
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
        strays_ms = sorted(abs(call.ttft_ms - self.overhead_ms) for call in self.tiny)
        return max(strays_ms[-2 if len(strays_ms) > 3 else -1], self.overhead_ms / 50, 1)


def figures_of(measured: Measured) -> Probe:
    rungs = measured.rungs
    curve = [_point(calls, longer, measured) for calls, longer in itertools.zip_longest(rungs, rungs[1:])]
    # On a GPU a short prompt's prefill partly hides in the overhead, which flatters its speed.
    prefill = min(
        (point for point in curve if point.prefill_tok_s),
        key=lambda point: abs(math.log(point.input_tokens / _HEADLINE_TOKENS)),
        default=None,
    )
    decode = next((point for point in curve if point.decode_tok_s), None)
    stalls = sorted(measured.stalls, key=lambda trial: trial.longest_gap_ms)
    stall = stalls[(len(stalls) - 1) // 2] if stalls else None
    counted = all(call.usage.input_tokens for call in itertools.chain(measured.tiny, *measured.rungs))
    return Probe(
        overhead_ms=_tidy(measured.overhead_ms) if measured.tiny else None,
        prefill_tok_s=prefill.prefill_tok_s if prefill else None,
        prefill_at_tokens=prefill.input_tokens if prefill else None,
        decode_tok_s=decode.decode_tok_s if decode else None,
        decode_at_tokens=decode.input_tokens if decode else None,
        prefix_cache=measured.cache.works if measured.cache else None,
        stall_ms=stall.longest_gap_ms if stall else None,
        noise_ms=_tidy(measured.noise_ms) if measured.tiny else None,
        counted_by="usage" if counted else "estimate",
        curve=curve,
        cache=measured.cache,
        stall=stall,
        notes=measured.notes,
    )


def decode_tok_s(call: Call) -> float | None:
    gaps_ms, events = call.gaps_ms, len(call.times_us)
    span_ms = sum(gaps_ms)
    # What a buffer let out with the first event was made before it.
    timed = len(list(itertools.dropwhile(lambda gap_ms: gap_ms < span_ms / events / 10, gaps_ms)))
    if timed < _MIN_GAPS or span_ms < _MIN_SPAN_MS:
        return None
    tokens = call.usage.output_tokens or events
    if events <= (answered := tokens - (call.usage.reasoning_tokens or 0)):  # any reasoning was hidden
        tokens = answered
    per_event = tokens / events if tokens > events + 1 else 1  # one more is the end of sequence
    return _tidy(timed * per_event / span_ms * 1000)


def cache_trial(first: Call, repeat: Call, usual_ttft_ms: float, measured: Measured) -> CacheTrial:
    prefill_ms = min(first.ttft_ms, usual_ttft_ms) - measured.overhead_ms  # a slow first try must not pass for a hit
    by_timing = None
    if prefill_ms >= _CLEAR * measured.noise_ms:
        saved = 1 - (repeat.ttft_ms - measured.overhead_ms) / prefill_ms
        by_timing = True if saved >= _HIT_SAVES else False if saved <= _MISS_SAVES else None
    return CacheTrial(first.input_tokens, first.ttft_ms, repeat.ttft_ms, by_timing, repeat.usage.cached_tokens)


def stall_trial(stream_us: Sequence[int], long: Call) -> StallTrial | None:
    """None unless the stream ran from before the long prompt until its first token."""
    gaps = list(itertools.pairwise(stream_us))
    before_us = [end - start for start, end in gaps if end <= long.sent_us]
    during_us = [end - start for start, end in gaps if end > long.sent_us and start <= long.times_us[0]]
    if not before_us or stream_us[-1] < long.times_us[0]:
        return None
    # Behind a buffer most gaps are nothing, and the usual one is that between two clumps.
    usual_us = median(before_us) if median(before_us) > sum(before_us) / len(before_us) / 10 else max(before_us)
    return StallTrial(long.input_tokens, long.ttft_ms, usual_us / 1000, max(during_us) / 1000)


def _point(calls: Sequence[Call], longer: Sequence[Call] | None, measured: Measured) -> Point:
    usage = calls[0].usage
    # The server's decode time starts at the first token, whatever its own per-token figure divides by.
    server_decode = _per_s((usage.output_tokens or 0) - 1, usage.decode_ms)
    decode = decode_tok_s(calls[0])
    return Point(
        input_tokens=calls[0].input_tokens,
        samples=len(calls),
        ttft_ms=_tidy(_ttft_ms(calls)),
        prefill_tok_s=_prefill_tok_s(calls, longer, measured),
        decode_tok_s=decode,
        server_prefill_tok_s=_median(_server_prefill_tok_s(call, measured.tiny) for call in calls),
        server_decode_tok_s=server_decode if (usage.output_tokens or 0) > _MIN_GAPS else None,
    )


def _prefill_tok_s(calls: Sequence[Call], longer: Sequence[Call] | None, measured: Measured) -> float | None:
    """Even a tiny prompt may spend most of its TTFT in prefill, and taking that off would flatter a short one."""
    tiny, tokens, ttft_ms = measured.tiny, _uncached_tokens(calls), _ttft_ms(calls)
    outside_ms = _median(
        max(0, call.ttft_ms - call.usage.prefill_ms)
        for call in tiny
        if call.usage.prefill_ms is not None and call.usage.cached_tokens is not None
    )
    net_ms = ttft_ms - measured.overhead_ms
    if net_ms < _CLEAR * measured.noise_ms or median(abs(call.ttft_ms - ttft_ms) for call in calls) > net_ms / 4:
        return None
    if outside_ms is not None:
        return _per_s(tokens, ttft_ms - outside_ms)
    speed = _per_s(tokens - _uncached_tokens(tiny), net_ms)
    if speed and longer and measured.overhead_ms > net_ms / 8:
        # The slope to the next length owes nothing to the overhead, so it shows whether that was really fixed.
        onward = _per_s(_uncached_tokens(longer) - tokens, _ttft_ms(longer) - ttft_ms)
        return None if onward and speed > _FLATTERED * onward else speed
    return speed


def _uncached_tokens(calls: Sequence[Call]) -> float:
    return median(call.uncached_tokens for call in calls)


def _server_prefill_tok_s(call: Call, tiny: Sequence[Call]) -> float | None:
    if call.usage.cached_tokens is not None:
        return _per_s(call.uncached_tokens, call.usage.prefill_ms)
    # It does not say how much of the chat template was cached, but the tiny prompt had the same.
    if call.usage.prefill_ms is None or (tiny_ms := _median(each.usage.prefill_ms for each in tiny)) is None:
        return None
    return _per_s(call.input_tokens - tiny[0].input_tokens, call.usage.prefill_ms - tiny_ms)


def _ttft_ms(calls: Sequence[Call]) -> float:
    return median(call.ttft_ms for call in calls)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _tidy(median(known)) if known else None


def _per_s(tokens: float, span_ms: float | None) -> float | None:
    return _tidy(tokens / span_ms * 1000) if span_ms and span_ms > 0 and tokens > 0 else None


def _tidy(value: float) -> float:
    return round(value, 3)
