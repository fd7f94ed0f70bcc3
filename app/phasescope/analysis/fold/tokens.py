"""How many tokens a request's output events carried, and which of them carried how many."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from phasescope.analysis.fold.request import RequestState
from phasescope.events import OK, Ended

_CHARS_PER_TOKEN = 4
_LONGEST_MEAN_TOKEN = 8  # events no longer than this, on average, are single tokens


def estimated_tokens(events: int, chars: int) -> int:
    return events if chars <= _LONGEST_MEAN_TOKEN * events else round(chars / _CHARS_PER_TOKEN)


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


class TokenRatio:
    """Tokens an event, learned from the requests that have finished."""

    def __init__(self, prior: float) -> None:
        self.value, self.known = prior, prior > 1
        self._tokens = self._events = 0

    def learn(self, flight: RequestState, credit: Credit) -> None:
        self._tokens += credit.first + credit.later
        self._events += flight.events
        self.value, self.known = max(1, self._tokens / self._events), True


def credit_for(flight: RequestState, ended: Ended | None, ratio: TokenRatio) -> Credit:
    """For a request with at least one output event; `ended` is None while it streams."""
    events, usage = flight.events, ended.usage if ended else None
    finished = ended is not None and ended.outcome == OK
    reported = (usage and usage.output_tokens) or flight.last_running
    hidden = ending = 0
    if reported:
        thought = (usage and usage.reasoning_tokens) or 0
        shown = estimated_tokens(flight.reasoning_events, flight.reasoning_chars) if thought else 0
        if thought > 2 * shown:  # none of the reasoning was streamed, or only a summary of it
            hidden = max(0, min(thought - shown, reported - events))
        if finished and ended and ended.stopped and reported - hidden > max(events, flight.last_running):
            ending = 1
        streamed = reported - hidden - ending
    elif not finished and ratio.known:
        streamed = round(events * ratio.value)
    else:
        streamed = estimated_tokens(events, flight.chars)
    first = flight.first_running - hidden if flight.first_running > hidden else 1
    if events == 1 or first > streamed:
        first = streamed
    return Credit(first, streamed - first, hidden, ending, bool(reported))


def shares(flight: RequestState, credit: Credit, cuts_us: Sequence[int]) -> list[tuple[int, int, int, int]]:
    """Splits a request at ascending moments. For each piece with events: a moment in it, its events, all its
    tokens, and its timed tokens."""
    times_us, events = flight.times_us(), flight.events
    if not cuts_us:
        return [(times_us[0], events, credit.total, credit.later)]
    # Where events differ in size, their text tells which of them carried the tokens.
    chars = flight.chars_so_far() if credit.later > events - 1 else None
    done = done_tokens = done_later = 0
    pieces = []
    for cut_us in (*cuts_us, flight.last_us + 1):
        upto = bisect_left(times_us, cut_us, done) if cut_us <= flight.last_us else events
        if upto == done:
            continue
        if upto == events:
            tokens, later = credit.total, credit.later
        else:
            part, whole = (
                (upto - 1, events - 1) if chars is None else (chars[upto - 1] - chars[0], chars[-1] - chars[0])
            )
            later = int(credit.later * part // (whole or 1))
            tokens = credit.hidden + credit.first + later
        pieces.append((times_us[done], upto - done, tokens - done_tokens, later - done_later))
        done, done_tokens, done_later = upto, tokens, later
    return pieces
