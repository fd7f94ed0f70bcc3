"""What each prompt's own prefill took, and how that work lay in the steps.

The idle timings give the shape of the cost. The steps correct it: they show whether a shared prefix came from the
cache, and whether the machine has become faster or slower since the preflight. With no idle timings, the cost is fitted
to the run itself.
"""

from dataclasses import dataclass

import numpy as np

from phasescope.servers.config import SchedulerConfig
from phasescope.steps.detection import Floats
from phasescope.steps.fit import CostFit
from phasescope.steps.idle import IdleCurve, idle_timings
from phasescope.steps.timeline import (
    DRIFT,
    LONG_STEP,
    Episodes,
    StepTimeline,
    episodes_of,
    less_hidden_prefill_us,
    no_episodes,
)
from phasescope.steps.timings import StepGroup, lone_requests, timed_lone, timed_steps
from phasescope.steps.window import NOT_TOLD, Prompts, Window

FEWEST_PROMPTS = 3  # fewer prove nothing about the server
_JITTER_US = 5000
# Steps that grow by less than this share of their prompts' cost do not hold them: other workers or replicas do.
IN_STEP_SHARE = 0.4
# If this share of shared prompts start too soon to have been computed whole, the server caches them. Others may queue.
_QUICK_SHARE = 0.2


@dataclass(frozen=True)
class Prefill:
    curve: IdleCurve | None  # None if nothing shows what a prompt costs
    episodes: Episodes
    plain_us: Floats  # by step, as in `StepTimeline`, but less any prefill that is hidden in every step
    # By prompt.
    computed_tokens: Floats  # those that did not come from the cache
    cost_us: Floats  # beyond the floor
    missed_us: Floats  # the part of that cost that went on shared tokens which are known not to have been cached

    @property
    def path_us(self) -> float:
        return self.curve.path_us if self.curve else 0


def idle_was_busy(idle: IdleCurve, prompts: Prompts) -> bool:
    """Load only ever adds time, so requests that beat the idle timings by far show that the server was not idle."""
    idle_us = idle.floor_us + idle.costs_us(np.minimum(prompts.tokens, idle.reach_tokens), prompts.likely_cached_tokens)
    beaten = prompts.timed & (DRIFT * prompts.wait_us + _JITTER_US < idle_us)
    return bool(beaten.sum() >= max(FEWEST_PROMPTS, 0.1 * prompts.timed.sum()))


def prefill_of(window: Window, timeline: StepTimeline) -> Prefill:
    prompts = window.prompts
    plain_us = timeline.plain_us
    episodes = no_episodes(len(plain_us)) if window.decodes_only else episodes_of(timeline, plain_us)
    hit_share = _told_hit_share(window)
    curve = window.idle
    if curve and hit_share is None:
        hit_share = _timed_hit_share(curve, prompts, timeline, episodes)
    # Where nothing shows, the cache is taken to work, as it does by default on every server.
    untold_cached = prompts.shared_tokens * (1 if hit_share is None else hit_share)
    cached = np.minimum(
        prompts.tokens, np.where(prompts.cached_tokens == NOT_TOLD, untold_cached, prompts.cached_tokens)
    )
    computed = prompts.tokens - cached
    curve = curve or _curve_from_the_run(window, computed, timeline, episodes)
    if curve is None:
        nothing = np.zeros(len(computed))
        return Prefill(None, episodes, plain_us, computed, nothing, nothing)
    cost_us = curve.costs_us(prompts.tokens, cached)
    missed_us = np.maximum(0, cost_us - curve.costs_us(prompts.tokens, prompts.shared_tokens))
    if timeline.shows_steps and not window.decodes_only:
        plain_us = less_hidden_prefill_us(timeline, episodes, timeline.by_step(cost_us), curve.gap_us)
        episodes = episodes_of(timeline, plain_us)
        slowdown = _slowdown(curve, cost_us, timeline, episodes)
        cost_us = slowdown * cost_us
        missed_us = slowdown * missed_us
    return Prefill(curve, episodes, plain_us, computed, cost_us, missed_us)


