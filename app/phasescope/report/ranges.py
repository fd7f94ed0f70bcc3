"""How far the figures may be off: a prediction's ranges, and the confidence intervals across repeats."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import (
    ATTAINMENT,
    ESSENTIAL,
    THROUGHPUT,
    TPOT_P50,
    TTFT_P50,
    TTFT_P95,
    USER_SPEED,
    Figure,
    Value,
    figures_for,
)
from phasescope.analysis.figures.summary import Level
from phasescope.display import number, plain
from phasescope.report.columns import Cell, Column, Table, without_empty, words_column

RANGES_MEANING = "The true figure should lie within its range nine times in ten."

_FAR = "!"
_LABEL_LIMIT = 70
_NO_MARKS = Value()
_RANGED = ((THROUGHPUT, 0), (USER_SPEED, ESSENTIAL + 1), (TTFT_P50, 2), (TTFT_P95, 0), (TPOT_P50, 1))


def uncertainty_table(levels: Sequence[Level]) -> Table | None:
    if any(level.ranges for level in levels):
        return _ranges_table(levels)
    if any(level.repeats > 1 for level in levels):
        return _repeats_table([level for level in levels if level.repeats > 1])
    return None


def _ranges_table(levels: Sequence[Level]) -> Table:
    labels = [Cell(plain(level.label, _LABEL_LIMIT), _FAR * bool(level.extrapolation)) for level in levels]
    columns = [Column("", "range", labels, words=True)]
    for figure, priority in _RANGED:
        cells = [_range_cell(figure, level.ranges.get(figure.key)) for level in levels]
        columns.append(Column(*figure.heading, cells, priority))
    costs = [Cell(number(level.cost_per_million_output_tokens)) for level in levels]
    columns.append(Column("cost of 1M", "output", costs, 1))
    return Table(without_empty(columns), [("", RANGES_MEANING), (_FAR, "far from what was measured")])


def _repeats_table(levels: Sequence[Level]) -> Table:
    columns = [words_column("load", [plain(level.label, _LABEL_LIMIT) for level in levels])]
    columns.append(Column("", "repeats", [Cell(str(level.repeats)) for level in levels], 2))
    for figure in (*figures_for(levels), ATTAINMENT):
        values = [figure.read(level) for level in levels]
        cells = [_range_cell(figure, value.interval, value) for value in values]
        columns.append(Column(*figure.heading, cells, 1 if figure.gated else figure.priority + 2))
    return Table(without_empty(columns), [("", "These are 95% confidence intervals across the repeats.")])


def _range_cell(figure: Figure, ends: tuple[float, float] | None, marks: Value = _NO_MARKS) -> Cell:
    if ends is None:
        return Cell()
    low, high = ends
    if figure.unit == "%":
        return Cell(f"{100 * low:.0f}–{high:.0%}")
    return Cell(f"{marks.prefix}{number(low)}–{number(high)}", marks.suffix)
