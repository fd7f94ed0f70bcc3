"""A virtual level's main figures, straight from its requests. The fit and the ranges need many, and no more."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from phasescope.pacing.bracket import backlog_grows
from phasescope.prediction.observed import Lengths, Timings, strata_of
from phasescope.prediction.virtual_run import VirtualRun
from phasescope.steps.detection import Floats
from phasescope.workload.prompt import Prompt

_TINY_MS = 1e-6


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


def lengths_of(prompts: list[Prompt], cached_tokens: float) -> Lengths:
    return Lengths(
        strata_of(np.array([prompt.input_tokens for prompt in prompts], float)),
        strata_of(np.array([prompt.hang_up_after or prompt.output_tokens for prompt in prompts], float)),
        cached_tokens,
        sum(prompt.think_time_s for prompt in prompts) / len(prompts),
    )


def readout_of(run: VirtualRun, from_s: float, end_s: float) -> Readout:
    stopped_s = run.now_s
    counted = [trip for trip in run.trips if from_s <= trip.due_s < end_s] or run.trips
    started = [trip for trip in counted if trip.token_times_s] or counted
    sent_s = np.array([trip.due_s for trip in started])
    first_s = np.array([trip.token_times_s[0] if trip.token_times_s else stopped_s for trip in started])
    last_s = np.array([trip.token_times_s[-1] if trip.finished else stopped_s for trip in started])
    tokens = 0
    gaps = 0
    streamed_s = 0.0
    tpots_s = []
    for trip in run.trips:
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
        lengths=lengths_of([trip.send.prompt for trip in started], cached_tokens),
        backlog_grows=_backlog_grows(run, from_s, end_s, len(counted)),
    )


def _backlog_grows(run: VirtualRun, from_s: float, end_s: float, arrivals: int) -> bool:
    due_s = np.array([trip.due_s for trip in run.trips])
    ended_s = np.array([trip.token_times_s[-1] if trip.finished else run.now_s for trip in run.trips])
    half_s = (end_s - from_s) / 2
    earlier, later = (
        float((ended_s.clip(at_s, at_s + half_s) - due_s.clip(at_s, at_s + half_s)).sum()) / half_s
        for at_s in (from_s, from_s + half_s)
    )
    return backlog_grows(earlier, later, arrivals / 2)
