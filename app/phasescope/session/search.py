"""The schedule that looks for the highest load that meets the SLO."""

import asyncio
import dataclasses
import math

from msgspec.structs import replace

from phasescope.analysis.figures.searches import result_of_repeats
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.figures.warnings import why_too_short
from phasescope.errors import EngineError, ServerError
from phasescope.events import Searched, SearchResult
from phasescope.pacing.bracket import backlog_grows
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting, Stage
from phasescope.session.controller import LONGEST_COOL_DOWN_S, LoadController
from phasescope.session.forecaster import predicted_limit
from phasescope.session.schedules import (
    LONGEST_LEVEL_S,
    drain,
    hand_over,
    level_length_s,
    repeats,
    settle_users,
    warm_up,
)
from phasescope.session.spec import Search
from phasescope.session.trials import Trial, Trials, hopeless

_LOOK_EVERY_S = 0.5
_MOST_PREDICTIONS = 2  # the second has a level near the limit to go by
_MOST_SUSPENSIONS = 3  # a level that one cuts in two is run again, but a starved client must not search for ever
_FEWEST_ARRIVALS = 20  # in a level at a low rate
_EARLIEST_CUT_SHARE = 1 / 3  # of a level. Its start is a burst of new users, which proves nothing yet.
_WARM_SHARE = 0.25  # of the prompt tokens. A chat template alone may be less.
_RECOVERY_S = 2  # the wait before a level is repeated, so that one short outage cannot spoil both attempts
# How long the server may send nothing at all before its requests are cancelled. Where the SLO limits TTFT or E2E
# they have long missed it by then. Where it does not, a first token may rightly take a while.
_PATIENCE_S = 10
_PATIENCE_WITHOUT_LIMIT_S = 60
_PATIENCE_FACTOR = 3  # times the SLO's longest limit or a typical request, where that is longer


async def search_and_end(controller: LoadController, search: Search) -> None:
    """The `search` command. The first stage gives the load to start from and each level's bound."""
    first = controller.plan.setup.profile.stages[0]
    await warm_up(controller, first.setting)
    results: list[SearchResult] = []
    async for repeat in repeats(controller):
        trials = await _search(controller, first, search, repeat)
        last = trials.counted[-1]
        if last.client_limit and not trials.best:
            raise EngineError(f"The search has no result. {trials.obstacle}")
        if not (last.answered or last.client_limit or last.sent_nothing):
            raise ServerError(f"The search was cut short. {trials.obstacle}")
        results.append(trials.result())
        search = dataclasses.replace(search, predicted_limit=results[-1].best)
    if len(results) > 1:
        controller.tell(lambda at_us: Searched(at_us, result_of_repeats(results)))


async def search_and_stay(controller: LoadController, setting: Setting) -> None:
    """The dashboard's search, which leaves the dial at the best load, or else where it was."""
    setting = replace(setting, paused=False)
    trials = await _search(controller, Stage(setting), Search())
    if trials.best:
        setting = setting.at_load(trials.best.load)
    await hand_over(controller, setting)


async def _search(controller: LoadController, first: Stage, search: Search, repeat: str = "") -> Trials:
    trials = _no_trials(first, search.highest_load)
    trials.predicted = search.predicted_limit
    trials.floor = search.floor
    predictions = 0
    while (load := trials.next_load()) is not None:
        controller.schedule_step = f"{repeat}search, level {len(trials.counted) + 1}"
        if controller.fold.in_flight:
            await _drain(controller)
        if trials.repeating:
            await asyncio.sleep(_RECOVERY_S)
        stage = _with_bound(controller, replace(first, setting=first.setting.at_load(load)))
        await settle_users(controller, stage.setting)
        suspensions = controller.suspensions
        trial = await _try(controller, trials, stage)
        if controller.suspensions == suspensions or suspensions >= _MOST_SUSPENSIONS:
            trials.add(trial)
        if predictions < _MOST_PREDICTIONS and trials.wants_prediction:
            controller.schedule_step = "search, predicting the limit"
            limit = await predicted_limit(controller, stage.setting)
            trials.predicted = limit or trials.predicted
            predictions += limit is not None
    controller.tell(lambda at_us: Searched(at_us, trials.result()))
    return trials


def _no_trials(first: Stage, highest_load: float | None) -> Trials:
    start = first.setting.load
    if first.setting.open_loop:
        return Trials("rate", start, highest_load or MAX_RATE)
    # Users beyond a level's requests would send nothing, and so pass at any number.
    return Trials("concurrency", start, min(highest_load or MAX_USERS, first.requests or MAX_USERS, MAX_USERS))


def _with_bound(controller: LoadController, stage: Stage) -> Stage:
    if stage.bounded:
        return stage
    duration_s = level_length_s(controller, stage.setting)
    if stage.setting.rate:
        duration_s = max(duration_s, round(min(_FEWEST_ARRIVALS / stage.setting.rate, LONGEST_LEVEL_S)))
    return replace(stage, duration_s=duration_s)


