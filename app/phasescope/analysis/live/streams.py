"""The requests of the last seconds, one row each."""

from collections import Counter
from collections.abc import Iterable

from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.stalls import find_stalls
from phasescope.analysis.live.snapshot import STREAMS_WINDOW_S, StreamRow
from phasescope.events import LONG_PROMPT_USER

_LONG_PROMPTS_KEPT = 3


def stream_rows(fold: Fold, wanted: int, class_index: int | None, usual_gap_ms: float | None) -> list[StreamRow]:
    if not wanted:
        return []
    from_us = fold.now_us - STREAMS_WINDOW_S * SECOND_US
    usual_gap_us = usual_gap_ms and usual_gap_ms * US_PER_MS
    requests = _chosen_requests(fold, wanted, class_index, from_us)
    stalls_s = []
    frozen_by: Counter[int | None] = Counter()
    for request in requests:
        stalls = [stall for stall in find_stalls(request, fold.prefills, usual_gap_us) if stall.to_us > from_us]
        stalls_s.append([(stall.from_us / SECOND_US, stall.to_us / SECOND_US) for stall in stalls])
        frozen_by.update({stall.culprit for stall in stalls})
    return [
        _row(fold, request, own_stalls_s, frozen_by[request.due.request])
        for request, own_stalls_s in zip(requests, stalls_s, strict=True)
    ]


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


def _row(fold: Fold, request: RequestState, stalls: list[tuple[float, float]], froze: int) -> StreamRow:
    due = request.due
    first_us = request.first_us
    ended = request.ended
    curve = fold.curve
    prefill_us = None
    if curve and first_us is not None:
        prefill_us = min(first_us - due.at_us, curve.cost_us(due.input_tokens, due.shared_tokens) + curve.step_us)
    return StreamRow(
        request=due.request,
        user=due.user,
        class_name=fold.info.profile.classes[due.class_index].name,
        input_tokens=request.input_tokens,
        due_s=due.at_us / SECOND_US,
        first_s=_seconds(first_us),
        last_s=None if first_us is None else request.last_us / SECOND_US,
        ended_s=ended.at_us / SECOND_US if ended else None,
        outcome=ended.outcome if ended else None,
        prefill_s=_seconds(prefill_us),
        stalls=stalls,
        froze=froze,
    )
