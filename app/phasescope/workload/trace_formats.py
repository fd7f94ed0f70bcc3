"""The trace formats. To add one, write its `parse` function and list it in FORMATS."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from phasescope.workload.examples import PROMPT_KEYS, RowParser
from phasescope.workload.files.cells import Cells
from phasescope.workload.files.record import BadRow, Record, is_blank, key, shown
from phasescope.workload.prompt import Turn
from phasescope.workload.row_settings import delay_s

MOONCAKE_BLOCK_TOKENS = 512

_TEXT_KEYS = frozenset(map(key, (*PROMPT_KEYS, "payload", "body")))
_AIPERF_KEYS = ("timestamp", "delay", "session_id", "output_length")


class TraceRow(Struct, gc=False, omit_defaults=True):
    """One request. A format fills in what the file says, and the reader of the trace adds the rest."""

    at_s: float
    input_tokens: int  # from a format, 0 if the file does not say
    output_tokens: int | None  # None for the class's own
    hash_ids: tuple[int, ...] = ()
    block_tokens: int = 0  # how much of the prompt one hash id stands for
    seen_tokens: int = 0  # how much of the prompt's start an earlier row had
    content: Turn | None = None  # the row's own text
    number: int = 0  # its place in the file
    session: int | None = None  # sessions are numbered as they begin
    parent: int | None = None  # the number of the row whose answer it waits for
    turn: int = 1
    delay_s: float | None = None  # the think time after that answer
    has_history: bool = True  # it is a whole prompt, and not one more message
    continues: bool = False  # a later row needs its prompt and answer


class ParsedRow(Struct, gc=False):
    row: TraceRow
    timed: bool = True  # else it only follows its parent
    name: str | None = None  # by which a later row refers to it
    parent_name: str | None = None


class FailedRequest(Exception):
    """The row is sound, but records a request that cannot be sent again."""


@dataclass(frozen=True)
class Readers:
    """What one file's rows are read with."""

    cells: Cells
    text: RowParser


@dataclass(frozen=True)
class TraceFormat:
    name: str
    columns: tuple[str, ...]  # these identify it
    parse: Callable[[Record, Readers], ParsedRow]
    optional_columns: tuple[str, ...] | None = None  # with these, any other column is reported as not used
    block_tokens: int = MOONCAKE_BLOCK_TOKENS  # the usual size


def _mooncake(record: Record, readers: Readers) -> ParsedRow:
    """With aiperf's additions: sessions, think times, and rows with their own text."""
    cells = readers.cells
    session = _name(record, "session_id")
    timed = session is None or _has(record, "timestamp")
    row = TraceRow(0, 0, None, has_history=session is None)
    if timed:
        row.at_s = cells.seconds(record, "timestamp", "ms")
    if any(not is_blank(record.fields[name]) for name in _TEXT_KEYS.intersection(record.fields)):
        example = readers.text.parse(record, taken=_AIPERF_KEYS)
        if example.later:
            readers.text.contents.leave_out("turns after the first")
        row.content = example.first
        row.has_history = example.first.has_history
        row.output_tokens = example.first.output_tokens
    else:
        row.input_tokens = cells.tokens(record, "input_length")
        row.hash_ids = _hash_ids(record, "hash_ids")
        if _has(record, "extra"):
            row.content = readers.text.parse(record, taken=(*_AIPERF_KEYS, "hash_ids")).first
    if _has(record, "output_length"):
        row.output_tokens = cells.tokens(record, "output_length")
    if _has(record, "delay"):
        row.delay_s = delay_s(record, cells)
    return ParsedRow(row, timed, session, session)


def _bailian(record: Record, readers: Readers) -> ParsedRow:
    cells = readers.cells
    row = TraceRow(
        cells.seconds(record, "timestamp", "s"),
        cells.tokens(record, "input_length"),
        cells.tokens(record, "output_length"),
        _hash_ids(record, "hash_ids"),
        turn=max(1, cells.tokens(record, "turn", blank=1)),
    )
    return ParsedRow(row, name=_name(record, "chat_id"), parent_name=_name(record, "parent_chat_id"))


