"""How many tokens a request's output events carried, and which of them carried how many.

An event is not a token: a server may send several tokens in one, or count tokens that it never sends. The true count
comes only with the usage at the end of the reply. Until then a request's events are pending, and count at the ratio
of tokens to events that finished requests have shown. At its end a request gets a `Credit`, which is then spread back
over the moments at which its events arrived. So throughput follows the tokens' arrival, and not the end of requests.

TPOT may divide the time from the first event to the last only by the tokens that were made in it. So a credit sets
aside the tokens made before that time (hidden reasoning, and those in the first event), after it (the end of sequence,
and tokens that were not streamed for having no text) and beside it (other choices). A running count in the stream
says exactly where each token lies. Without one, tokens may be left over that nothing places: then there is no TPOT.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phasescope.analysis.fold.request import RequestState
from phasescope.events import OK, Ended

_CHARS_PER_TOKEN = 4  # of English text
_LONGEST_MEAN_TOKEN = 8  # events no longer than this, on average, are single tokens

# Limits past which a count in the usage cannot be true.
_MOST_TOKENS_PER_CHAR = 3  # a tokenizer that falls back on bytes
_MOST_CHARS_PER_TOKEN = 8  # over a whole answer
_FASTEST_TOK_S = 5000  # of one stream; the fastest hosted models reach about 3,000
_ALWAYS_POSSIBLE_TOKENS = 4096  # this many unseen tokens are believed, however quick the reply

_UNPLACED_SHARE = 0.1  # of an answer's tokens; more than this would move its TPOT by more than run-to-run noise


def estimated_tokens(events: int, chars: int) -> int:
    if chars <= _LONGEST_MEAN_TOKEN * events:
        return events
    return round(chars / _CHARS_PER_TOKEN)


@dataclass(slots=True)
class Credit:
    first: int  # in the first event
    later: int  # in all other events: the tokens that were timed
    hidden: int = 0  # never streamed, like some models' reasoning; it counts at the first event
    ending: int = 0  # made after the last event: the end of sequence, and tokens with no text
    counted: bool = False  # by the server
    beside: int = 0  # of the other choices, with `n` above 1
    matched: bool = True  # `later` is known to be what was made between the first event and the last
    tail_us: int = 0  # how long the server went on making tokens after the last event

    @property
    def own(self) -> int:
        """The length of one answer."""
        return self.first + self.later + self.hidden + self.ending

    @property
    def total(self) -> int:
        return self.own + self.beside


def finished_us(request: RequestState, credit: Credit) -> int:
    """When a successful request's last token was made."""
    return request.last_us + credit.tail_us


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
        self._tokens += credit.first + credit.later + credit.beside
        self._events += request.events
        self.value = max(1, self._tokens / self._events)
        self.known = True


def credit_for(request: RequestState, ended: Ended | None, ratio: TokenRatio) -> Credit:
    """For a request with at least one output event; `ended` is None while it streams."""
    if request.usage.output_tokens == 0 and not request.chars:  # an empty answer, by both its count and its text
        return Credit(0, 0, counted=True)
    events = request.events
    finished = ended is not None and ended.outcome == OK
    choices = 1 + request.untimed.other_events / events
    running = _running_count(request)
    reported = request.usage.output_tokens or round(running * choices)
    if reported and _believable(request, reported, choices):
        own = max(1, round(reported / choices))
        if running > own:  # it contradicts the usage, which has the last word
            running = 0
        credit = _placed(request, own, running, finished)
        credit.beside = reported - own
        return credit
    if not finished and ratio.known and choices == 1:
        tokens = round(events * ratio.value)
    else:
        tokens = estimated_tokens(events, request.chars)
    first = tokens if events == 1 else 1
    return Credit(first, tokens - first, beside=round(tokens * (choices - 1)))


def _running_count(request: RequestState) -> int:
    """The stream's latest count. 0 if it has none that rose with the events, as a true one does."""
    rise = request.last_running - request.first_running
    if request.last_running < request.events or rise < (request.events - 1) / 2:
        return 0
    return request.last_running


def _believable(request: RequestState, reported: int, choices: float) -> bool:
    events = request.events
    own = reported / choices
    if own < events / 2 and request.chars > _MOST_CHARS_PER_TOKEN * own:
        return False
    if own <= events + request.chars:
        return True
    answer = own - (request.usage.reasoning_tokens or 0) / choices
    if answer > max(request.due.output_tokens + 1, events + request.chars):  # past both the limit and the text
        return False
    unseen = own - events - _MOST_TOKENS_PER_CHAR * request.chars
    elapsed_s = (request.last_us + request.untimed.tail_us - request.written_us) / 1e6
    return unseen <= max(_ALWAYS_POSSIBLE_TOKENS, _FASTEST_TOK_S * elapsed_s)


def _placed(request: RequestState, tokens: int, running: int, finished: bool) -> Credit:
    """Places the tokens that the server counted for one answer before, among and after its events."""
    events = request.events
    hidden = _hidden_reasoning(request, tokens)
    streamed = tokens - hidden
    ending = 0
    tail_us = 0
    if running and request.first_running:
        ending = max(0, streamed - running)
        first = max(1, request.first_running - hidden)
    else:
        first = 1 + max(0, min(request.untimed.blanks_before, streamed - events))
        if finished:
            ending = _tokens_in_tail(request, streamed - first + 1)
        if ending:
            tail_us = request.untimed.tail_us
        stopped = finished and request.ended and request.ended.stopped
        if stopped and streamed > events:
            ending = max(1, ending)
    streamed -= ending
    if events == 1 or first > streamed:
        first = streamed
    credit = Credit(first, streamed - first, hidden, ending, counted=True, tail_us=tail_us)
    if finished and not (running and request.first_running and events > 1):
        _set_aside_unplaced(request, credit)
    return credit


def _tokens_in_tail(request: RequestState, tokens: int) -> int:
    """vLLM's Responses and Messages send nothing for a token with no text, so an answer may end in silence."""
    tail_us = request.untimed.tail_us
    if not tail_us:
        return 0
    by_time = round((tokens - 1) * tail_us / (request.span_us + tail_us))
    not_in_text = tokens - estimated_tokens(request.events, request.chars)
    return max(0, min(by_time, not_in_text))


def _set_aside_unplaced(request: RequestState, credit: Credit) -> None:
    """Marks a credit whose tokens may not have been made between its events, and times only what the text shows."""
    events = request.events
    streamed = credit.first + credit.later
    slack = 1 + _UNPLACED_SHARE * streamed
    if events == 1:
        credit.matched = streamed == 1
    elif events - streamed > slack:
        credit.matched = not request.has_blank_events  # some of which were pings
    elif credit.later - (events - 1) > slack and (request.untimed.tool_call or credit.later > request.chars):
        credit.matched = False
        credit.hidden += credit.later - (events - 1)
        credit.later = events - 1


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
    done = 0
    done_tokens = 0
    done_timed = 0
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
            tokens = credit.hidden + credit.first + timed + credit.beside * upto // events
        pieces.append(Piece(times_us[done], upto - done, tokens - done_tokens, timed - done_timed))
        done = upto
        done_tokens = tokens
        done_timed = timed
    return pieces
