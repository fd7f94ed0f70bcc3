"""Counters as the histograms show them."""

import numpy as np

from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import Figures
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.live.snapshot import LengthBand, LevelView, Shape, WorkloadView
from phasescope.steps.detection import stall_threshold_us

_SHAPE_STEP = 1.02  # coarser than a histogram, since every level keeps a shape, but finer than any screen can draw


def shape_of(samples: Histogram, per_unit: float = US_PER_MS) -> Shape:
    values, counts = samples.points()
    if not len(values):
        return Shape(values.astype(np.float32), counts)
    bins = np.log(values + 1) // np.log(_SHAPE_STEP)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    bin_counts = np.add.reduceat(counts, starts)
    bin_means = np.add.reduceat(values * counts, starts) / bin_counts
    return Shape((bin_means / per_unit).astype(np.float32), bin_counts)


def level_view(label: str, counters: Counters, figures: Figures) -> LevelView:
    stall_ms = None
    if len(counters.itl_us):
        stall_ms = tidy(float(stall_threshold_us(counters.itl_us.median())) / US_PER_MS)
    return LevelView(
        label=label,
        figures=figures,
        ttft=shape_of(counters.scheduled_ttft_us if figures.open_loop else counters.ttft_us),
        waiting=shape_of(counters.unanswered_us),
        itl=shape_of(counters.itl_us),
        stall_ms=stall_ms,
    )


def workload_view(counters: Counters, figures: Figures) -> WorkloadView:
    bands = []
    for _, band in sorted(counters.by_length.items()):
        if len(band.ttft_us):
            p50_us, p95_us = band.ttft_us.quantiles([0.5, 0.95])
            bands.append(LengthBand(band.input_tokens / len(band.ttft_us), p50_us / US_PER_MS, p95_us / US_PER_MS))
    return WorkloadView(figures, shape_of(counters.input_length, 1), shape_of(counters.output_length, 1), bands)
