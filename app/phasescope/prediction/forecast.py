"""The forecast for a run that is under way: the curve ahead, the limit, and what each piece of advice would do."""

from dataclasses import dataclass

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.catalog import TTFT_P50, TTFT_P95
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live.forecast import Forecast, ForecastPoint
from phasescope.errors import InputError
from phasescope.pacing.bracket import By, rounded_load
from phasescope.prediction.capacity import find_limit
from phasescope.prediction.caveats import mirrors_its_source
from phasescope.prediction.effects import effect_of
from phasescope.prediction.fit import fit
from phasescope.prediction.level_run import TooLarge
from phasescope.prediction.observed import Observations
from phasescope.prediction.predict import quick_level
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting

_TIMES_THE_LOAD = (0.25, 0.5, 1, 1.5, 2, 3, 4)


@dataclass(frozen=True)
class Question:
    observations: Observations
    demand: Demand
    setting: Setting
    wants_limit: bool
    wants_curve: bool = True
    advice: tuple[Advice, ...] = ()


def forecast_for(question: Question) -> Forecast:
    """A model that is in doubt forecasts nothing."""
    if question.observations.left_out:
        return Forecast(question.setting, missing="the replicas differ")
    if question.observations.routing_is_unknown:
        return Forecast(question.setting, missing="the routing is unknown")
    try:
        model = fit(question.observations)
        if not mirrors_its_source(model):
            return Forecast(question.setting, missing="the model does not fit")
        levels = _curve(model, question) if question.wants_curve else {}
        limit = _limit(model, question) if question.wants_limit else None
    except InputError:
        return Forecast(question.setting, missing="the model cannot run this load")
    effects: dict[Advice, str | None] = {}
    for advice in question.advice:
        effect = effect_of(model, question.demand, question.setting, advice, levels.get(question.setting.load))
        if effect:
            effects[advice] = effect.text if effect.helps else None
    points = [_point(level) for level in levels.values() if level.throughput.output_tok_s]
    return Forecast(question.setting, points, limit, effects)


def _by(setting: Setting) -> By:
    return "rate" if setting.rate else "concurrency"


def _curve(model: ServerModel, question: Question) -> dict[float, Level]:
    setting = question.setting
    loads = {rounded_load(_by(setting), times * setting.load) for times in _TIMES_THE_LOAD}
    levels = {}
    for load in sorted(load for load in loads if 0 < load <= min(MAX_USERS, MAX_RATE)):
        try:
            predicted = quick_level(model, question.demand, setting.at_load(load))
        except TooLarge:
            break
        levels[load] = predicted.level
        if predicted.overloaded:
            break
    return levels


def _limit(model: ServerModel, question: Question) -> ForecastPoint | None:
    limit = find_limit(model, question.demand, _by(question.setting), question.setting)
    if not (limit.passing and limit.failing):
        return None
    return _point(quick_level(model, question.demand, question.setting.at_load(limit.passing)).level)


def _point(level: Level) -> ForecastPoint:
    throughput = level.throughput
    ttft_p50_ms = TTFT_P50.read(level).number
    ttft_p95_ms = TTFT_P95.read(level).number
    return ForecastPoint(
        level.setting.load, throughput.output_tok_s or 0, throughput.per_user_tok_s, ttft_p50_ms, ttft_p95_ms
    )
