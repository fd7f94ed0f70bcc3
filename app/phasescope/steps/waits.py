"""Where each wait for a first token went.

A request's own part is the idle server's floor and its prompt's prefill. The rest is a queue, and the steps that the
request watched go by say what for. If a step with no prompt in it passed while the request was ready, the scheduler had
time for it and held it back, so all of its wait until then was for admission. What follows is the wait for other
prompts, or for the step under way.
"""

from dataclasses import dataclass

import numpy as np

from phasescope.steps.accounts import Ledger
from phasescope.steps.detection import Flags, Floats
from phasescope.steps.gaps import StepParts
from phasescope.steps.idle import IdleCurve
from phasescope.steps.prefill import Prefill
from phasescope.steps.timeline import DRIFT
from phasescope.steps.window import NOT_BOOKED, NOT_TOLD, Prompts, Window, count_until, covered_us

# A limit that holds requests back keeps the batch at its largest in at least this share of the steps that they watch.
_PINNED_SHARE = 0.8
_STEPS_TO_REFILL = 3
_NEARLY_FULL = 0.95
_BUSY_SHARE = 0.75  # of a wait. A prefill worker with a queue never rests, but its idle timings may be a little short.


@dataclass(frozen=True)
class _OwnParts:
    overhead_us: Floats
    prefill_us: Floats
    unknown: Flags  # the rest of the wait may be more of its own prefill, or the path, as well as a queue


def wait_ledgers(window: Window, parts: StepParts) -> tuple[Ledger, Ledger]:
    """For `WaitAccounts`: each prompt's wait in parts that add up to it, and the steps that held requests back."""
    prompts = window.prompts
    timeline = parts.timeline
    prefill = parts.prefill
    end_us = timeline.steps.end_us.astype(float)
    own = _own_parts(prompts, prefill)
    rest_us = prompts.wait_us - own.overhead_us - own.prefill_us

    # The queue is taken to come between the path and the request's own steps.
    ready_us = prompts.sent_us + np.minimum(prefill.path_us, own.overhead_us)
    admitted_us = np.where(prompts.answered > 0, ready_us + rest_us, prompts.until_us)
    computing_us = covered_us(*_in_turn(prompts, ready_us, admitted_us), end_us - timeline.duration_us, end_us)
    busy = prefill.episodes.holds_prompt | (parts.recompute_us > 0)
    behind = np.zeros(len(rest_us), bool)
    if window.decodes_only and window.behind_prefill is not None:
        behind = window.behind_prefill
        admitted_us = np.where(behind, ready_us, admitted_us)
    else:
        busy |= computing_us > timeline.duration_us / 2

    limit = (window.config.batch_limit or 0) * (window.config.replicas or 1)
    largest = limit or _largest_batch(timeline.streaming)
    # With no steps to see, prompts that are being computed take places too, and nothing shows how many.
    full = timeline.streaming + timeline.first_tokens >= largest * (1 if timeline.shows_steps else _NEARLY_FULL)
    holding = _holding_steps(window, parts, ready_us, admitted_us, busy, full)
    held_until_us = _latest(end_us[holding], admitted_us)
    admission_us = np.clip(held_until_us - ready_us, 0, rest_us)
    if parts.prefill_us[timeline.steps.batch == 0].sum() > timeline.duration_us.sum() / 2:
        admission_us *= ~own.unknown  # a server that holds requests back is busy with streams, and this one is not
    queued_from_us = ready_us + admission_us

    free_us = covered_us((end_us - timeline.duration_us)[~busy], end_us[~busy], queued_from_us, admitted_us)
    paused = parts.paused_us > 0
    paused_us = covered_us((end_us - parts.paused_us)[paused], end_us[paused], queued_from_us, prompts.until_us)
    left_us = rest_us - admission_us
    unsplit_us = np.where(own.unknown, left_us, np.minimum(left_us, paused_us))
    left_us -= unsplit_us
    # In its own step too, a prompt waits for the streams that share it.
    slower_us = np.maximum(0, np.append(parts.decode_us, 0) - (prefill.curve.gap_us if prefill.curve else 0))
    step_under_way_us = np.append(parts.decode_us, 0)[timeline.step_of_prompt] * behind
    behind_step_us = np.minimum(left_us, free_us + step_under_way_us + slower_us[timeline.step_of_prompt])
    watched = count_until(end_us[holding], admitted_us) - count_until(end_us[holding], ready_us)
    told = prompts.told_queue_us != NOT_TOLD
    each = np.ones(len(told))
    by_prompt = Ledger(
        np.where(prompts.blurred == 0, prompts.due_us, NOT_BOOKED),
        {"longest_prefill_us": own.prefill_us},
        count=each,
        unanswered=prompts.answered == 0,
        without_idle=each * (window.idle is None),
        alone=prompts.alone,
        capped_us=prompts.capped_us,
        overhead_us=own.overhead_us,
        prefill_us=own.prefill_us,
        admission_us=admission_us,
        behind_prompts_us=left_us - behind_step_us,
        behind_step_us=behind_step_us,
        unsplit_us=unsplit_us,
        prompt_tokens=prompts.tokens,
        computed_tokens=prefill.computed_tokens,
        shared_tokens=prompts.shared_tokens,
        missed_us=np.minimum(prefill.missed_us, own.prefill_us),
        in_the_way_us=own.prefill_us * window.streaming_at(prompts.until_us - own.prefill_us / 2) * prompts.answered,
        told_wait_us=prompts.wait_us * told,
        told_queue_us=np.minimum(prompts.wait_us, prompts.told_queue_us) * told,
        held=admission_us > 0,
        steps_watched=watched * (admission_us > 0),
    )
    below = _for_a_while(holding & ~full)
    reached = np.minimum(largest, timeline.streaming + timeline.first_tokens)
    by_step = Ledger(end_us, {"largest_batch": reached * holding}, holding_steps=holding, holding_below_largest=below)
    return by_prompt, by_step