async def _try(controller: LoadController, trials: Trials, stage: Stage) -> Trial:
    cools_down = controller.plan.allowance is None  # a paid API is not emptied by our leaving, and each request costs
    holding = asyncio.ensure_future(controller.hold(stage, cools_down=cools_down))
    try:
        await asyncio.sleep(0)  # lets the level begin
        began_us = controller.level_began_us
        controller.tell(lambda at_us: Searched(at_us, trials.result()))
        while not holding.done() and not _already_lost(controller, stage):
            await asyncio.wait([holding], timeout=_LOOK_EVERY_S)
        if holding.done():
            holding.result()
        elif stage.setting.open_loop:  # its queue keeps the server full, and more would take long to drain
            cools_down = False
    finally:
        holding.cancel()
    controller.schedule_step = f"search, waiting for the requests of level {len(trials.counted) + 1} to finish"
    if cools_down:
        await _cool_down(controller)
    await _drain(controller)
    level = controller.collector.latest_level()
    sent_nothing = not (level.requests.sent or stage.setting.open_loop or controller.collector.longest_silence_s)
    return Trial(
        stage.setting.load,
        level,
        backlog_grew=_backlog_grew(controller, level, stage),
        answered=controller.collector.last_output_us >= began_us and not sent_nothing,
        sent_nothing=sent_nothing,
        too_easy=bool(why_too_short(level, controller.fold.info)) or _had_earlier_prompts(controller, level),
        longest_silence_s=controller.collector.longest_silence_s,
        client_error=_client_error(controller, level),
    )


def _had_earlier_prompts(controller: LoadController, level: Level) -> bool:
    """In the server's cache, from another run or from a dataset that ran out."""
    kinds = {warning.kind for warning in controller.collector.snapshots.snapshot().warnings}
    sent_twice = "dataset_repeats" in kinds and not controller.plan.setup.salts_cache
    cached_share = level.tokens.cached_share or (level.server and level.server.cache_hit_share) or 0
    return (sent_twice or "cached_prompts" in kinds) and cached_share > _WARM_SHARE


def _already_lost(controller: LoadController, stage: Stage) -> bool:
    """Whether the level can be cut short."""
    if controller.fold.now_us <= controller.level_began_us:
        return False
    if _out_of_patience(controller):
        return True
    level = controller.collector.latest_level()
    return (level.duration_s or 0) >= _EARLIEST_CUT_SHARE * (stage.duration_s or 0) and hopeless(level)


async def _cool_down(controller: LoadController) -> None:
    """Keeps the load on until the level's requests have ended. On an emptying server they would stream faster."""
    ended_us = controller.cool_down()
    await controller.caught_up()
    while controller.has_requests_from_before(ended_us):
        if _out_of_patience(controller) or controller.fold.now_us > ended_us + LONGEST_COOL_DOWN_S * 1e6:
            return
        await controller.caught_up()


async def _drain(controller: LoadController) -> None:
    """So that all requests are judged, and the next level finds no queue."""
    await drain(controller, gives_up=lambda: _out_of_patience(controller))


def _out_of_patience(controller: LoadController) -> bool:
    profile = controller.plan.setup.profile
    slo = controller.stage.setting.slo or profile.slo
    patience_s = _PATIENCE_FACTOR * (controller.collector.typical_request_s() or 0)
    for kind in profile.classes:
        limits_ms = slo.overlaid(kind.slo).limits()
        least_s = _PATIENCE_S if limits_ms.keys() & {"ttft", "first_answer", "e2e"} else _PATIENCE_WITHOUT_LIMIT_S
        patience_s = max(patience_s, least_s, _PATIENCE_FACTOR * max(limits_ms.values(), default=0) / 1000)
    return controller.collector.silence_s > patience_s


def _backlog_grew(controller: LoadController, level: Level, stage: Stage) -> bool:
    rate = stage.setting.rate
    if not rate:
        return False
    sending_s = min(level.duration_s or 0, (stage.requests or math.inf) / rate)
    first = math.ceil(level.start_s)
    end = int(level.start_s + sending_s)
    third = (end - first) // 3  # the first only fills the pipeline
    if third < 1:
        return False
    # A queue shows soonest among those that wait, and a batch with no limit only among all in flight.
    for gauge in (controller.fold.per_second.waiting, controller.fold.per_second.in_flight):
        earlier, later = gauge.read(None, end)[end - 2 * third : end].reshape(2, third).mean(axis=1)
        if backlog_grows(earlier, later, rate * third):
            return True
    return False


def _client_error(controller: LoadController, level: Level) -> str | None:
    for group in controller.collector.snapshots.snapshot().errors:
        if group.kind == "client_limit" and group.last_s >= level.start_s:
            return group.message
    return None
