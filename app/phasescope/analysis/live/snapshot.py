"""Everything that a screen or a chart shows of one moment of a run, ready to draw."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.figures.measure import US_PER_MS, tidy
from phasescope.analysis.figures.summary import (
    ClientFigures,
    ErrorGroup,
    Figures,
    Level,
    ReplicaChange,
    Requests,
    RunWarning,
)
from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.fold.per_second import SECOND_US, Floats
from phasescope.analysis.live.curve import CurvePoint
from phasescope.analysis.live.forecast import Forecast, ForecastError
from phasescope.events import RunInfo, SearchResult, ServerReading
from phasescope.profile.model import Setting, Slo
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.detection import stall_threshold_us
from phasescope.steps.sample import StepSample

RECENT_S = 10
STREAMS_WINDOW_S = 30


_SHAPE_STEP = 1.02  # coarser than a histogram, since every level keeps a shape, but finer than any screen can draw


@dataclass(frozen=True)
class ViewOptions:
    """What the viewer has chosen to look at."""

    class_name: str | None = None  # one class alone
    recent: bool = False  # the last RECENT_S seconds, in place of the level
    pinned: int | None = None  # the index of the level to compare with, in place of the previous one
    streams: int = 0  # how many stream rows are wanted; they cost time, so 0 unless they are on screen


@dataclass(frozen=True)
class Shape:
    """A distribution: sorted values, in milliseconds or tokens, and how often each was seen. Bin it to draw it."""

    values: NDArray[np.float32]
    counts: NDArray[np.int64]

    @property
    def count(self) -> int:
        return int(self.counts.sum())

    @property
    def ends(self) -> list[float]:
        """The least and the greatest value, if there is any."""
        return [float(self.values[end]) for end in (0, -1) if len(self.values)]


@dataclass(frozen=True)
class LevelView:
    """One level, or the last seconds, for the chosen class: its figures and their histograms."""

    label: str
    figures: Figures
    ttft: Shape  # of answered requests; scheduled TTFT in an open loop
    waiting: Shape  # the ages of those that still wait
    itl: Shape
    stall_ms: float | None  # a gap above this is a stall
    steps: StepSample | None = None  # the latest, if the level shows any; in a fleet, those of a typical replica
    replica_steps: dict[str, StepSample] = field(default_factory=dict)  # by name, of each replica that shows any


@dataclass(frozen=True)
class ReplicaLoad:
    """The requests that a replica has at this moment."""

    waiting: int = 0
    streaming: int = 0


@dataclass(frozen=True)
class Mark:
    at_s: float
    label: str  # short: "16", "5/s", "pause", "chunked"
    kind: Literal["level", "pause", "warmup", "long_prompt"]


@dataclass(frozen=True)
class Timeline:
    """One entry for each whole second so far."""

    output_tokens: NDArray[np.float64]
    input_tokens: NDArray[np.float64]
    in_flight: NDArray[np.float64]
    waiting: NDArray[np.float64]  # of those in flight, the ones with no first token yet
    errors: NDArray[np.float64]
    marks: list[Mark]

    @property
    def streaming(self) -> NDArray[np.float64]:
        return self.in_flight - self.waiting


@dataclass(frozen=True)
class StreamRow:
    """A request in flight, or one that ended within STREAMS_WINDOW_S."""

    request: int
    user: int  # events.NO_USER in an open loop, events.LONG_PROMPT_USER for a dropped-in prompt
    class_name: str
    input_tokens: int
    cached_tokens: int | None  # by the server's count, which comes with the end of a reply
    reusable_tokens: int  # sent before, to a server that may cache them
    due_s: float
    first_s: float | None
    last_s: float | None  # its latest output: a stream that is silent since then is stalled now
    ended_s: float | None
    outcome: str | None
    prefill_s: float | None  # how much of its wait, at the end, the idle timings put down to prefill
    stalls: list[tuple[float, float]]  # from and to
    froze: int  # how many other streams' stalls ended at its first token

    @property
    def computed_tokens(self) -> int:
        """Where the server does not say, its cache is taken to work."""
        cached = self.reusable_tokens if self.cached_tokens is None else self.cached_tokens
        return max(self.input_tokens - cached, 0)


@dataclass(frozen=True)
class LengthBand:
    input_tokens: float  # the mean of a band of prompt lengths
    ttft_p50_ms: float
    ttft_p95_ms: float


@dataclass(frozen=True)
class WorkloadView:
    """What was really sent in the whole run, for the chosen class."""

    figures: Figures
    input_tokens: Shape
    output_tokens: Shape
    ttft_by_length: list[LengthBand]


@dataclass(frozen=True)
class Snapshot:
    info: RunInfo
    now_s: float
    simulated: bool
    finished: bool
    setting: Setting | None  # None before the first level
    slo: Slo  # the limits in force, for the chosen class
    warming_up: bool
    waiting: int  # in flight, with no first token yet
    streaming: int
    requests: Requests  # since the start, the warm-up included
    levels: list[Level]  # the last one is the current one, except during a pause or the warm-up
    level_views: list[LevelView]  # in step with levels
    current: LevelView | None  # during a pause, the level before it
    reference: LevelView | None  # what `current` is compared with: the previous, pinned or baseline level
    story: str  # one sentence on what the last move did
    curve: list[CurvePoint]  # by load
    timeline: Timeline
    streams: list[StreamRow]  # oldest first
    workload: WorkloadView
    server: list[ServerReading]  # thinned in a long run; the last one's age is now_s less its time
    errors: list[ErrorGroup]
    warnings: list[RunWarning]
    client: ClientFigures
    search: SearchResult | None
    baseline_name: str | None = None  # an earlier run, to draw under this one
    baseline_curve: list[CurvePoint] = field(default_factory=list)
    forecast: Forecast | None = None  # only on a live dashboard
    forecast_error: ForecastError | None = None  # at the current level
    config: SchedulerConfig = field(default_factory=SchedulerConfig)  # what the server says of its settings now
    replica_loads: dict[str, ReplicaLoad] = field(default_factory=dict)  # by name; empty if only timing tells them
    replica_changes: list[ReplicaChange] = field(default_factory=list)  # of the whole run, in order of time

    def server_series(self, name: str) -> tuple[Floats, Floats]:
        """The times in seconds, and the values, of the readings that have this field of ServerReading."""
        readings = [reading for reading in self.server if getattr(reading, name) is not None]
        at_s = np.array([reading.at_us / SECOND_US for reading in readings])
        return at_s, np.array([getattr(reading, name) for reading in readings], np.float64)

    def preemptions(self) -> float:
        """In the whole run."""
        return float(self.preemptions_so_far()[1].max(initial=0))

    def preemptions_so_far(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """At each reading. A counter that falls was reset by a restart."""
        times_s, totals = self.server_series("preemptions")
        return times_s, np.diff(totals, prepend=totals[:1]).clip(min=0).cumsum()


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
