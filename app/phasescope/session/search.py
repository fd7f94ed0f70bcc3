"""The schedule that looks for the highest load that meets the SLO."""

import asyncio
import math

from msgspec.structs import replace

from phasescope.events import Searched
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting, Stage
from phasescope.session.bracket import Bracket, Trial, backlog_grows, hopeless
from phasescope.session.controller import LoadController
from phasescope.session.schedules import level_length_s

_LOOK_EVERY_S = 0.5
_FEWEST_ARRIVALS = 20
_LONGEST_SPARSE_LEVEL_S = 180


async def search(controller: LoadController, first: Stage, most: float | None = None) -> Setting:
    """`first` gives the load to start from and each level's bound. Returns the best setting, or else the first."""
    setting = replace(first.setting, paused=False)
    # Users beyond a level's requests would send nothing, and so pass at any number.
    limit = MAX_RATE if setting.open_loop else min(MAX_USERS, first.requests or MAX_USERS)
    bracket = Bracket("rate" if setting.open_loop else "concurrency", setting.load, min(most or limit, limit))

    def at(load: float) -> Setting:
        return replace(setting, rate=load) if setting.open_loop else replace(setting, concurrency=int(load))

    while (load := bracket.next_load()) is not None:
        controller.schedule_step = f"search, level {len(bracket.trials) + 1}"
        if controller.fold.in_flight:
            await _drain(controller)
        stage = replace(first, setting=at(load))
        if stage.duration_s is None and stage.requests is None:
            sparse_s = min(_FEWEST_ARRIVALS / load, _LONGEST_SPARSE_LEVEL_S) if setting.open_loop else 0
            stage = replace(stage, duration_s=max(level_length_s(controller), round(sparse_s)))
        bracket.trials.append(await _try(controller, bracket, stage))
    controller.tell(lambda at_us: Searched(at_us, bracket.result()))
    return at(bracket.best.load) if bracket.best else setting


async def _drain(controller: LoadController) -> None:
    controller.pause()
    await controller.caught_up()
    while controller.fold.in_flight:
        await controller.caught_up()


async def _try(controller: LoadController, bracket: Bracket, stage: Stage) -> Trial:
    holding = asyncio.ensure_future(controller.hold(stage))
    try:
        await asyncio.sleep(0)
        controller.tell(lambda at_us: Searched(at_us, bracket.result()))
        while not (await asyncio.wait([holding], timeout=_LOOK_EVERY_S))[0]:
            level = controller.snapshots.levels()[-1][0] if controller.fold.now_us > controller.level_began_us else None
            # The start of a level is a burst of new users, which proves nothing yet.
            if level and level.duration_s >= (stage.duration_s or 0) / 3 and hopeless(level):
                break
        else:
            holding.result()
    finally:
        holding.cancel()
    # Every request of the level gets its judgement, and the next level finds no queue.
    controller.schedule_step = f"search, waiting for level {len(bracket.trials) + 1} to drain"
    await _drain(controller)
    level, grew = controller.latest_level(), False
    if stage.setting.rate:
        sending_s = min(level.duration_s, (stage.requests or math.inf) / stage.setting.rate)
        # A queue shows soonest among those that wait, and a batch with no limit only among all in flight.
        per_second = controller.fold.per_second
        end = int(level.start_s + sending_s)
        gauges = [per_second.waiting.read(None, end), per_second.in_flight.read(None, end)]
        grew = any(backlog_grows(gauge[math.ceil(level.start_s) :], stage.setting.rate) for gauge in gauges)
    return Trial(stage.setting.load, level, grew)
