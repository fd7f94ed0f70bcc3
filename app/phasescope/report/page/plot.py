"""Axes and marks in SVG. Places are percentages, so a chart fills any width while its text keeps its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from phasescope.report.charts import Axis, GridCell, LabelRoom, Place
from phasescope.report.page.markup import Content, Html, tag, tag_unless_empty

# How many letters and lines of a label the narrowest chart holds.
CELLS = 45
LINES = 14
RUN_INKS = 6  # the style sheet has this many colours for runs
_EDGE_PERCENT = 8  # a label centred nearer to an edge than this would be cut off


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis

    def at(self, point: Place) -> Place:
        return round(100 * self.x.share(point[0]), 2), round(100 - 100 * self.y.share(point[1]), 2)

    def cell(self, point: Place) -> GridCell:
        return self.x.column(point[0]), round((1 - self.y.share(point[1])) * (LINES - 1))

    def line(self, points: Sequence[Place], ink: str, *, filled: bool = False) -> list[Html]:
        if not points:
            return []
        line = _stretched(f"line.{ink}", f"M{self._path(points)}")
        if not filled:
            return [line]
        return [_stretched(f"area.{ink}", f"M{self._path([(points[0][0], 0), *points, (points[-1][0], 0)])}Z"), line]

    def bars(self, heights: Iterable[float], ink: str) -> Html:
        """One in each cell of the x axis."""
        width = 100 / self.x.cells
        outlines = (
            f"M{(index + 0.08) * width:.2f} 100V{self.at((0, height))[1]:.1f}h{0.84 * width:.2f}V100Z"
            for index, height in enumerate(heights)
            if height
        )
        return _stretched(f"bars.{ink}", "".join(outlines))

    def rule(self, x: float, label: str, ink: str, tip: str = "") -> Html:
        place, _ = self.at((x, 0))
        side = "middle"
        if place > 100 - _EDGE_PERCENT:
            side = "end"
        elif ink in ("move", "change") or place < _EDGE_PERCENT:
            side = "start"
        line = tag("line", x1=f"{place}%", x2=f"{place}%", y1=-4, y2="100%")
        text = label and tag("text", label, x=f"{place}%", y=-9, text_anchor=side)
        return tag(f"g.rule.{ink}", tag_unless_empty("title", tip), line, text)

    def dot(self, point: Place, ink: str, tip: str, radius: float = 5) -> Html:
        x, y = self.at(point)
        return tag(f"circle.{ink}", tag("title", tip), cx=f"{x}%", cy=f"{y}%", r=radius)

    def label(self, point: Place, text: str, ink: str, room: LabelRoom) -> Html | None:
        column, row = self.cell(point)
        start = room.claim((column, row), len(text))
        if start is None:
            return None
        x, y = self.at(point)
        down = start[1] - row
        anchor, across = ("end", -1) if start[0] < column else ("start", 1)
        dx = across * (-4 if down else 14)
        return tag(f"text.label.{ink}", text, x=f"{x}%", y=f"{y}%", dx=dx, dy=4 + 19 * down, text_anchor=anchor)

    def drawn(self, description: str, *marks: Content, size: str = "") -> Html:
        grid = []
        for tick in self.y.ticks:
            y = f"{self.at((0, tick))[1]:g}%"
            grid.append(tag("line", x1=0, x2="100%", y1=y, y2=y))
            grid.append(tag("text", self.y.label(tick), x=-8, y=y, dy=4, text_anchor="end"))
        for tick in self.x.ticks:
            x = f"{self.at((tick, 0))[0]}%"
            grid.append(tag("text", self.x.label(tick), x=x, y="100%", dy=18, text_anchor="middle"))
        base = tag("line.base", x1=0, x2="100%", y1="100%", y2="100%")
        picture = tag(f"svg.plot.{size}", tag("g.grid", grid, base), marks, role="img", aria_label=description)
        return tag("div.frame" if self.y.ticks else "div.frame.bare", picture)

    def _path(self, points: Sequence[Place]) -> str:
        return " ".join("{:g},{:g}".format(*self.at(point)) for point in points)


def _stretched(classes: str, outline: str) -> Html:
    return tag("svg", tag(f"path.{classes}", d=outline), viewBox="0 0 100 100", preserveAspectRatio="none")


def figure(title: str, gloss: str, *content: Content, ink: str = "") -> Html:
    return tag("figure", tag("figcaption", tag(f"b.{ink}", title), tag("span", gloss)), content)


def legend(meanings: Iterable[tuple[str, str]]) -> Html:
    """Each after its swatch's classes."""
    return tag("p.legend", (tag("span", tag(f"i.{swatch}"), meaning) for swatch, meaning in meanings))


def bar_part(ink: str, share: float, text: str = "") -> Html:
    """A part that is too narrow for its text still has it as a tip."""
    tip = f"{ink}: {text.removeprefix(f'{ink} ')}" if text else None
    return tag(f"i.{ink}", tag("span", text), style=f"width:{share:.2%}", title=tip)


def bar_chart(rows: Iterable[tuple[str, Content, str]], *notes: Content) -> Html:
    """Each row is a name, the parts of its bar and its total."""
    cells = [(tag("span", name), tag("div.stack", parts), tag("b", total)) for name, parts, total in rows]
    return tag("div.card", tag("div.split", cells), notes)
