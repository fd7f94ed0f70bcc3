"""The two kinds of timing that token times give a fit: groups of steps, and single requests on the idle server."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import astuple
from numpy.typing import ArrayLike

from phasescope.profile.model import MAX_TOKENS
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.cost import StepCost
from phasescope.steps.detection import Floats
from phasescope.steps.fit import Timed

# Bounded, since a saved model may have been edited.
Positive = Annotated[float, Meta(ge=1e-9, le=1e12)]
NotNegative = Annotated[float, Meta(ge=0, le=1e12)]
TokenCount = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]

_BINS_AN_OCTAVE = 2
_LONE_ERROR = 0.12
_GROUP_ERROR = 0.1  # the groups of a level drift together, so each counts for little
_STEP_SPREAD = 0.25


class StepGroup(Struct, frozen=True, array_like=True):
    """The means of steps that were alike."""

    count: Annotated[int, Meta(ge=1)]
    streams: NotNegative
    context_tokens: NotNegative
    prompt_tokens: NotNegative
    duration_ms: Positive
    prompt_depth: NotNegative = 0  # as in `StepSample`


class LoneRequest(Struct, frozen=True, array_like=True):
    """The typical TTFT of prompts of one length on the idle server."""

    prompt_tokens: TokenCount
    ttft_ms: Positive


def size_bins(amounts: Floats) -> Floats:
    """Amounts in one bin are alike."""
    bins: Floats = np.rint(_BINS_AN_OCTAVE * np.log2(1 + amounts))
    return bins


def lone_requests(tokens: ArrayLike, ttft_ms: ArrayLike) -> tuple[LoneRequest, ...]:
    """From each request's prompt and TTFT."""
    table = np.column_stack([np.maximum(1, tokens), np.maximum(1e-3, ttft_ms)])
    bins = size_bins(table[:, 0])
    medians = (np.median(table[bins == each], axis=0).tolist() for each in np.unique(bins))
    return tuple(LoneRequest(round(tokens), float(f"{ttft_ms:.6g}")) for tokens, ttft_ms in medians)


def lone_ttft_s(cost: StepCost, config: SchedulerConfig, tokens: Floats) -> Floats:
    ttft_s = cost.front_end_s(tokens) + _prompt_steps_s(cost, tokens, cost.compute_s(tokens), config.step_tokens)
    if config.prefill_pool:  # the first token comes from a decode worker's step
        return ttft_s + cost.transfer_s(tokens, config.transfer_tok_s) + cost.decode_s(np.ones_like(tokens), tokens)
    return ttft_s


def step_s(
    cost: StepCost, config: SchedulerConfig, streams: Floats, context: Floats, tokens: Floats, depth: Floats
) -> Floats:
    """As the streams see it. Where chunks are not mixed in with them, one gap holds all the chunks of a prompt."""
    depth = np.maximum(depth, 1)
    chunk_tokens = None if config.mixes_chunks else config.step_tokens
    prompts_s = _prompt_steps_s(cost, tokens, cost.compute_s(depth) * (tokens / depth), chunk_tokens)
    shared_s = cost.weights_s * config.mixes_chunks  # prompts and streams in one step read the weights once
    return cost.decode_s(streams, context) + (prompts_s - shared_s) * (tokens > 0)


def _prompt_steps_s(cost: StepCost, tokens: Floats, compute_s: Floats, chunk_tokens: int | None) -> Floats:
    chunks = np.maximum(1, np.ceil(tokens / (chunk_tokens or np.inf)))
    return chunks * cost.prompt_step_s(compute_s / chunks)


def timed_lone(requests: Sequence[LoneRequest], config: SchedulerConfig) -> Timed:
    tokens, ttft_ms = np.array([astuple(request) for request in requests], float).reshape(-1, 2).T
    return Timed(lambda cost: lone_ttft_s(cost, config, tokens), ttft_ms, np.full(len(tokens), _LONE_ERROR))


def timed_steps(groups: Sequence[StepGroup], config: SchedulerConfig) -> Timed:
    table: Floats = np.array([astuple(group) for group in groups], float).reshape(-1, 6)
    counts, streams, context, tokens, duration_ms, depth = table.T
    depth = depth + tokens * (depth == 0)  # an older saved model does not say
    errors = np.hypot(_GROUP_ERROR, _STEP_SPREAD / np.sqrt(counts))
    return Timed(lambda cost: step_s(cost, config, streams, context, tokens, depth), duration_ms, errors)