def without_queue(prompts: Prompts, idle: IdleCurve) -> Floats:
    """When each wait would have ended on the idle server, at the latest."""
    return np.minimum(prompts.until_us, prompts.sent_us + idle.floor_us + _idle_costs_us(prompts, idle))


def behind_prompts(prompts: Prompts, idle: IdleCurve, workers: int) -> Flags:
    """Of the prompts of some prefill workers, those that waited while the workers were busy."""
    ready_us = np.minimum(prompts.sent_us + idle.floor_us, prompts.until_us)
    own_us = _idle_costs_us(prompts, idle) * prompts.answered / workers
    computing_us = _in_turn(prompts, ready_us, np.maximum(ready_us, prompts.until_us - own_us))
    behind: Flags = covered_us(*computing_us, ready_us, prompts.until_us) > _BUSY_SHARE * (prompts.until_us - ready_us)
    return behind


def began_with_no_end(prompts: Prompts, idle: IdleCurve, ends_us: Floats) -> Flags:
    """No request had just ended on their decode worker, so they had not waited for a place there."""
    # Some engines keep the place before the prompt is computed.
    since_us = prompts.until_us - DRIFT * (
        idle.floor_us + _idle_costs_us(prompts, idle) + _STEPS_TO_REFILL * idle.gap_us
    )
    began: Flags = (prompts.answered > 0) & (count_until(ends_us, prompts.until_us) == count_until(ends_us, since_us))
    return began


def _idle_costs_us(prompts: Prompts, idle: IdleCurve) -> Floats:
    return idle.costs_us(prompts.tokens, prompts.likely_cached_tokens)


def _largest_batch(streaming: Floats) -> int:
    """For two steps in a row, since one request's first token may overtake another's last."""
    return int(np.minimum(streaming[1:], streaming[:-1]).max(initial=0))


