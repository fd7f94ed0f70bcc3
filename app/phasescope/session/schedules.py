"""Schedules set the load when the user does not. Each is a coroutine that holds one level after another."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from phasescope.analysis.live.curve import KNEE_GAIN
from phasescope.pacing.dial import doubled
from phasescope.pacing.drive import LONGEST_SETTLING_S, cool_down_s_of, cools_down_before, settling_s_of
from phasescope.profile.model import Setting, Stage
from phasescope.session.controller import LoadController, RunOver
from phasescope.workload.lengths import think_time_of, typical_turns

Schedule = Callable[[LoadController], Awaitable[None]]

# A level of no given length lasts this many typical requests and pauses: enough to settle, and then to measure.
_REQUESTS_PER_USER = 6
_CONVERSATIONS_PER_USER = 1.5  # later turns are slower than the typical request so far
SHORTEST_LEVEL_S = 8
LONGEST_LEVEL_S = 180
_USUAL_FOLD_LAG_US = 500_000  # workers report to a screen four to ten times a second


async def follow_stages(controller: LoadController) -> None:
    stages = controller.plan.setup.profile.stages
    await warm_up(controller, stages[0].setting)
    async for repeat in repeats(controller):
        with suppress(RunOver):  # the trace has ended, and the next repeat plays it again
            if controller.repeat > 1 and stages[0].setting.speed:  # so that each repeat counts the same rows
                await warm_up(controller, stages[0].setting)
            for number, stage in enumerate(stages, 1):
                controller.schedule_step = f"{repeat}stage {number} of {len(stages)}" if stage.bounded else None
                await settle_users(controller, stage.setting)
                await _hold_before(controller, stage, stages[number].setting if number < len(stages) else None)


async def _hold_before(controller: LoadController, stage: Stage, following: Setting | None) -> None:
    if controller.plan.allowance or not cools_down_before(stage, following):  # each request to a paid API costs
        await controller.hold(stage)
        return
    await controller.hold(stage, cools_down=True)
    controller.cool_down()
    ended = controller.fold.requests.latest_ended()
    await asyncio.sleep(cool_down_s_of(stage, ((ended.ended_us - ended.due_us) / 1e6).tolist()))


async def repeats(controller: LoadController) -> AsyncIterator[str]:
    """Yields before each repeat, with words for the schedule's step. Each finds the server with no request."""
    count = controller.plan.setup.profile.repeat
    if count == 1:
        yield ""
        return
    for number in range(1, count + 1):
        controller.repeat = number
        if number > 1:
            await drain(controller, gives_up=lambda: True)  # as the end of a run does
        yield f"repeat {number} of {count}, "


async def drain(controller: LoadController, gives_up: Callable[[], bool]) -> None:
    """Sends nothing until every request has ended. When it gives up, they are cancelled."""
    controller.pause()
    while True:
        if gives_up():
            controller.pool.cancel_requests()
        await controller.caught_up()
        if not controller.fold.in_flight:
            return


async def warm_up(controller: LoadController, setting: Setting) -> None:
    warmup_s = controller.plan.setup.profile.warmup_s
    if not warmup_s:
        return
    controller.schedule_step = "warm-up"
    try:
        await controller.hold(Stage(setting, warmup_s), warmup=True)
    except RunOver:
        controller.warn("all_warmup", "The trace ended during the warm-up, so nothing was measured. Shorten --warmup.")
        raise


async def settle_users(controller: LoadController, setting: Setting) -> None:
    """Before a level of a trace's users, gives the server their histories and lets them get going, all uncounted."""
    profile = controller.plan.setup.profile
    if setting.paused or not profile.plays_as_users(setting):
        return
    step = controller.schedule_step
    controller.schedule_step = "users send their history"
    await controller.hold(Stage(setting), warmup=True, primes=True)
    controller.schedule_step = "warm-up"
    settling_s = settling_s_of(profile, controller.collector.typical_request_s())
    await controller.hold(Stage(setting, settling_s), warmup=True, cools_down=True)
    # The server may be far slower than that was meant for, so the load goes on until those requests have ended.
    ended_us = controller.pool.now_us()
    until_us = controller.level_began_us + LONGEST_SETTLING_S * 10**6
    await controller.caught_up()
    while controller.has_requests_from_before(ended_us) and controller.fold.now_us < until_us:
        await controller.caught_up()
    controller.schedule_step = step


def cycle_s(controller: LoadController, setting: Setting) -> float:
    """From one request of a user to its next."""
    pause_s = 0 if setting.open_loop else think_time_of(controller.plan.setup.profile)
    return (controller.collector.typical_request_s() or 0) + pause_s


def level_length_s(controller: LoadController, setting: Setting) -> float:
    profile = controller.plan.setup.profile
    length_s = max(_REQUESTS_PER_USER, _CONVERSATIONS_PER_USER * typical_turns(profile)) * cycle_s(controller, setting)
    if trace_user := profile.trace_user:
        length_s = max(length_s, math.ceil(trace_user.shortest_level_s))
    return round(min(max(length_s, SHORTEST_LEVEL_S), LONGEST_LEVEL_S), 1)


async def sweep(controller: LoadController, setting: Setting) -> None:
    """Doubles the load until throughput hardly rises, then leaves the dial there."""
    controller.schedule_step = "sweep"
    previous_tok_s: float | None = None
    while True:
        await settle_users(controller, setting)
        await _hold_before(controller, Stage(setting, level_length_s(controller, setting)), doubled(setting))
        # The workers have stopped sending, so the level's last events are waited for only if many are missing.
        if controller.pool.now_us() - controller.fold.now_us > _USUAL_FOLD_LAG_US:
            await controller.caught_up()
        tok_s = controller.collector.latest_level().throughput.output_tok_s or 0
        saturated = previous_tok_s is not None and tok_s <= (1 + KNEE_GAIN) * previous_tok_s
        if saturated or doubled(setting) == setting:
            break
        setting = doubled(setting)
        previous_tok_s = tok_s
    await hand_over(controller, setting)


async def hand_over(controller: LoadController, setting: Setting) -> None:
    """Holds a setting until the user changes it."""
    controller.schedule_step = None
    await controller.hold(Stage(setting), by_hand=True)
