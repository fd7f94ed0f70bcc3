"""A table of levels: a CSV with a row for each load, typed in from any tool or paper."""

from collections.abc import Set
from pathlib import Path

from phasescope.profile.model import Length, Uniform
from phasescope.profile.values import length
from phasescope.sources.other_tools.requests import BadResult
from phasescope.sources.other_tools.result import StatedFigures, Statistics, ToolLevel, ToolResult, checked, load_of
from phasescope.workload.files.cells import Cells
from phasescope.workload.files.reader import RowFile
from phasescope.workload.files.record import BadRow, Record, key, shown

TOOL = "a table of levels"
COLUMNS = "A table of levels needs input_tokens, output_tokens, and concurrency or rate"

_LATENCIES = ("ttft", "tpot", "itl")
_STATISTICS = ("mean", "p50", "p95", "p99")
_OTHER_COLUMNS = (
    "input_tokens",
    "output_tokens",
    "concurrency",
    "rate",
    "arrival",
    "duration_s",
    "requests_s",
    "output_tok_s",
)
_KNOWN_KEYS = {key(f"{latency}_{statistic}_ms") for latency in _LATENCIES for statistic in _STATISTICS} | set(
    map(key, _OTHER_COLUMNS)
)
_BLANKS = ("", "-", "–", "—", "n/a", "na", "nan", "null", "none")
_MAX_AMOUNT = 1e12  # far beyond any figure, and safe to compute with


def is_header(keys: Set[str]) -> bool:
    return {key("input_tokens"), key("output_tokens")} <= keys and bool({"concurrency", "rate"} & keys)


def read_table(path: Path) -> ToolResult:
    rows = RowFile(str(path), is_header, COLUMNS)
    result = ToolResult(TOOL)
    cells = Cells()
    for record in rows:
        try:
            if record.fault:
                raise BadRow(record.fault)
            result.add(_level(record, cells))
        except BadRow as fault:
            raise rows.error(record.line, str(fault)) from None
        unused = [name for name in record.names if name.strip() and key(name) not in _KNOWN_KEYS]
        if unused:
            result.warnings["unused_columns"] = f"These columns of the table were not read: {', '.join(unused)}."
    if not result.levels:
        raise BadResult("is a table of levels with no rows. Add a row for each load")
    return result


def _level(record: Record, cells: Cells) -> ToolLevel:
    def amount(name: str) -> float | None:
        if _text(record, name).lower() in _BLANKS:
            return None
        value = cells.number(record, name)
        if not 0 <= value <= _MAX_AMOUNT:
            raise BadRow(f"{name} is {value:g}, which no run can give. Correct it, or leave the cell blank")
        return value

    def latency(name: str) -> Statistics | None:
        values = {statistic: amount(f"{name}_{statistic}_ms") for statistic in _STATISTICS}
        if all(value is None for value in values.values()):
            return None
        return checked(values, Statistics)

    prompt = _length(record, cells, "input_tokens")
    answer = _length(record, cells, "output_tokens")
    concurrency = None
    if _text(record, "concurrency").lower() not in _BLANKS:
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
        input_length=_statistics(prompt),
        output_length=_statistics(answer),
    )
    level = ToolLevel(load, stated, amount("duration_s"), asked_lengths=(prompt, answer))
    arrival = _text(record, "arrival").lower()
    if arrival == "constant":
        level.arrival = "constant"
    elif arrival not in ("poisson", *_BLANKS):
        raise BadRow(f"arrival is {shown(arrival)}. Write poisson or constant")
    return level


def _text(record: Record, name: str) -> str:
    cell = record.fields.get(key(name))
    return "" if cell is None else str(cell).strip()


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


def _statistics(lengths: Length) -> Statistics | None:
    if isinstance(lengths, int):
        return Statistics(mean=lengths)
    if isinstance(lengths, Uniform):
        return Statistics(mean=(lengths.min + lengths.max) / 2, min=lengths.min, max=lengths.max)
    return None
