"""Tables and paragraphs as plain text of a given width."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from phasescope.analysis.figures.catalog import ESSENTIAL
from phasescope.report.columns import Cell, Column, Table

MIN_WIDTH = 40

_MAX_PROSE_WIDTH = 120
_GUTTER = 2
_MIN_LABEL_WIDTH = 9
# One for one, so that no column moves.
_ASCII = str.maketrans("─–—·…×✓✗≥≤→≈▲▼‘’“”", "---|.x+x><>~^v''\"\"")


def as_text(blocks: Sequence[Sequence[str]], ascii_only: bool) -> str:
    text = "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)
    if ascii_only:
        return text.translate(_ASCII).encode("ascii", "replace").decode()
    return text


def paragraph(text: str, width: int, label: str = "") -> list[str]:
    """Hangs under its label. Addresses and flags are never broken."""
    return textwrap.wrap(
        text,
        min(width, _MAX_PROSE_WIDTH),
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def phrases(parts: Sequence[str], width: int, separator: str = " · ") -> list[str]:
    """Breaks lines between the parts where it can."""
    lines: list[str] = []
    for part in filter(None, parts):
        if lines and len(lines[-1] + separator + part) <= width:
            lines[-1] += separator + part
        else:
            lines += [part] if len(part) <= width else paragraph(part, width)
    return lines


def grid(table: Table, width: int) -> list[str]:
    table, widths = _fitted(table, width)
    label_width = widths[0] - _GUTTER
    lines = []
    if any(column.group for column in table.columns):
        lines.append(_group_line(table, widths))
    lines.append(_line([Cell(column.title) for column in table.columns], table.columns, widths))
    lines.append("─" * (sum(widths) - _GUTTER))
    for label, *figures in table.rows():
        if cell_len(label.text) > label_width:  # on a line of its own, since its end is what tells it apart
            lines += paragraph(label.text + label.mark, width)
            label = Cell("")
        lines.append(_line([label, *figures], table.columns, widths))
    return lines + phrases(table.footnotes(), width, "   ")


def _fitted(table: Table, width: int) -> tuple[Table, list[int]]:
    """Drops columns until it fits. Long labels give up their room before an essential column goes."""
    for priority in sorted({column.priority for column in table.columns}, reverse=True):
        table = table.up_to(priority)
        widths = _widths(table)
        excess = sum(widths) - 1 - width
        if excess > 0 and priority <= ESSENTIAL:
            spare = max(widths[0] - _GUTTER - _MIN_LABEL_WIDTH, 0)
            widths[0] -= min(excess, spare)
            excess -= spare
        if excess <= 0:
            break
    return table, widths


def _widths(table: Table) -> list[int]:
    """Each with the gutter after it, in which a mark hangs."""
    widths = []
    for group, columns in table.groups():
        own = [max([len(each.title), *(cell_len(cell.text) for cell in each.cells)]) + _GUTTER for each in columns]
        own[0] += max(0, len(group) + _GUTTER - sum(own))
        widths += own
    return widths


def _group_line(table: Table, widths: Sequence[int]) -> str:
    line = ""
    remaining = iter(widths)
    for group, columns in table.groups():
        room = sum(next(remaining) for _ in columns) - _GUTTER
        if group and len(columns) > 1 and room >= len(group) + 4:
            line += f" {group} ".center(room, "─")
        else:
            line += group.rjust(room)
        line += " " * _GUTTER
    return line


def _line(cells: Sequence[Cell], columns: Sequence[Column], widths: Sequence[int]) -> str:
    line = ""
    for cell, column, width in zip(cells, columns, widths, strict=True):
        slack = " " * (width - _GUTTER - cell_len(cell.text))
        marked = cell.text + cell.mark.ljust(_GUTTER)
        line += marked + slack if column.words else slack + marked
    return line
