"""Counters, read as the figures that users see, with their confidence intervals and marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phasescope.analysis.figures.intervals import (
    PERCENTILES,
    Interval,
    dependence,
    percentile_intervals,
    rate_interval,
    share_range,
    spanning,
)
from phasescope.analysis.figures.marks import lower_bounds, statistics_of, thin_percentiles
from phasescope.analysis.figures.summary import (
    Figures,
    LowerBound,
    Requests,
    SloResult,
    Spread,
    Throughput,
    Tokens,
    TurnFigures,
)
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.per_second import SECOND_US, PerSecond, SecondMoments
from phasescope.analysis.fold.slo import FAILED, NO_ANSWER, TURNED_AWAY
from phasescope.profile.model import LIMIT_NAMES, Slo

US_PER_MS = 1000
_NS_PER_MS = 1_000_000
_RATES = ("output_tok_s", "input_tok_s", "requests_s", "per_user_tok_s", "goodput_requests_s")
_ROUNDING = 1e-9  # so that 19 good requests of 20 reach 95%


@dataclass(frozen=True)
class Period:
    """The time that some counters cover."""

    parts_us: Sequence[tuple[int, int]]  # from and to; one for each repeat
    per_second: PerSecond
    tokens_per_event: float  # for requests that have not ended
    open_loop: bool
    capped: bool  # requests may have waited in the client before they were sent
    too_short: bool  # to measure a rate in
    turned_away_us: int = 0  # how long users sat out after a refusal
    user_us: int = 0  # the time of all users together
    is_whole_run: bool = False

    @property
    def length_us(self) -> int:
        return sum(to_us - from_us for from_us, to_us in self.parts_us)

    @property
    def length_s(self) -> float:
        return self.length_us / SECOND_US

    @property
    def whole_seconds(self) -> list[tuple[int, int]]:
        return [(math.ceil(from_us / SECOND_US), to_us // SECOND_US) for from_us, to_us in self.parts_us]

    def dependence_of(self, moments: SecondMoments, class_index: int | None) -> float:
        return dependence(np.concatenate([moments.read(class_index, *seconds) for seconds in self.whole_seconds]))


def tidy(value: float) -> float:
    """Six significant digits: well inside the histogram's own error, and short in JSON."""
    return float(f"{value:.6g}")


def ratio(part: float, whole: float) -> float | None:
    return tidy(part / whole) if whole > 0 else None


def spread(samples: Histogram, per_unit: float = US_PER_MS) -> Spread | None:
    if not len(samples):
        return None
    statistics = {name: tidy(value / per_unit) for name, value in statistics_of(samples).items()}
    values, counts = samples.points()
    variance = float((values - samples.total / len(samples)) ** 2 @ counts) / len(samples)
    return Spread(count=len(samples), **statistics, stddev=tidy(variance**0.5 / per_unit))


@dataclass(frozen=True)
class _Samples:
    """Of one latency."""

    measured: Histogram
    unfinished: Histogram = field(default_factory=Histogram)  # each is only known to be at least so long
    per_ms: float = US_PER_MS
    copies: float = 1  # how many samples are one and the same
    alike: float | None = None  # the dependence between the others; with None there is no confidence interval

    def intervals(self, samples: Histogram) -> dict[str, Interval]:
        if self.alike is None:
            return {}
        return percentile_intervals(samples, len(samples) / self.copies, self.alike)


def _latency_samples(counters: Counters, period: Period, class_index: int | None) -> dict[str, _Samples]:
    """By the field of `Figures` that each becomes."""
    # A wait in an open loop runs from when the request was due, so under a cap it bounds no time since sending.
    unanswered_since_sent = Histogram() if period.capped else counters.unanswered_us
    # Streams in one batch share each step, so their gaps are one sample between them.
    streams = counters.stream_us / max(1, period.length_us)
    waits_alike = period.dependence_of(period.per_second.log_ttft, class_index)
    paces_alike = period.dependence_of(period.per_second.log_tpot, class_index)
    both_alike = max(waits_alike, paces_alike)
    with_a_move_ns = counters.tpot_across_move_ns if period.is_whole_run else counters.tpot_until_move_ns
    tpot_ns = Histogram.merged([counters.tpot_ns, with_a_move_ns])
    return {
        "ttft_ms": _Samples(counters.ttft_us, unanswered_since_sent, alike=waits_alike),
        "scheduled_ttft_ms": _Samples(counters.scheduled_ttft_us, counters.unanswered_us, alike=waits_alike),
        "first_answer_ms": _Samples(counters.first_answer_us, unanswered_since_sent, alike=both_alike),
        "itl_ms": _Samples(counters.itl_us, counters.silence_us, copies=max(1, streams), alike=1),
        "tpot_ms": _Samples(tpot_ns, counters.unfinished_tpot_ns, per_ms=_NS_PER_MS, alike=paces_alike),
        "e2e_ms": _Samples(counters.e2e_us, counters.unfinished_e2e_us, alike=both_alike),
        "connect_ms": _Samples(counters.connect_us),
        "ttft_hit_ms": _Samples(counters.ttft_hit_us),
        "ttft_miss_ms": _Samples(counters.ttft_miss_us),
        "unanswered_ms": _Samples(counters.unanswered_us),
    }


