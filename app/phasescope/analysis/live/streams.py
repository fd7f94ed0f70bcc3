"""The requests of the last seconds, one row each."""

import numpy as np

from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fold.columns import NONE
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import ROW, Requests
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
    rows = range(len(requests))
    if not usual_gap_ms:
        return [_row(fold, requests, row, [], 0) for row in rows]
    usual_gap_us = usual_gap_ms * US_PER_MS
    threshold_us = float(stall_threshold_us(usual_gap_us))
    stalls = [_stalls(requests, row, threshold_us, from_us) for row in rows]
    waits_us = zip(requests.written_us.tolist(), requests.first_us.tolist(), strict=True)
    froze = [_streams_frozen_by(*wait_us, stalls, _RESUME_GAPS * usual_gap_us) for wait_us in waits_us]
    return [_row(fold, requests, row, stalls[row], froze[row]) for row in rows]


def _stalls(requests: Requests, row: int, threshold_us: float, from_us: int) -> Stalls:
    """Long gaps in a row are one stall, as when a prompt is computed in chunks."""
    stalls: Stalls = []
    if requests.longest_gap_us[row] <= threshold_us:
        return stalls
    outputs = np.frombuffer(bytes(requests.outputs[row]), ROW)
    for at_us, _, gap_us in outputs[(outputs["gap_us"] > threshold_us) & (outputs["at_us"] > from_us)].tolist():
        began_s = (at_us - gap_us) / SECOND_US
        if stalls and stalls[-1][1] == began_s:
            began_s = stalls.pop()[0]
        stalls.append((began_s, at_us / SECOND_US))
    return stalls


def _streams_frozen_by(written_us: int, first_us: int, stalls: list[Stalls], reach_us: float) -> int:
    """How many streams had a stall that began while a request waited, and ended with its first token."""
    if first_us == NONE:
        return 0
    sent_s = written_us / SECOND_US
    first_s = first_us / SECOND_US
    reach_s = reach_us / SECOND_US
    return sum(
        any(abs(to_s - first_s) <= reach_s and sent_s <= from_s + reach_s for from_s, to_s in own) for own in stalls
    )


def _chosen_requests(fold: Fold, wanted: int, class_index: int | None, from_us: int) -> Requests:
    """Those in flight first, then the latest that ended, and always the latest long prompts. Oldest first."""
    requests = fold.requests.unfinished() + fold.requests.latest_ended()
    of_class = class_index is None or requests.class_index == class_index
    in_flight = (of_class & ~requests.has_ended).nonzero()[0].tolist()
    ended = (of_class & requests.has_ended & (requests.ended_us > from_us)).nonzero()[0].tolist()
    chosen = in_flight[:wanted]
    room = wanted - len(chosen)
    chosen += ended[max(0, len(ended) - room) :]
    shown = np.array(in_flight + ended, np.int64)
    long_prompts = shown[requests.user[shown] == LONG_PROMPT_USER].tolist()
    chosen += [row for row in long_prompts[-_LONG_PROMPTS_KEPT:] if row not in chosen]
    return requests[np.array(sorted(chosen, key=requests.due_us.__getitem__), np.int64)]


def _seconds(time_us: float) -> float | None:
    return None if time_us == NONE else float(time_us) / SECOND_US


def _row(fold: Fold, requests: Requests, row: int, stalls: Stalls, froze: int) -> StreamRow:
    due = requests.due[row]
    ended = requests.ended[row]
    first_us = requests.first_us[row]
    input_tokens = int(requests.input_tokens[row])
    curve = fold.curve
    reusable = min(due.shared_tokens, input_tokens) if fold.steps.config.caches_prefixes else 0
    cached = None if requests.cached_tokens[row] == NONE else int(requests.cached_tokens[row])
    prefill_us: float = NONE
    if curve and first_us != NONE:
        cost_us = curve.cost_us(input_tokens, reusable if cached is None else cached)
        prefill_us = min(first_us - due.at_us, cost_us + curve.first_step_us)
    return StreamRow(
        request=due.request,
        user=due.user,
        class_name=fold.info.profile.classes[due.class_index].name,
        input_tokens=input_tokens,
        cached_tokens=cached,
        reusable_tokens=reusable,
        due_s=due.at_us / SECOND_US,
        first_s=_seconds(first_us),
        last_s=_seconds(requests.last_us[row]),
        ended_s=_seconds(requests.ended_us[row]),
        outcome=ended.outcome if ended else None,
        prefill_s=_seconds(prefill_us),
        stalls=stalls,
        froze=froze,
    )
