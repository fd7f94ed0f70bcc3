"""Links a trace's rows into sessions as they are read."""

from collections import OrderedDict

import msgspec

from phasescope.workload.files.record import BadRow, Record
from phasescope.workload.row_values import is_list_of
from phasescope.workload.trace_formats import TraceFormat, TraceRow, id_in

_REMEMBERED_NAMES = 100_000  # of rows that a later row may name as its parent

_unpack = msgspec.json.Decoder(TraceRow).decode


class Entry(msgspec.Struct, order=True, gc=False):
    """A row that waits to be sorted. It holds no tuple, or garbage collection would stall on visiting them all."""

    at_s: float
    number: int  # keeps rows of one moment in the file's order
    input_tokens: int
    packed_row: bytes
    timed: bool
    session: int
    turn: int
    first_hash_id: int | None
    # Where its session has kept an answer, its text no longer follows from its ids. Then this is its last full block.
    kept_block: int | None
    kept_hash_id: int | None
    continues: bool = False


class SessionLinker:
    def __init__(self) -> None:
        self.rows = 0
        self.later_turns = 0
        self._sessions = 0
        self._by_name: OrderedDict[str, Entry] = OrderedDict()

    def entry(self, row: TraceRow, record: Record, layout: TraceFormat) -> Entry:
        row.number = self.rows
        timed = bool(record.find(layout.time))  # else it only follows its parent
        name = id_in(record, layout.own_id)
        parent = self._by_name.get(id_in(record, layout.parent_id))
        if parent:
            _follow(parent, row, timed)
            self.later_turns += 1
        elif not timed:
            raise BadRow("the first row of a session has no timestamp. Give it one")
        elif name:
            row.session = self._sessions
            self._sessions += 1
        self.rows += 1
        kept_block = max(0, len(row.hash_ids) - 2) if row.keeps_prompt and row.hash_ids else None
        entry = Entry(
            row.at_s,
            row.number,
            row.input_tokens or int(row.content is not None),
            msgspec.json.encode(row),
            timed,
            row.session or 0,
            row.turn,
            next(iter(row.hash_ids), None),
            kept_block,
            None if kept_block is None else row.hash_ids[kept_block],
        )
        if name:
            self._by_name[name] = entry
            self._by_name.move_to_end(name)
            if len(self._by_name) > _REMEMBERED_NAMES:
                self._by_name.popitem(last=False)
        return entry

    def one_for_each_turn(self, record: Record) -> list[Record]:
        """A row of aiperf's multi-turn file, as the rows of a Mooncake session."""
        turns = record.fields.get("turns")
        if not turns or not is_list_of(dict, turns) or "content" in turns[0]:
            return [record]
        records: list[Record] = []
        for turn in turns:
            fields = {"text_input" if name == "text" else name: value for name, value in turn.items()}
            fields["session_id"] = record.peek("session_id") or f"row {self.rows}"
            if not records and "timestamp" in record.fields:
                fields.setdefault("timestamp", record.fields["timestamp"])
            records.append(Record.of(fields, record.line))
        return records


def _follow(parent: Entry, row: TraceRow, timed: bool) -> None:
    """Makes the row the next turn of its parent's session."""
    row.session = parent.session
    row.parent = parent.number
    row.turn = max(row.turn, parent.turn + 1)
    if not timed:
        row.at_s = parent.at_s
    elif row.at_s < parent.at_s:  # the file is out of order, so this row cannot wait for the one above it
        row.parent = None
    if row.hash_ids and row.hash_ids[0] == parent.first_hash_id:
        row.has_history = True  # its blocks repeat the session's start
    if row.has_history and not row.hash_ids and not row.content:
        row.seen_tokens = min(row.input_tokens, parent.input_tokens)
    row.keeps_prompt = row.keeps_answer
    if parent.kept_block is not None and row.input_tokens > parent.input_tokens:
        row.keeps_prompt |= parent.kept_hash_id in row.hash_ids[parent.kept_block : parent.kept_block + 1]
    if row.needs_parent:
        parent.continues = True


def taken_out(entry: Entry) -> TraceRow:
    row = _unpack(entry.packed_row)
    entry.packed_row = b""  # the entry may be remembered as a parent for much longer
    row.at_s = entry.at_s
    row.continues = entry.continues
    return row
