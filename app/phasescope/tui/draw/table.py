"""Tables that drop their least needed columns rather than cut a figure."""

from collections.abc import Sequence
from typing import NamedTuple

from phasescope.tui.draw.text import Line, Text, joined, padded, width_of

GAP = 2


class TextColumn(NamedTuple):
    title: str
    cells: Sequence[Line]
    priority: int = 0  # the highest goes first when room is short
    ink: str = "muted"
    left: bool = False

    @property
    def width(self) -> int:
        return max([len(self.title), *map(width_of, self.cells)])


def table(columns: Sequence[TextColumn], width: int) -> list[Line]:
    """The heading, then a line for each row. A column with no cell to show is left out."""
    sized = [(column, column.width) for column in columns if any(column.cells)]
    while len(sized) > 1 and sum(size + GAP for _, size in sized) - GAP > width:
        sized.remove(max(reversed(sized), key=lambda pair: pair[0].priority))
    cells = []
    for column, size in sized:
        lines = [[Text(column.title, column.ink)], *column.cells]
        cells.append([padded(line, size, right=not column.left) for line in lines])
    return [joined(row, " " * GAP) for row in zip(*cells, strict=True)]
