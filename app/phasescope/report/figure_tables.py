"""The tables of a summary: by level, by class and by turn, and how far its figures may be off."""

from collections.abc import Sequence

from phasescope.analysis.figures.catalog import (
    ACCEPTANCE_LENGTH,
    ATTAINMENT,
    EFFICIENCY,
    ESSENTIAL,
    MARK_MEANINGS,
    POWER,
    THIN,
    THROUGHPUT,
    TPOT_P50,
    TTFT_P50,
    TTFT_P95,
    UNSETTLED,
    USER_SPEED,
    Figure,
    Value,
    figures_for,
)
from phasescope.analysis.figures.marks import thin_percentiles
from phasescope.analysis.figures.slo import attainment_text
from phasescope.analysis.figures.summary import Figures, Level, Summary, TurnFigures
from phasescope.display import milliseconds, number, percent, plain, whole
from phasescope.report.columns import Cell, Column, Table, without_empty, words_column

_OPEN_LOOP_NOTE = "In an open loop, TTFT is scheduled TTFT: it counts from when a request was due."
_LABEL_LIMIT = 70


RANGES_MEANING = "The true figure should lie within its range nine times in ten."

_FAR = "!"
_NO_MARKS = Value()
_SIGNALS = (ACCEPTANCE_LENGTH, POWER, EFFICIENCY)  # these have tables of their own
_RANGED = ((THROUGHPUT, 0), (USER_SPEED, ESSENTIAL + 1), (TTFT_P50, 2), (TTFT_P95, 0), (TPOT_P50, 1))


def levels_table(levels: Sequence[Level], class_name: str | None = None) -> Table:
    return _figures_table(load_column(levels), [level.of_class(class_name) for level in levels])


def load_column(levels: Sequence[Level]) -> Column:
    labels = [Cell(plain(level.label, _LABEL_LIMIT), settling_mark(level)) for level in levels]
    return Column("", "load", labels, words=True)


def classes_table(summary: Summary) -> Table:
    """Over the whole run."""
    names = words_column("class", [plain(name, _LABEL_LIMIT) for name in summary.classes])
    return _figures_table(names, list(summary.classes.values()))


def turns_table(turns: Sequence[TurnFigures]) -> Table:
    columns = [
        words_column("turn", [str(turn.turn) for turn in turns]),
        Column("", "requests", [Cell(whole(turn.requests)) for turn in turns], 3),
        Column("", "prompt tokens", [Cell(number(turn.input_tokens)) for turn in turns], 2),
        Column("", "reusable", [Cell(percent(turn.reusable_share)) for turn in turns]),
        Column("", "cached", [Cell(percent(turn.cached_share)) for turn in turns]),
        Column("", "est. miss cost", [Cell(milliseconds(turn.miss_cost_ms)) for turn in turns], 1, phase="prefill"),
        Column("", "TTFT p50", [_turn_ttft(turn, "p50") for turn in turns], phase="prefill"),
        Column("", "TTFT p95", [_turn_ttft(turn, "p95") for turn in turns], 3, phase="prefill"),
    ]
    return Table(columns, notes_for([]))


def _turn_ttft(turn: TurnFigures, statistic: str) -> Cell:
    text = milliseconds(getattr(turn.ttft_ms, statistic, None))
    if turn.ttft_ms and statistic in thin_percentiles(turn.requests):
        return Cell(text, THIN, "dim")
    return Cell(text)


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
        if figure not in _SIGNALS:
            columns.append(Column(*figure.heading, [figure_cell(figure, row) for row in rows], figure.priority))
    columns.append(Column("requests", "ok", [Cell(whole(row.requests.ok)) for row in rows], ESSENTIAL - 1))
    any_failed = any(row.requests.failed for row in rows)
    columns.append(Column("requests", "fail", [failed_cell(row) for row in rows], 0 if any_failed else ESSENTIAL + 1))
    if any(row.tokens.cached for row in rows):
        hits = [Cell(percent(row.tokens.cached_share)) for row in rows]
        columns.append(Column("cache", "hits", hits, ESSENTIAL + 2))
    return Table(without_empty(columns + slo_column(rows), ESSENTIAL), notes_for(rows))


def uncertainty_table(levels: Sequence[Level]) -> Table | None:
    if any(level.ranges for level in levels):
        return _ranges_table(levels)
    repeated = [level for level in levels if level.repeats > 1]
    return _repeats_table(repeated) if repeated else None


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
