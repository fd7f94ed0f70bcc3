"""The figures of a repeated level, with confidence intervals across its repeats."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from phasescope.analysis.figures.catalog import LATENCIES, THROUGHPUT
from phasescope.analysis.figures.intervals import PERCENTILES, Interval, interval_of_repeats, spanning
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Figures

_SPREADS = ("scheduled_ttft_ms", *(latency.field for latency in LATENCIES))


def across_repeats(pooled: Figures, repeats: Sequence[Figures]) -> Figures:
    """An interval is never narrower than sampling noise makes it, since a few repeats can agree by chance."""
    measured = [_numbers(each) for each in repeats if not THROUGHPUT.read(each).thin]
    noise = dict(pooled.noise)
    lower_bounds = dict(pooled.lower_bounds)
    by_repeat = {}
    for key, number in _numbers(pooled).items():
        values = [numbers[key] for numbers in measured if key in numbers]
        if len(values) < 2:
            continue
        by_repeat[key] = values
        bound = lower_bounds.get(key)
        if bound:
            lower_bounds[key] = replace(bound, interval=_widened(key, bound.interval or (number, number), values))
        else:
            noise[key] = _widened(key, noise.get(key, (number, number)), values)
    return replace(pooled, noise=noise, lower_bounds=lower_bounds, by_repeat=by_repeat)


def _widened(key: str, sampling: Interval, values: Sequence[float]) -> Interval:
    low, high = spanning(sampling, interval_of_repeats(values))
    if key == "attainment":
        high = min(high, 1)
    return tidy(low), tidy(high)


def _numbers(figures: Figures) -> dict[str, float]:
    """By the keys of `noise`. A lower bound stands in for its figure."""
    numbers = asdict(figures.throughput)
    if figures.slo:
        numbers["attainment"] = figures.slo.attainment
        numbers["goodput_requests_s"] = figures.slo.goodput_requests_s
    for name in _SPREADS:
        for statistic in ("mean", *PERCENTILES):
            numbers[f"{name}.{statistic}"] = getattr(getattr(figures, name), statistic, None)
    numbers |= {key: bound.value for key, bound in figures.lower_bounds.items()}
    return {key: number for key, number in numbers.items() if number is not None}
