"""Where the server's time went, and with it the time between the tokens of each stream."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phasescope.steps.accounts import Ledger
from phasescope.steps.detection import Flags, Floats, stall_threshold_us
from phasescope.steps.prefill import Prefill
from phasescope.steps.timeline import DRIFT, LONG_STEP, StepTimeline
from phasescope.steps.window import Window, count_until, covered_us

_NEIGHBOURS = 4  # on each side of a plain step, which give the pace of the moment
# A preempted stream comes back when another has ended and freed its cache: a step to notice, and one to recompute.
_STEPS_TO_RETURN = 3
# A stream that a prompt held up on its own replica gets its token within this share of a gap of that first token.
_TOGETHER_SHARE = 0.15


@dataclass(frozen=True)
class StepParts:
    """Each step's time in parts that add up to it, and the prompts in it."""

    timeline: StepTimeline
    prefill: Prefill
    pace_us: Floats  # of a plain step at that moment
    decode_us: Floats
    prefill_us: Floats
    recompute_us: Floats  # in the step in which an absent stream came back
    paused_us: Floats  # a stall of all streams that nothing explains
    idle_us: Floats
    prompt_tokens: Floats
    prompt_depth: Floats  # as in `StepSample`


def step_ledger(window: Window, parts: StepParts) -> Ledger:
    """For `StepAccounts`."""
    timeline = parts.timeline
    episodes = parts.prefill.episodes
    steps = timeline.steps
    timed = timeline.timed & ~episodes.unfinished
    batch = steps.batch * timed
    absent_us = steps.absent_us * timed
    with_prompt = timed & (episodes.holds_prompt | (parts.recompute_us > 0))
    stalled = timeline.duration_us > stall_threshold_us(parts.decode_us)
    ended = count_until(window.stream_ends_us, steps.end_us.astype(float))
    after_an_end = ended > ended[np.maximum(0, np.arange(len(ended)) - _STEPS_TO_RETURN)]
    returned_us = steps.returned_us.astype(float)
    by_chance_us = returned_us - 2.5 * parts.pace_us  # a moment at which only chance can meet a first token
    return Ledger(
        steps.end_us,
        {
            "batch_max": steps.batch,
            "context_tokens_max": steps.context_tokens,
            "latest_token_us": steps.last_us * ((steps.batch > 0) | (timeline.first_tokens > 0)),
            "prompt_tokens_max": parts.prompt_tokens * timed,
        },
        count=(steps.batch > 0) | episodes.holds_prompt,
        tokens=steps.batch,
        tokens_in_step=steps.batch * timeline.in_step,
        decode_steps=timed,
        decoding_us=timeline.duration_us * timed,
        with_prompt_us=timeline.duration_us * with_prompt,
        prompt_steps=with_prompt,
        chunk_steps=timed & episodes.chunk,
        prompt_tokens=parts.prompt_tokens * timed,
        prompt_us=parts.prefill_us * timed,
        server_decode_us=parts.decode_us,
        server_prefill_us=parts.prefill_us + parts.recompute_us,
        server_paused_us=parts.paused_us,
        server_idle_us=parts.idle_us,
        gaps=batch,
        decode_us=batch * parts.decode_us,
        prefill_us=batch * parts.prefill_us,
        prefill_stall_us=batch * parts.prefill_us * stalled,
        recompute_us=batch * parts.recompute_us,
        paused_us=batch * parts.paused_us,
        absences=absent_us > 0,
        absent_us=absent_us,
        absences_after_an_end=(absent_us > 0) & after_an_end,
        steps_after_an_end=timed & after_an_end,
        absent_for_prefill_us=absent_us * _meets_a_first_token(window, returned_us, parts.pace_us),
        absent_by_chance_us=absent_us * _meets_a_first_token(window, by_chance_us, parts.pace_us),
    )


def pace_ledger(parts: StepParts) -> Ledger:
    """For `PaceSums`."""
    timeline = parts.timeline
    steps = timeline.steps
    timed = timeline.timed & ~parts.prefill.episodes.holds_prompt
    streams = np.maximum(steps.batch, timeline.streaming * ~timeline.in_step) * timed
    step_us = (parts.decode_us + parts.paused_us) * timed
    return Ledger(
        steps.end_us,
        {},
        steps=timed,
        streams=streams,
        streams_squared=streams**2,
        step_us=step_us,
        step_squared_us=step_us**2,
        streams_step_us=streams * step_us,
        context_tokens=steps.context_tokens * streams / np.maximum(1, steps.batch),
    )


