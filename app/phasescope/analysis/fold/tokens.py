"""How many tokens a request's output events carried, and which of them carried how many.

An event is not a token: a server may send several tokens in one, or count tokens that it never sends. The true count
comes only with the usage at the end of the reply. Until then a request's events are pending, and count at the ratio
of tokens to events that finished requests have shown. At its end a request gets a credit, which is then spread back
over the moments at which its events arrived. So throughput follows the tokens' arrival, and not the end of requests.

TPOT may divide the time from the first event to the last only by the tokens that were made in it. So a credit sets
aside the tokens made before that time (hidden reasoning, and those in the first event), after it (the end of sequence,
and tokens that were not streamed for having no text) and beside it (other choices). A running count in the stream
says exactly where each token lies. Without one, tokens may be left over that nothing places: then there is no TPOT.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phasescope.analysis.fold.columns import Flags, Floats, Integers, lengths_between, rounded
from phasescope.analysis.fold.per_second import stretch_starts
from phasescope.analysis.fold.request import Requests, Streams
from phasescope.workload.messages import CHARS_PER_TOKEN

_LONGEST_MEAN_TOKEN = 8  # events no longer than this, on average, are single tokens

# Limits past which a count in the usage cannot be true.
_MOST_TOKENS_PER_CHAR = 3  # a tokenizer that falls back on bytes
_MOST_CHARS_PER_TOKEN = 8  # over a whole answer
_FASTEST_TOK_S = 5000  # of one stream; the fastest hosted models reach about 3,000
_ALWAYS_POSSIBLE_TOKENS = 4096  # this many unseen tokens are believed, however quick the reply

_UNPLACED_SHARE = 0.1  # of an answer's tokens; more than this would move its TPOT by more than run-to-run noise


def estimated_tokens(events: Integers | int, chars: Integers | int) -> Integers:
    return np.where(chars <= _LONGEST_MEAN_TOKEN * events, events, rounded(chars / CHARS_PER_TOKEN))


def most_tokens(events: Integers | int, chars: Integers | int, elapsed_s: Floats | float) -> Floats:
    """That an answer can have, with any that the server hid."""
    hidden = np.maximum(_ALWAYS_POSSIBLE_TOKENS, _FASTEST_TOK_S * elapsed_s)
    return np.asarray(events + _MOST_TOKENS_PER_CHAR * chars + hidden, float)


class Pieces(NamedTuple):
    """Columns with a row for each part of a request that arrived between two moments."""

    request: Integers  # its row
    at_us: Integers  # of its first event
    events: Integers
    tokens: Integers
    timed_tokens: Integers


class TokenRatio:
    """Tokens an event, learned from the requests that have finished."""

    def __init__(self, prior: float) -> None:
        self.value = prior
        self._tokens = 0
        self._events = 0

    def learn(self, tokens: Integers, events: Integers) -> Floats:
        """Returns the ratio as it stood after each of these requests, or 0 while it was not known."""
        tokens = self._tokens + tokens.cumsum()
        events = self._events + events.cumsum()
        prior = self.value if self.value > 1 else 0
        values = np.where(events > 0, np.maximum(1, tokens / np.maximum(1, events)), prior)
        self._tokens = int(tokens[-1])
        self._events = int(events[-1])
        self.value = float(values[-1]) or self.value
        return values


def credit(requests: Requests, ratio: TokenRatio) -> None:
    """Fills in the credits of requests that have ended, in that order. Those that finished teach the ratio."""
    events = requests.events
    choices = 1 + requests.other_events / np.maximum(1, events)
    running = _running_count(requests)
    reported = np.where(requests.told_output_tokens > 0, requests.told_output_tokens, rounded(running * choices))
    # An answer that is empty by both its count and its text has no tokens.
    has_tokens = requests.answered & ((requests.told_output_tokens != 0) | (requests.chars != 0))
    placed = has_tokens & (reported > 0) & _believable(requests, reported, choices)
    estimated = has_tokens & ~placed
    own = np.maximum(1, rounded(reported / choices))
    # A running count that contradicts the usage is dropped.
    _place(requests, placed, own, running * (running <= own))
    requests.counted[:] = requests.answered & ~estimated

    by_text = estimated_tokens(events, requests.chars) * estimated
    requests.beside_tokens[:] = np.where(placed, reported - own, rounded(by_text * (choices - 1)))
    streamed = requests.first_tokens + requests.later_tokens + by_text + requests.beside_tokens
    each_event = ratio.learn(streamed * requests.ok, events * requests.ok)
    if estimated.any():
        by_ratio = ~requests.ok & (each_event > 0) & (choices == 1)
        tokens = np.where(by_ratio, rounded(events * each_event), by_text)
        first = np.where(events == 1, tokens, 1)
        np.copyto(requests.first_tokens, first, where=estimated)
        np.copyto(requests.later_tokens, tokens - first, where=estimated)


def _running_count(requests: Requests) -> Integers:
    """The stream's latest count. 0 if it has none that rose with the events, as a true one does."""
    rise = requests.last_running - requests.first_running
    return requests.last_running * ((requests.last_running >= requests.events) & (2 * rise >= requests.events - 1))


