"""Where the server's time went, and with it the time between the tokens of each stream."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phasescope.steps.accounts import Peak, StepAccounts, total
from phasescope.steps.costs import DRIFT, LONG_STEP
from phasescope.steps.detection import Flags, Floats, stall_threshold_us
from phasescope.steps.prefill import Prefill
from phasescope.steps.timeline import StepTimeline
from phasescope.steps.window import Window, count_until, covered_us

_NEIGHBOURS = 4  # on each side of a plain step, which give the pace of the moment
# A preempted stream comes back when another has ended and freed its cache: a step to notice, and one to recompute.
_STEPS_TO_RETURN = 3
# A stream that a prompt held up on its own replica gets its token within this share of a gap of that first token.
_TOGETHER_SHARE = 0.15


@dataclass(frozen=True)
class StepParts:
    """Each step's time in parts that add up to it, and what is known of the streams that missed steps."""

    timeline: StepTimeline
    prefill: Prefill
    decode_us: Floats
    prefill_us: Floats
    recompute_us: Floats  # in the step in which an absent stream came back
    paused_us: Floats  # a stall of all streams that nothing explains
    idle_us: Floats
    prompt_tokens: Floats
    after_an_end: Flags  # another request had just ended
    with_a_first_token: Flags  # its absent streams came back together with a first token
    first_token_nearby: Flags  # the same test at a moment at which only chance can pass it

    def between(self, from_us: float, to_us: float) -> StepAccounts:
        timeline = self.timeline
        episodes = self.prefill.episodes
        steps = timeline.steps
        within = (steps.end_us >= from_us) & (steps.end_us < to_us)
        timed = within & timeline.timed & ~episodes.unfinished
        batch = steps.batch * timed
        returned = timed & (steps.absent_us > 0)
        with_prompt = timed & (episodes.holds_prompt | (self.recompute_us > 0))
        stalled = timeline.duration_us > stall_threshold_us(self.decode_us)
        return StepAccounts(
            count=total(within & ((steps.batch > 0) | episodes.holds_prompt)),
            batch_max=Peak(steps.batch[within].max(initial=0)),
            tokens=total(steps.batch[within]),
            tokens_in_step=total(steps.batch[within & timeline.in_step]),
            decode_steps=total(timed),
            decoding_us=total(timeline.duration_us[timed]),
            with_prompt_us=total(timeline.duration_us[with_prompt]),
            prompt_steps=total(with_prompt),
            chunk_steps=total(timed & episodes.chunk),
            prompt_tokens=total(self.prompt_tokens[timed]),
            prompt_tokens_max=Peak(self.prompt_tokens[timed].max(initial=0)),
            prompt_us=total(self.prefill_us[timed]),
            server_decode_us=total(self.decode_us[within]),
            server_prefill_us=total((self.prefill_us + self.recompute_us)[within]),
            server_paused_us=total(self.paused_us[within]),
            server_idle_us=total(self.idle_us[within]),
            gaps=total(batch),
            decode_us=total(batch * self.decode_us),
            prefill_us=total(batch * self.prefill_us),
            prefill_stall_us=total(batch * self.prefill_us * stalled),
            recompute_us=total(batch * self.recompute_us),
            paused_us=total(batch * self.paused_us),
            absences=total(returned),
            absent_us=total(steps.absent_us[returned]),
            absences_after_an_end=total(returned & self.after_an_end),
            steps_after_an_end=total(timed & self.after_an_end),
            absent_for_prefill_us=total(steps.absent_us[returned & self.with_a_first_token]),
            absent_by_chance_us=total(steps.absent_us[returned & self.first_token_nearby]),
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
    path_us = prefill.curve.path_us if prefill.curve else 0
    prefill_us[streamless] = _prompt_time_us(window, timeline, path_us)[streamless]
    earlier = np.maximum(0, np.arange(len(duration_us)) - _STEPS_TO_RETURN)
    ended = count_until(window.stream_ends_us, steps.end_us.astype(float))
    return StepParts(
        timeline=timeline,
        prefill=prefill,
        decode_us=decode_us,
        prefill_us=prefill_us,
        recompute_us=recompute_us,
        paused_us=paused_us,
        idle_us=(duration_us - prefill_us) * streamless,
        prompt_tokens=_prompt_tokens(timeline, prefill),
        after_an_end=ended > ended[earlier],
        with_a_first_token=_meets_a_first_token(window, steps.returned_us.astype(float), pace_us),
        first_token_nearby=_meets_a_first_token(window, steps.returned_us - 2.5 * pace_us, pace_us),
    )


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


def _prompt_tokens(timeline: StepTimeline, prefill: Prefill) -> Floats:
    """An episode's tokens are shared out over its steps by the time that each took."""
    episodes = prefill.episodes
    weights = (episodes.extra_us + 1 + timeline.duration_us * ~timeline.timed) * episodes.holds_prompt
    tokens_a_weight = episodes.total(timeline.by_step(prefill.computed_tokens)) / np.maximum(1, episodes.total(weights))
    tokens: Floats = weights * tokens_a_weight[episodes.number]
    return tokens


def _meets_a_first_token(window: Window, moments_us: Floats, pace_us: Floats) -> Flags:
    firsts_us = window.prompts.until_us[window.prompts.timed]
    reach_us = _TOGETHER_SHARE * pace_us
    return count_until(firsts_us, moments_us + reach_us) > count_until(firsts_us, moments_us - reach_us)
