"""A table of formatted figures, which the terminal, the HTML page and the screen each draw in their own way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from phasescope.analysis.figures.catalog import Phase
from phasescope.display import DASH

Tone = Literal["", "good", "bad", "dim"]


@dataclass(frozen=True)
class Cell:
    text: str = DASH
    mark: str = ""  # one character after the text, which a note explains
    tone: Tone = ""
    bar: float | None = None  # from 0 to 1, where the screen and the page draw one beside the figure
    in_full: str | None = None  # what the text was cut from


@dataclass(frozen=True)
class Column:
    group: str  # a heading shared with its neighbours
    title: str
    cells: Sequence[Cell]
    priority: int = 0  # a table that is short of room drops the highest first, and never 0
    words: bool = False  # aligned left
    phase: Phase = "whole"


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    notes: Sequence[tuple[str, str]] = ()  # a sign and its meaning; a note with no sign always applies

    def up_to(self, priority: int) -> "Table":
        return Table([column for column in self.columns if column.priority <= priority], self.notes)

    def with_rows(self, indexes: Sequence[int]) -> "Table":
        columns = [replace(column, cells=[column.cells[index] for index in indexes]) for column in self.columns]
        return Table(columns, self.notes)

    def groups(self) -> list[tuple[str, list[Column]]]:
        return [(group, list(columns)) for group, columns in groupby(self.columns, lambda column: column.group)]

    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def footnotes(self) -> list[str]:
        """The notes whose signs are to be seen."""
        seen: set[str] = set()
        for column in self.columns:
            for cell in column.cells:
                seen.update(cell.mark)
                if not column.words:
                    seen.update(cell.text)
        return [f"{sign} {meaning}".strip() for sign, meaning in self.notes if not sign or sign in seen]


def words_column(title: str, texts: Sequence[str]) -> Column:
    return Column("", title, [Cell(text) for text in texts], words=True)


def without_empty(columns: Sequence[Column], keep_up_to: int = 0) -> list[Column]:
    """Leaves out the columns that hold no figure, except those of a priority up to `keep_up_to`."""
    return [each for each in columns if each.priority <= keep_up_to or any(cell.text != DASH for cell in each.cells)]
