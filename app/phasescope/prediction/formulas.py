"""The figures of whole levels as timings for the fit, with what they would be at any step cost, in closed form.

The formulas are only near what the scheduler gives, but they are smooth and a thousand times quicker. So the fit moves
along them, and corrects them by the scheduler. They take the batch from the level's own rate and gap, by Little's law,
so they hold under any batch limit and have no pole at saturation. They know nothing of waves, or of a full batch.
"""

from collections.abc import Sequence

import numpy as np

from phasescope.prediction.observed import STRATA, Layout, MeasuredLevel, Observations
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.cost import StepCost
from phasescope.steps.detection import Floats
from phasescope.steps.fit import CostFit, Formula, Timed
from phasescope.steps.timings import timed_lone, timed_steps

# The columns of every table of figures here, as fields of Timings.
FIGURES = ("gap_ms", "tpot_p50_ms", "ttft_mean_ms", "ttft_p50_ms", "ttft_p95_ms")
GAP, TPOT_P50, TTFT_MEAN, TTFT_P50, TTFT_P95 = range(len(FIGURES))

# How far a good model is from each figure in a long level, and how much one request varies about it.
# A mean or a tail of TTFT is easily moved by a few slow requests.
_MODEL_ERRORS = np.array([0.015, 0.015, 0.2, 0.05, 0.25])
_REQUEST_SPREADS = np.array([0.1, 0.15, 0.6, 0.6, 1.2])
_USUAL_REQUESTS = 200  # where a source does not say
_MOST_LEVERAGE = 3
_LARGEST_CORRECTION = 2  # beyond this, the scheduler ran into a queue that the formulas do not know
_P95_STRATUM = int(0.95 * STRATA)
_EVEN_CROWDING = 0.1  # evenly spaced prompts meet one another this much less often than random ones


def cost_fit(
    observations: Observations, config: SchedulerConfig, corrections: Floats | float = 1, *, bends: bool = True
) -> CostFit:
    """To the levels, their steps and the lone requests."""
    config = Layout.of(observations.config).put_in(config)
    levels = observations.levels
    groups = [group for level in levels for group in level.steps]
    quickest_ms = min([level.timings.gap_ms for level in levels] + [group.duration_ms for group in groups])
    figures_ms = _figures_ms(levels)
    figures_ms[[observations.queued(level) or level.has_waves for level in levels], TTFT_MEAN:] = np.nan
    stated = ~np.isnan(figures_ms)
    errors = np.array([_errors(level, quickest_ms) for level in levels])
    formula = level_formula(levels, config)
    of_levels = Timed(lambda cost: (formula(cost) * corrections)[..., stated], figures_ms[stated], errors[stated])
    timings = [of_levels, timed_steps(groups, config), timed_lone(observations.lone_requests, config)]
    return CostFit(timings, quickest_ms, bends=bends)


def corrections_from(reruns: Sequence[MeasuredLevel], cost: StepCost, config: SchedulerConfig) -> Floats:
    """What the scheduler gave at that cost, over what the formulas give."""
    ratios = _figures_ms(reruns) / 1000 / level_formula(reruns, config)(cost)
    corrections: Floats = np.clip(ratios, 1 / _LARGEST_CORRECTION, _LARGEST_CORRECTION)
    return corrections


def _figures_ms(levels: Sequence[MeasuredLevel]) -> Floats:
    """NaN where a source lacks the figure."""
    return np.array([[getattr(level.timings, name) or np.nan for name in FIGURES] for level in levels])


def _errors(level: MeasuredLevel, quickest_step_ms: float) -> Floats:
    errors = _MODEL_ERRORS.copy()
    if level.load.rate:  # slower steps then make a larger batch, which slows them again and magnifies an error
        errors[:TTFT_MEAN] /= min(_MOST_LEVERAGE, level.timings.gap_ms / quickest_step_ms)
    with_sampling: Floats = np.hypot(errors, _REQUEST_SPREADS / np.sqrt(level.requests or _USUAL_REQUESTS))
    return with_sampling


def level_formula(levels: Sequence[MeasuredLevel], config: SchedulerConfig) -> Formula:
    """It gives a table of figures. Its arrays have a row for each level, and a column for each stratum of prompts."""

    def column(values: list[float]) -> Floats:
        return np.array(values, float)[:, None]

    def mean(values: Floats) -> Floats:
        means: Floats = values.mean(axis=-1, keepdims=True)
        return means

    others = column([_share_of_others(level) for level in levels])
    prompts = np.array([level.lengths.prompts for level in levels], float)
    cached = prompts * column([level.lengths.cached_share for level in levels])
    chunks = np.maximum(1, (prompts - cached) / (config.step_tokens or np.inf) + 0.5)
    context = column([level.lengths.context for level in levels])
    streams = column([level.streams for level in levels])
    other_rate = others * column([level.timings.requests_s for level in levels])
    apart = column([level.layout.prefill_workers > 0 for level in levels])
    prompts_a_step = (1 - apart) * other_rate * column([level.timings.gap_ms / 1000 for level in levels])
    pool_rate = apart * column([_prompts_s_on_a_prefill_worker(level) for level in levels])
    together = np.maximum(1, prompts_a_step)  # prompts in one step share its fixed cost
    crowding = column([_EVEN_CROWDING if _evenly_spaced(level) else 1 for level in levels])
    busy = np.minimum(1, streams) * (others > 0)
    batch = 1 + others * streams

    def figures_s(cost: StepCost) -> Floats:
        chunk_s = (cost.compute_s(prompts) - cost.compute_s(cached)) / chunks
        own_s = chunks * cost.prompt_step_s(chunk_s)
        added_s = chunks * (cost.prompt_step_s(chunk_s * together) - cost.weights_s * config.mixes_chunks) / together
        gap_s = cost.decode_s(batch, batch * context) + prompts_a_step * mean(added_s)

        step_s = cost.decode_s(batch - 1, (batch - 1) * context)
        behind_steps_s = busy * (0.5 + cost.admission_steps) * step_s
        behind_prompts_s = crowding * ((1 - apart) * other_rate + pool_rate) * mean(added_s * own_s)
        with_streams_s = chunks * (step_s - cost.weights_s) * config.mixes_chunks
        handover_s = cost.transfer_s(prompts, config.transfer_tok_s) + gap_s
        ttft_s = cost.front_end_s(prompts) + own_s + (1 - apart) * with_streams_s + apart * handover_s
        ttft_s += behind_steps_s + behind_prompts_s
        median_s = mean(ttft_s[..., STRATA // 2 - 1 : STRATA // 2 + 1])
        return np.concatenate([gap_s, gap_s, mean(ttft_s), median_s, ttft_s[..., [_P95_STRATUM]]], axis=-1)

    return figures_s


def _evenly_spaced(level: MeasuredLevel) -> bool:
    return bool(level.load.rate) and level.load.arrival == "constant"


def _share_of_others(level: MeasuredLevel) -> float:
    """How much of the level's load one request meets beside itself."""
    if _evenly_spaced(level):
        return max(0, 1 - 1 / max(level.streams, 1e-9))
    if level.load.rate:
        return 1
    return 1 - 1 / max(1, _users(level) / level.layout.replicas)


def _users(level: MeasuredLevel) -> float:
    return (level.load.users or 1) * level.load_share


def _prompts_s_on_a_prefill_worker(level: MeasuredLevel) -> float:
    """Beside one request's own."""
    layout = level.layout
    others = 1 if level.load.rate else max(0, 1 - 1 / _users(level))
    return others * level.timings.requests_s * layout.replicas / max(1, layout.prefill_workers)