def step_parts(window: Window, timeline: StepTimeline, prefill: Prefill) -> StepParts:
    steps = timeline.steps
    episodes = prefill.episodes
    duration_us = timeline.duration_us
    pace_us = _pace_us(timeline, prefill)
    extra_us = np.maximum(0, duration_us - pace_us) * timeline.timed
    prefill_us = extra_us * episodes.holds_prompt * _explained_share(timeline, prefill)
    waited_us = _prompt_time_us(window, timeline, path_us=0)
    prefill_us = np.minimum(prefill_us, waited_us)  # a prompt explains no time before it was sent
    rest_us = extra_us - prefill_us
    recompute_us = rest_us * (steps.absent_us > 0) * (duration_us > LONG_STEP * pace_us) * timeline.shows_steps
    rest_us -= recompute_us
    paused_us = rest_us * (pace_us + rest_us > stall_threshold_us(pace_us))
    decode_us = (duration_us - prefill_us - recompute_us - paused_us) * (steps.batch > 0)

    streamless = steps.batch == 0
    prefill_us[streamless] = _prompt_time_us(window, timeline, prefill.path_us)[streamless] * (not window.decodes_only)
    idle_us = (duration_us - prefill_us) * streamless
    tokens, depth = _prompt_tokens(window, timeline, prefill)
    return StepParts(timeline, prefill, pace_us, decode_us, prefill_us, recompute_us, paused_us, idle_us, tokens, depth)


def _pace_us(timeline: StepTimeline, prefill: Prefill) -> Floats:
    """Each step's plain time at the speed of the plain steps around it, since that speed drifts."""
    plain = np.flatnonzero(timeline.timed & ~prefill.episodes.holds_prompt)
    if len(plain) <= 2 * _NEIGHBOURS:
        return prefill.plain_us
    ratios = np.pad(timeline.duration_us[plain] / prefill.plain_us[plain], _NEIGHBOURS, mode="reflect")
    usual = np.sort(sliding_window_view(ratios, 2 * _NEIGHBOURS + 1))[:, _NEIGHBOURS]
    pace_us: Floats = prefill.plain_us * np.interp(np.arange(len(prefill.plain_us)), plain, usual)
    return pace_us


def _explained_share(timeline: StepTimeline, prefill: Prefill) -> Floats:
    """How much of each step's extra time its prompts can account for. A pause, too, ends with first tokens."""
    episodes = prefill.episodes
    if prefill.curve is None:
        return np.full(len(episodes.number), float(timeline.shows_steps))
    cost_us = timeline.by_step(prefill.cost_us) + prefill.curve.first_step_us * (timeline.first_tokens > 0)
    possible_us = episodes.total(cost_us)
    extra_us = np.maximum(1, episodes.total(episodes.extra_us))
    share = np.where(extra_us <= DRIFT * possible_us, 1, possible_us / extra_us)
    return np.where(episodes.unfinished, 1.0, share[episodes.number])


def _prompt_time_us(window: Window, timeline: StepTimeline, path_us: float) -> Floats:
    """For how much of each step the server had a prompt without a first token."""
    prompts = window.prompts
    reached_us = np.minimum(prompts.sent_us + path_us, prompts.until_us)
    end_us = timeline.steps.end_us.astype(float)
    return covered_us(reached_us, prompts.until_us, end_us - timeline.duration_us, end_us)


def _prompt_tokens(window: Window, timeline: StepTimeline, prefill: Prefill) -> tuple[Floats, Floats]:
    """An episode's tokens are shared out over its steps by the time that each took, and all get their mean depth."""
    episodes = prefill.episodes
    computed = prefill.computed_tokens
    tokens = episodes.total(timeline.by_step(computed))
    depths = episodes.total(timeline.by_step(computed * (2 * window.prompts.tokens - computed))) / np.maximum(1, tokens)
    weights = (episodes.extra_us + 1 + timeline.duration_us * ~timeline.timed) * episodes.holds_prompt
    tokens_a_weight = tokens / np.maximum(1, episodes.total(weights))
    return weights * tokens_a_weight[episodes.number], depths[episodes.number]


def _meets_a_first_token(window: Window, moments_us: Floats, pace_us: Floats) -> Flags:
    firsts_us = window.prompts.until_us[window.prompts.timed]
    reach_us = _TOGETHER_SHARE * pace_us
    return count_until(firsts_us, moments_us + reach_us) > count_until(firsts_us, moments_us - reach_us)
