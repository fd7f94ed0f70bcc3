"""The trace formats. To add one, name its columns in FORMATS."""

import re
from collections.abc import Set
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from phasescope.workload.files.record import BadRow, Record, SkippedRow, key, shown
from phasescope.workload.prompt import Turn
from phasescope.workload.row_layouts import PROMPT_KEYS, RowParser
from phasescope.workload.row_settings import delay_s

_TEXT_KEYS = frozenset(map(key, (*PROMPT_KEYS, "payload", "body")))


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
    # Of a whole prompt that begins with its parent's: with the server's answer to that, or with other text.
    keeps_answer: bool = False
    keeps_prompt: bool = False

    @property
    def needs_parent(self) -> bool:
        """Its text goes on from what its parent really sent, or got back."""
        return self.parent is not None and (bool(self.content) or not self.has_history or self.keeps_prompt)


@dataclass(frozen=True)
class TraceFormat:
    """The names of a format's columns. It has no column for which the name is empty."""

    name: str
    time: str
    input_tokens: str
    output_tokens: str
    time_unit: str | None = "s"  # None if it usually has dates
    hash_ids: str = ""
    block_tokens: str = ""
    usual_block_tokens: int = 512
    own_id: str = ""  # by which a later row refers to this one
    parent_id: str = ""
    turn: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that identify it."""
        return self.time, self.input_tokens, self.output_tokens

    def row(self, record: Record, parser: RowParser) -> TraceRow:
        cells = parser.cells
        row = TraceRow(
            cells.seconds(record, self.time, self.time_unit),
            cells.tokens(record, self.input_tokens),
            cells.tokens(record, self.output_tokens),
            _hash_ids(record, self.hash_ids),
        )
        if self.block_tokens:
            row.block_tokens = cells.tokens(record, self.block_tokens, blank=0)
        if self.turn:
            row.turn = max(1, cells.tokens(record, self.turn, blank=1))
        return row


class _Mooncake(TraceFormat):
    """With aiperf's additions (sessions, think times, and rows with their own text) and those of `capture`."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.time, self.input_tokens

    def row(self, record: Record, parser: RowParser) -> TraceRow:
        cells = parser.cells
        row = TraceRow(0, 0, None, has_history=not id_in(record, self.own_id))
        if row.has_history or record.find(self.time):
            row.at_s = cells.seconds(record, self.time, self.time_unit)
        if record.find("delay"):
            row.delay_s = delay_s(record, cells)
        if record.find(*_TEXT_KEYS.intersection(record.fields)):
            example = parser.parse(record)
            if example.later:
                parser.contents.leave_out("turns after the first")
            row.content = example.first
            row.has_history = example.first.has_history
            row.output_tokens = example.first.output_tokens
        else:
            row.input_tokens = cells.tokens(record, self.input_tokens)
            row.hash_ids = _hash_ids(record, self.hash_ids)
            if row.hash_ids and record.find(self.block_tokens):
                row.block_tokens = cells.tokens(record, self.block_tokens)
                row.has_history = True
            row.keeps_answer = _is_true(record, "keeps_answer")
            row.has_history |= row.keeps_answer
            record.taken.add("estimated")  # which lengths the server did not count
            if record.find("extra"):
                row.content = parser.parse(record).first
        if record.find(self.output_tokens):
            row.output_tokens = cells.tokens(record, self.output_tokens)
        return row


class _Bailian(TraceFormat):
    @property
    def columns(self) -> tuple[str, ...]:
        return self.own_id, *super().columns


class _BurstGpt(TraceFormat):
    def row(self, record: Record, parser: RowParser) -> TraceRow:
        if not parser.cells.tokens(record, self.output_tokens):
            raise SkippedRow("failed request", "it has 0 response tokens")
        record.take("Total tokens")
        return super().row(record, parser)


class _Export(TraceFormat):
    """phasescope's own CSV, with a row for each request of a run."""

    def row(self, record: Record, parser: RowParser) -> TraceRow:
        record.taken.update(record.fields)  # its other columns are results, which nobody expects to be sent
        if str(record.fields.get("outcome", "ok")).strip().lower() == "ok":
            return super().row(record, parser)
        # The answer of a request that failed or was cut off says nothing of the load that was offered.
        cells = parser.cells
        at_s = cells.seconds(record, self.time, self.time_unit)
        input_tokens = cells.tokens(record, self.input_tokens, blank=0)
        return TraceRow(at_s, input_tokens, cells.tokens(record, "asked_output_tokens"))


# fmt: off
MOONCAKE = _Mooncake(
    "Mooncake", "timestamp", "input_length", "output_length", time_unit="ms",
    hash_ids="hash_ids", block_tokens="block_size", own_id="session_id", parent_id="session_id")
FORMATS = (  # the first that matches is taken, and Bailian has all of Mooncake's columns
    _Bailian(
        "Bailian", "timestamp", "input_length", "output_length",
        hash_ids="hash_ids", usual_block_tokens=16, own_id="chat_id", parent_id="parent_chat_id", turn="turn"),
    MOONCAKE,
    TraceFormat("Azure", "TIMESTAMP", "ContextTokens", "GeneratedTokens", time_unit=None),
    _BurstGpt("BurstGPT", "Timestamp", "Request tokens", "Response tokens"),
    TraceFormat(
        "Vidur", "arrived_at", "num_prefill_tokens", "num_decode_tokens",
        hash_ids="block_hash_ids", block_tokens="block_size", usual_block_tokens=16,
        own_id="session_id", parent_id="session_id"),
    _Export("phasescope", "due_s", "input_tokens", "output_tokens"),
)
# fmt: on


def format_of(keys: Set[str]) -> TraceFormat | None:
    for trace_format in FORMATS:
        if all(key(name) in keys for name in trace_format.columns):
            return trace_format
    if "timestamp" in keys and not _TEXT_KEYS.isdisjoint(keys):
        return MOONCAKE
    return None


def id_in(record: Record, column: str) -> str:
    """Empty if it has none. A data frame writes 7 as 7.0 in a column that has gaps, and -1 stands for none."""
    if not (column and record.find(column)):
        return ""
    name = str(record.take(column)).strip().removesuffix(".0")
    return "" if name == "-1" else name


def _is_true(record: Record, name: str) -> bool:
    if not record.find(name):
        return False
    cell = record.take(name)
    try:
        return msgspec.convert(str(cell).strip().removesuffix(".0"), bool, strict=False)
    except msgspec.ValidationError:
        raise BadRow(f"{name} is {shown(cell)}. It must be true or false") from None


def _hash_ids(record: Record, name: str) -> tuple[int, ...]:
    if not (name and record.find(name)):
        return ()
    ids = cell = record.take(name)
    if isinstance(cell, str):
        ids = re.sub(r"[][,;|]", " ", cell).split()
    try:
        return msgspec.convert(ids, tuple[int, ...], strict=False)
    except msgspec.ValidationError:
        raise BadRow(f"{name} is {shown(cell)}. It must be a list of whole numbers") from None
