"""A grid of cells to draw on. Whatever falls outside it is dropped, so no size can break a panel."""

from copy import copy
from dataclasses import dataclass, field

from rich.cells import cell_len

from phasescope.tui.draw.text import Line, Target, Text, first_fit, shortened, width_of, wrapped

_ALL = 2**31  # more cells than any canvas has


@dataclass
class Grid:
    """What a canvas and its parts share."""

    glyphs: list[list[str]]
    inks: list[list[str]]
    scroll: int  # the first line shown of a list that is too long
    targets: list[tuple[int, range, Target]] = field(default_factory=list)  # by row and columns


class Canvas:
    def __init__(self, width: int, height: int, scroll: int = 0) -> None:
        self.width = width
        self.height = height
        self.grid = Grid([[" "] * width for _ in range(height)], [["text"] * width for _ in range(height)], scroll)
        self._left = self._top = 0

    def part(self, x: int = 0, y: int = 0, width: int = _ALL, height: int = _ALL) -> "Canvas":
        """A window on the same cells; by default all that lies right of and below its corner."""
        x = max(x, 0)
        y = max(y, 0)
        part = copy(self)
        part._left = self._left + x
        part._top = self._top + y
        part.width = max(min(self.width - x, width), 0)
        part.height = max(min(self.height - y, height), 0)
        return part

    def put(self, x: int, y: int, text: str, ink: str = "text") -> None:
        if not 0 <= y < self.height or x >= self.width:
            return
        cells = _cells(text)[max(-x, 0) : self.width - x]
        start = self._left + max(x, 0)
        self.grid.glyphs[self._top + y][start : start + len(cells)] = cells
        self.grid.inks[self._top + y][start : start + len(cells)] = [ink] * len(cells)

    def is_blank(self, x: int, y: int, width: int = 1) -> bool:
        if not (0 <= y < self.height and 0 <= x <= self.width - width):
            return False
        return set(self.grid.glyphs[self._top + y][self._left + x : self._left + x + width]) == {" "}

    def write(self, x: int, y: int, line: Line) -> None:
        for span in shortened(line, self.width - x):
            self.put(x, y, span.text, span.ink)
            end = x + cell_len(span.text)
            if span.target is not None and 0 <= y < self.height:
                self.grid.targets.append((self._top + y, range(self._left + x, self._left + end), span.target))
            x = end

    def write_right(self, y: int, line: Line) -> None:
        self.write(max(self.width - width_of(line), 0), y, line)

    def write_lines(self, lines: list[Line]) -> None:
        for y, line in enumerate(lines[: self.height]):
            self.write(0, y, line)

    def say(self, headline: str, detail: str = "") -> None:
        """An empty state, in the middle. The detail shows only if it fits whole."""
        width = min(self.width, 64)
        lines = wrapped([Text(headline)], width)
        more = wrapped([Text(detail, "muted")], width) if detail else []
        if len(lines) + len(more) <= self.height:
            lines += more
        for y, line in enumerate(lines, max((self.height - len(lines)) // 2, 0)):
            self.write(max((self.width - width_of(line)) // 2, 0), y, line)

    def framed(self, *titles: Line, corner: Line | None = None) -> "Canvas":
        """Draws a border with the first title that fits, and returns the room inside it."""
        rule = "─" * (self.width - 2)
        self.put(0, self.height - 1, f"╰{rule}╯", "border")
        self.put(0, 0, f"╭{rule}╮", "border")
        for y in range(1, self.height - 1):
            self.put(0, y, "│", "border")
            self.put(self.width - 1, y, "│", "border")
        title = first_fit(self.width - 6, *titles)
        self.write(2, 0, [Text(" "), *title, Text(" ")])
        if corner and width_of(title) + width_of(corner) + 9 <= self.width:
            self.write(self.width - width_of(corner) - 4, 0, [Text(" "), *corner, Text(" ")])
        return self.part(2, 1, self.width - 4, self.height - 2)

    def footnote(self, line: Line) -> None:
        """On the lower border of a frame, if it fits."""
        if line and width_of(line) + 6 <= self.width:
            self.write(self.width - width_of(line) - 4, self.height - 1, [Text(" "), *line, Text(" ")])

    def scrolled(self, count: int, rows: int) -> range:
        """Which of `count` lines to show in `rows`. A frame's right border shows where they lie."""
        rows = max(rows, 0)
        first = self.grid.scroll = max(min(self.grid.scroll, count - rows), 0)
        if count > rows:
            track = self.height - 2
            thumb = max(track * rows // count, 1)
            top = 1 + round((track - thumb) * first / (count - rows))
            for y in range(top, top + thumb):
                self.put(self.width - 1, y, "┃", "muted")
        return range(first, min(first + rows, count))

    def document(self, lines: list[Line], *titles: Line, corner: Line | None = None) -> None:
        """Framed lines that scroll. They may be 4 cells narrower than the canvas."""
        inside = self.framed(*titles, corner=corner)
        inside.write_lines([lines[row] for row in self.scrolled(len(lines), inside.height)])
        if len(lines) > inside.height:
            self.footnote([Text("PgUp", "key", "pageup"), Text(" "), Text("PgDn", "key", "pagedown")])


def _cells(text: str) -> list[str]:
    """A wide character takes two cells, of which the second is empty."""
    if text.isprintable() and (text.isascii() or all(cell_len(glyph) == 1 for glyph in set(text))):
        return list(text)
    return [cell for glyph in text if glyph.isprintable() for cell in (glyph, "")[: cell_len(glyph)]]
