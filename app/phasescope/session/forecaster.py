"""Forecasts during a run. A fit takes seconds of a core, so it runs in a process of its own, at the lowest priority."""

import asyncio
import dataclasses
import pickle
import sys
from asyncio.subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING

from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live.forecast import Forecast, error_of
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.errors import InputError
from phasescope.profile.model import Setting
from phasescope.session.controller import LoadController
from phasescope.session.spec import has_slo

if TYPE_CHECKING:
    from phasescope.prediction.forecast import Question

_LOOK_EVERY_S = 1
_YOUNGEST_LEVEL_S = 4
_RENEWED_AT_TIMES = 2  # the level's age at the last forecast
_SEARCH_PATIENCE_S = 15  # the server is idle meanwhile, and a search can do without


class Forecaster:
    """Keeps a forecast for the dashboard up to date."""

    def __init__(self, controller: LoadController) -> None:
        self._controller = controller
        self._latest: Forecast | None = None
        self._before_move: Forecast | None = None
        self._levels_seen = 0

    async def keep_forecasting(self) -> None:
        """Until it is cancelled."""
        asked: tuple[float, tuple[Advice, ...]] | None = None
        asked_at_age_s = 0.0
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            level = self._mature_level()
            if level is None:
                continue
            age_s = level.duration_s or 0
            advice = tuple(level.diagnosis.advice)
            if asked and asked[0] == level.start_s:
                wait_s = _YOUNGEST_LEVEL_S if asked[1] != advice else (_RENEWED_AT_TIMES - 1) * asked_at_age_s
                if age_s < asked_at_age_s + wait_s:
                    continue
            asked = (level.start_s, advice)
            asked_at_age_s = age_s
            self._latest = await _forecast(self._controller, level.setting, advice, wants_curve=True)

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        if len(snapshot.levels) != self._levels_seen:
            self._levels_seen = len(snapshot.levels)
            self._before_move = self._latest
        forecast = self._latest
        if not (forecast and snapshot.levels and forecast.holds_for(snapshot.levels[-1].setting)):
            return snapshot
        *earlier, level = snapshot.levels
        if level.setting.slo != forecast.setting.slo:
            forecast = dataclasses.replace(forecast, limit=None)
        return dataclasses.replace(
            snapshot,
            levels=[*earlier, forecast.with_effects(level)],
            forecast=forecast,
            forecast_error=error_of(self._before_move, level) if self._before_move else None,
        )

    def _mature_level(self) -> Level | None:
        fold = self._controller.fold
        spans = fold.levels.spans
        if not (spans and spans[-1].is_level) or spans[-1].stage.setting.speed:
            return None
        if fold.now_us - spans[-1].start_us < _YOUNGEST_LEVEL_S * 1e6:
            return None
        return self._controller.collector.latest_level()


async def predicted_limit(controller: LoadController, setting: Setting) -> float | None:
    """For a search, from its levels so far. None if there is no model to trust."""
    try:
        async with asyncio.timeout(_SEARCH_PATIENCE_S):
            forecast = await _forecast(controller, setting, (), wants_curve=False)
    except TimeoutError:
        return None
    return forecast.limit.load if forecast and forecast.limit else None


async def _forecast(
    controller: LoadController, setting: Setting, advice: tuple[Advice, ...], wants_curve: bool
) -> Forecast | None:
    """None while there is too little to fit."""
    # Only now, so that a run's first request does not wait for them.
    from phasescope.prediction.forecast import Question
    from phasescope.prediction.sufficiency import check_sufficient
    from phasescope.prediction.traffic import Demand
    from phasescope.sources.models import observe_run

    try:
        observations = observe_run(controller.fold, controller.collector.snapshots)
        check_sufficient(observations)
    except InputError:
        return None
    except Exception as bug:  # not even a bug here may cost the run
        controller.warn("forecast", f"There is no forecast, after a fault in phasescope ({type(bug).__name__}).")
        return None
    if observations.hides_steps:
        return Forecast(setting, missing="no steps show")
    profile = controller.fold.info.profile
    demand = Demand(profile, observations.identity.context_tokens)
    # No request fails in the model, so a limit on errors alone would never bind.
    wants_limit = has_slo(profile, replace(setting, slo=replace(setting.slo or profile.slo, errors=None)))
    return await _in_another_process(Question(observations, demand, setting, wants_limit, wants_curve, advice))


async def _in_another_process(question: "Question") -> Forecast | None:
    """None if it fails, since a run must not end for want of a forecast."""
    command = (sys.executable, "-P", "-m", "phasescope.prediction")  # -P: import nothing from the current folder
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
        )
    except OSError:
        return None
    assert child.stdin and child.stdout
    try:
        child.stdin.write(pickle.dumps(question))
        answer = await child.stdout.read()
        if await child.wait():
            return None
    finally:
        child.stdin.close()
        if child.returncode is None:
            child.kill()
            await child.wait()
    forecast: Forecast = pickle.loads(answer)
    return forecast
