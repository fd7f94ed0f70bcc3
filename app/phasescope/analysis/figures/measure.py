"""A tally, read as the figures that users see."""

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
    """The stretch of the run that a tally covers."""

    from_us: int
    to_us: int
    seconds: PerSecond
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


def figures_of(tally: Counters, window: Window, slo: Slo, class_index: int | None) -> Figures:
    counts, samples, length_s = tally.counts, tally.samples, window.length_s
    pending = counts["pending"] * window.tokens_per_event
    output = counts["output"] + round(pending)
    later = counts["later"] + pending - counts["pending_first"] * window.tokens_per_event
    throughput = Throughput(
        output_tok_s=ratio(output, length_s),
        input_tok_s=ratio(counts["input"], length_s),
        requests_s=ratio(counts["finished"], length_s),
        per_user_tok_s=ratio(later, counts["stream_us"] / SECOND_US) if later > 0 else None,
    )
    estimated = counts["estimated"] + round(pending)
    by_usage = not counts["ok_estimated"] and (counts["ok_counted"] or estimated < output)
    return Figures(
        requests=Requests(counts["sent"], counts["ok"], counts["failed"], counts["cancelled"]),
        tokens=Tokens(
            input=counts["input"],
            output=output,
            cached=counts["cached"] if counts["cacheable"] else None,
            counted_by="usage" if by_usage else "estimate",
            estimated=estimated,
            cached_share=ratio(counts["cached"], counts["cacheable"]),
            per_event=ratio(counts["streamed"], counts["streamed_events"]),
        ),
        throughput=throughput,
        ttft_ms=spread(samples["ttft"]),
        scheduled_ttft_ms=spread(samples["scheduled_ttft"]),
        first_answer_ms=spread(samples["first_answer"]),
        itl_ms=spread(samples["itl"]),
        tpot_ms=spread(samples["tpot_ns"], _NS_PER_MS),
        e2e_ms=spread(samples["e2e"]),
        connect_ms=spread(samples["connect"]),
        slo=_slo_result(tally, slo, length_s),
        input_length=spread(samples["input_length"], 1),
        output_length=spread(samples["output_length"], 1),
        ttft_hit_ms=spread(samples["ttft_hit"]),
        ttft_miss_ms=spread(samples["ttft_miss"]),
        unanswered_ms=spread(samples["unanswered"]),
        turns=_turns(tally),
        noise=_noise(tally, window, throughput, class_index),
    )


def _slo_result(tally: Counters, slo: Slo, length_s: float) -> SloResult | None:
    counts = tally.counts
    judged = counts["good"] + counts["bad"]
    if not judged and not slo.limits():
        return None
    return SloResult(
        attainment=ratio(counts["good"], judged),
        # Requests are judged where they were due, but a rate is unbiased only where they finish.
        goodput_requests_s=ratio(counts["finished"] * counts["ok_good"] / max(1, counts["ok"]), length_s),
        met=counts["good"] >= slo.attainment * judged - 1e-9 if judged else None,
        target=slo.attainment,
        judged=judged,
        limits_ms=slo.limits(),
        misses={name: missed for name in (*LIMIT_NAMES, FAILED) if (missed := counts[f"missed_{name}"])},
    )


def _turns(tally: Counters) -> list[Turn]:
    turns, counts = tally.numbered("ttft_by_turn"), tally.counts
    if turns == [1]:
        return []
    return [
        Turn(
            turn,
            ratio(counts["length_by_turn", turn], len(tally.samples["ttft_by_turn", turn])),
            ratio(counts["cached_by_turn", turn], counts["cacheable_by_turn", turn]),
            spread(tally.samples["ttft_by_turn", turn]),
        )
        for turn in turns
    ]


def independent_gaps(tally: Counters, window: Window) -> float:
    """Streams in one batch share each step, so their gaps are one sample between them."""
    streams = tally.counts["stream_us"] / max(1, window.to_us - window.from_us)
    return len(tally.samples["itl"]) / max(1, streams)


def _noise(tally: Counters, window: Window, throughput: Throughput, class_index: int | None) -> dict[str, Range]:
    ranges: dict[str, Range | None] = {}
    for name, key, per_unit in (
        ("ttft_ms", "ttft", US_PER_MS),
        ("scheduled_ttft_ms", "scheduled_ttft", US_PER_MS),
        ("itl_ms", "itl", US_PER_MS),
        ("tpot_ms", "tpot_ns", _NS_PER_MS),
        ("e2e_ms", "e2e", US_PER_MS),
    ):
        samples = tally.samples[key]
        independent = independent_gaps(tally, window) if key == "itl" else len(samples)
        for percentile, (low, high) in percentile_ranges(samples, independent).items():
            ranges[f"{name}.{percentile}"] = low / per_unit, high / per_unit
    first, end = -(-window.from_us // SECOND_US), window.to_us // SECOND_US
    output, later = window.seconds.tokens(class_index, first, end, window.tokens_per_event)
    if throughput.output_tok_s is not None:
        ranges["output_tok_s"] = rate_range(throughput.output_tok_s, output, np.ones(len(output)))
    if throughput.per_user_tok_s is not None:
        streaming_s = window.seconds.read("stream_us", class_index, first, end) / SECOND_US
        ranges["per_user_tok_s"] = rate_range(throughput.per_user_tok_s, later, streaming_s)
    if judged := tally.counts["good"] + tally.counts["bad"]:
        ranges["attainment"] = share_range(tally.counts["good"], judged)
    return {name: (tidy(found[0]), tidy(found[1])) for name, found in ranges.items() if found}
