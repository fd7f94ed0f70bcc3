"""Gives requests that nothing names a replica, by the times of their tokens."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from phasescope.analysis.fold.request import ROW, RequestState
from phasescope.steps.detection import CLUMP_US, Integers
from phasescope.steps.engines import Engines, Sighting, engines_of, numbered
from phasescope.steps.grouping import groups_of

_TRIED_STREAMS = 400  # as many show whether there are several engines, and a busy single server pays for no more
_SEVERAL_TOKENS_A_TICK = 1.1
_TITLE = "replica "


def placed(
    requests: Sequence[RequestState], from_us: int, tokens_per_event: float, proven: bool, seen: dict[int, Sighting]
) -> dict[RequestState, str]:
    """Empty unless there are several engines. If that is not yet `proven`, these requests must prove it."""
    streaming = sorted(
        (each for each in requests if each.events > 1), key=lambda each: (each.first_us, each.due.request)
    )
    if not proven:
        engines = _engines(streaming[:_TRIED_STREAMS], requests, from_us, tokens_per_event)
        if not (engines and engines.proven):
            return {}
    if proven or len(streaming) > _TRIED_STREAMS:
        engines = _engines(streaming, requests, from_us, tokens_per_event)
    if engines is None:
        return {}
    known = {index: int(each.replica.removeprefix(_TITLE)) - 1 for index, each in enumerate(streaming) if each.replica}
    return {streaming[index]: f"{_TITLE}{number + 1}" for index, number in numbered(engines, known, seen).items()}


def rows_around(request: RequestState, from_us: int) -> tuple[int, bytearray]:
    """Its rows after a moment, led by the last one before it; and how many earlier ones are left out."""
    skipped = max(0, bisect_right(request.times_us(), from_us) - 1)
    return skipped, request.rows[skipped * ROW.itemsize :]


def _engines(
    streaming: Sequence[RequestState], requests: Sequence[RequestState], from_us: int, tokens_per_event: float
) -> Engines | None:
    times_us = [np.frombuffer(rows_around(each, from_us)[1], ROW)["at_us"] for each in streaming]
    ticks_us = [_ticks_us(each) for each in times_us]
    groups = groups_of(ticks_us)
    if not groups:
        return None
    tokens = tokens_per_event * sum(len(each) - 1 for each in times_us)
    firsts_us = np.sort([each.first_us for each in requests if each.first_us is not None])
    return engines_of(groups, firsts_us, one_token_a_tick=tokens < _SEVERAL_TOKENS_A_TICK * sum(map(len, ticks_us)))


def _ticks_us(times_us: Integers) -> Integers:
    """Without the first, which is before the window or else a first token. Some engines make those in steps apart."""
    later_us = times_us[1:]
    return later_us[later_us - times_us[:-1] >= CLUMP_US]
