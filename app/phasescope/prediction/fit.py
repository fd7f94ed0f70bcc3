"""From measurements to a model of the server.

The cost is first fitted through the formulas alone. The scheduler then runs each measured level at that cost, which
shows how far the formulas are off there, and the fit is repeated with that correction. The limits come from the
server's own word, or else from levels at which requests queued, or else from the engine's defaults. A last run of each
level gives the misfit.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median

import numpy as np
from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.prediction.fleets import with_fleet_told
from phasescope.prediction.formulas import corrections_from, cost_fit
from phasescope.prediction.level_run import Effort, rerun
from phasescope.prediction.limits import GUESSES, stated_limits, unexplained, with_ceilings_told, with_default_limits
from phasescope.prediction.observed import PREFILL_POOL, Layout, MeasuredLevel, Observations
from phasescope.prediction.server_model import Deployment, Misfit, ServerModel
from phasescope.prediction.sufficiency import check_sufficient
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.cost import StepCost
from phasescope.steps.prefill import FEWEST_PROMPTS
from phasescope.steps.sample import MOST_LEVELS

_EFFORT = Effort(requests=320, tokens=300_000, steps=12_000, cools_down=False)
_USUAL_NOISE = 0.03
_PROVEN_GAIN = 9  # in the loss: three standard deviations
_FAR_LONGER = 2
_ADMISSIONS = (1, 2, 3)  # in steps
_CLEARLY_BETTER = 0.8  # a guessed limit must cut the error to this share


def fit(observations: Observations) -> ServerModel:
    """Raises InputError, and says what is missing, if the measurements cannot carry a model."""
    check_sufficient(observations)
    levels = _thinned(with_ceilings_told(with_fleet_told(observations)))
    observations = replace(observations, levels=levels)
    config, inferred = stated_limits(observations)
    config = Layout.of(observations.config).put_in(config)
    noise = median([level.step_noise for level in levels if level.step_noise is not None] or [_USUAL_NOISE])
    bends = _bends(observations, config)

    def completed(cost: StepCost) -> StepCost:
        return replace(cost, noise=noise, experts_ms=cost.experts_ms * bends)

    cost = completed(cost_fit(observations, config, bends=bends).solve())
    guessed = _guessed_limits(Deployment(cost, config), observations)
    config = with_default_limits(config.overlaid(guessed), observations)
    reruns = [rerun(Deployment(cost, config), level, _EFFORT) for level in levels]
    corrected = cost_fit(observations, config, corrections_from(reruns, cost, config), bends=bends)
    deployment = _with_admission_of_waves(Deployment(completed(corrected.solve(cost)), config), levels)
    return ServerModel(deployment, _misfit(deployment, observations), observations, (*inferred, *guessed.known()))


def _bends(observations: Observations, config: SchedulerConfig) -> bool:
    """Timed steps must show a bend. The figures of a few levels cannot, so there the priors decide how much."""
    if not any(level.steps for level in observations.levels):
        return True
    straight, bent = (cost_fit(observations, config, bends=bends) for bends in (False, True))
    return straight.loss(straight.solve()) - bent.loss(bent.solve()) > _PROVEN_GAIN


def _with_admission_of_waves(deployment: Deployment, levels: Sequence[MeasuredLevel]) -> Deployment:
    """The steps that a returning user misses decide how many come back together, which no formula tells."""
    waves = [level for level in levels if level.has_waves]
    if not waves or any(level.load.users != 1 and not level.has_waves for level in levels):
        return deployment
    tried = [Deployment(replace(deployment.cost, admission_steps=each), deployment.config) for each in _ADMISSIONS]
    largest = max(waves, key=lambda level: level.streams)  # a wave of a few users breaks up by chance
    return min(deployment, *tried, key=lambda each: abs(_errors(each, largest)[0] or 0))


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


def _errors(deployment: Deployment, level: MeasuredLevel) -> tuple[float | None, float]:
    """In TTFT and in TPOT, as logarithms of the model's figure over the measured one."""
    measured = level.timings
    modelled = rerun(deployment, level, _EFFORT).timings
    name = next((name for name in ("ttft_p50_ms", "ttft_mean_ms", "ttft_p95_ms") if getattr(measured, name)), None)
    ttft = None
    if name:
        ttft = math.log(getattr(modelled, name) / getattr(measured, name))
    if measured.tpot_p50_ms and modelled.tpot_p50_ms:
        return ttft, math.log(modelled.tpot_p50_ms / measured.tpot_p50_ms)
    return ttft, math.log(modelled.gap_ms / measured.gap_ms)


def _guessed_limits(deployment: Deployment, observations: Observations) -> SchedulerConfig:
    """Those of the limits that could have made the queues which bring the model nearer to them."""
    waiting = [level for level in observations.levels if observations.queued(level) and level.waits_for != PREFILL_POOL]
    waiting.sort(key=lambda level: level.streams)
    telling = list(dict.fromkeys(waiting[:1] + waiting[-2:]))

    @cache
    def error(limits: SchedulerConfig) -> float:
        tried = deployment.changed(limits)
        try:
            return sum(abs(each or 0) for level in telling for each in _errors(tried, level))
        except InputError:  # the guessed cache cannot hold a request that the real one held
            return math.inf

    guessed = SchedulerConfig()
    for guess in GUESSES:
        known = deployment.config.overlaid(guessed)
        left = unexplained(waiting, known)
        candidate = guess(left, observations) if left else SchedulerConfig()
        tried = guessed.overlaid(candidate)
        is_new = candidate.known().keys() - known.known().keys()
        is_possible = not (candidate.chunk_tokens and _steps_were_longer(deployment.changed(candidate), observations))
        if is_new and is_possible and error(tried) < _CLEARLY_BETTER * error(guessed):
            guessed = tried
    return guessed


def _steps_were_longer(guessed: Deployment, observations: Observations) -> bool:
    """Than its chunks allow. Users who arrive in waves also queue, and a small chunk would mimic that."""
    config = guessed.config
    if not (config.step_tokens and config.mixes_chunks):
        return False
    chunk_s = guessed.cost.prefill_s([(0, config.step_tokens)])
    groups = [group for level in observations.levels for group in level.steps if group.prompt_tokens]
    longer = sum(
        group.count
        for group in groups
        if group.duration_ms / 1000
        > _FAR_LONGER * (chunk_s + guessed.cost.decode_s(group.streams, group.context_tokens))
    )
    return longer >= FEWEST_PROMPTS


def _misfit(deployment: Deployment, observations: Observations) -> Misfit:
    ttfts = []
    tpots = []
    worst = (0.0, "")
    for level in observations.levels:
        ttft, tpot = _errors(deployment, level)
        tpots.append(math.expm1(abs(tpot)))
        worst = max(worst, (tpots[-1], level.load.label))
        # In an overloaded open loop TTFT grows for as long as the level lasts, so there is no one figure to meet.
        if ttft is not None and not (level.load.rate and observations.queued(level)):
            ttfts.append(math.expm1(abs(ttft)))
            worst = max(worst, (ttfts[-1], level.load.label))
    return Misfit(round(median(ttfts or [0]), 4), round(median(tpots), 4), round(worst[0], 4), worst[1])
