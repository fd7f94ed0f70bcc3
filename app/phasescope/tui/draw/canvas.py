"""A grid of cells to draw on. Whatever falls outside it is dropped, so no size can break a panel."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field

from rich.cells import cell_len

from phasescope.tui.draw.text import Line, Target, Text, first_fit, leading, shortened, spaced, width_of, wrapped

_ALL = 2**31  # more cells than any canvas has


@dataclass
class Grid:
    """What a canvas and its parts share."""

    glyphs: list[list[str]]
    inks: list[list[str]]
    scroll: int  # the first line shown of a list that is too long
    targets: dict[tuple[int, int], Target] = field(default_factory=dict)  # by column and row


class Canvas:
    def __init__(self, width: int, height: int, scroll: int = 0) -> None:
        self.width = width
        self.height = height
        self.grid = Grid([[" "] * width for _ in range(height)], [["text"] * width for _ in range(height)], scroll)
        self._left = self._top = self._title_width = 0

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

    def put_first(self, places: Iterable[tuple[int, int, str]], ink: str) -> None:
        """The first text that is blank at its column and row."""
        found = next(((x, y, text) for x, y, text in places if self.is_blank(x, y, len(text))), None)
        if found:
            self.put(*found, ink)

    def rule(self, x: int, ink: str) -> None:
        """A dashed line behind what is drawn."""
        for y in range(self.height):
            self.put_first([(x, y, "┊")], ink)

    def write(self, x: int, y: int, line: Line) -> None:
        for span in shortened(line, self.width - x):
            self.put(x, y, span.text, span.ink)
            end = x + cell_len(span.text)
            if span.target is not None and 0 <= y < self.height:
                self.grid.targets |= {(self._left + column, self._top + y): span.target for column in range(x, end)}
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

    @property
    def inside(self) -> "Canvas":
        """The room within a border."""
        return self.part(2, 1, self.width - 4, self.height - 2)

    def framed(self, name: str, ink: str = "strong", gloss: str = "") -> "Canvas":
        title = [Text(name, ink)]
        return self.bordered([*title, Text(gloss and f" · {gloss}", "muted")], title)

    def bordered(self, *titles: Line) -> "Canvas":
        """Draws a border with the first title that fits, and returns the room inside it."""
        rule = "─" * (self.width - 2)
        self.put(0, self.height - 1, f"╰{rule}╯", "border")
        self.put(0, 0, f"╭{rule}╮", "border")
        for y in range(1, self.height - 1):
            self.put(0, y, "│", "border")
            self.put(self.width - 1, y, "│", "border")
        title = first_fit(self.width - 6, *titles)
        self.write(2, 0, [Text(" "), *title, Text(" ")])
        self._title_width = width_of(title)
        return self.inside

    def corner(self, line: Line) -> None:
        """On the upper border, if it fits beside the title."""
        self._on_border(0, self.width - self._title_width - 9, [line])

    def footnote(self, *wordings: Line) -> None:
        """On the lower border, the first that fits."""
        self._on_border(self.height - 1, self.width - 6, wordings)

    def legend(self, entries: Iterable[Line]) -> None:
        """On the lower border, as many as fit."""
        self.footnote(leading(self.width - 6, entries))

    def _on_border(self, y: int, room: int, wordings: Iterable[Line]) -> None:
        line = next((line for line in wordings if width_of(line) <= room), None)
        if line:
            self.write(self.width - width_of(line) - 4, y, [Text(" "), *line, Text(" ")])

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

    def document(self, *sections: list[Line]) -> None:
        """Lines that scroll within the border."""
        lines = spaced(*sections)
        inside = self.inside
        inside.write_lines([lines[row] for row in self.scrolled(len(lines), inside.height)])
        if len(lines) > inside.height:
            self.footnote([Text("PgUp", "key", "pageup"), Text(" "), Text("PgDn", "key", "pagedown")])


def _cells(text: str) -> list[str]:
    """A wide character takes two cells, of which the second is empty."""
    if text.isprintable() and (text.isascii() or all(cell_len(glyph) == 1 for glyph in set(text))):
        return list(text)
    return [cell for glyph in text if glyph.isprintable() for cell in (glyph, "")[: cell_len(glyph)]]
