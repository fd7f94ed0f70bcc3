"""The requests of the last seconds, one row each."""

from collections import Counter

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.stalls import find_stalls
from phasescope.analysis.live.snapshot import STREAMS_WINDOW_S, StreamRow
from phasescope.events import LONG_PROMPT_USER


def stream_rows(fold: Fold, wanted: int, class_index: int | None, pace_us: float | None) -> list[StreamRow]:
    if not wanted:
        return []
    from_us = fold.now_us - STREAMS_WINDOW_S * SECOND_US
    ended = [request for request in fold.ended if request.ended and request.ended.at_us > from_us]
    flying, ended = (
        [request for request in requests if class_index in (None, request.due.class_index)]
        for requests in (fold.in_flight.values(), ended)
    )
    chosen = flying[:wanted]
    chosen += ended[max(0, len(ended) - (wanted - len(chosen))) :]
    long_prompts = [request for request in flying + ended if request.due.user == LONG_PROMPT_USER]
    chosen += [request for request in long_prompts[-3:] if request not in chosen]
    chosen.sort(key=lambda request: request.due.at_us)
    stalls = [
        [stall for stall in find_stalls(request, fold.prefills, pace_us) if stall.to_us > from_us] for request in chosen
    ]
    froze = Counter(culprit for found in stalls for culprit in {stall.culprit for stall in found})
    return [
        _row(
            fold,
            request,
            [(stall.from_us / SECOND_US, stall.to_us / SECOND_US) for stall in found],
            froze[request.due.request],
        )
        for request, found in zip(chosen, stalls, strict=True)
    ]


def _row(fold: Fold, request: RequestState, stalls: list[tuple[float, float]], froze: int) -> StreamRow:
    due, first_us, ended, curve = request.due, request.first_us, request.ended, fold.curve
    prefill_us = None
    if curve and first_us is not None:
        prefill_us = min(first_us - due.at_us, curve.cost_us(due.input_tokens, due.shared_tokens) + curve.step_us)
    return StreamRow(
        request=due.request,
        user=due.user,
        class_name=fold.info.profile.classes[due.class_index].name,
        input_tokens=request.input_tokens,
        due_s=due.at_us / SECOND_US,
        first_s=None if first_us is None else first_us / SECOND_US,
        last_s=None if first_us is None else request.last_us / SECOND_US,
        ended_s=ended.at_us / SECOND_US if ended else None,
        outcome=ended.outcome if ended else None,
        prefill_s=None if prefill_us is None else prefill_us / SECOND_US,
        stalls=stalls,
        froze=froze,
    )
