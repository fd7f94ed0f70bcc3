"""Requests from when they are due until they end, as a table with a row for each."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from msgspec.structs import astuple

from phasescope.analysis.fold.columns import NONE, Column, Flags, Floats, Integers, Table, column_of
from phasescope.events import CANCELLED, HUNG_UP, OK, Due, Ended, Untimed, Usage
from phasescope.wire.usage import possible, without

# One row an output event. A gap is the time since the previous event, or NO_GAP if first or blurred.
ROW = np.dtype([("at_us", "<i8"), ("chars", "<i4"), ("gap_us", "<i4")])
NO_GAP = -1

# A measurement is blurred unless it is this many times longer than the doubt about it.
CLEAR_OF_DOUBT = 10

# Images, tools and a poor estimate can make a prompt several times longer than expected, but not this much.
_BOGUS_PROMPT_FACTOR = 20
_BOGUS_PROMPT_SLACK_TOKENS = 50_000

_NO_USAGE = Usage()
_NOTHING_UNTIMED = Untimed()


class Requests(Table):
    blanks: ClassVar[defaultdict[type, list[object]]] = defaultdict(list)

    due = Column(np.object_, None)  # the event, of which the next are fields
    number = Column(np.int64)
    due_us = Column(np.int64)
    user = Column(np.int64)
    class_index = Column(np.int64)
    expected_tokens = Column(np.int64)
    asked_tokens = Column(np.int64)
    turn = Column(np.int64)
    shared_tokens = Column(np.int64)
    clipped = Column(np.bool_)
    synthetic = Column(np.bool_)

    # By its class, and the level in which it was due. A limit that is not set is NaN.
    open_loop = Column(np.bool_)
    may_hit = Column(np.bool_)  # it shares the start of its prompt
    has_slo = Column(np.bool_)
    ttft_limit_ms = Column(np.float64)
    first_answer_limit_ms = Column(np.float64)
    tpot_limit_ms = Column(np.float64)
    e2e_limit_ms = Column(np.float64)
    itl_limit_ms = Column(np.float64)
    stall_limit_ms = Column(np.float64)

    sent_us = Column(np.int64, NONE)
    connect_us = Column(np.int64, NONE)
    alone = Column(np.bool_)  # no other request was in flight when it was sent
    replica = Column(np.object_, "")  # as named, or else as timing has shown so far
    prefill_replica = Column(np.object_, "")

    outputs = Column(np.object_, b"")  # as ROWs
    events = Column(np.int64)
    chars = Column(np.int64)
    first_us = Column(np.int64, NONE)
    first_doubt_us = Column(np.int64)
    first_running = Column(np.int64)
    answer_us = Column(np.int64, NONE)  # the first output that is not reasoning
    last_us = Column(np.int64, NONE)
    last_doubt_us = Column(np.int64)
    last_running = Column(np.int64)
    longest_gap_us = Column(np.int64, NO_GAP)
    reasoning_events = Column(np.int64)
    reasoning_chars = Column(np.int64)
    input_tokens = Column(np.int64)  # the server's count, or else what was expected

    # As it stood at the first move of the dial in its flight.
    moved_us = Column(np.int64, NONE)
    events_at_move = Column(np.int64)
    last_at_move_us = Column(np.int64)
    longest_gap_at_move_us = Column(np.int64)

    ended = Column(np.object_, None)  # the event
    ended_us = Column(np.int64, NONE)
    ok = Column(np.bool_)
    cancelled = Column(np.bool_)  # from this side, so it is neither a success nor a failure
    hung_up = Column(np.bool_)  # one way to be cancelled
    timed_out = Column(np.bool_)
    stopped = Column(np.bool_)
    # The fields of `Usage`, without the figures that cannot be true.
    told_input_tokens = Column(np.int64, NONE)
    told_output_tokens = Column(np.int64, NONE)
    cached_tokens = Column(np.int64, NONE)
    reasoning_tokens = Column(np.int64, NONE)
    queue_ms = Column(np.float64, math.nan)
    prefill_ms = Column(np.float64, math.nan)
    decode_ms = Column(np.float64, math.nan)
    impossible = Column(np.bool_)
    # The fields of `Untimed`.
    blanks_before = Column(np.int64)
    tail_us = Column(np.int64)
    other_events = Column(np.int64)
    tool_call = Column(np.bool_)

    # Its credit of tokens, which `tokens.credit` gives.
    first_tokens = Column(np.int64)  # in the first event
    later_tokens = Column(np.int64)  # in all other events: the tokens that were timed
    hidden_tokens = Column(np.int64)  # never streamed, like some models' reasoning; they count at the first event
    ending_tokens = Column(np.int64)  # made after the last event: the end of sequence, and tokens with no text
    beside_tokens = Column(np.int64)  # of the other choices, with `n` above 1
    counted = Column(np.bool_)  # by the server
    matched = Column(np.bool_)  # `later_tokens` is known to be what was made between the first event and the last
    made_after_us = Column(np.int64)  # how long the server went on making tokens after the last event

    broken = Column(np.int64, NONE)  # a bit for each of `slo.MISSES`, or NONE if it could not be judged

    def begin(self, rows: slice, dues: Sequence[Due]) -> None:
        self.due[rows] = np.fromiter(dues, object)
        self.number[rows] = column_of(dues, "request")
        self.due_us[rows] = column_of(dues, "at_us")
        self.expected_tokens[rows] = self.input_tokens[rows] = column_of(dues, "input_tokens")
        self.asked_tokens[rows] = column_of(dues, "output_tokens")
        for name in ("user", "class_index", "turn", "shared_tokens", "clipped", "synthetic"):
            getattr(self, name)[rows] = column_of(dues, name)

    def end(self, ends: Sequence[Ended]) -> None:
        """One for each row."""
        self.ended[:] = np.fromiter(ends, object)
        self.ended_us[:] = column_of(ends, "at_us")
        self.stopped[:] = column_of(ends, "stopped", bool)
        outcomes = column_of(ends, "outcome", object)
        self.ok[:] = outcomes == OK
        if not self.ok.all():
            self.hung_up[:] = outcomes == HUNG_UP
            self.cancelled[:] = self.hung_up | (outcomes == CANCELLED)
            self.timed_out[:] = outcomes == "timeout"
        self._take_usages([each.usage for each in ends])
        if any(each.untimed for each in ends):
            untimed = np.array([astuple(each.untimed or _NOTHING_UNTIMED) for each in ends], np.int64)
            self.blanks_before[:], self.tail_us[:], self.other_events[:], self.tool_call[:] = untimed.T
        thought_events = np.minimum(column_of(ends, "thought_events"), self.events)
        if len(rows := (thought_events > 0).nonzero()[0]):
            self._take_as_reasoning(rows, thought_events[rows])

    def stop_at(self, now_us: int) -> None:
        """As if they were cancelled now."""
        self.ended_us[:] = now_us
        self.cancelled[:] = True

    def _take_usages(self, usages: Sequence[Usage | None]) -> None:
        written_us = self.written_us
        own_ms = (((each - written_us) / 1000).tolist() for each in (self.wait_end_us, self.ended_us))
        believed = map(believable, usages, self.expected_tokens.tolist(), *own_ms)
        told = np.array(list(map(astuple, believed)), float).T
        counts = np.fmax(told[:4], NONE)
        self.told_input_tokens[:], self.told_output_tokens[:], self.cached_tokens[:], self.reasoning_tokens[:] = counts
        self.queue_ms[:], self.prefill_ms[:], self.decode_ms[:], self.impossible[:] = told[4:]
        np.copyto(self.input_tokens, self.told_input_tokens, where=self.told_input_tokens > 0)

    def _take_as_reasoning(self, rows: Integers, events: Integers) -> None:
        streams = Streams(self, rows)
        after = streams.starts + events
        self.reasoning_events[rows] = events
        self.reasoning_chars[rows] = streams.chars_between(streams.starts, after)
        self.answer_us[rows] = np.where(events < streams.events, streams.at_us.take(after, mode="clip"), NONE)

    def limit_ms(self, name: str) -> Floats:
        """By one of the profile's LIMIT_NAMES."""
        limits_ms: Floats = getattr(self, f"{name}_limit_ms")
        return limits_ms

    @property
    def answered(self) -> Flags:
        return self.events > 0

    @property
    def moved(self) -> Flags:
        return self.moved_us > NONE

    @property
    def has_ended(self) -> Flags:
        return self.ended_us > NONE

    @property
    def failed(self) -> Flags:
        return self.has_ended & ~(self.ok | self.cancelled)

    @property
    def refused(self) -> Flags:
        """It got an error in place of an answer, and so never waited for one."""
        return self.has_ended & ~(self.answered | self.cancelled | self.timed_out)

    @property
    def span_us(self) -> Integers:
        """From its first output to its latest."""
        return self.last_us - self.first_us

    @property
    def stream_end_us(self) -> Integers:
        """Of one that has ended."""
        return np.where(self.cancelled, self.ended_us, self.last_us)

    @property
    def wait_end_us(self) -> Integers:
        """Its first output, or else its end. NONE while it waits."""
        return np.where(self.answered, self.first_us, self.ended_us)

    @property
    def written_us(self) -> Integers:
        return np.where(self.sent_us == NONE, self.due_us, self.sent_us)

    @property
    def began_us(self) -> Integers:
        """When its user's wait began: an open loop's arrival also waits for a cap or a connection."""
        return np.where(self.open_loop, self.due_us, self.written_us)

    @property
    def ttft_us(self) -> Integers:
        """Of one that was answered."""
        return self.first_us - self.written_us

    @property
    def came_whole(self) -> Flags:
        """Its first token may have been made at any time since it was sent, as when a captured answer is no stream."""
        return self.answered & (self.first_doubt_us > self.ttft_us)

    @property
    def ttft_blurred(self) -> Flags:
        return (self.first_doubt_us > 0) & (self.ttft_us < CLEAR_OF_DOUBT * self.first_doubt_us)

    @property
    def has_ttft(self) -> Flags:
        return self.answered & ~self.ttft_blurred

    @property
    def own_tokens(self) -> Integers:
        """The length of one answer."""
        return self.first_tokens + self.later_tokens + self.hidden_tokens + self.ending_tokens

    @property
    def output_tokens(self) -> Integers:
        return self.own_tokens + self.beside_tokens

    @property
    def finished_us(self) -> Integers:
        """When a successful request's last token was made."""
        return self.last_us + self.made_after_us


