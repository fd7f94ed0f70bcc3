"""A table of levels: a CSV with a row for each load, typed in from any tool or paper."""

from collections.abc import Set
from functools import partial
from pathlib import Path

from phasescope.analysis.figures.summary import Spread
from phasescope.profile.distributions import length
from phasescope.profile.model import Length, Uniform
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, load_of
from phasescope.workload.files.cells import Cells
from phasescope.workload.files.reader import RowFile
from phasescope.workload.files.record import BadRow, Record, key, shown
from phasescope.workload.files.skips import Skips

COLUMNS = "A table of levels needs input_tokens, output_tokens, and concurrency or rate"

_BLANKS = ("", "-", "–", "—", "n/a", "na", "nan", "null", "none")
_MAX_AMOUNT = 1e12  # far beyond any figure, and safe to compute with


def is_header(keys: Set[str]) -> bool:
    return {key("input_tokens"), key("output_tokens")} <= keys and bool({"concurrency", "rate"} & keys)


def read_table(path: Path) -> ToolResult:
    file = RowFile(str(path), is_header, COLUMNS)
    result = ToolResult("a table of levels")
    for record, level in file.parsed(partial(_level, Cells()), Skips(strict=True)):
        result.add(level)
        unused = [name for name in record.names if name.strip() and key(name) not in record.taken]
        if unused:
            result.warnings["unused_columns"] = f"These columns of the table were not read: {', '.join(unused)}."
    if not result.levels:
        raise BadResult("is a table of levels with no rows. Add a row for each load")
    return result


def _level(cells: Cells, record: Record) -> ToolLevel:
    def amount(name: str) -> float | None:
        if _text(record, name) in _BLANKS:
            return None
        value = cells.number(record, name)
        if not 0 <= value <= _MAX_AMOUNT:
            raise BadRow(f"{name} is {value:g}, which no run can give. Correct it, or leave the cell blank")
        return value

    def latency(name: str) -> Spread | None:
        spread = Spread(None, **{each: amount(f"{name}_{each}_ms") for each in ("mean", "p50", "p95", "p99")})
        return None if spread == Spread() else spread

    prompt = _length(record, cells, "input_tokens")
    answer = _length(record, cells, "output_tokens")
    concurrency = None
    if _text(record, "concurrency") not in _BLANKS:
        concurrency = cells.tokens(record, "concurrency")
    try:
        load = load_of(concurrency, amount("rate"))
    except BadResult as fault:
        raise BadRow(f"the row {fault}") from None
    stated = StatedFigures(
        output_tok_s=amount("output_tok_s"),
        requests_s=amount("requests_s"),
        ttft_ms=latency("ttft"),
        tpot_ms=latency("tpot"),
        itl_ms=latency("itl"),
        input_length=_spread(prompt),
        output_length=_spread(answer),
    )
    level = ToolLevel(load, stated, amount("duration_s"), asked_lengths=(prompt, answer))
    arrival = _text(record, "arrival")
    if arrival == "constant":
        level.arrival = "constant"
    elif arrival not in ("poisson", *_BLANKS):
        raise BadRow(f"arrival is {shown(arrival)}. Write poisson or constant")
    return level


def _text(record: Record, name: str) -> str:
    cell = record.take(name)
    return "" if cell is None else str(cell).strip().lower()


def _length(record: Record, cells: Cells, name: str) -> Length:
    """A distribution as in a profile, or a number, which may be a measured mean."""
    text = _text(record, name)
    try:
        if not text.replace(",", "").replace(".", "", 1).isdecimal():
            return length(text)
        try:
            return length(cells.tokens(record, name))
        except BadRow:
            return length(round(cells.number(record, name)))
    except ValueError as fault:
        raise BadRow(f"{name}: {fault}") from None


def _spread(lengths: Length) -> Spread | None:
    if isinstance(lengths, int):
        return Spread(mean=lengths)
    if isinstance(lengths, Uniform):
        return Spread(mean=(lengths.min + lengths.max) / 2, min=lengths.min, max=lengths.max)
    return None
