"""A level's latest steps, kept to be drawn and to fit the costs on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasescope.steps.costs import StepCosts, fit_costs
from phasescope.steps.gaps import StepParts

Singles = NDArray[np.float32]

_KEPT = 400  # more than a wide terminal can draw


class StepSample(NamedTuple):
    """Columns with a row for each step, in order of time."""

    end_s: NDArray[np.float64]
    duration_ms: Singles
    prefill_ms: Singles  # the part of that time that went on prompts
    batch: Singles  # the streams that got a token; 0 for a prompt that had the server to itself
    context_tokens: Singles
    prompt_tokens: Singles  # an estimate, where a prompt was computed in chunks

    def followed_by(self, later: "StepSample") -> "StepSample":
        pairs: Iterable[tuple[Any, Any]] = zip(self, later, strict=True)
        return StepSample(*(np.append(old, new)[-_KEPT:].copy() for old, new in pairs))

    def costs(self) -> StepCosts | None:
        decoding = self.batch > 0
        duration_ms, batch, context_tokens, prompt_tokens = (
            column[decoding].astype(float)
            for column in (self.duration_ms, self.batch, self.context_tokens, self.prompt_tokens)
        )
        return fit_costs(1000 * duration_ms, batch, context_tokens, prompt_tokens)


_NOTHING = np.empty(0, np.float32)
NO_STEPS = StepSample(np.empty(0), _NOTHING, _NOTHING, _NOTHING, _NOTHING, _NOTHING)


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
    )
