"""Which steps held prompts, and how much longer the prompts made them.

A first token shows that its step held a prompt. A chunk of a prompt ends in no token, so it is inferred: a step is a
chunk if it is too long for its batch, a prompt was waiting, and such steps lead without a break to a first token. A run
of steps that work on the same prompts is an episode.
"""

from dataclasses import dataclass

import numpy as np

from phasescope.steps.detection import Flags, Floats, Integers, Steps
from phasescope.steps.window import Window, count_until

# A step this many times the usual one for its batch holds something else. Steps on a shared CPU vary by a fifth.
LONG_STEP = 1.3
# A machine's speed drifts by up to this factor between the preflight and the run, or within a run.
DRIFT = 2
# A first token may trail the other tokens of its step by this share of a quick step. At half, it is nearer the next.
_TRAILING_SHARE = 0.4
# A step has all streams in it, but for those that were preempted. One of two replicas has half.
_WHOLE_BATCH_SHARE = 0.6
# Steps are seen if this share of the tokens came in distinct, whole steps. Two replicas reach half by chance.
STEPS_SEEN_SHARE = 0.7
_NEARLY_ALWAYS = 0.9
_QUICK_SHARE = 0.05  # with no other clue, this share of steps is taken to hold no prompt
_FEWEST_PLAIN = 8
_PLAIN_ROUNDS = 4
_HARDLY_VARIES = 0.05  # a relative standard deviation


@dataclass(frozen=True)
class StepTimeline:
    """A window's steps, with a row of batch 0 for each stretch between them in which no stream was running."""

    steps: Steps
    duration_us: Floats
    streaming: Floats  # requests past their first token, whether or not the step served them
    prompt_waiting: Flags  # some request was waiting for its first token when the step began
    first_tokens: Floats
    step_of_prompt: Integers  # the row in which each prompt got its first token; past the last row if in none
    in_step: Flags  # distinct, and with nearly all streams in it
    plain_us: Floats  # what it would have taken with no prompt in it

    @property
    def timed(self) -> Flags:
        """It has streams, and the client was in time to see how long it took."""
        timed: Flags = (self.steps.batch > 0) & (2 * self.steps.blurred < self.steps.batch)
        return timed

    @property
    def in_step_share(self) -> float:
        """Of the tokens."""
        return float(self.steps.batch[self.in_step].sum() / max(1, self.steps.batch.sum()))

    @property
    def shows_steps(self) -> bool:
        return self.in_step_share > STEPS_SEEN_SHARE

    @property
    def shows_prompts(self) -> bool:
        """A busy front end may run quick steps together, while the long ones that end in first tokens stand apart."""
        with_prompt = self.timed & (self.first_tokens > 0)
        return self.shows_steps or bool(self.in_step[with_prompt].sum() > STEPS_SEEN_SHARE * with_prompt.sum())

    def by_step(self, values: Floats) -> Floats:
        """Sums a column of the prompts by the step of their first token."""
        rows = len(self.duration_us)
        return np.bincount(self.step_of_prompt, values, rows + 1)[:rows].astype(float)


@dataclass(frozen=True)
class Episodes:
    chunk: Flags  # the step held part of a prompt, and ended none
    holds_prompt: Flags
    unfinished: Flags  # chunks at the window's end, whose prompt has had no first token yet
    number: Integers  # of the episode that each step belongs to; one that holds no prompt is an episode of its own
    extra_us: Floats  # how much longer than plain each step with a prompt took

    def total(self, values: Floats | Flags) -> Floats:
        """Sums a column of the steps by episode."""
        return np.bincount(self.number, values).astype(float)


def timeline_of(window: Window) -> StepTimeline:
    prompts = window.prompts
    quick_us = 0.0
    if len(window.steps.end_us):
        quick_us = float(np.quantile(window.steps.end_us - window.steps.start_us, 0.1, method="lower"))
    trailing_us = _TRAILING_SHARE * quick_us
    steps = _with_streamless_rows(window, trailing_us)
    rows = len(steps.end_us)
    duration_us = np.maximum(1.0, steps.end_us - steps.start_us)

    next_end_us = np.append(steps.end_us[1:], np.inf)
    closes_us = np.minimum(steps.last_us + trailing_us, (steps.last_us + next_end_us) / 2)
    step_of_prompt = np.where(prompts.answered > 0, np.searchsorted(closes_us, prompts.until_us), rows)
    first_tokens = np.bincount(step_of_prompt, minlength=rows + 1)[:rows].astype(float)
    under_way_us = np.maximum(steps.start_us, np.append(0, closes_us[:-1]))
    prompt_waiting = count_until(prompts.sent_us, under_way_us) > count_until(prompts.until_us, under_way_us)

    streaming = window.streaming_at((under_way_us + steps.end_us) / 2)
    in_step = (steps.distinct > 0) & (steps.batch > _WHOLE_BATCH_SHARE * streaming)
    maybe_plain = (steps.batch > 0) & (first_tokens == 0) & (steps.absent_us == 0) & (steps.blurred == 0)
    sizes = np.array([np.maximum(steps.batch, streaming * ~in_step), steps.context_tokens])
    plain_us = _plain_times_us(duration_us, sizes, maybe_plain, maybe_plain & ~prompt_waiting) * (steps.batch > 0)
    return StepTimeline(steps, duration_us, streaming, prompt_waiting, first_tokens, step_of_prompt, in_step, plain_us)


