"""A counters as the histograms show it: its shapes, and which percentiles to doubt."""

import numpy as np
from msgspec.structs import replace

from phasescope.analysis.figures.intervals import PERCENTILES, too_few
from phasescope.analysis.figures.measure import US_PER_MS, Window, independent_gaps, spread, tidy
from phasescope.analysis.figures.summary import Figures, Spread
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.stalls import stall_threshold_us
from phasescope.analysis.live.snapshot import Panels, Shape

_SHAPE_STEP = 1.02
_FOREVER_US = 2**50


def shape_of(samples: Histogram, per_unit: float = US_PER_MS) -> Shape:
    """Coarser than the histogram, since every level keeps one: finer than any screen can draw."""
    values, counts = samples.points()
    if not len(values):
        return Shape(values.astype(np.float32), counts)
    starts = np.flatnonzero(np.diff(np.log(values + 1) // np.log(_SHAPE_STEP), prepend=-1))
    summed = np.add.reduceat(counts, starts)
    return Shape((np.add.reduceat(values * counts, starts) / summed / per_unit).astype(np.float32), summed)


def panels_of(label: str, counters: Counters, window: Window, figures: Figures, *, scheduled: bool) -> Panels:
    answered = counters.scheduled_ttft_us if scheduled else counters.ttft_us
    waiting = counters.unanswered_us
    ttft_ms, at_least = _ttft_with_waiting(answered, waiting)
    gaps = independent_gaps(counters, window)
    sizes = {"ttft_ms": ttft_ms.count if ttft_ms else 0, "itl_ms": gaps}
    sizes |= {"tpot_ms": len(counters.tpot_ns), "e2e_ms": len(counters.e2e_us)}
    return Panels(
        label=label,
        figures=figures,
        ttft_ms=ttft_ms,
        scheduled=scheduled,
        at_least=at_least,
        ttft=shape_of(answered),
        waiting=shape_of(waiting),
        itl=shape_of(counters.itl_us),
        stall_ms=tidy(stall_threshold_us(figures.itl_ms.p50 * US_PER_MS) / US_PER_MS) if figures.itl_ms else None,
        thin=frozenset(
            f"{name}.{percentile}"
            for name, size in sizes.items()
            for percentile, share in PERCENTILES.items()
            if too_few(size, share)
        ),
    )


def _ttft_with_waiting(answered: Histogram, waiting: Histogram) -> tuple[Spread | None, frozenset[str]]:
    """A request that still waits has a TTFT of at least its age. That can raise a percentile, and never lowers one."""
    measured, with_waiting = spread(answered), spread(Histogram.merged([answered, waiting]))
    if measured is None or with_waiting is None:
        return with_waiting, frozenset(PERCENTILES if with_waiting else ())
    raised = {
        name: getattr(with_waiting, name)
        for name in (*PERCENTILES, "max")
        if getattr(with_waiting, name) > getattr(measured, name)
    }
    oldest_ms = waiting.quantiles([1])[0] / US_PER_MS if len(waiting) else 0
    # One that was sent a moment ago says nothing yet; one that has waited longer than most is a sign.
    overdue = int(waiting.points()[1][waiting.points()[0] > measured.p50 * US_PER_MS].sum()) if oldest_ms else 0
    at_least = set(raised) - {"max"}
    if overdue:
        worst = Histogram()
        worst.extend([_FOREVER_US] * overdue)
        ceiling = Histogram.merged([answered, worst]).quantiles(list(PERCENTILES.values()))
        at_least |= {
            name
            for name, top_us in zip(PERCENTILES, ceiling, strict=True)
            if top_us > 1.25 * US_PER_MS * getattr(measured, name)
        }
    return replace(measured, **raised), frozenset(at_least)
