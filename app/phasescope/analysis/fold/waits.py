"""Holds one request against what it would have taken on the idle server."""

from phasescope.analysis.fold.counters import Counters
from phasescope.analysis.fold.prefill import REACH, IdleCurve
from phasescope.analysis.fold.request import RequestState
from phasescope.profile.model import Slo

_IDLE_NOISE = 1.1  # an idle timing is a single sample


def count_wait(tally: Counters, flight: RequestState, now_us: int, curve: IdleCurve | None, slots: int | None) -> None:
    """Splits the wait for the first token into the idle server's floor, its prefill, and the rest."""
    if flight.sent_us is None or flight.ttft_blurred:
        return
    counts, due = tally.counts, flight.due
    usage = flight.usage
    wait_us = (now_us if flight.first_us is None else flight.first_us) - flight.sent_us
    alone = flight.first_us is not None and flight.behind_us == 0
    counts["waits"] += 1
    counts["waits_among_others"] += flight.others_in_flight > 0
    counts["wait_us"] += wait_us
    counts["held_us"] += flight.sent_us - flight.began_us
    counts["wait_alone_us"] += wait_us * alone
    if usage.prefill_ms is not None:
        counts["timed_wait_us"] += wait_us
        counts["timed_prefill_us"] += min(wait_us, round(usage.prefill_ms * 1000))
        counts["timed_queue_us"] += min(wait_us, round((usage.queue_ms or 0) * 1000))
    if curve is None:
        return
    counts["waits_after_disproof"] += curve.disproved
    length, known = usage.input_tokens or due.input_tokens, usage.cached_tokens is not None
    cached = min(length, (usage.cached_tokens or 0) if known else due.shared_tokens)
    above_us = max(0, wait_us - curve.floor_us)
    factor = flight.prefill_factor if cached >= due.shared_tokens / 2 else 1
    prefill_us = min(above_us, round(factor * curve.cost_us(length, cached)))
    idle_start_us = wait_us - above_us + prefill_us
    if usage.prefill_ms is not None and alone and not flight.others_in_flight:  # so the time is all its own
        prefill_us = min(above_us, max(prefill_us, curve.net_us(usage.prefill_ms)))
    rest_us = above_us - prefill_us
    counts["floor_us"] += wait_us - above_us
    counts["prefill_us"] += prefill_us
    if length - cached > REACH * curve.longest_tokens:
        counts["unreached_us"] += rest_us
    elif cached and not known:  # the server does not say whether its cache held the shared part
        uncached_us = curve.cost_us(length)
        counts["maybe_prefill_us"] += max(0, min(above_us, uncached_us) - prefill_us)
        counts["shared_tokens"] += cached
        counts["like_a_hit"] += flight.first_us is not None and curve.shows_a_hit(wait_us, length, cached)
        counts["like_a_miss"] += alone and 0.8 * uncached_us < above_us < 1.3 * uncached_us + curve.step_us
    if known:
        counts["told_shared"] += due.shared_tokens
        counts["told_hit"] += min(cached, due.shared_tokens)
    counts["prompt_tokens"] += length
    counts["behind_us"] += min(rest_us, flight.behind_us)
    if slots is not None and flight.others_in_flight >= slots:
        counts["slotless_us"] += rest_us
    if flight.slo:
        _count_idle_misses(tally, flight, flight.slo, curve, idle_start_us)


def _count_idle_misses(tally: Counters, flight: RequestState, slo: Slo, curve: IdleCurve, start_us: int) -> None:
    """Each figure is the better of the idle server's and the request's own, so that neither's noise condemns it."""
    best_us: dict[str, float] = {"ttft": start_us, "e2e": start_us}
    if curve.gap_us and flight.first_us is not None and (gaps := flight.events - 1):
        gap_us = min(curve.gap_us, (flight.last_us - flight.first_us) / gaps)
        best_us |= {"tpot": gap_us / curve.tokens_per_event, "itl": gap_us, "stall": gap_us}
        best_us["e2e"] += gaps * gap_us
    for name, limit_ms in slo.limits().items():
        if best_us.get(name, 0) > _IDLE_NOISE * 1000 * limit_ms:
            tally.counts[f"idle_misses_{name}"] += 1
