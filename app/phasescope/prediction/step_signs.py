"""What the steps show of where and how prompts are computed, where the server does not say."""

from collections.abc import Sequence

import numpy as np

from phasescope.analysis.diagnosis.evidence import CHUNKED_SHARE, shows_chunks
from phasescope.analysis.fold.counters import TimeSlice
from phasescope.analysis.fold.fold import Fold
from phasescope.prediction.observed import Lengths
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.accounts import StepAccounts
from phasescope.steps.prefill import FEWEST_PROMPTS, IN_STEP_SHARE
from phasescope.steps.sample import StepSample

_IN_STEP_OFFSET = 0.1  # in steps. A token that comes at a random moment is a quarter of a step from the nearest.
_FULL_STEP_SHARE = 0.9
_SEVERAL_PROMPTS = 1.5


def shows_a_budget(accounts: StepAccounts, steps: StepSample, lengths: Lengths) -> bool:
    """A step takes only so many prompt tokens."""
    return shows_chunks(accounts) or _fills_steps(steps, lengths)


def shows_prefill_workers(fold: Fold, total: TimeSlice, samples: Sequence[StepSample], config: SchedulerConfig) -> bool:
    return _prefill_runs_elsewhere(total, config) and bool(config.step_tokens or not _starts_in_step(fold, samples))


def _prefill_runs_elsewhere(total: TimeSlice, config: SchedulerConfig) -> bool:
    """Steps in which a prompt ended are hardly longer than others, though such prompts take long on the idle server."""
    steps = total.steps
    waits = total.waits
    if steps.prompt_steps < FEWEST_PROMPTS or waits.without_idle or not waits.computed_tokens or shows_chunks(steps):
        return False
    # Only the last chunk of a longer prompt is in the step in which it ended, and that chunk may be tiny.
    if config.step_tokens and waits.computed_tokens > waits.count * config.step_tokens:
        return False
    expected_us = steps.prompt_tokens * waits.prefill_us / waits.computed_tokens
    stands_out = expected_us / steps.prompt_steps > IN_STEP_SHARE * steps.decode_us / steps.gaps
    return stands_out and steps.prompt_us < IN_STEP_SHARE * expected_us


def _starts_in_step(fold: Fold, samples: Sequence[StepSample]) -> bool:
    """First tokens come with the streams' tokens, so small chunks may hide in that engine's steps."""
    ended = fold.requests.latest_ended()
    first_s = ended.first_us[ended.answered] / 1e6
    offsets = []
    for steps in samples:
        shared = steps.batch > 0
        phases = (steps.end_s[shared] - first_s[:, None]) * 1000 / np.maximum(1e-3, steps.duration_ms[shared])
        nearest = np.abs(phases).min(axis=1, initial=1)
        offsets += nearest[nearest <= 0.5].tolist()
    return bool(offsets) and float(np.median(offsets)) < _IN_STEP_OFFSET


def _fills_steps(steps: StepSample, lengths: Lengths) -> bool:
    """One step after another holds the same largest number of tokens, of several prompts, so more were waiting."""
    tokens = steps.prompt_tokens
    if not tokens.any():
        return False
    most = np.quantile(tokens[tokens > 0], _FULL_STEP_SHARE)  # a first token may be counted in the wrong step
    full = tokens > _FULL_STEP_SHARE * most
    in_a_row = int((full[1:] & full[:-1]).sum())
    several = most > _SEVERAL_PROMPTS * lengths.prompts[-1]
    return bool(several) and in_a_row >= max(FEWEST_PROMPTS, CHUNKED_SHARE * int((tokens > 0).sum()))