def _believable(requests: Requests, reported: Integers, choices: Floats) -> Flags:
    events = requests.events
    chars = requests.chars
    own = reported / choices
    too_few = (own < events / 2) & (chars > _MOST_CHARS_PER_TOKEN * own)
    within_text = own <= events + chars
    answer = own - np.maximum(0, requests.reasoning_tokens) / choices
    within_limit = answer <= np.maximum(requests.asked_tokens + 1, events + chars)
    elapsed_s = (requests.last_us + requests.tail_us - requests.written_us) / 1e6
    within_time = own <= most_tokens(events, chars, elapsed_s)
    believable: Flags = ~too_few & (within_text | (within_limit & within_time))
    return believable


def _place(requests: Requests, placed: Flags, tokens: Integers, running: Integers) -> None:
    """Places the tokens that the server counted for one answer before, among and after its events."""
    events = requests.events
    hidden = _hidden_reasoning(requests, tokens)
    streamed = tokens - hidden
    by_count = (running != 0) & (requests.first_running != 0)
    blanks = np.maximum(0, np.minimum(requests.blanks_before, streamed - events))
    first = np.where(by_count, np.maximum(1, requests.first_running - hidden), 1 + blanks)
    in_tail = _tokens_in_tail(requests, streamed - first + 1) * (placed & requests.ok & ~by_count)
    end_of_sequence = requests.ok & requests.stopped & (streamed > events)
    ending = np.where(by_count, np.maximum(0, streamed - running), np.maximum(in_tail, end_of_sequence))
    streamed -= ending
    first = np.where(events == 1, streamed, np.minimum(first, streamed))
    requests.first_tokens[:] = first * placed
    requests.later_tokens[:] = (streamed - first) * placed
    requests.hidden_tokens[:] = hidden * placed
    requests.ending_tokens[:] = ending * placed
    requests.made_after_us[:] = requests.tail_us * (in_tail > 0)
    _set_aside_unplaced(requests, placed & requests.ok & ~(by_count & (events > 1)))


def _tokens_in_tail(requests: Requests, tokens: Integers) -> Integers:
    """vLLM's Responses and Messages send nothing for a token with no text, so an answer may end in silence."""
    tail_us = requests.tail_us
    by_time = rounded((tokens - 1) * tail_us / np.maximum(1, requests.span_us + tail_us))
    not_in_text = tokens - estimated_tokens(requests.events, requests.chars)
    in_tail: Integers = np.maximum(0, np.minimum(by_time, not_in_text))
    return in_tail


def _set_aside_unplaced(requests: Requests, unsure: Flags) -> None:
    """Marks credits whose tokens may not have been made between their events, and times only what the text shows."""
    events = requests.events
    later = requests.later_tokens
    streamed = requests.first_tokens + later
    slack = 1 + _UNPLACED_SHARE * streamed
    spare = later - (events - 1)
    all_at_once = unsure & (events == 1) & (streamed != 1)
    held_back = unsure & (spare > slack) & (requests.tool_call | (later > requests.chars))
    requests.matched[:] = ~(all_at_once | held_back)
    requests.hidden_tokens[:] += spare * held_back
    requests.later_tokens[:] -= spare * held_back
    if len(too_few := (unsure & (events - streamed > slack)).nonzero()[0]):
        streams = Streams(requests, too_few)
        # Some of its blank events were pings.
        requests.matched[too_few] &= np.logical_and.reduceat(streams.chars != 0, streams.starts)


def _hidden_reasoning(requests: Requests, reported: Integers) -> Integers:
    """The reasoning tokens that the server counted, where it streamed none of them or only a summary."""
    counted = requests.reasoning_tokens
    shown = estimated_tokens(requests.reasoning_events, requests.reasoning_chars)
    return np.where(counted > 2 * shown, np.maximum(0, np.minimum(counted - shown, reported - requests.events)), 0)


def pieces_of(requests: Requests, cuts_us: Sequence[int]) -> Pieces:
    """Splits credited requests at each whole second, and at these moments. A stretch with no event gives no piece."""
    streams = Streams(requests, np.arange(len(requests)))
    starts = stretch_starts(streams.at_us, streams.starts, cuts_us)
    lengths = lengths_between(starts, len(streams.at_us))
    row = streams.starts.searchsorted(starts, "right") - 1
    first = streams.starts[row]
    events = requests.events[row]
    later = requests.later_tokens[row]

    upto = starts + lengths - first
    timed = later * (upto - 1) // np.maximum(1, events - 1)
    # Where events differ in size, their text tells which of them carried the tokens.
    if (by_text := later > events - 1).any():
        chars, all_chars = streams.chars_between(first + 1, first + np.array([upto, events]))
        timed = np.where(by_text, later * chars // np.maximum(1, all_chars), timed)
    at_first = (requests.hidden_tokens + requests.first_tokens)[row]
    tokens = at_first + timed + requests.beside_tokens[row] * upto // events
    so_far = np.where(upto == events, [requests.output_tokens[row], later], [tokens, timed])
    so_far[:, 1:] -= so_far[:, :-1] * (starts != first)[1:]
    return Pieces(row, streams.at_us[starts], lengths, *so_far)
