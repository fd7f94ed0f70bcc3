"""How many tokens a request's output events carried, and which of them carried how many.

An event is not a token: a server may send several tokens in one, or count tokens that it never sends. The true count
comes only with the usage at the end of the reply. Until then a request's events are pending, and count at the ratio
of tokens to events that finished requests have shown. At its end a request gets a `Credit`, which is then spread back
over the moments at which its events arrived. So throughput follows the tokens' arrival, and not the end of requests.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phasescope.analysis.fold.request import RequestState
from phasescope.events import OK, Ended

_CHARS_PER_TOKEN = 4  # of English text
_LONGEST_MEAN_TOKEN = 8  # events no longer than this, on average, are single tokens


def estimated_tokens(events: int, chars: int) -> int:
    if chars <= _LONGEST_MEAN_TOKEN * events:
        return events
    return round(chars / _CHARS_PER_TOKEN)


@dataclass(slots=True)
class Credit:
    first: int  # in the first event
    later: int  # in all other events: the tokens that were timed
    hidden: int = 0  # reasoning that was never streamed; it was made before the first event
    ending: int = 0  # an end-of-sequence token
    counted: bool = False  # by the server

    @property
    def total(self) -> int:
        return self.first + self.later + self.hidden + self.ending


class Piece(NamedTuple):
    """The part of a request that arrived between two moments."""

    at_us: int  # of its first event
    events: int
    tokens: int
    timed_tokens: int


class TokenRatio:
    """Tokens an event, learned from the requests that have finished."""

    def __init__(self, prior: float) -> None:
        self.value = prior
        self.known = prior > 1
        self._tokens = 0
        self._events = 0

    def learn(self, request: RequestState, credit: Credit) -> None:
        self._tokens += credit.first + credit.later
        self._events += request.events
        self.value = max(1, self._tokens / self._events)
        self.known = True


def credit_for(request: RequestState, ended: Ended | None, ratio: TokenRatio) -> Credit:
    """For a request with at least one output event; `ended` is None while it streams."""
    events = request.events
    finished = ended is not None and ended.outcome == OK
    reported = request.usage.output_tokens or request.last_running
    hidden = ending = 0
    if reported:
        hidden = _hidden_reasoning(request, reported)
        if finished and ended and ended.stopped and reported - hidden > max(events, request.last_running):
            ending = 1
        streamed = reported - hidden - ending
    elif not finished and ratio.known:
        streamed = round(events * ratio.value)
    else:
        streamed = estimated_tokens(events, request.chars)
    first = max(1, request.first_running - hidden)
    if events == 1 or first > streamed:
        first = streamed
    return Credit(first, streamed - first, hidden, ending, bool(reported))


def _hidden_reasoning(request: RequestState, reported: int) -> int:
    """The reasoning tokens that the server counted, where it streamed none of them or only a summary."""
    counted = request.usage.reasoning_tokens
    if not counted:
        return 0
    shown = estimated_tokens(request.reasoning_events, request.reasoning_chars)
    if counted <= 2 * shown:
        return 0
    return max(0, min(counted - shown, reported - request.events))


def pieces_of(request: RequestState, credit: Credit, cuts_us: Sequence[int]) -> list[Piece]:
    """Splits a request at ascending moments. A stretch with no event gives no piece."""
    times_us = request.times_us()
    events = request.events
    if not cuts_us:
        return [Piece(times_us[0], events, credit.total, credit.later)]
    chars = None
    if credit.later > events - 1:  # events differ in size, so their text tells which of them carried the tokens
        chars = request.chars_so_far()
    done = done_tokens = done_timed = 0
    pieces = []
    for cut_us in (*cuts_us, request.last_us + 1):
        upto = bisect_left(times_us, cut_us, done)
        if upto == done:
            continue
        if upto == events:
            timed = credit.later
            tokens = credit.total
        else:
            if chars is None:
                timed = credit.later * (upto - 1) // (events - 1)
            else:
                timed = int(credit.later * (chars[upto - 1] - chars[0]) // max(1, chars[-1] - chars[0]))
            tokens = credit.hidden + credit.first + timed
        pieces.append(Piece(times_us[done], upto - done, tokens - done_tokens, timed - done_timed))
        done = upto
        done_tokens = tokens
        done_timed = timed
    return pieces
