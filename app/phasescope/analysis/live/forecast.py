"""What a model fitted to the run so far expects at other loads, and how close it turned out to be."""

import math
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Advice
from phasescope.analysis.figures.catalog import THROUGHPUT, TTFT_P50
from phasescope.analysis.figures.summary import Level
from phasescope.analysis.live.curve import conditions_of
from phasescope.profile.model import Setting


@dataclass(frozen=True)
class ForecastPoint:
    load: float
    output_tok_s: float
    per_user_tok_s: float | None
    ttft_p50_ms: float | None
    ttft_p95_ms: float | None


@dataclass(frozen=True)
class Forecast:
    setting: Setting  # of the level during which it was made
    points: list[ForecastPoint] = field(default_factory=list)  # by load
    limit: ForecastPoint | None = None  # the highest load that meets the SLO
    effects: dict[Advice, str | None] = field(default_factory=dict)  # None where it is not expected to help
    missing: str = ""  # why there are no points, in a few words

    def holds_for(self, setting: Setting) -> bool:
        """Only the load may differ."""
        same_cap = not setting.open_loop or setting.concurrency == self.setting.concurrency
        return same_cap and conditions_of(setting) == conditions_of(self.setting)

    def with_effects(self, level: Level) -> Level:
        """Its advice with the predicted effects, less what is not expected to help."""
        if level.setting != self.setting:
            return level
        advice = []
        for each in level.diagnosis.advice:
            if each not in self.effects:
                advice.append(each)
            elif self.effects[each]:
                advice.append(replace(each, effect=self.effects[each]))
        return replace(level, diagnosis=replace(level.diagnosis, advice=advice))


@dataclass(frozen=True)
class ForecastError:
    """The forecast from before a move, over what was then measured, less one."""

    throughput: float
    ttft: float | None


def error_of(forecast: Forecast, level: Level) -> ForecastError | None:
    """None unless the level is a move to a load within the forecast, and has enough samples."""
    load = level.setting.load
    points = forecast.points
    throughput = THROUGHPUT.read(level)
    if not (points and forecast.holds_for(level.setting) and points[0].load <= load <= points[-1].load):
        return None
    if load == forecast.setting.load or not level.settled or throughput.thin or not throughput.number:
        return None

    def expected(values: list[float]) -> float:
        return math.exp(np.interp(math.log(load), np.log([point.load for point in points]), np.log(values)))

    ttft = TTFT_P50.read(level)
    ttfts_ms = [point.ttft_p50_ms for point in points if point.ttft_p50_ms]
    ttft_error = None
    if ttft.number and not ttft.thin and len(ttfts_ms) == len(points):
        ttft_error = expected(ttfts_ms) / ttft.number - 1
    return ForecastError(expected([point.output_tok_s for point in points]) / throughput.number - 1, ttft_error)
