"""The requests of the last seconds, one row each."""

from collections.abc import Iterable

from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.live.snapshot import STREAMS_WINDOW_S, StreamRow
from phasescope.events import LONG_PROMPT_USER
from phasescope.steps.detection import stall_threshold_us

_LONG_PROMPTS_KEPT = 3
# Streams resume with the first token of the prompt that stalled them, or a step later where prompts run alone.
_RESUME_GAPS = 1.5

Stalls = list[tuple[float, float]]


def stream_rows(fold: Fold, wanted: int, class_index: int | None, usual_gap_ms: float | None) -> list[StreamRow]:
    if not wanted:
        return []
    from_us = fold.now_us - STREAMS_WINDOW_S * SECOND_US
    requests = _chosen_requests(fold, wanted, class_index, from_us)
    if not usual_gap_ms:
        return [_row(fold, request, [], 0) for request in requests]
    usual_gap_us = usual_gap_ms * US_PER_MS
    threshold_us = float(stall_threshold_us(usual_gap_us))
    stalls = [_stalls(request, threshold_us, from_us) for request in requests]
    return [
        _row(fold, request, own, _streams_frozen_by(request, stalls, _RESUME_GAPS * usual_gap_us))
        for request, own in zip(requests, stalls, strict=True)
    ]


def _stalls(request: RequestState, threshold_us: float, from_us: int) -> Stalls:
    """Long gaps in a row are one stall, as when a prompt is computed in chunks."""
    stalls: Stalls = []
    if request.longest_gap_us <= threshold_us:
        return stalls
    for at_us, gap_us in zip(request.times_us().tolist(), request.gaps_us().tolist(), strict=True):
        if gap_us > threshold_us and at_us > from_us:
            began_s = (at_us - gap_us) / SECOND_US
            if stalls and stalls[-1][1] == began_s:
                began_s = stalls.pop()[0]
            stalls.append((began_s, at_us / SECOND_US))
    return stalls


def _streams_frozen_by(request: RequestState, stalls: list[Stalls], reach_us: float) -> int:
    """How many streams had a stall that began while this request waited, and ended with its first token."""
    if request.first_us is None:
        return 0
    sent_s = request.written_us / SECOND_US
    first_s = request.first_us / SECOND_US
    reach_s = reach_us / SECOND_US
    return sum(
        any(abs(to_s - first_s) <= reach_s and sent_s <= from_s + reach_s for from_s, to_s in own) for own in stalls
    )


def _chosen_requests(fold: Fold, wanted: int, class_index: int | None, from_us: int) -> list[RequestState]:
    """Those in flight first, then the latest that ended, and always the latest long prompts. Oldest first."""

    def of_class(requests: Iterable[RequestState]) -> list[RequestState]:
        return [request for request in requests if class_index in (None, request.due.class_index)]

    in_flight = of_class(fold.in_flight.values())
    ended = of_class(request for request in fold.ended if request.ended and request.ended.at_us > from_us)
    chosen = in_flight[:wanted]
    room = wanted - len(chosen)
    chosen += ended[max(0, len(ended) - room) :]
    long_prompts = [request for request in in_flight + ended if request.due.user == LONG_PROMPT_USER]
    chosen += [request for request in long_prompts[-_LONG_PROMPTS_KEPT:] if request not in chosen]
    return sorted(chosen, key=lambda request: request.due.at_us)


def _seconds(time_us: float | None) -> float | None:
    return None if time_us is None else time_us / SECOND_US


def _row(fold: Fold, request: RequestState, stalls: Stalls, froze: int) -> StreamRow:
    due = request.due
    first_us = request.first_us
    ended = request.ended
    curve = fold.curve
    reusable = min(due.shared_tokens, request.input_tokens) if fold.steps.config.caches_prefixes else 0
    cached = request.usage.cached_tokens
    prefill_us = None
    if curve and first_us is not None:
        cost_us = curve.cost_us(request.input_tokens, reusable if cached is None else cached)
        prefill_us = min(first_us - due.at_us, cost_us + curve.first_step_us)
    return StreamRow(
        request=due.request,
        user=due.user,
        class_name=fold.info.profile.classes[due.class_index].name,
        input_tokens=request.input_tokens,
        cached_tokens=cached,
        reusable_tokens=reusable,
        due_s=due.at_us / SECOND_US,
        first_s=_seconds(first_us),
        last_s=None if first_us is None else request.last_us / SECOND_US,
        ended_s=ended.at_us / SECOND_US if ended else None,
        outcome=ended.outcome if ended else None,
        prefill_s=_seconds(prefill_us),
        stalls=stalls,
        froze=froze,
    )
