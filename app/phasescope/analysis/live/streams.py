"""The requests of the last seconds, one row each."""

from collections import Counter

from phasescope.analysis.fold.accounting import input_tokens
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
    ended = [flight for flight in fold.ended if flight.ended and flight.ended.at_us > from_us]
    flying, ended = (
        [flight for flight in flights if class_index in (None, flight.due.class_index)]
        for flights in (fold.flights.values(), ended)
    )
    chosen = flying[:wanted]
    chosen += ended[max(0, len(ended) - (wanted - len(chosen))) :]
    long_prompts = [flight for flight in flying + ended if flight.due.user == LONG_PROMPT_USER]
    chosen += [flight for flight in long_prompts[-3:] if flight not in chosen]
    chosen.sort(key=lambda flight: flight.due.at_us)
    stalls = [
        [stall for stall in find_stalls(flight, fold.prefills, pace_us) if stall.to_us > from_us] for flight in chosen
    ]
    froze = Counter(culprit for found in stalls for culprit in {stall.culprit for stall in found})
    return [
        _row(
            fold,
            flight,
            [(stall.from_us / SECOND_US, stall.to_us / SECOND_US) for stall in found],
            froze[flight.due.request],
        )
        for flight, found in zip(chosen, stalls, strict=True)
    ]


def _row(fold: Fold, flight: RequestState, stalls: list[tuple[float, float]], froze: int) -> StreamRow:
    due, first_us, ended, curve = flight.due, flight.first_us, flight.ended, fold.curve
    prefill_us = None
    if curve and first_us is not None:
        prefill_us = min(first_us - due.at_us, curve.cost_us(due.input_tokens, due.shared_tokens) + curve.step_us)
    return StreamRow(
        request=due.request,
        user=due.user,
        class_name=fold.info.profile.classes[due.class_index].name,
        input_tokens=input_tokens(flight),
        due_s=due.at_us / SECOND_US,
        first_s=None if first_us is None else first_us / SECOND_US,
        last_s=None if first_us is None else flight.last_us / SECOND_US,
        ended_s=ended.at_us / SECOND_US if ended else None,
        outcome=ended.outcome if ended else None,
        prefill_s=None if prefill_us is None else prefill_us / SECOND_US,
        stalls=stalls,
        froze=froze,
    )
