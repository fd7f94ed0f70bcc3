"""Line charts. plotext traces the lines; the axes are drawn here, to match the other panels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import plotext

from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Text

DOTS_ACROSS = 2  # in one braille cell
DOTS_DOWN = 4
GUTTER = 6

Place = tuple[float, float]  # each from 0 to 1, from the lower left


def round_up(value: float) -> float:
    """An axis's end, whose half is a round number too."""
    if not 0 < value < math.inf:
        return 1
    decade = 10.0 ** math.floor(math.log10(value))
    return next(step * decade for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if step * decade >= value * (1 - 1e-9))


def brief(value: float) -> str:
    """At most five characters, for an axis."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}" if value >= 0.1 else f"{value:.3f}".rstrip("0").rstrip(".")


def brief_ms(value_ms: float) -> str:
    return f"{value_ms / 1000:.3g}s" if value_ms >= 999.5 else f"{value_ms:.3g}ms"


@dataclass(frozen=True)
class Chart:
    plot: Canvas
    below: Canvas  # the row of labels under it

    @staticmethod
    def on(canvas: Canvas, y_labels: Sequence[str]) -> "Chart":
        """`y_labels` are for the bottom, the middle and the top."""
        rows = canvas.height - 1
        for y in range(rows):
            canvas.put(GUTTER - 1, y, "│", "border")
        bottom, middle, top = y_labels
        labels = {rows - 1: bottom, 0: top}
        if rows >= 5:
            labels[(rows - 1) // 2] = middle
        for y, label in labels.items():
            canvas.put(0, y, label.rjust(GUTTER - 1), "muted")
            canvas.put(GUTTER - 1, y, "┤", "border")
        return Chart(canvas.part(GUTTER, 0, height=rows), canvas.part(GUTTER, rows))

    def cell(self, point: Place) -> tuple[int, int]:
        x, y = self._dot(point)
        return x // DOTS_ACROSS, self.plot.height - 1 - y // DOTS_DOWN

    def line(self, points: Sequence[Place], ink: str, *, fill: Text | None = None) -> None:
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

    def dotted(self, points: Sequence[Place], ink: str) -> None:
        """A dot in every other cell, so that it is never taken for a measured line."""
        path = []
        for (x, y), (to_x, to_y) in pairwise(map(self.cell, points)):
            cells = max(abs(to_x - x), abs(to_y - y), 1)
            path += [(round(x + (to_x - x) * n / cells), round(y + (to_y - y) * n / cells)) for n in range(cells + 1)]
        for cell in list(dict.fromkeys(path))[::-2]:
            self.plot.put(*cell, "·", ink)

    def label_below(self, share: float, text: str) -> None:
        """Centred on its place, unless another label is there."""
        x = min(max(self.cell((share, 0))[0] - len(text) // 2, 0), self.below.width - len(text))
        left = max(x - 1, 0)
        if self.below.is_blank(left, 0, min(x + len(text) + 1, self.below.width) - left):
            self.below.put(x, 0, text, "muted")

    def _dot(self, point: Place) -> tuple[int, int]:
        x, y = (min(max(share, 0), 1) for share in point)
        return round(x * (self.plot.width * DOTS_ACROSS - 1)), round(y * (self.plot.height * DOTS_DOWN - 1))


@lru_cache(maxsize=16)
def _traced(dots: tuple[tuple[int, int], ...], width: int, height: int) -> list[str]:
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