def figures_of(counters: Counters, period: Period, slo: Slo, class_index: int | None) -> Figures:
    tokens = _tokens(counters, period)
    throughput = _throughput(counters, period, tokens)
    latencies = _latency_samples(counters, period, class_index)
    spreads: dict[str, Any] = {name: spread(each.measured, each.per_ms) for name, each in latencies.items()}
    slo_result = _slo_result(counters, slo, period)
    figures = Figures(
        requests=Requests(counters.sent, counters.ok, counters.failed, counters.cancelled),
        tokens=tokens,
        throughput=throughput,
        slo=slo_result,
        input_length=spread(counters.input_length, 1),
        output_length=spread(counters.output_length, 1),
        turns=_turns(counters),
        noise=_rate_intervals(counters, period, throughput, slo_result, class_index),
        thin=list(_RATES) if period.too_short else [],
        open_loop=period.open_loop,
        has_reasoning=_has_reasoning(counters),
        **spreads,
    )
    for name, samples in latencies.items():
        _add_marks(figures, name, samples)
    _widen_gap_intervals(figures)
    return figures


def _tokens(counters: Counters, period: Period) -> Tokens:
    pending = round(counters.pending_events * period.tokens_per_event)
    output = counters.output_tokens + pending
    estimated = counters.estimated_tokens + pending
    by_usage = not counters.ok_estimated and (counters.ok_counted or estimated < output)
    return Tokens(
        input=counters.input_tokens,
        output=output,
        cached=counters.cached_tokens if counters.cacheable_tokens else None,
        counted_by="usage" if by_usage else "estimate",
        estimated=estimated,
        cached_share=ratio(counters.cached_tokens, counters.cacheable_tokens),
        per_event=ratio(counters.streamed_tokens, counters.streamed_events),
    )


def _throughput(counters: Counters, period: Period, tokens: Tokens) -> Throughput:
    pending_gaps = counters.pending_events - counters.pending_first_events
    timed_tokens = counters.timed_tokens + pending_gaps * period.tokens_per_event
    return Throughput(
        output_tok_s=ratio(tokens.output or 0, period.length_s),
        input_tok_s=ratio(tokens.input or 0, period.length_s),
        requests_s=ratio(counters.finished, period.length_s),
        per_user_tok_s=ratio(timed_tokens, counters.stream_us / SECOND_US) if timed_tokens > 0 else None,
    )


def _has_reasoning(counters: Counters) -> bool:
    """The turns hold the TTFT of each request that has ended. Without reasoning, that is its first answer exactly."""
    return counters.first_answer_us.total != sum(turn.ttft_us.total for turn in counters.by_turn.values())


def _add_marks(figures: Figures, name: str, samples: _Samples) -> None:
    """A statistic that is a lower bound rests on the unfinished samples too."""
    measured = samples.measured
    intervals = samples.intervals(measured)
    for statistic, interval in intervals.items():
        figures.noise[f"{name}.{statistic}"] = _tidy_interval(interval, samples.per_ms)
    bounds = lower_bounds(measured, samples.unfinished)
    for statistic in PERCENTILES:
        count = len(measured) + len(samples.unfinished) * (statistic in bounds)
        if count and statistic in thin_percentiles(count / samples.copies):
            figures.thin.append(f"{name}.{statistic}")
    if not bounds:
        return
    together = samples.intervals(Histogram.merged([measured, samples.unfinished]))
    for statistic, bound in bounds.items():
        around = None
        if statistic in together:
            low, high = map(max, together[statistic], intervals.get(statistic, (0, 0)))
            around = _tidy_interval((low, high), samples.per_ms)
        figures.lower_bounds[f"{name}.{statistic}"] = LowerBound(tidy(bound / samples.per_ms), around)


def _widen_gap_intervals(figures: Figures) -> None:
    """Steps are many, but the batch changes slowly. So a gap is known no better than the streams' speed is."""
    speed = figures.throughput.per_user_tok_s
    if not (speed and figures.itl_ms and "per_user_tok_s" in figures.noise):
        return
    factor = figures.noise["per_user_tok_s"][1] / speed
    for statistic in PERCENTILES:
        key = f"itl_ms.{statistic}"
        if key in figures.noise:
            gap_ms = getattr(figures.itl_ms, statistic)
            figures.noise[key] = _tidy_interval(spanning(figures.noise[key], (gap_ms / factor, gap_ms * factor)))


