"""The server's steps, from the arrival times of tokens.

A batching server gives every running stream one token in each step. So a step is over when a stream that already has a
token in it gets another, or when all streams have been silent for over half of a gap. Neither rule has a time scale, so
both hold for steps of 7 ms and of 700 ms, and for a server that spreads a step's tokens over most of the next one.

First tokens take no part in this. A server that computes prompts in steps of their own thus shows one long step, which
is also what its streams see.

The rules cut any tokens into rounds, also those of several replicas or of streams that share nothing. Such rounds still
tell how long streams waited, but they are not steps. A true step is distinct: the silence before it is far longer than
any inside it.
"""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# A stream's events that are closer than this came together, as the tokens of one step of speculative decoding do.
CLUMP_US = 1000
# A stall is a gap this many times the usual one, and also longer by a time that a reader notices.
_STALL_TIMES = 3
_NOTICEABLE_US = 40_000
# Two replicas with steps of like length are this far apart in only half of their rounds.
_DISTINCT_TIMES = 3
_GREATEST = 2**63 - 1


def stall_threshold_us(usual_gap_us: Floats | float) -> Floats:
    threshold_us: Floats = np.maximum(_STALL_TIMES * usual_gap_us, usual_gap_us + _NOTICEABLE_US)
    return threshold_us


def stable_order(keys: Integers) -> tuple[Integers, Integers]:
    """The order that sorts the keys, and the keys in that order."""
    lowest = int(keys.min(initial=_GREATEST))
    bits = len(keys).bit_length()
    if int(keys.max(initial=lowest)) - lowest > _GREATEST >> bits:
        order = keys.argsort(kind="stable")
        return order, keys[order]
    # With its index in each key's low bits, a plain sort does it, several times faster.
    packed = keys - lowest
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & (1 << bits) - 1
    packed >>= bits
    packed += lowest
    return order, packed


def distinct(values: Integers) -> Integers:
    """In ascending order. `np.unique` hashes them, which is many times slower."""
    ascending = np.sort(values)
    return np.delete(ascending, (ascending[1:] == ascending[:-1]).nonzero()[0])


class LaterTokens(NamedTuple):
    """Columns with a row for each output event that is not its request's first."""

    at_us: Integers
    gap_us: Integers
    blurred: Flags  # the client read it too late to time it
    context_tokens: Integers  # its request's prompt, and its answer so far


class Steps(NamedTuple):
    """Columns with a row for each step, in order of time."""

    start_us: Integers  # the end of the step before; or, if no stream was running then, a first token
    end_us: Integers  # when its earliest token arrived
    last_us: Integers  # and its latest
    batch: Integers  # the streams that got a token
    context_tokens: Integers  # of all those streams
    blurred: Integers  # how many of its tokens could not be timed
    distinct: Integers  # 1 if it stands apart from the step before
    absent_us: Integers  # the time lost by streams that came back in it after missing other steps
    returned_us: Integers  # when the last of those streams got its token, or 0


class StepFinder:
    """Takes tokens as they come. How they are divided between calls changes nothing."""

    def __init__(self) -> None:
        nothing = np.empty(0, np.int64)
        self._open = LaterTokens(nothing, nothing, np.empty(0, bool), nothing)  # the latest step, which may yet grow
        self._ends_us = np.zeros(2, np.int64)  # of the two steps before that one
        self._last_us = 0  # the latest token of those steps

    @property
    def open_moments(self) -> int:
        """The most steps that the tokens it holds back may yet make."""
        return len(distinct(self._open.at_us))

    def add(self, tokens: LaterTokens) -> Integers:
        """Returns the steps that are now known to be over, with a row for each field of `Steps`."""
        fresh = (tokens.gap_us >= CLUMP_US).nonzero()[0]
        order, at_us = stable_order(tokens.at_us[fresh])
        fresh = fresh[order]
        columns = at_us, *(column[fresh] for column in tokens[1:])
        pending = LaterTokens._make(map(np.concatenate, zip(self._open, columns, strict=True)))
        silence_us = pending.at_us - np.concatenate([[self._last_us], pending.at_us])[:-1]
        previous_us = pending.at_us - pending.gap_us
        *starts, latest = _step_starts(pending, silence_us, previous_us)
        self._open = LaterTokens._make(column[latest:].copy() for column in pending)
        if not starts:
            return no_steps()
        over = LaterTokens._make(column[:latest] for column in pending)
        steps = self._measure(over, silence_us[:latest], previous_us[:latest], np.array(starts))
        self._ends_us = np.concatenate([self._ends_us, steps.end_us])[-2:]
        self._last_us = int(steps.last_us[-1])
        return np.array(steps)

    def _measure(self, tokens: LaterTokens, silence_us: Integers, previous_us: Integers, starts: Integers) -> Steps:
        """`previous_us` is each stream's token before. It overwrites `silence_us`."""
        batch = np.concatenate([starts[1:], [len(tokens.at_us)]]) - starts
        end_us = tokens.at_us[starts]
        earlier_ends_us = np.concatenate([self._ends_us, end_us])
        start_us = np.maximum(earlier_ends_us[1:-1], np.minimum.reduceat(previous_us, starts))

        late = ((tokens.gap_us > _NOTICEABLE_US) & ~tokens.blurred).nonzero()[0]
        step = starts.searchsorted(late, "right") - 1
        lost_us = start_us[step] - previous_us[late]
        # One missed step may be the network's doing, so an absence is at least two.
        absent = (previous_us[late] < earlier_ends_us[step]) & (lost_us > _NOTICEABLE_US)
        absent_us, returned_us = np.zeros((2, len(starts)), np.int64)
        np.add.at(absent_us, step, lost_us * absent)
        np.maximum.at(returned_us, step, tokens.at_us[late] * absent)

        silence_before_us = silence_us[starts]
        silence_us[starts] = 0
        stands_apart = silence_before_us >= _DISTINCT_TIMES * np.maximum.reduceat(silence_us, starts)
        return Steps(
            start_us=start_us,
            end_us=end_us,
            last_us=tokens.at_us[starts + batch - 1],
            batch=batch,
            context_tokens=np.add.reduceat(tokens.context_tokens, starts),
            blurred=np.bincount(starts.searchsorted(tokens.blurred.nonzero()[0], "right") - 1, minlength=len(starts)),
            distinct=stands_apart.astype(np.int64),
            absent_us=absent_us,
            returned_us=returned_us,
        )


def no_steps() -> Integers:
    return np.empty((len(Steps._fields), 0), np.int64)


def _step_starts(tokens: LaterTokens, silence_us: Integers, previous_us: Integers) -> list[int]:
    """The index of each step's earliest token."""
    count = len(tokens.at_us)
    after_silence = [*np.flatnonzero(2 * silence_us > tokens.gap_us).tolist(), count]
    # Views, since they are searched once for each step and numpy's set-up would cost more than the search.
    at_us = np.ascontiguousarray(tokens.at_us).data
    latest_previous_us = np.maximum.accumulate(previous_us).data
    starts = [0]
    while starts[-1] < count:
        start = starts[-1]
        repeat = bisect_left(latest_previous_us, at_us[start], start)
        starts.append(min(repeat, after_silence[bisect_right(after_silence, start)]))
    return starts[:-1] or [0]
