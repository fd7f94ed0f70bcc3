"""A virtual level's main figures, straight from its requests. The fit and the ranges need many, and no more."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from phasescope.model.steps import Floats
from phasescope.prediction.observed import Lengths, Timings
from phasescope.prediction.trial import VirtualLevel, lengths_of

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
    counted = [trip for trip in level.trips if trip.sent_s >= from_s] or level.trips
    started = [trip for trip in counted if trip.token_times_s] or counted
    sent_s = np.array([trip.sent_s for trip in started])
    first_s = np.array([trip.token_times_s[0] if trip.token_times_s else end_s for trip in started])
    last_s = np.array([trip.token_times_s[-1] if trip.finished else end_s for trip in started])
    tokens = 0
    gaps = 0
    streamed_s = 0.0
    tpots_s = []
    for trip in level.trips:
        times_s = trip.token_times_s
        if not times_s or times_s[-1] < from_s:
            continue
        before = bisect_left(times_s, from_s)
        tokens += len(times_s) - before
        gaps += len(times_s) - before - 1
        streamed_s += times_s[-1] - times_s[before]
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
    from_s = level.schedule.counted_from_s
    after = sum(not trip.finished for trip in level.trips)
    before = sum(
        trip.sent_s < from_s and not (trip.finished and trip.token_times_s[-1] < from_s) for trip in level.trips
    )
    return after - before > max(_BACKLOG_SHARE * arrivals, 3 * math.sqrt(before + after))
