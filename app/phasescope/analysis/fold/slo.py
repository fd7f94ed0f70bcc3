"""Whether one request was good."""

from phasescope.analysis.fold.request import CLEAR_OF_DOUBT, RequestState
from phasescope.analysis.fold.tokens import Credit
from phasescope.events import CANCELLED, HUNG_UP, OK
from phasescope.profile.model import Slo

FAILED = "failed"

# The mean or the p95 of fewer gaps than this says little about an answer that was cut short.
_TELLING_EVENTS = 8


def tpot_us(request: RequestState, credit: Credit) -> float | None:
    if request.first_us is None or credit.later < 1:
        return None
    span_us = request.last_us - request.first_us
    blurred = span_us < CLEAR_OF_DOUBT * request.first_doubt_us or span_us < CLEAR_OF_DOUBT * request.last_doubt_us
    return None if blurred else span_us / credit.later


def broken_limits(
    request: RequestState, slo: Slo, credit: Credit | None, outcome: str, now_us: int
) -> list[str] | None:
    """The limits that it broke: none for a good request. None if it cannot be judged."""
    if outcome not in (OK, CANCELLED, HUNG_UP):
        return [FAILED]
    finished, began_us = outcome == OK, request.began_us
    first_us = now_us if request.first_us is None else request.first_us - request.first_doubt_us
    last_us = request.last_us - request.last_doubt_us if finished else now_us
    broken = []
    if slo.ttft_ms is not None and first_us - began_us > slo.ttft_ms * 1000:
        broken.append("ttft")
    if slo.e2e_ms is not None and last_us - began_us > slo.e2e_ms * 1000:
        broken.append("e2e")
    if credit is None:
        return broken or None
    if slo.stall_ms is not None and max(request.longest_gap_us, last_us - request.last_us) > slo.stall_ms * 1000:
        broken.append("stall")
    slow = []
    if slo.tpot_ms is not None and (tpot_us(request, credit) or 0) > slo.tpot_ms * 1000:
        slow.append("tpot")
    if (
        slo.itl_ms is not None
        and request.longest_gap_us > slo.itl_ms * 1000
        and _p95_gap_us(request) > slo.itl_ms * 1000
    ):
        slow.append("itl")
    if slow and not finished and request.events < _TELLING_EVENTS:
        return broken or None
    return broken + slow


def _p95_gap_us(request: RequestState) -> float:
    gaps_us = sorted(gap for gap in request.gaps_us() if gap >= 0)
    below, part = divmod(0.95 * (len(gaps_us) - 1), 1)
    return gaps_us[int(below)] * (1 - part) + gaps_us[min(int(below) + 1, len(gaps_us) - 1)] * part
