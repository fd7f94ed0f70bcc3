"""A prediction beside a later measurement, as a table and a sentence."""

from statistics import median

from phasescope.analysis.figures.catalog import COMPARED, MARK_MEANINGS, MEANS, THIN
from phasescope.analysis.figures.predicted import Against
from phasescope.display import change_text, number, percent, plain
from phasescope.report import wording
from phasescope.report.columns import Cell, Column, Table, words_column

_TITLES = {figure.key: f"{figure.title} {figure.unit}" for figure in (*COMPARED, *MEANS)}
_HELD = {True: Cell("yes", tone="good"), False: Cell("no", tone="bad")}


def against_text(against: Against) -> str:
    figures = [figure for level in against.levels for figure in level.figures.values()]
    run = plain(against.run) + f" ({wording.SIMULATED})" * against.simulated
    if not figures:
        return f"{run} has no figure that is predicted."
    errors = [abs(figure.error) for figure in figures]
    held = sum(figure.held for figure in figures)
    return (
        f"Against {run}, the prediction is off by {percent(median(errors))} at the median and "
        f"{percent(max(errors))} at most. Its ranges hold {held} of {len(figures)} figures."
    )


def against_table(against: Against) -> Table:
    """A row for each figure at each level."""
    labels = [plain(level.label) * (row == 0) for level in against.levels for row in range(len(level.figures))]
    figures = [figure for level in against.levels for figure in level.figures.values()]
    columns = [
        words_column("load", labels),
        words_column("figure", [_TITLES[key] for level in against.levels for key in level.figures]),
        Column("", "predicted", [Cell(number(each.predicted)) for each in figures]),
        Column("", "range", [Cell("–".join(map(number, each.range))) for each in figures], 1),
        Column("", "measured", [Cell(number(each.measured), THIN * each.thin) for each in figures]),
        Column("", "error", [Cell(change_text(each.error)) for each in figures]),
        Column("", "held", [_HELD[each.held] for each in figures]),
    ]
    return Table(columns, [(THIN, MARK_MEANINGS[THIN])])
