"""What only a prediction has to show: its ranges, and the cost of each level."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import ESSENTIAL, THROUGHPUT, TPOT_P50, TTFT_P50, TTFT_P95, USER_SPEED, Figure
from phasescope.analysis.figures.summary import Level
from phasescope.display import number, plain
from phasescope.report.columns import Cell, Column, Table, without_empty

RANGES_MEANING = "The true figure should lie within its range nine times in ten."

_FAR = "!"
_LABEL_LIMIT = 70
_RANGED = ((THROUGHPUT, 0), (USER_SPEED, ESSENTIAL + 1), (TTFT_P50, 2), (TTFT_P95, 0), (TPOT_P50, 1))


def ranges_table(levels: Sequence[Level]) -> Table:
    labels = [Cell(plain(level.label, _LABEL_LIMIT), _FAR * bool(level.extrapolation)) for level in levels]
    columns = [Column("", "range", labels, words=True)]
    for figure, priority in _RANGED:
        columns.append(Column(*figure.heading, [_range_cell(figure, level) for level in levels], priority))
    costs = [Cell(number(level.cost_per_million_output_tokens)) for level in levels]
    columns.append(Column("cost of 1M", "output", costs, 1))
    return Table(without_empty(columns), [("", RANGES_MEANING), (_FAR, "far from what was measured")])


def _range_cell(figure: Figure, level: Level) -> Cell:
    if figure.key not in level.ranges:
        return Cell()
    low, high = level.ranges[figure.key]
    return Cell(f"{number(low)}–{number(high)}")