def _told_hit_share(window: Window) -> float | None:
    """Of the shared tokens, by the replies that say. Those still in flight have not said yet."""
    prompts = window.prompts
    told = prompts.cached_tokens != NOT_TOLD
    shared = prompts.shared_tokens[told].sum()
    if shared:
        return float(np.minimum(prompts.cached_tokens, prompts.shared_tokens)[told].sum() / shared)
    if not window.config.caches_prefixes:
        return 0
    return None


def _timed_hit_share(curve: IdleCurve, prompts: Prompts, timeline: StepTimeline, episodes: Episodes) -> float | None:
    """Whether shared prompts took nearer to their cost with the prefix cached, or without."""
    sharing = prompts.timed & (prompts.shared_tokens > 0)
    hit_us = curve.costs_us(prompts.tokens, prompts.shared_tokens)
    miss_us = curve.costs_us(prompts.tokens)
    if sharing.sum() < FEWEST_PROMPTS or (miss_us - hit_us)[sharing].mean() < curve.first_step_us / 2:
        return None
    between_us = (hit_us + miss_us) / 2
    beyond_floor_us = (prompts.wait_us - curve.floor_us)[sharing]
    if (beyond_floor_us < between_us[sharing]).mean() >= _QUICK_SHARE:
        return 1
    taken_us = episodes.extra_us.sum() + episodes.chunk.sum() * curve.gap_us
    if timeline.shows_steps and taken_us > timeline.by_step(between_us)[timeline.timed].sum() > 0:
        return 0
    if np.median(beyond_floor_us / np.maximum(1, miss_us[sharing])) < 1.25:  # just what a miss with no queue takes
        return 0
    return None


def _slowdown(curve: IdleCurve, cost_us: Floats, timeline: StepTimeline, episodes: Episodes) -> float:
    """What prompts took in the steps, over what they took on the idle server."""
    expected_us = episodes.total(timeline.by_step(cost_us))
    telling = (expected_us > curve.first_step_us) & (episodes.total(~timeline.timed) == 0)
    extra_us = episodes.total(episodes.extra_us)[telling]
    if len(extra_us) < FEWEST_PROMPTS or extra_us.sum() < IN_STEP_SHARE * expected_us[telling].sum():
        return 1
    # On the idle server too, each step of a prompt includes one reading of the weights.
    taken_us = extra_us + episodes.total(episodes.holds_prompt)[telling] * curve.gap_us
    ratio = np.median(taken_us / (expected_us[telling] + curve.first_step_us))
    if 1 / LONG_STEP < ratio < LONG_STEP:  # steps vary that much, so the idle timings are the better figure
        return 1
    return float(np.clip(ratio, 1 / DRIFT, DRIFT))


def _curve_from_the_run(
    window: Window, computed: Floats, timeline: StepTimeline, episodes: Episodes
) -> IdleCurve | None:
    """From requests that had the server to themselves, or else from what prompts added to the steps."""
    prompts = window.prompts
    plain_us = timeline.plain_us[timeline.timed]
    gap_us = float(plain_us.min()) if len(plain_us) else 0
    alone = prompts.timed & (prompts.alone > 0)
    tokens = episodes.total(timeline.by_step(computed))
    telling = (tokens > 0) & (episodes.total(~timeline.timed) == 0)
    extra_us = episodes.total(episodes.extra_us)[telling]
    if alone.sum() >= 2 * FEWEST_PROMPTS and computed[alone].max() >= 2 * computed[alone].min():
        lone = lone_requests(computed[alone], prompts.wait_us[alone] / 1000)
    elif timeline.shows_prompts and len(extra_us) >= FEWEST_PROMPTS and np.median(extra_us) > IN_STEP_SHARE * gap_us:
        lone = lone_requests(tokens[telling], (gap_us + extra_us) / 1000)
    else:
        return None
    whole = SchedulerConfig()  # any chunks are in those times already
    groups = [StepGroup(len(plain_us), 0, 0, 0, gap_us / 1000)] if gap_us else []
    quickest_ms = gap_us / 1000 or lone[0].ttft_ms
    cost = CostFit([timed_lone(lone, whole), timed_steps(groups, whole)], quickest_ms).solve()
    return IdleCurve(idle_timings(cost, whole, int(computed.max())))
