"""The splits of a number of workers between prefill and decode, as a table."""

from phasescope.analysis.figures.catalog import AT_LEAST
from phasescope.analysis.figures.predicted import Split, Splits
from phasescope.display import DASH
from phasescope.report.columns import Cell, Column, Table, words_column


def splits_table(splits: Splits) -> Table:
    tried = splits.tried
    unit = "req/s" if splits.by == "rate" else "users"
    highest = max(each.best or 0 for each in tried)
    return Table(
        [
            words_column("workers", [_label(each) for each in tried]),
            Column("", unit, [_limit(each, highest) for each in tried]),
            words_column("then misses on", [each.misses_on or DASH for each in tried]),
        ]
    )


def _label(split: Split) -> str:
    if not split.prefill_workers:
        return f"{split.decode_workers} undivided"
    return f"{split.prefill_workers} prefill + {split.decode_workers} decode"


def _limit(split: Split, highest: float) -> Cell:
    if split.best is None:
        return Cell()
    return Cell(f"{AT_LEAST * (split.misses_on is None)}{split.best:,g}", tone="good" if split.best == highest else "")
