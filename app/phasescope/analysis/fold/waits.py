"""Holds one request against what it would have taken on the idle server."""

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.prefill import REACH, IdleCurve
from phasescope.analysis.fold.request import RequestState
from phasescope.profile.model import Slo

_IDLE_NOISE = 1.1  # an idle timing is a single sample


def count_wait(
    counters: Counters, request: RequestState, now_us: int, curve: IdleCurve | None, slots: int | None
) -> None:
    """Splits the wait for the first token into the idle server's floor, its prefill, and the rest."""
    if request.sent_us is None or request.ttft_blurred:
        return
    counts, due = counters, request.due
    usage = request.usage
    wait_us = (now_us if request.first_us is None else request.first_us) - request.sent_us
    alone = request.first_us is not None and request.behind_us == 0
    counts.waits.waits += 1
    counts.waits.waits_among_others += request.others_in_flight > 0
    counts.waits.wait_us += wait_us
    counts.waits.held_us += request.sent_us - request.began_us
    counts.waits.wait_alone_us += wait_us * alone
    if usage.prefill_ms is not None:
        counts.waits.timed_wait_us += wait_us
        counts.waits.timed_prefill_us += min(wait_us, round(usage.prefill_ms * 1000))
        counts.waits.timed_queue_us += min(wait_us, round((usage.queue_ms or 0) * 1000))
    if curve is None:
        return
    counts.waits.waits_after_disproof += curve.disproved
    length, known = usage.input_tokens or due.input_tokens, usage.cached_tokens is not None
    cached = min(length, (usage.cached_tokens or 0) if known else due.shared_tokens)
    above_us = max(0, wait_us - curve.floor_us)
    factor = request.prefill_factor if cached >= due.shared_tokens / 2 else 1
    prefill_us = min(above_us, round(factor * curve.cost_us(length, cached)))
    idle_start_us = wait_us - above_us + prefill_us
    if usage.prefill_ms is not None and alone and not request.others_in_flight:  # so the time is all its own
        prefill_us = min(above_us, max(prefill_us, curve.net_us(usage.prefill_ms)))
    rest_us = above_us - prefill_us
    counts.waits.floor_us += wait_us - above_us
    counts.waits.prefill_us += prefill_us
    if length - cached > REACH * curve.longest_tokens:
        counts.waits.unreached_us += rest_us
    elif cached and not known:  # the server does not say whether its cache held the shared part
        uncached_us = curve.cost_us(length)
        counts.waits.maybe_prefill_us += max(0, min(above_us, uncached_us) - prefill_us)
        counts.waits.shared_tokens += cached
        counts.waits.like_a_hit += request.first_us is not None and curve.shows_a_hit(wait_us, length, cached)
        counts.waits.like_a_miss += alone and 0.8 * uncached_us < above_us < 1.3 * uncached_us + curve.step_us
    if known:
        counts.waits.told_shared += due.shared_tokens
        counts.waits.told_hit += min(cached, due.shared_tokens)
    counts.waits.prompt_tokens += length
    counts.waits.behind_us += min(rest_us, request.behind_us)
    if slots is not None and request.others_in_flight >= slots:
        counts.waits.slotless_us += rest_us
    if request.slo:
        _count_idle_misses(counters, request, request.slo, curve, idle_start_us)


def _count_idle_misses(counters: Counters, request: RequestState, slo: Slo, curve: IdleCurve, start_us: int) -> None:
    """Each figure is the better of the idle server's and the request's own, so that neither's noise condemns it."""
    best_us: dict[str, float] = {"ttft": start_us, "e2e": start_us}
    if curve.gap_us and request.first_us is not None and (gaps := request.events - 1):
        gap_us = min(curve.gap_us, (request.last_us - request.first_us) / gaps)
        best_us |= {"tpot": gap_us / curve.tokens_per_event, "itl": gap_us, "stall": gap_us}
        best_us["e2e"] += gaps * gap_us
    for name, limit_ms in slo.limits().items():
        if best_us.get(name, 0) > _IDLE_NOISE * 1000 * limit_ms:
            counters.waits.idle_misses[name] += 1