def _plain_times_us(duration_us: Floats, sizes: Floats, maybe_plain: Flags, surely_plain: Flags) -> Floats:
    """What each step would take with no prompt in it, by a line through this window's plain steps.

    Chunks of prompts may fill most steps, so a line through all of them would be far too high. It starts from the steps
    that are surely plain, or else from the quickest, and takes in the others as far as they agree with it.
    """
    if not maybe_plain.any():
        return duration_us
    if surely_plain.sum() >= _FEWEST_PLAIN:
        usual_us = np.median(duration_us[surely_plain])
    else:
        usual_us = np.quantile(duration_us[maybe_plain], _QUICK_SHARE)
    plain_us = np.full(len(duration_us), usual_us)
    for _ in range(_PLAIN_ROUNDS):
        plain = maybe_plain & (duration_us <= np.where(surely_plain, DRIFT, LONG_STEP) * plain_us)
        if plain.sum() < _FEWEST_PLAIN:
            break
        plain_us = np.maximum(_line_us(sizes, duration_us, plain), duration_us[plain].min())
    return plain_us


def _line_us(sizes: Floats, duration_us: Floats, plain: Flags) -> Floats:
    """A ridge regression, so that a size which hardly varies among the plain steps gets no slope."""
    relative = sizes / sizes[:, plain].mean(axis=1, keepdims=True) - 1
    known = relative[:, plain]
    ridge = np.eye(len(sizes)) * plain.sum() * _HARDLY_VARIES**2
    slopes_us = np.linalg.solve(known @ known.T + ridge, known @ duration_us[plain])
    line_us: Floats = duration_us[plain].mean() + slopes_us @ relative
    return line_us


def _with_streamless_rows(window: Window, shortest_us: float) -> Steps:
    steps = window.steps
    from_us = np.append(window.from_us, steps.end_us)
    to_us = np.append(steps.start_us, window.to_us)
    streamless = to_us - np.append(window.from_us, steps.last_us) > shortest_us
    if window.streaming_at(np.array([window.to_us], float))[0] > 0:
        streamless[-1] = False  # that is a step under way
    joined = steps._replace(
        start_us=np.where(streamless[:-1], steps.start_us, np.minimum(from_us[:-1], steps.start_us))
    )
    nothing = np.zeros(len(to_us), np.int64)
    between = Steps(from_us, to_us, to_us, nothing, nothing, nothing, nothing, nothing, nothing)
    places = np.flatnonzero(streamless)
    return Steps(*np.insert(np.array(joined), places, np.array(between)[:, places], axis=1))


def episodes_of(timeline: StepTimeline, plain_us: Floats) -> Episodes:
    rows = len(plain_us)
    ends_prompt = timeline.first_tokens > 0
    too_long = timeline.timed & (timeline.duration_us > LONG_STEP * plain_us)
    maybe_chunk = too_long & timeline.prompt_waiting & ~ends_prompt
    next_other = np.minimum.accumulate(np.where(maybe_chunk, rows, np.arange(rows))[::-1])[::-1]
    chunk = maybe_chunk & np.append(ends_prompt, True)[next_other]
    holds_prompt = chunk | ends_prompt
    # The step that ends one chunked prompt may begin the next.
    after_chunk = np.append(False, chunk[:-1])
    near_chunk = chunk | after_chunk | np.append(False, after_chunk[:-1])
    continues = holds_prompt & np.append(False, holds_prompt[:-1]) & near_chunk
    extra_us = np.maximum(0, timeline.duration_us - plain_us) * (holds_prompt & timeline.timed)
    return Episodes(chunk, holds_prompt, chunk & (next_other == rows), np.cumsum(~continues) - 1, extra_us)


def no_episodes(rows: int) -> Episodes:
    none = np.zeros(rows, bool)
    return Episodes(none, none, none, np.arange(rows), np.zeros(rows))


def less_hidden_prefill_us(
    timeline: StepTimeline, episodes: Episodes, prefill_us: Floats, idle_gap_us: float
) -> Floats:
    """The plain times, corrected for a server that puts a chunk into every step, so that none stands out.

    `prefill_us` is what each step's prompts cost on the idle server. That work was done somewhere. If the steps do not
    show it, but a prompt was always waiting and they are long enough to hold it, then they do hold it.
    """
    timed = timeline.timed
    expected_us = prefill_us[timed].sum()
    hidden_us = expected_us - episodes.extra_us.sum()
    if not idle_gap_us or hidden_us <= expected_us / 2 or timeline.prompt_waiting[timed].mean() < _NEARLY_ALWAYS:
        return timeline.plain_us
    lowered_us = timeline.plain_us - hidden_us / timed.sum()
    if lowered_us[timed].mean() < idle_gap_us / LONG_STEP:
        return timeline.plain_us
    corrected_us: Floats = np.maximum(lowered_us, idle_gap_us) * (timeline.steps.batch > 0)
    return corrected_us
