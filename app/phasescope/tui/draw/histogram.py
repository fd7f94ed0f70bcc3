"""Histograms on a log axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.live.snapshot import Shape
from phasescope.tui.draw.canvas import Canvas

EIGHTHS = " ▁▂▃▄▅▆▇█"
GHOST = "░"
HATCH = "▒"
ROUND_VALUES = [digit * 10**power for power in range(9) for digit in (1, 3)]
FULL_BAR_SAMPLES = 4  # so that a lone sample does not look like a peak


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float
    width: int

    @staticmethod
    def around(least: float, most: float, width: int) -> "LogAxis":
        """It ends on round values, so it moves only when the data leave it."""
        low = max((value for value in ROUND_VALUES[:-1] if value <= least), default=ROUND_VALUES[0])
        high = min((value for value in ROUND_VALUES if value >= most and value > low), default=ROUND_VALUES[-1])
        return LogAxis(low, high, max(width, 1))

    @property
    def sparse_bar_width(self) -> int:
        """For one sample a request, where thin bars would be mostly noise."""
        return 1 + self.width // 50

    def share(self, value: float) -> float:
        return math.log(min(max(value, self.low), self.high) / self.low) / math.log(self.high / self.low)

    def column(self, value: float) -> int:
        return min(int(self.share(value) * self.width), self.width - 1)

    def counts(self, shape: Shape, bar_width: int = 1) -> NDArray[np.float64]:
        """For each column, the count of its bar. Values beyond the axis count at its ends."""
        edges = np.geomspace(self.low, self.high, self.width + 1)[bar_width:-1:bar_width]
        totals = np.concatenate([[0], np.cumsum(shape.counts, dtype=np.float64)])
        cuts = np.concatenate([[0], np.searchsorted(shape.values, edges), [len(shape.values)]])
        counts: NDArray[np.float64] = np.diff(totals[cuts])
        return counts.repeat(bar_width)[: self.width]

    def ticks(self) -> list[int]:
        values = [value for value in ROUND_VALUES if self.low <= value <= self.high]
        return values if self.width >= 7 * len(values) else [value for value in values if str(value)[0] == "1"]

    def draw(self, canvas: Canvas, label: Callable[[float], str]) -> None:
        """On a canvas of two rows a ruler with its labels, and on one row the labels alone."""
        if canvas.height > 1:
            canvas.put(0, 0, "─" * self.width, "border")
        free = 0
        for value in self.ticks():
            column = self.column(value)
            text = label(value)
            if canvas.height > 1:
                canvas.put(column, 0, "┬", "border")
            x = min(max(column - len(text) // 2, 0), self.width - len(text))
            if x >= free:
                canvas.put(x, canvas.height - 1, text, "muted")
                free = x + len(text) + 1


def heights(counts: NDArray[np.float64], rows: int, peak: float | None = None) -> list[int]:
    """In eighths of a row. The root and the floor keep one stall visible beside ten thousand smooth gaps."""
    shares = np.sqrt(counts / max(peak or counts.max(), FULL_BAR_SAMPLES))
    return [int(height) for height in np.where(counts > 0, np.maximum(np.rint(shares * rows * 8), 2), 0)]


def draw_bars(canvas: Canvas, eighths: list[int], ink: str, *, start: int = 0) -> None:
    for x, height in enumerate(eighths, start):
        for row in range(math.ceil(height / 8)):
            canvas.put(x, canvas.height - 1 - row, EIGHTHS[min(height - row * 8, 8)], ink)


def draw_shaded(canvas: Canvas, eighths: list[int], glyph: str, ink: str) -> None:
    """Shades come in whole cells, so a low bar is a line."""
    for x, height in enumerate(eighths):
        if 0 < height < 4 and glyph == GHOST:
            canvas.put(x, canvas.height - 1, "_", ink)
        elif height:
            for row in range(max((height + 4) // 8, 1)):
                canvas.put(x, canvas.height - 1 - row, glyph, ink)