class Streams:
    """Columns with a row for each output event of some answered requests, one request after the other."""

    def __init__(self, requests: Requests, rows: Integers, after_us: int = NONE) -> None:
        """Of a stream that had begun by `after_us`, it skips what came before its last event until then."""
        each = requests.outputs[rows].tolist()
        self.skipped = np.zeros(len(rows), np.int64)
        for index in (requests.first_us[rows] <= after_us).nonzero()[0].tolist():
            skipped = self.skipped[index] = bisect_right(memoryview(each[index]).cast("q")[::2], after_us) - 1
            each[index] = each[index][skipped * ROW.itemsize :]
        outputs = np.frombuffer(b"".join(each), ROW)
        self.at_us: Integers = outputs["at_us"]
        self.chars: Integers = outputs["chars"]
        self.gap_us: Integers = outputs["gap_us"]
        self.events = requests.events[rows] - self.skipped
        self.starts = self.events.cumsum() - self.events

    def chars_between(self, starts: Integers, ends: Integers) -> Integers:
        so_far = np.concatenate([[0], self.chars]).cumsum()
        chars: Integers = so_far[ends] - so_far[starts]
        return chars


def believable(usage: Usage | None, expected_tokens: int, ttft_ms: float, whole_ms: float) -> Usage:
    if usage is None:
        return _NO_USAGE
    if (usage.input_tokens or 0) > _BOGUS_PROMPT_FACTOR * expected_tokens + _BOGUS_PROMPT_SLACK_TOKENS:
        usage = without(usage, "input_tokens")
    if not usage.input_tokens and (usage.cached_tokens or 0) > expected_tokens:
        usage = without(usage, "cached_tokens")
    return possible(usage, ttft_ms, whole_ms)
