"""Charts in cells. plotext traces the lines; the axes and bars are drawn here, to match the other panels."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import plotext

from phasescope.analysis.fold.per_second import Floats
from phasescope.analysis.live.snapshot import Shape
from phasescope.report.charts import Axis, GridCell, Place
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Text

DOTS_ACROSS = 2  # in one braille cell
DOTS_DOWN = 4
GUTTER = 6
EIGHTHS = " ▁▂▃▄▅▆▇█"
GHOST = "░"
HATCH = "▒"
FULL_BAR_SAMPLES = 4  # so that a lone sample does not look like a peak


class Chart:
    """Draws its y axis at once. The x axis has the canvas's width less GUTTER, and its labels go `below`."""

    def __init__(self, canvas: Canvas, x: Axis, y: Axis) -> None:
        rows = canvas.height - 1
        self.x = x
        self.y = y
        self.plot = canvas.part(GUTTER, 0, height=rows)
        self.below = canvas.part(GUTTER, rows)
        values = {rows - 1: y.low, 0: y.high}
        if rows >= 5:
            values[(rows - 1) // 2] = float(f"{math.sqrt(y.low * y.high):.2g}") if y.log else y.high / 2
        draw_upright(canvas.part(0, 0, GUTTER, rows), {row: y.label(value) for row, value in values.items()})

    def cell(self, point: Place) -> GridCell:
        x, y = self._dot(point)
        return x // DOTS_ACROSS, self.plot.height - 1 - y // DOTS_DOWN

    def line(self, points: Iterable[Place], ink: str, *, fill: Text | None = None) -> None:
        dots = tuple(dict.fromkeys(self._dot(point) for point in points if math.isfinite(sum(point))))
        if not dots or self.plot.width < 2 or self.plot.height < 2:
            return
        lowest: dict[int, int] = {}
        for y, row in enumerate(_traced(dots, self.plot.width, self.plot.height)):
            for x, glyph in enumerate(row):
                if glyph != " ":
                    self.plot.put(x, y, glyph, ink)
                    lowest[x] = y
        if fill:
            for x, top in lowest.items():
                for y in range(top + 1, self.plot.height):
                    self.plot.put(x, y, fill.text, fill.ink)

    def dotted(self, points: Iterable[Place], ink: str) -> None:
        """A dot in every other cell, so that it is never taken for a measured line."""
        path = []
        for (x, y), (to_x, to_y) in pairwise(map(self.cell, points)):
            cells = max(abs(to_x - x), abs(to_y - y), 1)
            path += [(round(x + (to_x - x) * n / cells), round(y + (to_y - y) * n / cells)) for n in range(cells + 1)]
        for cell in list(dict.fromkeys(path))[::-2]:
            self.plot.put(*cell, "·", ink)

    def _dot(self, point: Place) -> GridCell:
        across = self.x.share(point[0]) * (self.plot.width * DOTS_ACROSS - 1)
        up = self.y.share(point[1]) * (self.plot.height * DOTS_DOWN - 1)
        return round(across), round(up)


@lru_cache(maxsize=16)
def _traced(dots: tuple[GridCell, ...], width: int, height: int) -> list[str]:
    plotext.clear_figure()
    plotext.limit_size(False, False)
    plotext.plot_size(width, height)
    plotext.theme("clear")
    plotext.frame(False)
    plotext.xticks([])
    plotext.yticks([])
    plotext.xlim(0, width * DOTS_ACROSS - 1)
    plotext.ylim(0, height * DOTS_DOWN - 1)
    plotext.plot(*zip(*dots, strict=True), marker="braille")
    return str(plotext.uncolorize(plotext.build())).splitlines()


def draw_upright(gutter: Canvas, labels: dict[int, str]) -> None:
    """A y axis along the right edge, with its labels by row."""
    for y in range(gutter.height):
        gutter.put(0, y, labels.get(y, "").rjust(gutter.width - 1), "muted")
        gutter.put(gutter.width - 1, y, "┤" if y in labels else "│", "border")


def draw_axis(canvas: Canvas, axis: Axis) -> None:
    """On a canvas of two rows a ruler with its labels, and on one row the labels alone. No label touches another."""
    row = canvas.height - 1
    ruler = canvas.part(height=row)
    ruler.put(0, 0, "─" * axis.cells, "border")
    for tick in axis.ticks:
        text = axis.label(tick)
        ruler.put(axis.column(tick), 0, "┬", "border")
        x = min(max(axis.column(tick) - len(text) // 2, 0), axis.cells - len(text))
        left = max(x - 1, 0)
        if canvas.is_blank(left, row, min(x + len(text) + 1, axis.cells) - left):
            canvas.put(x, row, text, "muted")


def sparse_counts(axis: Axis, shape: Shape) -> Floats:
    """For one sample a request, where thin bars would be mostly noise."""
    return axis.counts(shape, bar_width=1 + axis.cells // 50)


def heights(counts: Floats, rows: int, peak: float | None = None) -> list[int]:
    """In eighths of a row. The root and the floor keep one stall visible beside ten thousand smooth gaps."""
    shares = np.sqrt(counts / max(peak or counts.max(), FULL_BAR_SAMPLES))
    return [int(height) for height in np.where(counts > 0, np.maximum(np.rint(shares * rows * 8), 2), 0)]


def draw_bars(canvas: Canvas, eighths: Sequence[int], inks: Iterable[str]) -> None:
    for x, (height, ink) in enumerate(zip(eighths, inks, strict=False)):
        for row in range(math.ceil(height / 8)):
            canvas.put(x, canvas.height - 1 - row, EIGHTHS[min(height - row * 8, 8)], ink)


def draw_shaded(canvas: Canvas, eighths: Sequence[int], glyph: str, ink: str) -> None:
    """Shades come in whole cells, so a low bar is a line."""
    for x, height in enumerate(eighths):
        if 0 < height < 4 and glyph == GHOST:
            canvas.put(x, canvas.height - 1, "_", ink)
        elif height:
            for row in range(max((height + 4) // 8, 1)):
                canvas.put(x, canvas.height - 1 - row, glyph, ink)
