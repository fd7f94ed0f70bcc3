"""Axes and marks in SVG. Places are percentages, so a chart fills any width while its text keeps its size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from phasescope.report.page.markup import Content, Html, tag

Place = tuple[float, float]
Side = tuple[int, int]  # of a point: -1, 0 or 1 across, and the same downwards

_MAX_LOG_TICKS = 6
_MARGIN = 1.1  # so that no value is drawn on the edge
_LEAST_LOG_SPAN = 3  # so that an axis has two ticks
_EDGE_PERCENT = 8  # a label centred nearer to an edge than this would be cut off

RUN_INKS = 6  # the style sheet has this many colours for runs


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    log: bool = False

    def place(self, value: float) -> float:
        """From 0 to 100."""
        value = min(max(value, self.low), self.high)
        if self.log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        return round(100 * share, 2)


def short_number(value: float) -> str:
    if value >= 10_000:
        return f"{value / 1000:g}k"
    return f"{value:,g}"


def short_time(value_ms: float) -> str:
    if value_ms >= 1000:
        return f"{value_ms / 1000:g} s"
    return f"{value_ms:g} ms"


def linear_axis(most: float, label: Callable[[float], str] = short_number) -> Axis:
    """From zero to a round number."""
    if most <= 0:
        most = 1
    unit = 10 ** math.floor(math.log10(most / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= most * 0.999)
    steps = math.ceil(most / step - 1e-9)
    return Axis(0, steps * step, [(index * step, label(index * step)) for index in range(steps + 1)])


def log_axis(values: Iterable[float], label: Callable[[float], str], floor: float) -> Axis:
    """Between round numbers on either side of the values. Those under `floor` are drawn at the left edge."""
    seen = [max(value, floor) for value in values] or [floor]
    least = max(min(seen) / _MARGIN, floor)
    most = max(max(seen) * _MARGIN, min(seen) * _LEAST_LOG_SPAN)
    # One to spare at each end, since log10 rounds 99.99999999999999 to 2.
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 2)
    rounds = [(factor, float(f"{factor}e{power}")) for power in powers for factor in (1, 3)]
    low = max(value for _, value in rounds if value <= least)
    high = min(value for _, value in rounds if value >= most)
    inside = [(factor, value) for factor, value in rounds if low <= value <= high]
    ticks = [value for factor, value in inside if factor == 1 or len(inside) <= _MAX_LOG_TICKS]
    every = math.ceil(len(ticks) / _MAX_LOG_TICKS)
    return Axis(low, high, [(value, label(value)) for value in ticks[::every]], log=True)


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis

    def at(self, point: Place) -> Place:
        return self.x.place(point[0]), round(100 - self.y.place(point[1]), 2)

    def line(self, points: Sequence[Place], ink: str) -> Html:
        if not points:
            return Html()
        return _stretched(f"line.{ink}", "M" + self._path(points))

    def area(self, points: Sequence[Place], ink: str) -> Html:
        if not points:
            return Html()
        return _stretched(f"area.{ink}", f"M{self._path([(points[0][0], 0), *points, (points[-1][0], 0)])}Z")

    def bars(self, heights: Sequence[float], ink: str) -> Html:
        """Of equal width, across the whole x axis."""
        width = 100 / len(heights)
        outlines = (
            f"M{(index + 0.08) * width:.2f} 100V{100 - self.y.place(height):.1f}h{0.84 * width:.2f}V100Z"
            for index, height in enumerate(heights)
            if height
        )
        return _stretched(f"bars.{ink}", "".join(outlines))

    def rule(self, x: float, label: str, ink: str) -> Html:
        place = self.x.place(x)
        side = "middle"
        if place > 100 - _EDGE_PERCENT:
            side = "end"
        elif ink == "move" or place < _EDGE_PERCENT:
            side = "start"
        marks = [tag("line", x1=f"{place}%", x2=f"{place}%", y1=-4, y2="100%")]
        if label:
            marks.append(tag("text", label, x=f"{place}%", y=-9, text_anchor=side))
        return tag(f"g.rule.{ink}", marks)

    def dot(self, point: Place, ink: str, tip: str, radius: float = 5) -> Html:
        x, y = self.at(point)
        return tag(f"circle.{ink}", tag("title", tip), cx=f"{x}%", cy=f"{y}%", r=radius)

    def label(self, point: Place, text: str, ink: str, side: Side) -> Html:
        x, y = self.at(point)
        across, down = side
        anchor = ("middle", "start", "end")[across]
        return tag(
            f"text.label.{ink}", text, x=f"{x}%", y=f"{y}%", dx=14 * across, dy=4 + 19 * down, text_anchor=anchor
        )

    def drawn(self, description: str, *marks: Content, size: str = "") -> Html:
        grid = []
        for value, text in self.y.ticks:
            y = f"{100 - self.y.place(value):g}%"
            grid += [tag("line", x1=0, x2="100%", y1=y, y2=y), tag("text", text, x=-8, y=y, dy=4, text_anchor="end")]
        for value, text in self.x.ticks:
            grid.append(tag("text", text, x=f"{self.x.place(value)}%", y="100%", dy=18, text_anchor="middle"))
        base = tag("line.base", x1=0, x2="100%", y1="100%", y2="100%")
        picture = tag(f"svg.plot.{size}", tag("g.grid", grid, base), marks, role="img", aria_label=description)
        return tag("div.frame" if self.y.ticks else "div.frame.bare", picture)

    def _path(self, points: Sequence[Place]) -> str:
        return " ".join("{:g},{:g}".format(*self.at(point)) for point in points)


def figure(title: str, gloss: str, *content: Content, ink: str = "") -> Html:
    return tag("figure", tag("figcaption", tag(f"b.{ink}", title), tag("span", gloss)), content)


def legend(*entries: tuple[str, str] | None) -> Html:
    """Each entry is a swatch's classes and its meaning."""
    return tag("p.legend", (tag("span", tag(f"i.{entry[0]}"), entry[1]) for entry in entries if entry))


def _stretched(classes: str, outline: str) -> Html:
    return tag("svg", tag(f"path.{classes}", d=outline), viewBox="0 0 100 100", preserveAspectRatio="none")
