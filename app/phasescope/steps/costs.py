"""How long a step takes, by its streams, their context and its prompt tokens."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from phasescope.steps.detection import Flags, Floats

# A step this many times the usual one for its batch holds something else. Steps on a shared CPU vary by a fifth.
LONG_STEP = 1.3
# A machine's speed drifts by up to this factor between the preflight and the run, or within a run.
DRIFT = 2

_FIT_ROUNDS = 4
_QUICK_SHARE = 0.05  # with no other clue, this share of steps is taken to hold no prompt
_FEWEST_STEPS = 8
_FEWEST_FOR_COSTS = 30


class StepCosts(Struct, frozen=True):
    """A step's time is the sum of these. A cost is None if the steps did not vary enough to show it."""

    step_ms: float
    stream_ms: float | None  # for each stream in the batch
    context_token_ms: float | None  # for each token of those streams' context
    prompt_step_ms: float | None  # once, if it holds any prompt
    prompt_token_ms: float | None
    explained_share: float  # of the variance in the steps' times


def fit_costs(duration_us: Floats, batch: Floats, context_tokens: Floats, prompt_tokens: Floats) -> StepCosts | None:
    if len(duration_us) < _FEWEST_FOR_COSTS or not duration_us.var():
        return None
    columns = [batch, context_tokens, (prompt_tokens > 0).astype(float), prompt_tokens]
    # Weighted by the inverse of time, since noise grows with it and the long steps would decide everything.
    costs_us = nonnegative_fit(columns, duration_us, 1 / duration_us)
    residual_us = duration_us - predicted(costs_us, columns)
    step_ms, *others_ms = (float(f"{cost_us / 1000:.4g}") for cost_us in costs_us)
    stream_ms, context_token_ms, prompt_step_ms, prompt_token_ms = (cost_ms or None for cost_ms in others_ms)
    explained = round(max(0, 1 - float((residual_us**2).mean() / duration_us.var())), 3)
    return StepCosts(step_ms, stream_ms, context_token_ms, prompt_step_ms, prompt_token_ms, explained)


def decode_times_us(duration_us: Floats, columns: Sequence[Floats], maybe_plain: Flags, surely_plain: Flags) -> Floats:
    """What each step would take with no prompt in it. A plain step is one that has none.

    Chunks of prompts may fill most steps, so a fit through all of them would be far too high. It starts from the steps
    that are surely plain, or else from the quickest, and takes in the others as far as they agree with it.
    """
    if not maybe_plain.any():
        return duration_us
    if surely_plain.sum() >= _FEWEST_STEPS:
        usual_us = np.median(duration_us[surely_plain])
    else:
        usual_us = np.quantile(duration_us[maybe_plain], _QUICK_SHARE)
    fitted_us = np.full(len(duration_us), usual_us)
    for _ in range(_FIT_ROUNDS):
        plain = maybe_plain & (duration_us <= LONG_STEP * fitted_us)
        plain |= surely_plain & (duration_us <= DRIFT * fitted_us)
        if plain.sum() < _FEWEST_STEPS:
            break
        costs_us = nonnegative_fit([column[plain] for column in columns], duration_us[plain])
        fitted_us = np.maximum(predicted(costs_us, columns), duration_us[plain].min())
    return fitted_us


def nonnegative_fit(columns: Sequence[Floats], values: Floats, weights: Floats | None = None) -> Floats:
    """Least squares for a constant and a cost for each column. A column that hardly varies gets none."""
    design = np.array([np.ones(len(values)), *columns])
    used = design.std(axis=1) > 0.05 * design.mean(axis=1)
    used[0] = True
    weighted = design if weights is None else design * weights
    products = weighted @ design.T
    targets = weighted @ values
    costs = np.zeros(len(design))
    while used.any():
        scale = np.sqrt(products.diagonal()[used])
        scaled = np.linalg.lstsq(products[np.ix_(used, used)] / np.outer(scale, scale), targets[used] / scale)[0]
        if scaled.min() >= 0:
            costs[used] = scaled / scale
            break
        used[np.flatnonzero(used)[scaled.argmin()]] = False
    return costs


def predicted(costs: Floats, columns: Sequence[Floats]) -> Floats:
    values: Floats = costs[0] + costs[1:] @ np.array(columns)
    return values


def robust_line(x: Floats, y: Floats) -> tuple[float, float]:
    """The intercept and slope with about the least absolute error, so that a few pauses do not move it."""
    costs = nonnegative_fit([x], y)
    for _ in range(_FIT_ROUNDS):
        error = np.abs(y - predicted(costs, [x]))
        costs = nonnegative_fit([x], y, 1 / np.maximum(error, 0.02 * np.abs(y).mean() + 1))
    return float(costs[0]), float(costs[1])
