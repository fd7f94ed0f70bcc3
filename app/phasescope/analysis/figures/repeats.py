"""The figures of a repeated level, with confidence intervals across its repeats."""

from collections.abc import Sequence

from msgspec.structs import replace

from phasescope.analysis.figures.catalog import ATTAINMENT, GOODPUT, LATENCIES, THROUGHPUT
from phasescope.analysis.figures.intervals import PERCENTILES, Interval, interval_of_repeats, spanning
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Figures, Throughput

_SPREADS = ("scheduled_ttft_ms", *(latency.field for latency in LATENCIES))
_KEYS = (
    *Throughput.__struct_fields__,
    ATTAINMENT.key,
    GOODPUT.key,
    *(f"{name}.{statistic}" for name in _SPREADS for statistic in ("mean", *PERCENTILES)),
)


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
    numbers = {key: figures.measured(key) for key in _KEYS}
    numbers |= {key: bound.value for key, bound in figures.lower_bounds.items()}
    return {key: number for key, number in numbers.items() if number is not None}
