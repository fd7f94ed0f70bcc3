"""The tables of a summary."""

from collections.abc import Callable, Sequence

from phasescope.analysis.figures.derived import gap_copies, is_lower_bound, is_thin
from phasescope.analysis.figures.summary import Figures, Level, Spread, Summary, Turn
from phasescope.display import number, percent, plain
from phasescope.report.sheet import Cell, Column, Sheet, filled, words_column

THIN, UNSETTLED, ESTIMATED, AT_LEAST = "?", "*", "~", "≥"
NOTES = (
    (UNSETTLED, "had not settled"),
    (THIN, "too few samples"),
    (ESTIMATED, "tokens estimated"),
    (AT_LEAST, "some requests were still waiting"),
)
SCHEDULED_NOTE = ("", "In an open loop, TTFT is scheduled: it counts from when a request was due.")

_LABEL_LIMIT = 70


def levels_sheet(levels: Sequence[Level]) -> Sheet:
    labels = [Cell(plain(level.label, _LABEL_LIMIT), "" if level.settled else UNSETTLED) for level in levels]
    return _figures_sheet(
        Column("", "load", labels, words=True), [(level, level.setting.open_loop) for level in levels]
    )


def classes_sheet(summary: Summary) -> Sheet:
    """Over the whole run."""
    scheduled = any(level.setting.open_loop for level in summary.levels)
    names = words_column("class", [plain(name, _LABEL_LIMIT) for name in summary.classes])
    return _figures_sheet(names, [(figures, scheduled) for figures in summary.classes.values()])


def class_levels_sheet(levels: Sequence[Level], name: str) -> Sheet:
    labels = levels_sheet(levels).columns[0]
    return _figures_sheet(labels, [(level.classes[name], level.setting.open_loop) for level in levels])


def turns_sheet(turns: Sequence[Turn]) -> Sheet:
    columns = [
        words_column("turn", [str(turn.turn) for turn in turns]),
        Column("", "requests", [Cell(f"{turn.ttft_ms.count if turn.ttft_ms else 0:,}") for turn in turns]),
        Column("prompt", "tokens", [Cell(number(turn.input_tokens)) for turn in turns]),
        Column("prompt", "cached", [Cell(percent(turn.cached_share)) for turn in turns]),
        *(Column("TTFT ms", which, [spread_cell(turn.ttft_ms, which) for turn in turns]) for which in ("p50", "p95")),
    ]
    return Sheet(columns, NOTES)


def spread_cell(spread: Spread | None, which: str, copies: float = 1) -> Cell:
    if spread is None:
        return Cell()
    thin = is_thin(spread, which, copies)
    return Cell(number(getattr(spread, which)), THIN if thin else "", "dim" if thin else "")


def ttft_cell(figures: Figures, scheduled: bool, which: str) -> Cell:
    spread = figures.scheduled_ttft_ms if scheduled else figures.ttft_ms
    cell = spread_cell(spread, which)
    if spread and is_lower_bound(spread, figures.unanswered_ms, which):
        return Cell(AT_LEAST + cell.text, cell.mark, cell.tone)
    return cell


def itl_cell(figures: Figures, which: str) -> Cell:
    return spread_cell(figures.itl_ms, which, gap_copies(figures))


def token_cell(figures: Figures, rate: float | None) -> Cell:
    estimated = rate and figures.tokens.counted_by == "estimate"
    return Cell((ESTIMATED if estimated else "") + number(rate))


def slo_cell(figures: Figures) -> Cell:
    slo = figures.slo
    if slo is None or slo.met is None:
        return Cell()
    return Cell(f"{percent(slo.attainment)} {'✓' if slo.met else '✗'}", tone="good" if slo.met else "bad")


def _figures_sheet(labels: Column, rows: Sequence[tuple[Figures, bool]]) -> Sheet:
    """Each row says whether it is of an open loop."""

    def column(group: str, title: str, extra: int, cell: Callable[[Figures], Cell]) -> Column:
        return Column(group, title, [cell(figures) for figures, _ in rows], extra)

    def ttft(which: str, extra: int = 0) -> Column:
        return Column("TTFT ms", which, [ttft_cell(figures, scheduled, which) for figures, scheduled in rows], extra)

    columns = [
        labels,
        column("input", "tok/s", 4, lambda row: token_cell(row, row.throughput.input_tok_s)),
        column("output tok/s", "total", 0, lambda row: token_cell(row, row.throughput.output_tok_s)),
        column("output tok/s", "user", 0, lambda row: token_cell(row, row.throughput.per_user_tok_s)),
        ttft("p50"),
        ttft("p95"),
        ttft("p99", 2),
        column("ITL ms", "p50", 0, lambda row: itl_cell(row, "p50")),
        column("ITL ms", "p95", 5, lambda row: itl_cell(row, "p95")),
        column("ITL ms", "p99", 0, lambda row: itl_cell(row, "p99")),
        column("TPOT", "p50", 0, lambda row: spread_cell(row.tpot_ms, "p50")),
        column("TPOT", "p95", 5, lambda row: spread_cell(row.tpot_ms, "p95")),
        column("E2E ms", "p50", 6, lambda row: spread_cell(row.e2e_ms, "p50")),
        column("E2E ms", "p95", 6, lambda row: spread_cell(row.e2e_ms, "p95")),
        column("requests", "ok", 0, lambda row: Cell(f"{row.requests.ok:,}")),
        column("requests", "fail", 0 if any(row.requests.failed for row, _ in rows) else 1, failed_cell),
        column("requests", "per s", 3, lambda row: Cell(number(row.throughput.requests_s))),
    ]
    if any(row.tokens.cached for row, _ in rows):
        columns.append(column("cache", "hits", 2, lambda row: Cell(percent(row.tokens.cached_share))))
    if any(row.slo for row, _ in rows):
        columns.append(
            column("SLO", "good/s", 4, lambda row: Cell(number(row.slo.goodput_requests_s if row.slo else None)))
        )
        columns.append(column("SLO", "met", 0, slo_cell))
    return Sheet(filled(columns), [*NOTES, *([SCHEDULED_NOTE] if any(scheduled for _, scheduled in rows) else [])])


def failed_cell(figures: Figures) -> Cell:
    return Cell(f"{figures.requests.failed:,}", tone="bad" if figures.requests.failed else "")