def _for_a_while(flags: Flags) -> Flags:
    """Keeps the flags that were also set in the steps before. A freed place stays empty until the scheduler notices."""
    so_far = np.cumsum(flags)
    lasting: Flags = so_far - np.append(np.zeros(_STEPS_TO_REFILL), so_far)[: len(flags)] == _STEPS_TO_REFILL
    return lasting


def _own_parts(prompts: Prompts, prefill: Prefill) -> _OwnParts:
    wait_us = prompts.wait_us
    curve = prefill.curve
    alone = prompts.alone > 0
    # The server's prefill time includes the other prompts in the same steps, so it counts only for a request alone.
    told_us = np.where(alone, prompts.told_prefill_us, NOT_TOLD)
    told = told_us != NOT_TOLD
    if curve is None:
        return _OwnParts(np.zeros(len(wait_us)), np.clip(told_us, 0, wait_us), np.ones(len(wait_us), bool))
    cost_us = np.where(told, np.maximum(0, told_us - curve.first_step_us), prefill.cost_us)
    idle_us = np.maximum(1, curve.floor_us + cost_us)
    # A request alone waits behind nothing of ours. If it is somewhat slower than when idle, the machine has drifted.
    drifted = alone & ~told & (wait_us <= DRIFT * idle_us)
    stretch = np.where(drifted, np.maximum(1, wait_us / idle_us), 1)
    overhead_us = np.minimum(wait_us, stretch * curve.floor_us)
    prefill_us = np.minimum(wait_us - overhead_us, stretch * cost_us)
    return _OwnParts(overhead_us, prefill_us, alone | (prefill.computed_tokens > curve.reach_tokens))


def _in_turn(prompts: Prompts, ready_us: Floats, admitted_us: Floats) -> tuple[Floats, Floats]:
    """From when to when each prompt was computed, if they were computed one after the other and as late as possible.

    That shows when a server is busy with prompts even if they are in no step, as with separate prefill workers.
    """
    order = np.argsort(prompts.until_us, kind="stable")
    own_us = (prompts.until_us - admitted_us)[order]
    done_us = own_us.cumsum()
    end_us = done_us + np.minimum.accumulate((prompts.until_us[order] - done_us)[::-1])[::-1]
    start_us = np.maximum(end_us - own_us, ready_us[order])
    return start_us, start_us + own_us


def _holding_steps(
    window: Window, parts: StepParts, ready_us: Floats, admitted_us: Floats, busy: Flags, full: Flags
) -> Flags:
    """The steps that a ready request watched from start to end, although the server could have taken a prompt."""
    timeline = parts.timeline
    steps = timeline.steps
    # A scheduler plans each step while the one before is running.
    planned_us = np.append(window.from_us, steps.start_us[:-1])
    order = np.argsort(ready_us)
    latest_admission_us = np.append(0, np.maximum.accumulate(admitted_us[order]))
    watched: Flags = latest_admission_us[np.searchsorted(ready_us[order], planned_us)] >= steps.end_us
    watched &= steps.batch > 0
    if window.config.batch_limit:
        return watched & (full | ~busy)
    # With short prompts in every step, only a batch that never leaves its largest size shows a limit.
    unchunked = not (timeline.shows_steps and (watched & parts.prefill.episodes.chunk).any())
    if unchunked and watched.any() and full[watched].mean() >= _PINNED_SHARE:
        return watched & (full | ~busy)
    if parts.prefill.curve is None and (window.decodes_only or not timeline.shows_steps):
        return np.zeros_like(watched)  # the server may have been computing prompts in any of them
    return watched & ~busy


def _latest(events_us: Floats, moments_us: Floats) -> Floats:
    """The last of the ascending events up to each moment, or 0."""
    latest_us: Floats = np.append(0, events_us)[np.searchsorted(events_us, moments_us, "right")]
    return latest_us
