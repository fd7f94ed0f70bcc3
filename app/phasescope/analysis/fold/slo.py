"""Whether one request was good.

A request that has not finished is judged on lower bounds: the wait for its first token so far, and the silence since
its latest. It breaks a limit as soon as a bound does, so a server that hangs cannot pass.
"""

from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, RequestState
from phasescope.analysis.fold.tokens import Credit, finished_us
from phasescope.events import CANCELLED, HUNG_UP, OK
from phasescope.profile.model import Slo

FAILED = "failed"
TURNED_AWAY = "turned_away"
NO_ANSWER = "no_answer"  # it ended in its reasoning, before the limit on the first answer had run out

# A stream that is silent for this long looks broken to its reader. Another request's prefill rarely takes longer.
HANG_US = 2_000_000
# The mean or the p95 of fewer gaps than this says little about an answer that was cut short.
_TELLING_EVENTS = 8


def tpot_us(request: RequestState, credit: Credit) -> float | None:
    if request.first_us is None or credit.later < 1 or not credit.matched:
        return None
    span_us = request.span_us
    if span_us < CLEAR_OF_DOUBT * request.first_doubt_us or span_us < CLEAR_OF_DOUBT * request.last_doubt_us:
        return None
    return span_us / credit.later


def tpot_with_silence_us(request: RequestState, credit: Credit, now_us: int) -> float:
    """The TPOT so far of an unfinished answer, if its next token came now."""
    return (request.span_us + now_us - request.last_us) / (credit.later + 1)


def hangs(request: RequestState, now_us: int) -> bool:
    """Whether an unfinished answer has been silent for long, and for longer than it streamed."""
    silence_us = now_us - request.last_us
    return silence_us >= HANG_US and silence_us >= request.span_us


def broken_limits(
    request: RequestState, slo: Slo, credit: Credit | None, outcome: str, now_us: int
) -> list[str] | None:
    """The limits that it broke: none for a good request. None if it cannot be judged."""
    if outcome not in (OK, CANCELLED, HUNG_UP):
        return [FAILED]
    finished = outcome == OK
    first_us = now_us
    if request.first_us is not None:
        first_us = request.first_us - request.first_doubt_us
    last_us = now_us
    if finished and credit:
        last_us = finished_us(request, credit) - request.last_doubt_us
    broken = []
    if _exceeds(first_us - request.began_us, slo.ttft_ms):
        broken.append("ttft")
    if _exceeds(last_us - request.began_us, slo.e2e_ms):
        broken.append("e2e")
    if slo.first_answer_ms is not None:
        broken += _first_answer_misses(request, slo.first_answer_ms, last_us, finished)
    if credit is None:
        return broken or None
    silence_us = 0 if finished else now_us - request.last_us
    if _exceeds(max(request.longest_gap_us, silence_us), slo.stall_ms):
        broken.append("stall")

    hanging = not finished and hangs(request, now_us)
    slow = []
    if slo.tpot_ms is not None and _exceeds(_least_tpot_us(request, credit, silence_us), slo.tpot_ms):
        slow.append("tpot")
    if slo.itl_ms is not None and _breaks_itl(request, slo.itl_ms, silence_us, hanging):
        slow.append("itl")
    awaits_answer = slo.first_answer_ms is not None and request.answer_us is None
    if hanging:
        return broken + slow or None
    if slow and not finished and request.events < _TELLING_EVENTS:
        return broken or None
    # Without a TPOT, the limit is known to be met only if the whole request was quick enough.
    if not credit.matched and _exceeds((last_us - request.written_us) / credit.own, slo.tpot_ms):
        return broken + slow or None
    if awaits_answer:
        return broken + slow or None
    return broken + slow


def _first_answer_misses(request: RequestState, limit_ms: float, last_us: int, finished: bool) -> list[str]:
    answer_us = last_us if request.answer_us is None else request.answer_us
    if answer_us == request.first_us:
        answer_us -= request.first_doubt_us
    if _exceeds(answer_us - request.began_us, limit_ms):
        return ["first_answer"]
    return [NO_ANSWER] if finished and request.answer_us is None else []


def _exceeds(value_us: float, limit_ms: float | None) -> bool:
    return limit_ms is not None and value_us > limit_ms * 1000


def _least_tpot_us(request: RequestState, credit: Credit, silence_us: int) -> float:
    if not credit.matched:
        return request.span_us / credit.own
    measured_us = tpot_us(request, credit) or 0
    if not silence_us:
        return measured_us
    return max(measured_us, tpot_with_silence_us(request, credit, request.last_us + silence_us))


def _breaks_itl(request: RequestState, limit_ms: float, silence_us: int, hanging: bool) -> bool:
    """By the p95 of its gaps. A hang breaks the limit although it is one gap, since no more may ever follow."""
    silent_too_long = _exceeds(silence_us, limit_ms)
    if silent_too_long and hanging:
        return True
    if not silent_too_long and not _exceeds(request.longest_gap_us, limit_ms):
        return False
    gaps_us = [gap for gap in request.gaps_us() if gap >= 0]
    if silent_too_long:
        gaps_us.append(silence_us)
    return _exceeds(_p95(sorted(gaps_us)), limit_ms)


def _p95(ascending: list[int]) -> float:
    """As numpy interpolates it, without the cost of an array for each request."""
    rank, part = divmod(0.95 * (len(ascending) - 1), 1)
    below = ascending[int(rank)]
    above = ascending[min(int(rank) + 1, len(ascending) - 1)]
    return below * (1 - part) + above * part
