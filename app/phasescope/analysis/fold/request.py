"""One request, from when it is due until it ends."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from phasescope.events import CANCELLED, HUNG_UP, Due, Ended, Untimed, Usage
from phasescope.profile.model import Setting, Slo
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


@dataclass(slots=True, eq=False)
class RequestState:
    due: Due
    setting: Setting = field(init=False)  # of the level in which it was due
    slo: Slo | None = None
    may_hit: bool = False  # its class shares the start of its prompts
    sent_us: int | None = None
    connect_us: int | None = None
    first_us: int | None = None
    first_doubt_us: int = 0
    first_running: int = 0
    answer_us: int | None = None  # the first output that is not reasoning
    last_us: int = -1
    last_doubt_us: int = 0
    last_running: int = 0
    longest_gap_us: int = 0
    chars: int = 0
    reasoning_events: int = 0
    reasoning_chars: int = 0
    rows: bytearray = field(default_factory=bytearray)
    alone: bool = False  # no other request was in flight when it was sent
    replica: str = ""  # as named, or else as timing has shown so far
    prefill_replica: str = ""
    awaits_replica: bool = False  # it has ended, and timing may yet show one
    events: int = 0
    input_tokens: int = field(init=False)  # the server's count, or else what was expected
    # These are empty until it ends, and stay so if the server did not say.
    ended: Ended | None = None
    usage: Usage = field(init=False)  # without the figures that cannot be true
    untimed: Untimed = field(init=False)

    def __post_init__(self) -> None:
        self.input_tokens = self.due.input_tokens
        self.usage = _NO_USAGE
        self.untimed = _NOTHING_UNTIMED

    def end(self, ended: Ended) -> None:
        self.ended = ended
        self.untimed = ended.untimed or _NOTHING_UNTIMED
        if ended.usage:
            self.usage = self._believable(ended.usage, ended.at_us)
        self.input_tokens = self.usage.input_tokens or self.input_tokens
        if ended.thought_events > 0 and self.events:
            self._take_as_reasoning(min(ended.thought_events, self.events))

    def _believable(self, usage: Usage, ended_us: int) -> Usage:
        expected = self.due.input_tokens
        if (usage.input_tokens or 0) > _BOGUS_PROMPT_FACTOR * expected + _BOGUS_PROMPT_SLACK_TOKENS:
            usage = without(usage, "input_tokens")
        if not usage.input_tokens and (usage.cached_tokens or 0) > expected:
            usage = without(usage, "cached_tokens")
        first_us = ended_us if self.first_us is None else self.first_us
        return possible(usage, (first_us - self.written_us) / 1000, (ended_us - self.written_us) / 1000)

    def _take_as_reasoning(self, events: int) -> None:
        self.reasoning_events = events
        self.reasoning_chars = int(self.chars_so_far()[events - 1])
        self.answer_us = self.times_us()[events] if events < self.events else None

    @property
    def span_us(self) -> int:
        """From its first output to its latest."""
        return 0 if self.first_us is None else self.last_us - self.first_us

    @property
    def cancelled(self) -> bool:
        """It was ended from this side, so it is neither a success nor a failure."""
        return self.ended is not None and self.ended.outcome in (CANCELLED, HUNG_UP)

    @property
    def stream_end_us(self) -> int:
        """Of one that has ended."""
        return self.ended.at_us if self.ended and self.cancelled else self.last_us

    @property
    def wait_end_us(self) -> int | None:
        """Its first output, or else its end. None while it waits."""
        if self.first_us is None and self.ended:
            return self.ended.at_us
        return self.first_us

    @property
    def refused(self) -> bool:
        """It got an error in place of an answer, and so never waited for one."""
        return self.first_us is None and bool(self.ended and not self.cancelled and self.ended.outcome != "timeout")

    @property
    def written_us(self) -> int:
        return self.due.at_us if self.sent_us is None else self.sent_us

    @property
    def began_us(self) -> int:
        """When its user's wait began: an open loop's arrival also waits for a cap or a connection."""
        return self.due.at_us if self.setting.open_loop else self.written_us

    @property
    def came_whole(self) -> bool:
        """Its first token may have been made at any time since it was sent, as when a captured answer is no stream."""
        return self.first_us is not None and self.first_doubt_us > self.first_us - self.written_us

    @property
    def ttft_blurred(self) -> bool:
        doubt_us = self.first_doubt_us
        return doubt_us > 0 and (self.first_us or 0) - self.written_us < CLEAR_OF_DOUBT * doubt_us

    # Views, not arrays: most requests need only a few look-ups, and numpy's set-up would cost more.
    def times_us(self) -> memoryview:
        return memoryview(self.rows).cast("q")[::2]

    def gaps_us(self) -> memoryview:
        return memoryview(self.rows).cast("i")[3::4]

    @property
    def has_blank_events(self) -> bool:
        return 0 in memoryview(self.rows).cast("i")[2::4]

    def chars_so_far(self) -> NDArray[np.int64]:
        return np.frombuffer(self.rows, ROW)["chars"].cumsum(dtype=np.int64)
