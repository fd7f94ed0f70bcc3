"""Refuses measurements that cannot carry a model, and says what is missing."""

import math

import numpy as np

from phasescope.errors import InputError
from phasescope.prediction.observed import Observations
from phasescope.wire.vendors import vendor_of

_PROBE = "`phasescope probe URL` measures all that a prediction needs."
_BATCH_SPAN = 1.5  # the batches that were measured must differ by this factor, to show what a stream costs
_FEWEST_PROMPTS = 3
_IN_STEP_SHARE = 0.2  # even a server that overlaps prefill with decode well adds more of its time to a step


def check_sufficient(observations: Observations) -> None:
    names = " and ".join(observations.sources)
    vendor = vendor_of(observations.identity.host or "")
    if vendor:
        raise InputError(
            f"{names} measured {vendor}'s hosted API. Its speed depends on other customers' load and on its rate "
            "limits, and a model of one server cannot predict either. Measure the load that you need with `run`."
        )
    replicas = observations.config.replicas or 1
    if replicas > 1:
        raise InputError(
            f"{names} measured {replicas} replicas together, so the steps of one cannot be seen. "
            f"Probe one replica at its own address, and predict with --set replicas={replicas}."
        )
    levels = observations.levels
    if not levels:
        raise InputError(
            f"There is too little to fit in {names}: no level has a few finished requests, their lengths, and a TPOT "
            f"or a throughput, with few failures. {_PROBE}"
        )
    if not observations.lone_requests and not any(level.timings.ttft_ms for level in levels):
        raise InputError(f"There is no TTFT in {names}, so nothing shows what a prompt costs. {_PROBE}")
    batches = [max(1, level.streams) for level in levels]
    batches += [group.streams for level in levels for group in level.steps]
    if observations.lone_requests and any(level.steps for level in levels):
        batches.append(1)
    if max(batches) < _BATCH_SPAN * min(batches):
        size = f"about {max(batches):.0f} at a time"
        raise InputError(
            f"There is too little to fit in {names}: requests ran {size} throughout, so nothing shows what one more "
            f"stream costs. Add a level with several times as many users, or as few. {_PROBE}"
        )
    if _prefill_runs_elsewhere(observations):
        raise InputError(
            f"In {names}, prompts take time but do not slow the other streams, as with separate prefill workers. "
            "The model is of one engine that does both, so it cannot predict this server. Measure it with `search`."
        )


def _prefill_runs_elsewhere(observations: Observations) -> bool:
    """Steps in which a prompt ended are hardly longer than others, though such prompts take long on the idle server."""
    lone = sorted(observations.lone_requests, key=lambda request: request.prompt_tokens)
    if not lone:
        return False
    tokens = [request.prompt_tokens for request in lone]
    ttfts_ms = [request.ttft_ms for request in lone]
    # Only the last chunk of a longer prompt is in the step in which it ended, and that chunk may be tiny.
    chunks = [observations.config.chunk_tokens, *(level.chunk_tokens for level in observations.levels)]
    chunk_tokens = min(filter(None, chunks), default=math.inf)
    prompts = 0
    expected_ms = 0.0
    added_ms = 0.0
    for level in observations.levels:
        plain = [group for group in level.steps if not group.prompt_tokens]
        if not plain or level.chunk_tokens:
            continue
        for group in level.steps:
            step_ms = min(plain, key=lambda each: abs(each.streams - group.streams)).duration_ms
            prefill_ms = float(np.interp(group.prompt_tokens, tokens, ttfts_ms)) - ttfts_ms[0]
            if prefill_ms > step_ms and group.prompt_tokens < chunk_tokens:
                prompts += group.count
                expected_ms += group.count * prefill_ms
                added_ms += group.count * (group.duration_ms - step_ms)
    return prompts >= _FEWEST_PROMPTS and added_ms < _IN_STEP_SHARE * expected_ms
