"""The rules for the two marks that say how far a figure can be trusted: too few samples, and lower bounds.

A latency has two kinds of sample. A measured one is the time that something took. An unfinished one is how long
something had already taken when we stopped looking, such as the wait of a request that has no first token yet. Its
true value is at least that. Leaving the unfinished ones out makes an overloaded server look fast, so each statistic is
taken twice, with and without them, and the higher one counts. An unfinished sample can therefore raise a figure and
never lowers one: a request that was sent a moment ago says nothing yet.
"""

import math

from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.fold.histogram import Histogram

# Two runs of one set-up differ by about this much, however many samples they have.
RUN_TO_RUN_NOISE = 0.03

# A percentile is also a lower bound if it would grow by this factor should the overdue samples never finish.
# A smaller factor would mark most tails of a healthy run, which always ends with a few requests in flight.
_TELLING_GROWTH = 1.25

# With fewer samples beyond it, a percentile is little more than the largest sample.
_FEWEST_BEYOND = 2

# A shorter level catches only a few steps of the server, so its throughput is luck.
_SHORTEST_LEVEL_S = 2


def thin_percentiles(samples: float) -> list[str]:
    """The percentiles for which this many independent samples are too few."""
    return [name for name, share in PERCENTILES.items() if round(samples * (1 - share), 6) < _FEWEST_BEYOND]


def too_short_for_rates(duration_s: float, finished: int, users: int | None) -> bool:
    """A level that every user has finished a request in is long enough, however fast the server."""
    return duration_s < _SHORTEST_LEVEL_S and finished < (users or 1)


def statistics_of(samples: Histogram) -> dict[str, float]:
    """The mean, the least, each percentile and the greatest. There must be a sample."""
    names = ["min", *PERCENTILES, "max"]
    values = samples.quantiles([0, *PERCENTILES.values(), 1])
    return {"mean": samples.total / len(samples), **dict(zip(names, values, strict=True))}


def lower_bounds(measured: Histogram, unfinished: Histogram) -> dict[str, float]:
    """By statistic, such as "p95", of those that the unfinished samples raise or could raise."""
    if not len(unfinished):
        return {}
    if not len(measured):
        return statistics_of(unfinished)
    without = statistics_of(measured)
    ages, counts = unfinished.points()
    overdue = int(counts[ages > without["p50"]].sum())
    if not overdue:  # the usual case, and this runs for every snapshot
        return {}
    with_unfinished = statistics_of(Histogram.merged([measured, unfinished]))
    at_worst = _percentiles_at_worst(measured, overdue)
    bounds = {}
    for name, value in without.items():
        raised = with_unfinished[name] > (1 + RUN_TO_RUN_NOISE) * value
        could_grow = at_worst.get(name, 0) > _TELLING_GROWTH * value
        if raised or could_grow:
            bounds[name] = max(value, with_unfinished[name])
    # A percentile that was raised must not overtake an unmarked one above it.
    highest = 0.0
    for name in (*PERCENTILES, "max"):
        if highest > bounds.get(name, without[name]):
            bounds[name] = highest
        highest = bounds.get(name, without[name])
    return bounds


def _percentiles_at_worst(measured: Histogram, overdue: int) -> dict[str, float]:
    """If the overdue samples, which are those already past the median, never finished. They would rank last."""
    last_measured = len(measured) - 1
    ranks = [share * (last_measured + overdue) for share in PERCENTILES.values()]
    values = measured.quantiles([min(rank / max(last_measured, 1), 1) for rank in ranks])
    at_worst = dict.fromkeys(PERCENTILES, math.inf)
    for name, rank, value in zip(PERCENTILES, ranks, values, strict=True):
        if rank <= last_measured:
            at_worst[name] = value
    return at_worst