def _vidur(record: Record, readers: Readers) -> ParsedRow:
    cells = readers.cells
    row = TraceRow(
        cells.seconds(record, "arrived_at", "s"),
        cells.tokens(record, "num_prefill_tokens"),
        cells.tokens(record, "num_decode_tokens"),
        _hash_ids(record, "block_hash_ids"),
        block_tokens=cells.tokens(record, "block_size", blank=0),
    )
    session = _name(record, "session_id")
    return ParsedRow(row, name=session, parent_name=session)


def _azure(record: Record, readers: Readers) -> ParsedRow:
    cells = readers.cells
    at_s = cells.seconds(record, "TIMESTAMP", None)
    return ParsedRow(TraceRow(at_s, cells.tokens(record, "ContextTokens"), cells.tokens(record, "GeneratedTokens")))


def _burstgpt(record: Record, readers: Readers) -> ParsedRow:
    cells = readers.cells
    output_tokens = cells.tokens(record, "Response tokens")
    if output_tokens == 0:
        raise FailedRequest("it has 0 response tokens")
    at_s = cells.seconds(record, "Timestamp", "s")
    return ParsedRow(TraceRow(at_s, cells.tokens(record, "Request tokens"), output_tokens))


def _export(record: Record, readers: Readers) -> ParsedRow:
    """phasescope's own CSV, with a row for each request of a run."""
    cells = readers.cells
    at_s = cells.seconds(record, "due_s", "s")
    if str(record.fields.get("outcome", "ok")).strip().lower() == "ok":
        return ParsedRow(TraceRow(at_s, cells.tokens(record, "input_tokens"), cells.tokens(record, "output_tokens")))
    # The answer of a request that failed or was cut off says nothing of the load that was offered.
    input_tokens = cells.tokens(record, "input_tokens", blank=0)
    return ParsedRow(TraceRow(at_s, input_tokens, cells.tokens(record, "asked_output_tokens")))


MOONCAKE = TraceFormat(
    "Mooncake", ("timestamp", "input_length"), _mooncake, optional_columns=(*_AIPERF_KEYS, "hash_ids")
)
FORMATS = (  # the first that matches is taken, and Bailian has all of Mooncake's columns
    TraceFormat(
        "Bailian",
        ("chat_id", "timestamp", "input_length", "output_length"),
        _bailian,
        optional_columns=("parent_chat_id", "turn", "hash_ids"),
        block_tokens=16,
    ),
    MOONCAKE,
    TraceFormat("Azure", ("TIMESTAMP", "ContextTokens", "GeneratedTokens"), _azure, optional_columns=()),
    TraceFormat("BurstGPT", ("Timestamp", "Request tokens", "Response tokens"), _burstgpt, ("Total tokens",)),
    TraceFormat(
        "Vidur",
        ("arrived_at", "num_prefill_tokens", "num_decode_tokens"),
        _vidur,
        optional_columns=("block_hash_ids", "block_size", "session_id"),
        block_tokens=16,
    ),
    TraceFormat("phasescope", ("due_s", "input_tokens", "output_tokens"), _export),
)


def format_of(keys: Set[str]) -> TraceFormat | None:
    for trace_format in FORMATS:
        if all(key(name) in keys for name in trace_format.columns):
            return trace_format
    if "timestamp" in keys and not _TEXT_KEYS.isdisjoint(keys):
        return MOONCAKE
    return None


def _has(record: Record, name: str) -> bool:
    return not is_blank(record.fields.get(key(name)))


def _name(record: Record, column: str) -> str | None:
    """An id as text. A data frame writes 7 as 7.0 in a column that has gaps, and -1 stands for none."""
    if not _has(record, column):
        return None
    name = str(record.fields[key(column)]).strip().removesuffix(".0")
    return None if name == "-1" else name


def _hash_ids(record: Record, name: str) -> tuple[int, ...]:
    if not _has(record, name):
        return ()
    cell: Any = record.fields[key(name)]
    ids = cell
    if isinstance(cell, str):
        ids = re.sub(r"[][,;|]", " ", cell).split()
    try:
        return msgspec.convert(ids, tuple[int, ...], strict=False)
    except msgspec.ValidationError:
        raise BadRow(f"{name} is {shown(cell)}. It must be a list of whole numbers") from None
