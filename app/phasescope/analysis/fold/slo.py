"""Whether one request was good.

A request that has not finished is judged on lower bounds: the wait for its first token so far, and the silence since
its latest. It breaks a limit as soon as a bound does, so a server that hangs cannot pass.
"""

import numpy as np

from phasescope.analysis.fold.columns import NONE, Flags, Floats, Integers
from phasescope.analysis.fold.moves import until_move
from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, NO_GAP, Requests, Streams

FAILED = "failed"
TURNED_AWAY = "turned_away"
NO_ANSWER = "no_answer"  # it ended in its reasoning, before the limit on the first answer had run out

# A stream that is silent for this long looks broken to its reader. Another request's prefill rarely takes longer.
HANG_US = 2_000_000
# The mean or the p95 of fewer gaps than this says little about an answer that was cut short.
TELLING_EVENTS = 8
_GAP_BITS = 42  # which hold any silence

MISSES = ("ttft", "e2e", "first_answer", NO_ANSWER, "stall", "tpot", "itl", FAILED)
_BITS = {name: 1 << index for index, name in enumerate(MISSES)}


def tpot_us(requests: Requests) -> Floats:
    """NaN for a request that has none."""
    span_us = requests.span_us
    clear = span_us >= CLEAR_OF_DOUBT * np.maximum(requests.first_doubt_us, requests.last_doubt_us)
    timed = (requests.later_tokens >= 1) & requests.matched & clear
    return span_us / np.where(timed, requests.later_tokens, np.nan)


def tpot_with_silence_us(requests: Requests) -> Floats:
    """The TPOT so far of an unfinished answer, if its next token came at its end."""
    return (requests.ended_us - requests.first_us) / (requests.later_tokens + 1)


def hangs(requests: Requests) -> Flags:
    """Whether an unfinished answer had been silent for long, and for longer than it streamed."""
    silence_us = requests.ended_us - requests.last_us
    return requests.answered & ~requests.ok & (silence_us >= np.maximum(HANG_US, requests.span_us))


def misses_of(requests: Requests) -> dict[str, Flags]:
    broken = np.maximum(requests.broken, 0)
    any_broke = np.bitwise_or.reduce(broken)
    return {name: broken & bit > 0 for name, bit in _BITS.items() if any_broke & bit}


def judge(requests: Requests) -> None:
    """Fills in the limits that credited requests broke."""
    if not requests.has_slo.any():
        return
    answered = requests.answered
    finished = requests.ok
    began_us = requests.began_us
    first_us = np.where(answered, requests.first_us - requests.first_doubt_us, requests.ended_us)
    last_us = np.where(finished & answered, requests.finished_us - requests.last_doubt_us, requests.ended_us)
    awaits_answer = (requests.answer_us == NONE) & ~np.isnan(requests.first_answer_limit_ms)
    late_answer = _exceeds(_answer_us(requests, last_us) - began_us, requests.first_answer_limit_ms)
    broken = (
        _BITS["ttft"] * _exceeds(first_us - began_us, requests.ttft_limit_ms)
        + _BITS["e2e"] * _exceeds(last_us - began_us, requests.e2e_limit_ms)
        + _BITS["first_answer"] * late_answer
        + _BITS[NO_ANSWER] * (finished & awaits_answer & ~late_answer)
    )

    broken_by_pace, pace_is_unknown = _judge_pace(until_move(requests))
    broken += broken_by_pace
    # Without a TPOT, the limit is known to be met only if the whole request was quick enough.
    whole_us = (last_us - requests.written_us) / np.maximum(1, requests.own_tokens)
    may_be_slow = ~requests.matched & _exceeds(whole_us, requests.tpot_limit_ms)
    may_be_bad = ~answered | hangs(requests) | pace_is_unknown | may_be_slow | awaits_answer
    broken[may_be_bad & (broken == 0)] = NONE
    broken[requests.failed] = _BITS[FAILED]
    requests.broken[:] = np.where(requests.has_slo, broken, NONE)


def _judge_pace(requests: Requests) -> tuple[Integers, Flags]:
    """The limits on the stream that they broke, and which of them may yet break one."""
    answered = requests.answered
    silence_us = (requests.ended_us - requests.last_us) * ~requests.ok
    stalled = answered & _exceeds(np.maximum(requests.longest_gap_us, silence_us), requests.stall_limit_ms)
    hanging = hangs(requests)
    slow = _BITS["tpot"] * _exceeds(_least_tpot_us(requests, silence_us), requests.tpot_limit_ms)
    slow += _BITS["itl"] * _breaks_itl(requests, silence_us, hanging)
    telling = answered & (requests.ok | hanging | (requests.events >= TELLING_EVENTS))
    has_limit = ~np.isnan([requests.tpot_limit_ms, requests.itl_limit_ms, requests.stall_limit_ms]).all(axis=0)
    return _BITS["stall"] * stalled + slow * telling, has_limit & (~answered | hanging | (slow > 0))


def _answer_us(requests: Requests, last_us: Integers) -> Integers:
    """The earliest that the answer may have begun."""
    answer_us: Integers = np.where(requests.answer_us == NONE, last_us, requests.answer_us)
    answer_us -= requests.first_doubt_us * (answer_us == requests.first_us)
    return answer_us


def _exceeds(value_us: Integers | Floats, limit_ms: Floats) -> Flags:
    return value_us > limit_ms * 1000


def _least_tpot_us(requests: Requests, silence_us: Integers) -> Floats:
    measured_us = np.fmax(tpot_us(requests), tpot_with_silence_us(requests) * (silence_us != 0))
    return np.where(requests.matched, measured_us, requests.span_us / np.maximum(1, requests.own_tokens))


def _breaks_itl(requests: Requests, silence_us: Integers, hanging: Flags) -> Flags:
    """By the p95 of its gaps. A hang breaks the limit although it is one gap, since no more may ever follow."""
    limit_ms = requests.itl_limit_ms
    silent_too_long = requests.answered & _exceeds(silence_us, limit_ms)
    breaks = silent_too_long & hanging
    if len(rows := ((silent_too_long | _exceeds(requests.longest_gap_us, limit_ms)) & ~breaks).nonzero()[0]):
        streams = Streams(requests, rows)
        gaps_us = streams.gap_us.astype(np.int64)
        gaps_us[streams.starts] = np.where(silent_too_long, silence_us, NO_GAP)[rows]  # a first event has no gap
        breaks[rows] = _exceeds(_p95_of_each(gaps_us, streams.events), limit_ms[rows])
    return breaks


def _p95_of_each(gaps_us: Integers, events: Integers) -> Floats:
    """As numpy interpolates it. One sort orders the gaps of all the streams."""
    true = gaps_us != NO_GAP
    stream = np.arange(len(events)).repeat(events)[true]
    ascending = np.sort(stream << _GAP_BITS | gaps_us[true]) & (1 << _GAP_BITS) - 1
    counts = np.bincount(stream, minlength=len(events))
    ends = counts.cumsum()
    rank, part = np.divmod(0.95 * (counts - 1), 1)
    below = ends - counts + rank.astype(np.int64)
    p95_us: Floats = ascending[below] * (1 - part) + ascending[np.minimum(below + 1, ends - 1)] * part
    return p95_us
