"""Real arrival times and lengths, read lazily and in order of time.

Rows pass through a window, a heap that sorts them as it moves through the file. What must be known before
the first request, such as the block size, comes from the rows that first fill it. A row is linked to its
session as it enters, which also tells its parent, if that is still inside, that its answer will be needed.
"""

import heapq
from collections.abc import Iterator, Sequence
from statistics import median_low

from phasescope.display import counted, number
from phasescope.errors import InputError
from phasescope.profile.model import Profile
from phasescope.workload.files.reader import RowFile
from phasescope.workload.files.record import BadRow, Record, key, listed
from phasescope.workload.files.skips import HEAD_COST, Notify, Skips
from phasescope.workload.row_layouts import LENGTH_KEYS, PROMPT_KEYS, RowParser
from phasescope.workload.trace_blocks import BlockSizeEvidence, SeenBlocks
from phasescope.workload.trace_formats import FORMATS, MOONCAKE, TraceFormat, TraceRow, format_of
from phasescope.workload.trace_sessions import Entry, SessionLinker, taken_out

# The window is smaller than the head that is checked, so that a large file in no order is refused before any load.
_WINDOW_COST = HEAD_COST * 4 // 5
# Fractional milliseconds are rare, and so is such a rate. Together they suggest that the times are seconds.
_DOUBTFUL_RATE = 200
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_WANTED = "A trace needs " + "; or ".join(f"{', '.join(each.columns)} ({each.name})" for each in FORMATS)
_GIVE_AS_DATASET = "With no arrival times, give the file with --dataset, and set the load with --concurrency or --rate"


def read_trace(profile: Profile, notify: Notify, frame_tokens: int = 0) -> Iterator[TraceRow]:
    """The rows, with times from 0. This call fills the window, so that each row then takes microseconds."""
    return _with_seen_tokens(whole_rows(profile, notify), SeenBlocks(frame_tokens))


def whole_rows(profile: Profile, notify: Notify) -> Iterator[TraceRow]:
    """The same, without what their blocks share."""
    return _completed(Trace(profile, Skips(notify)), notify)


def _completed(trace: "Trace", notify: Notify) -> Iterator[TraceRow]:
    guessed = False
    for row in trace.in_order():
        row.at_s -= trace.start_s
        row.block_tokens = trace.given_block_tokens or row.block_tokens or trace.block_tokens
        if not row.input_tokens and not row.content:
            row.input_tokens = trace.typical_input_tokens
            if not guessed:
                guessed = True
                median = f"{row.input_tokens:,} tokens"
                notify("guessed_lengths", f"Rows of the trace with no prompt length get its median, {median}.")
        yield row


def _with_seen_tokens(rows: Iterator[TraceRow], seen: SeenBlocks) -> Iterator[TraceRow]:
    for row in rows:
        if row.hash_ids and (row.has_history or row.parent is None):
            row.seen_tokens = seen.add(row)
        elif row.seen_tokens:
            row.seen_tokens = max(0, row.seen_tokens - seen.frame_tokens)
        yield row


