"""The tables of a summary: by level, by class and by turn."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import (
    ATTAINMENT,
    ESSENTIAL,
    MARK_MEANINGS,
    THIN,
    UNSETTLED,
    Figure,
    figures_for,
)
from phasescope.analysis.figures.slo import attainment_text
from phasescope.analysis.figures.summary import Figures, Level, Summary, TurnFigures
from phasescope.analysis.figures.turns import TURN_COLUMNS
from phasescope.display import percent, plain, whole
from phasescope.report.columns import Cell, Column, Table, without_empty, words_column

_OPEN_LOOP_NOTE = "In an open loop, TTFT is scheduled TTFT: it counts from when a request was due."
_LABEL_LIMIT = 70


def levels_table(levels: Sequence[Level], class_name: str | None = None) -> Table:
    labels = [Cell(plain(level.label, _LABEL_LIMIT), settling_mark(level)) for level in levels]
    return _figures_table(Column("", "load", labels, words=True), [level.of_class(class_name) for level in levels])


def classes_table(summary: Summary) -> Table:
    """Over the whole run."""
    names = words_column("class", [plain(name, _LABEL_LIMIT) for name in summary.classes])
    return _figures_table(names, list(summary.classes.values()))


def turns_table(turns: Sequence[TurnFigures]) -> Table:
    columns: list[Column] = []
    for column in TURN_COLUMNS:
        texts = [column.text(turn) for turn in turns]
        cells = [Cell(text.removesuffix(THIN), THIN, "dim") if text.endswith(THIN) else Cell(text) for text in texts]
        columns.append(Column("", column.title, cells, column.priority, words=not columns))
    return Table(columns, notes_for([]))


def settling_mark(level: Level) -> str:
    return "" if level.settled else UNSETTLED


def figure_cell(figure: Figure, figures: Figures) -> Cell:
    value = figure.read(figures)
    return Cell(figure.bare_text(value), value.suffix, "dim" if value.thin else "")


def failed_cell(figures: Figures) -> Cell:
    return Cell(whole(figures.requests.failed), tone="bad" if figures.requests.failed else "")


def slo_column(rows: Sequence[Figures], priority: int = 0) -> list[Column]:
    """Empty if no row has an SLO."""
    if not any(row.slo for row in rows):
        return []
    return [Column(*ATTAINMENT.heading, [_slo_cell(row) for row in rows], priority)]


def notes_for(rows: Sequence[Figures]) -> list[tuple[str, str]]:
    notes = list(MARK_MEANINGS.items())
    if any(row.open_loop for row in rows):
        notes.append(("", _OPEN_LOOP_NOTE))
    return notes


def _slo_cell(figures: Figures) -> Cell:
    slo = figures.slo
    if slo is None or slo.met is None:
        return Cell()
    return Cell(attainment_text(slo), tone="good" if slo.met else "bad")


def _figures_table(labels: Column, rows: Sequence[Figures]) -> Table:
    columns = [labels]
    for figure in figures_for(rows):
        columns.append(Column(*figure.heading, [figure_cell(figure, row) for row in rows], figure.priority))
    columns.append(Column("requests", "ok", [Cell(whole(row.requests.ok)) for row in rows], ESSENTIAL - 1))
    any_failed = any(row.requests.failed for row in rows)
    columns.append(Column("requests", "fail", [failed_cell(row) for row in rows], 0 if any_failed else ESSENTIAL + 1))
    if any(row.tokens.cached for row in rows):
        hits = [Cell(percent(row.tokens.cached_share)) for row in rows]
        columns.append(Column("cache", "hits", hits, ESSENTIAL + 2))
    return Table(without_empty(columns + slo_column(rows), ESSENTIAL), notes_for(rows))
