"""One request, from when it is due until it ends."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from phasescope.events import CANCELLED, HUNG_UP, Due, Ended, Usage
from phasescope.profile.model import Setting, Slo

# One row an output event. A gap is the time since the previous event, or NO_GAP if first or blurred.
ROW = np.dtype([("at_us", "<i8"), ("chars", "<i4"), ("gap_us", "<i4")])
NO_GAP = -1

# A measurement is blurred unless it is this many times longer than the doubt about it.
CLEAR_OF_DOUBT = 10

_NO_USAGE = Usage()


@dataclass(slots=True, eq=False)
class RequestState:
    due: Due
    setting: Setting = field(default_factory=Setting)  # of the level in which it was due
    slo: Slo | None = None
    may_hit: bool = False  # its class shares the start of its prompts
    prefill_factor: float = 1  # what its class's prefill takes by the server's timings, over the idle estimate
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
    others_in_flight: int = 0  # when it was sent
    prefill_mark_us: int = 0  # the prefill log's delay when it was sent
    behind_us: int = 0  # the prefill that the server did for others while this one waited
    ended: Ended | None = None

    @property
    def events(self) -> int:
        return len(self.rows) // ROW.itemsize

    @property
    def usage(self) -> Usage:
        """Empty until it ends, and if the server sent none."""
        return (self.ended and self.ended.usage) or _NO_USAGE

    @property
    def input_tokens(self) -> int:
        """The server's count, or until it has given one, what was expected."""
        return self.usage.input_tokens or self.due.input_tokens

    @property
    def cancelled(self) -> bool:
        """It was ended from this side, so it is neither a success nor a failure."""
        return self.ended is not None and self.ended.outcome in (CANCELLED, HUNG_UP)

    @property
    def written_us(self) -> int:
        return self.due.at_us if self.sent_us is None else self.sent_us

    @property
    def began_us(self) -> int:
        """When its user's wait began: an open loop's arrival also waits for a cap or a connection."""
        return self.due.at_us if self.setting.open_loop else self.written_us

    @property
    def ttft_blurred(self) -> bool:
        doubt_us = self.first_doubt_us
        return doubt_us > 0 and (self.first_us or 0) - self.written_us < CLEAR_OF_DOUBT * doubt_us

    # Views, not arrays: most requests need only a few look-ups, and numpy's set-up would cost more.
    def times_us(self) -> memoryview:
        return memoryview(self.rows).cast("q")[::2]

    def gaps_us(self) -> memoryview:
        return memoryview(self.rows).cast("i")[3::4]

    def chars_so_far(self) -> NDArray[np.int64]:
        return np.frombuffer(self.rows, ROW)["chars"].cumsum(dtype=np.int64)