class Trace:
    def __init__(self, profile: Profile, skips: Skips) -> None:
        path = profile.trace or ""
        self._file = RowFile(path, lambda keys: format_of(keys) is not None, _advice, encoding=profile.encoding or "")
        self._skips = skips
        self._parser = RowParser(path)
        self._parser.cells.time_unit = profile.trace_time_unit
        self._format: TraceFormat | None = None
        self._linker = SessionLinker()
        self._blocks = BlockSizeEvidence()
        self._all_read = False
        self._last_s = float("-inf")
        self._has_fractional_ms = False
        self.given_block_tokens = profile.trace_block_tokens
        self.contents = self._parser.contents
        self.notes = self._file.notes

        self._entries = self._file.parsed(self._entry, skips, self._linker.one_for_each_turn)
        self._window: list[Entry] = []
        for _, entry in self._entries:
            heapq.heappush(self._window, entry)
            if self._file.cost_read > _WINDOW_COST:
                break
        lengths = [entry.input_tokens for entry in self._window if entry.input_tokens]
        if not (lengths and self._format):
            raise InputError(f"{path} has no request with a prompt and an answer. {_WANTED}.")
        self.typical_input_tokens: int = median_low(lengths)
        self.start_s: float = self._window[0].at_s
        self.block_tokens: int = self.given_block_tokens or self._blocks.block_tokens(self._format.usual_block_tokens)
        if not self.block_tokens:
            raise InputError(
                f"{path}: no block size fits both the prompt lengths and the numbers of hash ids. "
                "Give the tokens that one id stands for with --trace-block-tokens."
            )

    def check(self) -> None:
        """Raises InputError for any fault in a small file, or in the head of a large one."""
        for _ in self.in_order():
            if self._file.cost_read > HEAD_COST or self._all_read:
                break
        span_s = self._last_s - self.start_s
        is_guess = self._format is MOONCAKE and self._parser.cells.unit_is_assumed
        if is_guess and self._has_fractional_ms and span_s and self._linker.rows / span_s > _DOUBTFUL_RATE:
            raise InputError(
                f"{self._file.path}: the timestamps may be seconds or milliseconds. As milliseconds, which Mooncake "
                f"uses, {counted(self._linker.rows, 'request')} would arrive within {number(span_s)} s. "
                "Give --trace-time-unit s or --trace-time-unit ms."
            )

    def description(self, name: str, speed: float) -> str:
        """What `check` understood, so that no unit is guessed silently."""
        assert self._format
        span_s = self._last_s - self.start_s
        requests = counted(self._linker.rows, "request")
        if not self._all_read:
            requests = f"first {requests}"
        arrivals = "all have the same arrival time"
        if span_s:
            rate = self._linker.rows / span_s
            arrivals = f"span {duration_in_words(span_s)}, at {number(rate)} req/s"
            if speed != 1:
                played = duration_in_words(span_s / speed)
                arrivals += f" ({played} and {number(rate * speed)} req/s at {speed:g}× speed)"
        sentences = [f"{name} is read as a trace in {self._format.name} format. Its {requests} {arrivals}."]
        unit = self._parser.cells.time_unit
        if unit:
            sentences.append(f"Times are in {_UNIT_NAMES[unit]} (--trace-time-unit).")
        if self._blocks.has_ids:
            sentences.append(f"A hash id stands for {counted(self.block_tokens, 'token')} (--trace-block-tokens).")
        if self._linker.later_turns:
            later = counted(self._linker.later_turns, "later turn")
            sentences.append(f"Its sessions have {later}; each waits for the answer before it and for any think time.")
        return " ".join(sentences)

    def in_order(self) -> Iterator[TraceRow]:
        window = self._window
        latest_s = self.start_s
        for record, entry in self._entries:
            if entry.at_s < latest_s and entry.timed:
                fault = f"the row is over {len(window):,} rows out of order. Sort a file this large by time first"
                self._skips.faulty(self._file.located(record.line, fault))
                continue
            entry.at_s = max(entry.at_s, latest_s)
            earliest = heapq.heappushpop(window, entry)
            latest_s = earliest.at_s
            yield taken_out(earliest)
        self._all_read = True
        self._skips.tell()
        while window:
            yield taken_out(heapq.heappop(window))

    def _entry(self, record: Record) -> Entry:
        self._format = self._format or format_of(record.fields.keys())
        if self._format is None:
            raise BadRow(f"found the keys {listed(record.names)}. {_advice(list(record.names))}")
        row = self._format.row(record, self._parser)
        is_in_head = self._file.cost_read <= HEAD_COST or not self._linker.rows
        if is_in_head:
            self._blocks.add(row)
            self._has_fractional_ms |= round(row.at_s * 1000, 6) % 1 != 0
        entry = self._linker.entry(row, record, self._format)
        if is_in_head:
            self.contents.leave_out(*record.untaken())
        self._last_s = max(self._last_s, entry.at_s)
        return entry


def _advice(names: Sequence[str]) -> str:
    keys = set(map(key, names))
    if keys.isdisjoint(map(key, PROMPT_KEYS + LENGTH_KEYS)) or key("arrived_at") in keys:
        return _WANTED
    return f"A trace needs a timestamp. {_GIVE_AS_DATASET}"


def duration_in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{number(seconds)} s"
    if seconds < 7200:
        return f"{number(seconds / 60)} min"
    return f"{number(seconds / 3600)} h"
