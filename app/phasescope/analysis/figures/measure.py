"""A counters, read as the figures that users see."""

from dataclasses import dataclass

import numpy as np

from phasescope.analysis.figures.intervals import PERCENTILES, Range, percentile_ranges, rate_range, share_range
from phasescope.analysis.figures.summary import Figures, Requests, SloResult, Spread, Throughput, Tokens, Turn
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.per_second import SECOND_US, PerSecond
from phasescope.analysis.fold.slo import FAILED
from phasescope.profile.model import LIMIT_NAMES, Slo

US_PER_MS = 1000
_NS_PER_MS = 1_000_000
_SHARES = [0, *PERCENTILES.values(), 1]


@dataclass(frozen=True)
class Window:
    """The stretch of the run that a counters covers."""

    from_us: int
    to_us: int
    per_second: PerSecond
    tokens_per_event: float  # for requests that have not ended

    @property
    def length_s(self) -> float:
        return (self.to_us - self.from_us) / SECOND_US


def tidy(value: float) -> float:
    """Six significant digits: well inside the histogram's own error, and short in JSON."""
    return float(f"{value:.6g}")


def ratio(part: float, whole: float) -> float | None:
    return tidy(part / whole) if whole > 0 else None


def spread(samples: Histogram, per_unit: float = US_PER_MS) -> Spread | None:
    if not len(samples):
        return None
    values = [samples.total / len(samples), *samples.quantiles(_SHARES)]
    return Spread(len(samples), *(tidy(value / per_unit) for value in values))


def figures_of(counters: Counters, window: Window, slo: Slo, class_index: int | None) -> Figures:
    length_s = window.length_s
    pending = counters.pending_events * window.tokens_per_event
    output = counters.output_tokens + round(pending)
    later = counters.timed_tokens + pending - counters.pending_first_events * window.tokens_per_event
    throughput = Throughput(
        output_tok_s=ratio(output, length_s),
        input_tok_s=ratio(counters.input_tokens, length_s),
        requests_s=ratio(counters.finished, length_s),
        per_user_tok_s=ratio(later, counters.stream_us / SECOND_US) if later > 0 else None,
    )
    estimated = counters.estimated_tokens + round(pending)
    by_usage = not counters.ok_estimated and (counters.ok_counted or estimated < output)
    return Figures(
        requests=Requests(counters.sent, counters.ok, counters.failed, counters.cancelled),
        tokens=Tokens(
            input=counters.input_tokens,
            output=output,
            cached=counters.cached_tokens if counters.cacheable_tokens else None,
            counted_by="usage" if by_usage else "estimate",
            estimated=estimated,
            cached_share=ratio(counters.cached_tokens, counters.cacheable_tokens),
            per_event=ratio(counters.streamed_tokens, counters.streamed_events),
        ),
        throughput=throughput,
        ttft_ms=spread(counters.ttft_us),
        scheduled_ttft_ms=spread(counters.scheduled_ttft_us),
        first_answer_ms=spread(counters.first_answer_us),
        itl_ms=spread(counters.itl_us),
        tpot_ms=spread(counters.tpot_ns, _NS_PER_MS),
        e2e_ms=spread(counters.e2e_us),
        connect_ms=spread(counters.connect_us),
        slo=_slo_result(counters, slo, length_s),
        input_length=spread(counters.input_length, 1),
        output_length=spread(counters.output_length, 1),
        ttft_hit_ms=spread(counters.ttft_hit_us),
        ttft_miss_ms=spread(counters.ttft_miss_us),
        unanswered_ms=spread(counters.unanswered_us),
        turns=_turns(counters),
        noise=_noise(counters, window, throughput, class_index),
    )


def _slo_result(counters: Counters, slo: Slo, length_s: float) -> SloResult | None:
    judged = counters.good + counters.bad
    if not judged and not slo.limits():
        return None
    return SloResult(
        attainment=ratio(counters.good, judged),
        # Requests are judged where they were due, but a rate is unbiased only where they finish.
        goodput_requests_s=ratio(counters.finished * counters.ok_good / max(1, counters.ok), length_s),
        met=counters.good >= slo.attainment * judged - 1e-9 if judged else None,
        target=slo.attainment,
        judged=judged,
        limits_ms=slo.limits(),
        misses={name: missed for name in (*LIMIT_NAMES, FAILED) if (missed := counters.misses[name])},
    )


def _turns(counters: Counters) -> list[Turn]:
    if list(counters.by_turn) == [1]:
        return []
    return [
        Turn(
            turn,
            ratio(group.input_tokens, len(group.ttft_us)),
            ratio(group.cached_tokens, group.cacheable_tokens),
            spread(group.ttft_us),
        )
        for turn, group in sorted(counters.by_turn.items())
    ]


def independent_gaps(counters: Counters, window: Window) -> float:
    """Streams in one batch share each step, so their gaps are one sample between them."""
    streams = counters.stream_us / max(1, window.to_us - window.from_us)
    return len(counters.itl_us) / max(1, streams)


def _noise(counters: Counters, window: Window, throughput: Throughput, class_index: int | None) -> dict[str, Range]:
    ranges: dict[str, Range | None] = {}
    for name, samples, per_unit in (
        ("ttft_ms", counters.ttft_us, US_PER_MS),
        ("scheduled_ttft_ms", counters.scheduled_ttft_us, US_PER_MS),
        ("itl_ms", counters.itl_us, US_PER_MS),
        ("tpot_ms", counters.tpot_ns, _NS_PER_MS),
        ("e2e_ms", counters.e2e_us, US_PER_MS),
    ):
        independent = independent_gaps(counters, window) if name == "itl_ms" else len(samples)
        for percentile, (low, high) in percentile_ranges(samples, independent).items():
            ranges[f"{name}.{percentile}"] = low / per_unit, high / per_unit
    first, end = -(-window.from_us // SECOND_US), window.to_us // SECOND_US
    output, later = window.per_second.tokens(class_index, first, end, window.tokens_per_event)
    if throughput.output_tok_s is not None:
        ranges["output_tok_s"] = rate_range(throughput.output_tok_s, output, np.ones(len(output)))
    if throughput.per_user_tok_s is not None:
        streaming_s = window.per_second.stream_us.read(class_index, first, end) / SECOND_US
        ranges["per_user_tok_s"] = rate_range(throughput.per_user_tok_s, later, streaming_s)
    if judged := counters.good + counters.bad:
        ranges["attainment"] = share_range(counters.good, judged)
    return {name: (tidy(found[0]), tidy(found[1])) for name, found in ranges.items() if found}
