"""What a chart shows. The screen draws it in cells, and the HTML page in SVG over a grid of about as many."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from phasescope.analysis.figures.catalog import EFFICIENCY, ITL, THROUGHPUT, TTFT, Figure, Phase
from phasescope.analysis.figures.slo import limit_title
from phasescope.analysis.fold.per_second import Floats
from phasescope.analysis.live.curve import CurvePoint
from phasescope.analysis.live.snapshot import LevelView, Shape

Place = tuple[float, float]
GridCell = tuple[int, int]  # a column, and a row from the top
Label = Callable[[float], str]

HEADROOM = 1.08  # for the label of the outermost point
_ROUND_VALUES = [digit * 10**power for power in range(10) for digit in (1, 3)]
_CELLS_A_TICK = 7
_LEAST_SPEED_SPAN = 0.3  # as a share of the highest speed


def brief(value: float) -> str:
    """At most five characters, for an axis."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}" if value >= 0.1 else f"{value:.3f}".rstrip("0").rstrip(".")


def brief_ms(value_ms: float) -> str:
    return f"{value_ms / 1000:.3g}s" if value_ms >= 999.5 else f"{value_ms:.3g}ms"


@dataclass(frozen=True)
class Axis:
    """Every axis ends on round values, so it moves only when the data leave it."""

    low: float
    high: float
    ticks: Sequence[float] = ()
    label: Label = brief
    cells: int = 1
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 to 1. A value beyond the axis lies at its end."""
        value = min(max(value, self.low), self.high)
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def column(self, value: float) -> int:
        return min(int(self.share(value) * self.cells), self.cells - 1)

    def counts(self, shape: Shape, bar_width: int = 1) -> Floats:
        """For each column of a log axis, the count of its bar."""
        edges = np.geomspace(self.low, self.high, self.cells + 1)[bar_width:-1:bar_width]
        counts = np.bincount(edges.searchsorted(shape.values, "right"), shape.counts, len(edges) + 1)
        return counts.astype(np.float64).repeat(bar_width)[: self.cells]


def log_axis(values: Sequence[float], cells: int, label: Label = brief) -> Axis:
    low = max((value for value in _ROUND_VALUES[:-1] if value <= min(values)), default=_ROUND_VALUES[0])
    high = min((value for value in _ROUND_VALUES if value >= max(values) and value > low), default=_ROUND_VALUES[-1])
    ticks = [value for value in _ROUND_VALUES if low <= value <= high]
    if cells < _CELLS_A_TICK * len(ticks):
        ticks = [value for value in ticks if str(value)[0] == "1"]
    return Axis(low, high, ticks, label, max(cells, 1), log=True)


def linear_axis(least: float, most: float, cells: int, label: Label = brief) -> Axis:
    least_step = (most - least or 1) / min(max(cells // 9, 2), 6)
    step = _rounded_up(least_step, (1, 2, 5, 10))
    first = math.floor(least / step)
    last = max(math.ceil(most / step - 1e-9), first + 1)
    return Axis(first * step, last * step, [tick * step for tick in range(first, last + 1)], label, max(cells, 1))


def upright_axis(most: float, label: Label = brief) -> Axis:
    """From zero, with little room to spare. Its middle is a round number too."""
    top = _rounded_up(most, (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)) if 0 < most < math.inf else 1
    return Axis(0, top, (0, top / 2, top), label)


def _rounded_up(value: float, steps: Sequence[float]) -> float:
    decade = 10.0 ** math.floor(math.log10(value))
    return next(step * decade for step in steps if step * decade >= value * (1 - 1e-9))


class Series(NamedTuple):
    """A figure over time."""

    at_s: Floats
    values: Floats
    ink: str
    name: str = ""  # in a legend

    def points(self, time: Axis, most: int) -> list[Place]:
        """Those on the axis. Of more than `most`, neighbours give their mean."""
        kept = (self.at_s >= time.low) & np.isfinite(self.values)
        at_s = self.at_s[kept]
        values = self.values[kept]
        if len(values) > most > 0:
            # The bins are fixed in time, or a line would shimmer as its axis slides.
            bin_s = np.ceil((time.high - time.low) / most)
            _, bins, sizes = np.unique(at_s // bin_s, return_inverse=True, return_counts=True)
            at_s = np.bincount(bins, at_s) / sizes
            values = np.bincount(bins, values) / sizes
        return list(zip(at_s.tolist(), values.tolist(), strict=True))


def by_second(values: Floats, ink: str, name: str = "") -> Series:
    return Series(np.arange(len(values), dtype=np.float64) + 0.5, values, ink, name)


class LatencyChart(NamedTuple):
    """The histogram of one latency."""

    latency: Figure
    gloss: str
    shape_in: Callable[[LevelView], Shape]
    limit_names: tuple[str, ...]

    def title(self, view: LevelView | None) -> str:
        if view and view.figures.open_loop and self.latency is TTFT:
            return "Scheduled TTFT"
        return self.latency.title

    def limits(self, limits_ms: dict[str, float]) -> dict[str, float]:
        """Those of an SLO that belong on it, by the label of their line."""
        return {f"{limit_title(name)} limit": limits_ms[name] for name in self.limit_names if name in limits_ms}

    def axis(self, views: Iterable[LevelView], also_ms: Iterable[float], cells: int) -> Axis:
        """Wide enough for every level, so that a change of load moves the bars and not the axis."""
        shown_ms = list(also_ms)
        for view in views:
            # Not down to the least, since a few gaps of zero would squeeze all others.
            median_ms = self.latency.spread(view.figures).p50
            ends_ms = (median_ms and median_ms / 2, self.latency.read(view.figures, "max").number)
            shown_ms += [end_ms for end_ms in ends_ms if end_ms is not None]
        axis = log_axis(shown_ms or [1], cells)
        return replace(axis, label=lambda tick: "≤" * (tick == axis.low) + brief_ms(tick))


TTFT_CHART = LatencyChart(TTFT, "time to first token", attrgetter("ttft"), ("ttft",))
# TPOT is a mean over an answer, so its limit has no place among single gaps.
ITL_CHART = LatencyChart(ITL, "gaps between tokens", attrgetter("itl"), ("itl", "stall"))


def speed_axis(speeds: Sequence[float], cells: int) -> Axis:
    """It need not start at zero, but is never so narrow that noise looks like a trade-off."""
    least = min(min(speeds) / HEADROOM, max(speeds) * (1 - _LEAST_SPEED_SPAN))
    return linear_axis(least, max(speeds) * HEADROOM, cells)


def spacious_log_axis(values: Sequence[float], cells: int, label: Label = brief) -> Axis:
    """So that no value is drawn on an edge."""
    return log_axis([min(values) / HEADROOM, max(values) * HEADROOM], cells, label)


class TradeOff(NamedTuple):
    """What more load gains, against one of the two things that users pay for it with."""

    title: str
    unit: str
    phase: Phase
    value_of: Callable[[CurvePoint], float | None]
    axis: Callable[[Sequence[float], int], Axis]
    gain: Figure = THROUGHPUT  # upwards; a point has it under the same name

    def places(self, curve: Iterable[CurvePoint]) -> dict[CurvePoint, Place]:
        values = ((point, self.value_of(point), getattr(point, self.gain.field)) for point in curve)
        return {point: (x, y) for point, x, y in values if x and y is not None}


BY_SPEED = TradeOff("speed", "tok/s per user", "decode", attrgetter("per_user_tok_s"), speed_axis)
BY_TTFT = TradeOff("TTFT", "TTFT p95", "prefill", attrgetter("ttft_p95_ms"), partial(spacious_log_axis, label=brief_ms))
BY_ENERGY = BY_SPEED._replace(title="energy", gain=EFFICIENCY)


class Curve(NamedTuple):
    name: str
    ink: str
    points: Sequence[CurvePoint]


@dataclass(frozen=True)
class LabelRoom:
    """A grid on which no label may touch a point or another label."""

    width: int
    height: int
    taken: set[GridCell]

    def claim(self, point: GridCell, length: int, is_clear: Callable[..., bool] = lambda *_: True) -> GridCell | None:
        """Where a label beside the point starts. If there is a choice, `is_clear(column, row, length)` there."""
        x, y = point
        back = x - length + 1
        places = [(x + 2, y), (back - 2, y), (x, y - 1), (back, y + 1), (back, y - 1), (x, y + 1)]
        free = [
            (column, row)
            for column, row in places
            if 0 <= column <= self.width - length
            and 0 <= row < self.height
            and self.taken.isdisjoint((each, row) for each in range(column - 1, column + length + 1))
        ]
        if not free:
            return None
        column, row = next((place for place in free if is_clear(*place, length)), free[0])
        self.taken.update((each, row) for each in range(column, column + length))
        return column, row
