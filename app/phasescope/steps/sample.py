"""A level's latest steps: what is drawn of them, and what they show of the server."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from phasescope.servers.config import SchedulerConfig
from phasescope.steps.detection import Flags, Floats
from phasescope.steps.fit import MEDIAN_TO_SIGMA, CostFit
from phasescope.steps.gaps import StepParts
from phasescope.steps.idle import IdleCurve
from phasescope.steps.timings import LoneRequest, StepGroup, size_bins, step_s, timed_lone, timed_steps

Singles = NDArray[np.float32]

MOST_LEVELS = 16  # that one fit takes, to keep it quick
_KEPT = 400  # more than a wide terminal can draw
_FEWEST_STEPS = 30  # to say anything of their costs or their noise
_SHOWN_DOUBT = 0.42  # a cost is shown if the truth is within a factor of two of it, nine times in ten
_FULL_STEP_QUANTILE = 0.7  # the last chunk of a prompt leaves part of its budget unused


class StepSample(NamedTuple):
    """Columns with a row for each step, in order of time."""

    end_s: NDArray[np.float64]
    duration_ms: Singles
    prefill_ms: Singles  # the part of that time that went on prompts
    batch: Singles  # the streams that got a token; 0 for a prompt that had the server to itself
    context_tokens: Singles
    prompt_tokens: Singles  # an estimate, where a prompt was computed in chunks
    prompt_depth: Singles  # twice the mean position of those tokens in their prompts; attention costs in proportion

    def followed_by(self, later: "StepSample") -> "StepSample":
        pairs: Iterable[tuple[Any, Any]] = zip(self, later, strict=True)
        return StepSample(*(np.append(old, new)[-_KEPT:].copy() for old, new in pairs))

    @property
    def fitted(self) -> Flags:
        """Leaves out the steps that recomputed a preempted stream, since nothing shows how many tokens that was."""
        known = (self.prompt_tokens > 0) | (self.prefill_ms == 0)
        fitted: Flags = known & (self.batch > 0) & (self.duration_ms > 0)
        return fitted

    def table(self) -> Floats:
        """Of the steps that are fitted, with a row for each field of `StepGroup` after the count."""
        columns = (self.batch, self.context_tokens, self.prompt_tokens, self.duration_ms, self.prompt_depth)
        return np.array(columns, float)[:, self.fitted]

    def groups(self) -> tuple[StepGroup, ...]:
        """Steps with a prompt are alike by its size, and the others by their batch and context."""
        table = self.table()
        streams, context, prompt = size_bins(table[:3])
        kinds = np.where(table[2] > 0, prompt, 1000 * streams + context)
        _, group, counts = np.unique(kinds, return_inverse=True, return_counts=True)
        means = np.array([np.bincount(group, column) / counts for column in table]).T.round(3)
        return tuple(StepGroup(count, *row) for count, row in zip(counts.tolist(), means.tolist(), strict=True))

    def chunk_tokens(self) -> int | None:
        """Of chunked prompts. A step's share of one is an estimate, and budgets are nearly always powers of two."""
        step_tokens = (self.prompt_tokens + self.batch)[self.fitted & (self.prompt_tokens > 0)]
        if not len(step_tokens):
            return None
        return 1 << round(math.log2(np.quantile(step_tokens, _FULL_STEP_QUANTILE)))

    def noise(self) -> float | None:
        """As in `StepCost`. It is taken between neighbours, so that the batch and any drift cancel."""
        plain_ms = self.duration_ms[self.fitted & (self.prompt_tokens == 0)]
        if len(plain_ms) < _FEWEST_STEPS:
            return None
        changes = np.abs(np.diff(np.log(plain_ms)))
        return round(min(1, MEDIAN_TO_SIGMA * float(np.median(changes)) / math.sqrt(2)), 3)


NO_STEPS = StepSample(np.empty(0), *[np.empty(0, np.float32)] * 6)


def sample_of(parts: StepParts) -> StepSample:
    timeline = parts.timeline
    steps = timeline.steps
    episodes = parts.prefill.episodes
    shown = (timeline.timed | ((steps.batch == 0) & episodes.holds_prompt)) & ~episodes.unfinished
    rows = np.flatnonzero(shown)[-_KEPT:]
    return StepSample(
        end_s=steps.end_us[rows] / 1e6,
        duration_ms=((timeline.duration_us - parts.idle_us)[rows] / 1000).astype(np.float32),
        prefill_ms=((parts.prefill_us + parts.recompute_us)[rows] / 1000).astype(np.float32),
        batch=steps.batch[rows].astype(np.float32),
        context_tokens=steps.context_tokens[rows].astype(np.float32),
        prompt_tokens=parts.prompt_tokens[rows].astype(np.float32),
        prompt_depth=parts.prompt_depth[rows].astype(np.float32),
    )


class ShownCosts(Struct, frozen=True):
    """Fields of a fitted `StepCost`. One that the timings leave in doubt is None."""

    step_ms: float
    stream_ms: float | None
    context_token_ms: float | None
    prompt_step_ms: float | None
    prompt_token_ms: float | None
    explained_share: float  # of the variance in the times of the level's latest steps


def shown_costs(
    sample: StepSample, earlier: Iterable[StepGroup], idle: IdleCurve | None, config: SchedulerConfig
) -> ShownCosts | None:
    """One level's batch hardly varies, so the steps of `earlier` levels and the idle timings are fitted with it."""
    streams, context, tokens, duration_ms, depth = sample.table()
    if len(duration_ms) < _FEWEST_STEPS or not duration_ms.var():
        return None
    groups = (*earlier, *sample.groups())
    lone: tuple[LoneRequest, ...] = ()
    if idle:
        groups += idle.steps
        lone = idle.lone_requests
    quickest_ms = min(group.duration_ms for group in groups)
    fit = CostFit([timed_steps(groups, config), timed_lone(lone, config)], quickest_ms, bends=False)
    cost = fit.solve()
    doubts = fit.doubts(cost)
    shown_ms = {name: float(f"{getattr(cost, name):.4g}") for name in doubts if doubts[name] < _SHOWN_DOUBT}
    if not any(group.prompt_tokens for group in groups):
        shown_ms.pop("prompt_step_ms", None)  # lone requests cannot tell it from the time outside the engine
    misses_ms = 1000 * step_s(cost, config, streams, context, tokens, depth) - duration_ms
    explained = 1 - np.mean(misses_ms**2) / duration_ms.var()
    return ShownCosts(
        step_ms=float(f"{cost.step_ms:.4g}"),
        stream_ms=shown_ms.get("stream_ms"),
        context_token_ms=shown_ms.get("context_token_ms"),
        prompt_step_ms=shown_ms.get("prompt_step_ms"),
        prompt_token_ms=shown_ms.get("prompt_token_ms"),
        explained_share=round(max(0, float(explained)), 3),
    )
