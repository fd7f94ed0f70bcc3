"""A fleet's replicas side by side: a row for each, and a strip of all where the rows do not fit."""

import math
from collections.abc import Sequence

from phasescope.analysis.figures.summary import Fleet
from phasescope.report.columns import Cell, Column
from phasescope.report.fleet import GAUGES, ODD, replicas_table
from phasescope.tui.draw.chart import EIGHTHS
from phasescope.tui.draw.text import GAP, Line, Text, TextColumn, padded, table
from phasescope.tui.scene import Scene

STRIP_ROWS = len(GAUGES) + 1

_WORDY_FROM_WIDTH = 120
# A name, and each bar, takes at most the width divided by these.
_NAME_SHARE = 5
_BAR_SHARE = 13
# Columns are at least this wide, so that they stand still as the figures change.
_FEWEST_DIGITS = 4
_VERDICT_WIDTH = len("unclear")
_SHORTEST_NAME = 8
_STRIP_LABEL = 7
_WIDEST_STRIP_BAR = 3


def name_limit(width: int) -> int:
    return max(width // _NAME_SHARE, _SHORTEST_NAME)


def rows(scene: Scene, fleet: Fleet, width: int) -> list[Line]:
    """The heading, then a line for each replica, which a click selects."""
    wordy = width >= _WORDY_FROM_WIDTH
    names, *described = replicas_table(fleet, name_limit(width), terse=not wordy).columns
    labels = [_label(cell, index == scene.selected_replica) for index, cell in enumerate(names.cells)]
    first = TextColumn(f"  {names.title}", labels, left=True)
    needed = [first, *(_column(column, 0, wordy=wordy) for column in described if column.priority <= 2)]
    spare = width + GAP - sum(column.width + GAP for column in needed)
    bar_width = max(min(spare // len(GAUGES), width // _BAR_SHARE), 0)
    heading, *lines = table([first, *(_column(column, bar_width, wordy=wordy) for column in described)], width)
    return [heading, *([text._replace(target=index) for text in line] for index, line in enumerate(lines))]


def _label(name: Cell, selected: bool) -> Line:
    ink = "strong" if selected else "text"
    return [Text("▸ " if selected else "  ", "key"), Text(name.text, "badge-bad" if name.tone else ink)]


def _column(column: Column, bar_width: int, *, wordy: bool) -> TextColumn:
    cells = [[Text(cell.text + cell.mark, cell.tone or "text")] for cell in column.cells]
    title = _title(column, wordy=wordy)
    if column.title == "verdict":
        cells = [padded(line, _VERDICT_WIDTH) for line in cells]
    if column.title == "role":
        cells = [[Text(text.text if wordy else text.text[0].upper(), _role_ink(text.text))] for (text,) in cells]
    if column.cells[0].bar is None:
        ink = "muted" if column.phase == "whole" else column.phase
        return TextColumn(title, cells, column.priority, ink, column.words)
    digits = max(_FEWEST_DIGITS, *(len(cell.text) for cell in column.cells))
    for line, cell in zip(cells, column.cells, strict=True):
        line[0] = line[0]._replace(text=cell.text.rjust(digits) + (cell.mark or " "))
        line.append(Text(_row_bar(cell.bar or 0, bar_width), column.phase))
    return TextColumn(title, cells, ink=column.phase, left=True)


def _row_bar(share: float, cells: int) -> str:
    sliver = "▏" if share and cells else ""  # so that a small figure does not look missing
    return ("▆" * round(share * cells) or sliver).ljust(cells)


def _role_ink(role: str) -> str:
    return role if role in ("prefill", "decode") else "muted"


def _title(column: Column, *, wordy: bool) -> str:
    """Its two rows of heading as one."""
    name, _, unit = column.group.partition(" ")
    if not wordy and (unit or column.title == "share"):
        return column.group if column.priority == 0 else f"{name} {column.title}"
    return " ".join(filter(None, (name, column.title, unit)))


def strip(fleet: Fleet, shown: range, width: int) -> list[Line]:
    """A column for each replica, or for the highest of a few. Under them lie the odd one and the rows in view."""
    count = len(fleet.replicas)
    room = max(width - _STRIP_LABEL, 1)
    together = math.ceil(count / room)
    groups = [range(first, min(first + together, count)) for first in range(0, count, together)]
    cells = min(room // len(groups), _WIDEST_STRIP_BAR)
    odd = [any(fleet.replicas[index].name in fleet.outliers for index in group) for group in groups]
    lines = []
    for gauge in GAUGES:
        shares = gauge.shares(fleet.replicas)
        heights = (max(shares[index] or 0 for index in group) for group in groups)
        bars = [
            Text(_bar(height, cells), "bad" if is_odd else gauge.phase, group.start)
            for height, is_odd, group in zip(heights, odd, groups, strict=True)
        ]
        lines.append([*padded([Text(f"  {gauge.title}", gauge.phase)], _STRIP_LABEL), *bars])
    marks = [_mark(group, shown, cells, is_odd=is_odd) for group, is_odd in zip(groups, odd, strict=True)]
    return [*lines, [Text(" " * _STRIP_LABEL), *marks]]


def _bar(share: float, cells: int) -> str:
    """Never a whole cell high, or it would run into the row above."""
    return (EIGHTHS[math.ceil(share * 7)] * max(cells - 1, 1)).ljust(cells)


def _mark(group: Sequence[int], shown: range, cells: int, *, is_odd: bool) -> Text:
    rule = "━" if any(index in shown for index in group) else "─"
    if is_odd:
        return Text(ODD.ljust(cells), "bad", group[0])
    return Text(rule * cells, "muted" if rule == "━" else "border", group[0])