def _tidy_interval(interval: Interval, per_unit: float = 1) -> Interval:
    return tidy(interval[0] / per_unit), tidy(interval[1] / per_unit)


def _turned_away(counters: Counters, period: Period) -> int:
    """The requests that users would have sent, at the others' pace, while they sat out. Failures stand for some."""
    if not period.turned_away_us:
        return 0
    failed = counters.misses[FAILED]
    served = counters.good + counters.bad - failed
    active_us = period.user_us - period.turned_away_us
    if not served or active_us <= 0:
        return int(not failed)
    return max(0, round(served * period.turned_away_us / active_us) - failed)


def _slo_result(counters: Counters, slo: Slo, period: Period) -> SloResult | None:
    if not (counters.good or counters.bad or slo.is_set):
        return None
    misses = {name: counters.misses[name] for name in (*LIMIT_NAMES, FAILED, NO_ANSWER)}
    misses[TURNED_AWAY] = _turned_away(counters, period)
    judged = counters.good + counters.bad + misses[TURNED_AWAY]
    error_share = ratio(misses[FAILED], counters.good + counters.bad)
    errors_hold = slo.errors is None or (error_share or 0) <= slo.errors
    if slo.errors is not None and errors_hold and counters.good:  # the SLO allows these failures
        judged -= misses[FAILED]
    return SloResult(
        attainment=ratio(counters.good, judged),
        # Requests are judged where they were due, but a rate is unbiased only where they finish.
        goodput_requests_s=ratio(counters.finished * counters.ok_good / max(1, counters.ok), period.length_s),
        met=errors_hold and counters.good >= slo.attainment * judged - _ROUNDING if judged else None,
        target=slo.attainment,
        judged=judged,
        limits_ms=slo.limits(),
        misses={name: missed for name, missed in misses.items() if missed},
        error_limit=slo.errors,
        error_share=error_share,
    )


def _turns(counters: Counters) -> list[TurnFigures]:
    if list(counters.by_turn) == [1] and not counters.by_turn[1].reusable_tokens:
        return []
    # Some servers leave out a count of zero, so a turn with no count beside one that has it was all misses.
    reports_hits = any(group.reported_prompt_tokens for group in counters.by_turn.values())
    # Other tools' results do not say what was shared.
    knows_reuse = any(group.reusable_tokens for group in counters.by_turn.values())
    turns = []
    for number, group in sorted(counters.by_turn.items()):
        requests = len(group.ttft_us)
        turn = TurnFigures(number, ratio(group.input_tokens, requests), None, spread(group.ttft_us))
        if reports_hits:
            turn.cached_share = ratio(
                group.cached_tokens, group.reported_prompt_tokens + group.unreported_prompt_tokens
            )
        if knows_reuse:
            turn.reusable_share = ratio(group.reusable_tokens, group.input_tokens)
        if knows_reuse and turn.cached_share is not None and group.costed_requests == requests:
            turn.miss_cost_ms = ratio(group.miss_cost_us / US_PER_MS, requests)
        turns.append(turn)
    return turns


def _rate_intervals(
    counters: Counters, period: Period, throughput: Throughput, slo: SloResult | None, class_index: int | None
) -> dict[str, Interval]:
    per_second = period.per_second
    seconds = period.whole_seconds
    output, timed = np.hstack([per_second.tokens(class_index, *each, period.tokens_per_event) for each in seconds])
    intervals: dict[str, Interval | None] = {}
    if throughput.output_tok_s is not None:
        intervals["output_tok_s"] = rate_interval(throughput.output_tok_s, output, np.ones(len(output)))
    if throughput.per_user_tok_s is not None:
        streaming_s = np.hstack([per_second.stream_us.read(class_index, *each) for each in seconds]) / SECOND_US
        intervals["per_user_tok_s"] = rate_interval(throughput.per_user_tok_s, timed, streaming_s)
    if slo and slo.judged:
        alike = period.dependence_of(per_second.bad, class_index)
        intervals["attainment"] = share_range(counters.good / alike, slo.judged / alike)
        intervals["goodput_requests_s"] = _goodput_interval(throughput, slo, intervals)
    return {name: _tidy_interval(interval) for name, interval in intervals.items() if interval}


def _goodput_interval(throughput: Throughput, slo: SloResult, known: dict[str, Interval | None]) -> Interval | None:
    """Goodput is the request rate, which varies as throughput does, times the share of good requests."""
    tokens = known.get("output_tok_s")
    shares = known["attainment"]
    goodput = slo.goodput_requests_s
    if not (tokens and shares and throughput.output_tok_s and throughput.requests_s) or goodput is None:
        return None
    by_rate = goodput * (tokens[1] / throughput.output_tok_s - 1)
    below, above = (math.hypot(by_rate, throughput.requests_s * (share - (slo.attainment or 0))) for share in shares)
    return max(0, goodput - below), goodput + above
