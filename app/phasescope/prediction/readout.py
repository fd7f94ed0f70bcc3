"""A virtual level's main figures, straight from its requests. The fit and the ranges need many, and no more."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from phasescope.prediction.observed import Lengths, Timings
from phasescope.prediction.trial import VirtualLevel, lengths_of
from phasescope.steps.detection import Floats

_TINY_MS = 1e-6
_BACKLOG_SHARE = 0.03  # of the arrivals


@dataclass(frozen=True)
class Readout:
    """A request that has not finished counts with its time so far."""

    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats
    gap_ms: float
    output_tok_s: float
    lengths: Lengths
    backlog_grows: bool

    def stretched(self, factor: float) -> "Readout":
        """As if time passed more slowly by that factor."""
        return replace(
            self,
            ttft_ms=factor * self.ttft_ms,
            tpot_ms=factor * self.tpot_ms,
            e2e_ms=factor * self.e2e_ms,
            gap_ms=factor * self.gap_ms,
            output_tok_s=self.output_tok_s / factor,
        )

    def timings(self) -> Timings:
        p50_ms, p95_ms = np.quantile(self.ttft_ms, [0.5, 0.95]).tolist()
        return Timings(
            requests_s=self.output_tok_s / self.lengths.answer,
            gap_ms=self.gap_ms,
            tpot_p50_ms=float(np.median(self.tpot_ms)),
            ttft_mean_ms=float(self.ttft_ms.mean()),
            ttft_p50_ms=p50_ms,
            ttft_p95_ms=p95_ms,
        )


def readout_of(level: VirtualLevel) -> Readout:
    from_s = level.schedule.counted_from_s
    end_s = level.schedule.end_s
    stopped_s = end_s + level.schedule.cool_down_s
    counted = [trip for trip in level.trips if from_s <= trip.sent_s < end_s] or level.trips
    started = [trip for trip in counted if trip.token_times_s] or counted
    sent_s = np.array([trip.sent_s for trip in started])
    first_s = np.array([trip.token_times_s[0] if trip.token_times_s else stopped_s for trip in started])
    last_s = np.array([trip.token_times_s[-1] if trip.finished else stopped_s for trip in started])
    tokens = 0
    gaps = 0
    streamed_s = 0.0
    tpots_s = []
    for trip in level.trips:
        times_s = trip.token_times_s
        first = bisect_left(times_s, from_s)
        last = bisect_left(times_s, end_s) - 1
        if last < first:
            continue
        tokens += last - first + 1
        gaps += last - first
        streamed_s += times_s[last] - times_s[first]
        if trip.finished and len(times_s) > 1:
            tpots_s.append((times_s[-1] - times_s[0]) / (len(times_s) - 1))
    gap_ms = max(_TINY_MS, 1000 * streamed_s / max(1, gaps))
    cached_tokens = sum(trip.cached_tokens for trip in started) / len(started)
    return Readout(
        ttft_ms=np.maximum(_TINY_MS, 1000 * (first_s - sent_s)),
        tpot_ms=1000 * np.array(tpots_s or [gap_ms / 1000]),
        e2e_ms=np.maximum(_TINY_MS, 1000 * (last_s - sent_s)),
        gap_ms=gap_ms,
        output_tok_s=max(1, tokens) / (end_s - from_s),
        lengths=lengths_of([trip.prompt for trip in started], cached_tokens),
        backlog_grows=_backlog_grows(level, len(counted)),
    )


def _backlog_grows(level: VirtualLevel, arrivals: int) -> bool:
    """Under a steady load the number in flight is about Poisson."""
    before = _in_flight(level, level.schedule.counted_from_s)
    after = _in_flight(level, level.schedule.end_s)
    return after - before > max(_BACKLOG_SHARE * arrivals, 3 * math.sqrt(before + after))


def _in_flight(level: VirtualLevel, at_s: float) -> int:
    return sum(trip.sent_s < at_s and not (trip.finished and trip.token_times_s[-1] < at_s) for trip in level.trips)
