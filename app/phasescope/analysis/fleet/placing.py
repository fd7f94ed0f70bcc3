"""Gives requests that nothing names a replica, by the times of their tokens."""

from itertools import pairwise

import numpy as np

from phasescope.analysis.fold.request import Requests, Streams
from phasescope.steps.detection import CLUMP_US, Integers
from phasescope.steps.engines import Engines, Sighting, engines_of, numbered
from phasescope.steps.grouping import groups_of

_TRIED_STREAMS = 400  # as many show whether there are several engines, and a busy single server pays for no more
_SEVERAL_TOKENS_A_TICK = 1.1
_TITLE = "replica "


def placed(
    requests: Requests, from_us: int, tokens_per_event: float, proven: bool, seen: dict[int, Sighting]
) -> dict[int, str]:
    """By request number. Empty unless there are several engines. If that is not yet `proven`, these must prove it."""
    order = np.lexsort((requests.number, requests.first_us))
    streaming = order[requests.events[order] > 1]
    if not proven:
        engines = _engines(streaming[:_TRIED_STREAMS], requests, from_us, tokens_per_event)
        if not (engines and engines.proven):
            return {}
    if proven or len(streaming) > _TRIED_STREAMS:
        engines = _engines(streaming, requests, from_us, tokens_per_event)
    if engines is None:
        return {}
    names = requests.replica[streaming]
    known = {index: int(name.removeprefix(_TITLE)) - 1 for index, name in enumerate(names) if name}
    numbers = requests.number[streaming].tolist()
    return {numbers[index]: f"{_TITLE}{engine + 1}" for index, engine in numbered(engines, known, seen).items()}


def _engines(streaming: Integers, requests: Requests, from_us: int, tokens_per_event: float) -> Engines | None:
    streams = Streams(requests, streaming, from_us)
    ticks_us = _ticks_us(streams)
    groups = groups_of(ticks_us)
    if not groups:
        return None
    tokens = tokens_per_event * (len(streams.at_us) - len(streaming))
    firsts_us = np.sort(requests.first_us[requests.answered])
    return engines_of(groups, firsts_us, one_token_a_tick=tokens < _SEVERAL_TOKENS_A_TICK * sum(map(len, ticks_us)))


def _ticks_us(streams: Streams) -> list[Integers]:
    """Without the first, which is before the window or else a first token. Some engines make those in steps apart."""
    is_tick = np.diff(streams.at_us, prepend=0) >= CLUMP_US
    is_tick[streams.starts] = False
    ticks = is_tick.nonzero()[0]
    ticks_us = streams.at_us[ticks]
    return [ticks_us[start:end] for start, end in pairwise([*ticks.searchsorted(streams.starts).tolist(), len(ticks)])]
