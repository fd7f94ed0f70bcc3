"""What only token times show: the steps, the size of a chunk, and single requests on the idle server."""

import math
from collections import defaultdict

import numpy as np

from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.fold.counters import TimeSlice
from phasescope.analysis.fold.fold import Fold
from phasescope.events import OK
from phasescope.prediction.observed import (
    LoneRequest,
    StepGroup,
)
from phasescope.steps.sample import StepSample

_CHUNKED_SHARE = 0.3  # of the steps that hold a prompt, those that do not end one
_BINS_AN_OCTAVE = 2
_FEWEST_STEPS = 20
_MAD_TO_SIGMA = 1.48
_FULL_STEP_QUANTILE = 0.7  # the last chunk of a prompt leaves part of its budget unused


def step_groups(sample: StepSample) -> tuple[StepGroup, ...]:
    table = np.array([sample.batch, sample.context_tokens, sample.prompt_tokens, sample.duration_ms], float).T
    groups = defaultdict(list)
    for row in table[(sample.batch > 0) & (sample.duration_ms > 0)].tolist():
        streams, context_tokens, prompt_tokens, _ = row
        if prompt_tokens:
            groups[0, 0, _size_bin(prompt_tokens)].append(row)
        else:
            groups[_size_bin(streams), _size_bin(context_tokens), 0].append(row)
    return tuple(
        StepGroup(len(rows), *(float(f"{mean:.4g}") for mean in np.mean(rows, axis=0)))
        for _, rows in sorted(groups.items())
    )


def seen_chunk_tokens(sample: StepSample, total: TimeSlice) -> int | None:
    """A step's share of a prompt is only an estimate, and budgets are nearly always powers of two."""
    steps = total.steps
    with_prompt = (sample.prompt_tokens > 0) & (sample.batch > 0)
    if steps.chunk_steps <= _CHUNKED_SHARE * steps.prompt_steps or not with_prompt.any():
        return None
    full_step = np.quantile((sample.prompt_tokens + sample.batch)[with_prompt], _FULL_STEP_QUANTILE)
    return 1 << round(math.log2(full_step))


def step_noise(sample: StepSample) -> float | None:
    plain_ms = sample.duration_ms[(sample.prompt_tokens == 0) & (sample.batch > 0) & (sample.duration_ms > 0)]
    if len(plain_ms) < _FEWEST_STEPS:
        return None
    changes = np.abs(np.diff(np.log(plain_ms)))
    return round(min(1, _MAD_TO_SIGMA * float(np.median(changes)) / math.sqrt(2)), 3)


def lone_requests(fold: Fold) -> tuple[LoneRequest, ...]:
    """From the idle timings, and from the latest requests of a single user."""
    timed = []
    idle = fold.info.idle
    if idle and fold.steps.idle:
        timed += [(idle.floor_tokens, idle.floor_ms), *idle.prefill]
    for request in fold.ended:
        single = request.setting.concurrency == 1 and request.alone and not request.due.shared_tokens
        if single and request.first_us and request.ended and request.ended.outcome == OK and not request.ttft_blurred:
            timed.append((request.input_tokens, (request.first_us - request.written_us) / 1000))
    groups = defaultdict(list)
    for tokens, ttft_ms in timed:
        if ttft_ms > 0:
            groups[_size_bin(tokens)].append((max(1, tokens), ttft_ms))
    medians = (np.median(rows, axis=0) for _, rows in sorted(groups.items()))
    return tuple(LoneRequest(round(tokens), tidy(ttft_ms)) for tokens, ttft_ms in medians)


def _size_bin(amount: float) -> int:
    return round(_BINS_AN_OCTAVE * math.log2(1 + amount))
