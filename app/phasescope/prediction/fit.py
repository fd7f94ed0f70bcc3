"""From measurements to a model of the server.

The costs are first fitted through the formulas alone. The scheduler then runs each measured level with those costs,
which shows how far the formulas are off there, and the fit is repeated with that correction. The limits come from the
server's own word, or else from levels at which requests queued. A last run of each level gives the misfit.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median

import numpy as np
from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.prediction.formulas import LevelFormulas, figures_table
from phasescope.prediction.level_run import Effort, rerun
from phasescope.prediction.limits import GUESSES, stated_limits, unexplained
from phasescope.prediction.observed import MeasuredLevel, Observations
from phasescope.prediction.regression import Regression, hardware_of, queued
from phasescope.prediction.server_model import Engine, Limits, Misfit, ServerModel
from phasescope.prediction.sufficiency import check_sufficient
from phasescope.steps.detection import Floats

_CORRECTIONS = 2
_EFFORT = Effort(requests=320, tokens=300_000, steps=12_000, cools_down=False)
MOST_LEVELS = 16  # more are thinned out, to keep a fit within seconds
_LARGEST_CORRECTION = 2  # beyond this, the scheduler ran into a queue that the formulas do not know
_USUAL_NOISE = 0.03
_CLEARLY_BETTER = 0.8  # a guessed limit must cut the error to this share


def fit(observations: Observations) -> ServerModel:
    """Raises InputError, and says what is missing, if the measurements cannot carry a model."""
    check_sufficient(observations)
    observations = replace(observations, levels=_thinned(observations.levels))
    levels = observations.levels
    limits, inferred = stated_limits(observations)
    noise = median([level.step_noise for level in levels if level.step_noise is not None] or [_USUAL_NOISE])
    regression = Regression(observations, limits.chunk_tokens)
    point = regression.solve(regression.usual)
    guessed = _guessed_limits(_engine(point, noise, limits), observations)
    limits = limits.overlaid(guessed)
    regression = Regression(observations, limits.chunk_tokens)
    for _ in range(_CORRECTIONS):
        engine = _engine(point, noise, limits)
        regression.corrections = _corrections(engine, [_rerun(engine, level) for level in levels])
        point = regression.solve(point)
    engine = _engine(point, noise, limits)
    return ServerModel(engine, _misfit(engine, levels), observations, (*inferred, *guessed.known()))


def _engine(point: Floats, noise: float, limits: Limits) -> Engine:
    return Engine(replace(hardware_of(point), noise=noise), limits)


def _thinned(levels: Sequence[MeasuredLevel]) -> tuple[MeasuredLevel, ...]:
    """Keeps the levels that differ most from one another, in their order."""
    if len(levels) <= MOST_LEVELS:
        return tuple(levels)
    places = np.log([(1 + level.streams, level.lengths.prompt, level.lengths.answer) for level in levels])
    kept = [int(places[:, 0].argmin())]
    distances = np.full(len(levels), np.inf)
    while len(kept) < MOST_LEVELS:
        distances = np.minimum(distances, np.linalg.norm(places - places[kept[-1]], axis=1))
        distances[kept] = -1
        kept.append(int(distances.argmax()))
    return tuple(levels[index] for index in sorted(kept))


def _rerun(engine: Engine, level: MeasuredLevel) -> MeasuredLevel:
    """The level as the model would have measured it."""
    return rerun(engine, level, _EFFORT)


def _corrections(engine: Engine, reruns: Sequence[MeasuredLevel]) -> Floats:
    ratios = figures_table(reruns) / LevelFormulas(reruns, engine.limits.chunk_tokens).figures_ms(engine.hardware)
    corrections: Floats = np.clip(ratios, 1 / _LARGEST_CORRECTION, _LARGEST_CORRECTION)
    return corrections


def _errors(engine: Engine, level: MeasuredLevel) -> tuple[float | None, float]:
    """In TTFT and in TPOT, as logarithms of the model's figure over the measured one."""
    measured = level.timings
    modelled = _rerun(engine, level).timings
    name = next((name for name in ("ttft_p50_ms", "ttft_mean_ms", "ttft_p95_ms") if getattr(measured, name)), None)
    ttft = None
    if name:
        ttft = math.log(getattr(modelled, name) / getattr(measured, name))
    if measured.tpot_p50_ms and modelled.tpot_p50_ms:
        return ttft, math.log(modelled.tpot_p50_ms / measured.tpot_p50_ms)
    return ttft, math.log(modelled.gap_ms / measured.gap_ms)


def _guessed_limits(engine: Engine, observations: Observations) -> Limits:
    """Those of the limits that could have made the queues which bring the model nearer to them."""
    levels = observations.levels
    waiting = sorted((level for level in levels if queued(level, levels)), key=lambda level: level.streams)
    telling = list(dict.fromkeys(waiting[:1] + waiting[-2:]))

    @cache
    def error(limits: Limits) -> float:
        tried = replace(engine, limits=engine.limits.overlaid(limits))
        try:
            return sum(abs(each or 0) for level in telling for each in _errors(tried, level))
        except InputError:  # the guessed cache cannot hold a request that the real one held
            return math.inf

    guessed = Limits()
    for guess in GUESSES:
        known = engine.limits.overlaid(guessed)
        left = unexplained(waiting, known)
        candidate = guess(left, observations) if left else Limits()
        tried = guessed.overlaid(candidate)
        if candidate.known().keys() - known.known().keys() and error(tried) < _CLEARLY_BETTER * error(guessed):
            guessed = tried
    return guessed


def _misfit(engine: Engine, levels: Sequence[MeasuredLevel]) -> Misfit:
    ttfts = []
    tpots = []
    worst = (0.0, "")
    for level in levels:
        ttft, tpot = _errors(engine, level)
        tpots.append(math.expm1(abs(tpot)))
        worst = max(worst, (tpots[-1], level.load.label))
        # In an overloaded open loop TTFT grows for as long as the level lasts, so there is no one figure to meet.
        if ttft is not None and not (level.load.rate and queued(level, tuple(levels))):
            ttfts.append(math.expm1(abs(ttft)))
            worst = max(worst, (ttfts[-1], level.load.label))
    return Misfit(round(median(ttfts or [0]), 4), round(median(tpots), 4), round(worst[0], 4), worst[1])
