"""Samples the distributions that a profile gives for lengths, turns and pauses."""

import math
import random
from statistics import NormalDist, fmean

from phasescope.profile.model import MAX_TOKENS, Length, LogNormal, Normal, Pause, Profile, Uniform
from phasescope.profile.values import MAX_DURATION_S

_STANDARD = NormalDist()
P99_SIGMAS = _STANDARD.inv_cdf(0.99)
_EDGE = 1e-12  # the normal distribution has no quantile at 0 or 1


def quantile(length: Length, share: float) -> int:
    """The value that `share` of all draws do not exceed."""
    if isinstance(length, int):
        value = length
    elif isinstance(length, Uniform):
        value = min(length.max, length.min + int(share * (length.max - length.min + 1)))
    else:
        value = round(_bell_quantile(length, share))
    return min(max(1, value), MAX_TOKENS)


def _bell_quantile(bell: LogNormal[int] | LogNormal[float] | Normal, share: float) -> float:
    sigmas = _STANDARD.inv_cdf(min(max(share, _EDGE), 1 - _EDGE))
    if isinstance(bell, LogNormal):
        return bell.median * math.pow(bell.p99 / bell.median, sigmas / P99_SIGMAS)
    return bell.mean + sigmas * bell.stddev


def draw_pause_s(pause: Pause, rng: random.Random) -> float:
    """A constant one takes no random number."""
    if isinstance(pause, Uniform):
        return rng.uniform(pause.min, pause.max)
    if isinstance(pause, LogNormal | Normal):
        return min(max(0, _bell_quantile(pause, rng.random())), MAX_DURATION_S)
    return pause


def mean_pause_s(pause: Pause) -> float:
    if isinstance(pause, Uniform):
        return (pause.min + pause.max) / 2
    if isinstance(pause, LogNormal):
        sigma = math.log(pause.p99 / pause.median) / P99_SIGMAS
        return min(pause.median * math.exp(sigma**2 / 2), MAX_DURATION_S)
    if not isinstance(pause, Normal):
        return pause
    if not pause.stddev:
        return pause.mean
    above_zero = pause.mean / pause.stddev  # draws below zero are no pause
    return pause.mean * _STANDARD.cdf(above_zero) + pause.stddev * _STANDARD.pdf(above_zero)


def think_time_of(profile: Profile) -> float:
    """The mean pause of a user between two requests."""
    if profile.trace_user:
        return profile.trace_user.pause_s
    weights = [kind.weight for kind in profile.classes]
    return fmean((mean_pause_s(kind.think_time_s) for kind in profile.classes), weights if any(weights) else None)


def draw(length: Length, rng: random.Random) -> int:
    # Every kind takes one random number, so a change to one length leaves a seed's other draws as they were.
    return quantile(length, rng.random())


def typical(length: Length) -> int:
    return quantile(length, 0.5)


def typical_turns(profile: Profile) -> int:
    """Of the conversations that phasescope makes up. A file has its own."""
    kind = profile.heaviest_class
    return 1 if profile.trace or kind.dataset else typical(kind.turns)


class StratifiedSampler:
    """Random shares that cover 0 to 1 evenly, so that a level of a few requests gets the workload asked for."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._strata = 0
        self._unused: list[int] = []

    def share(self, strata: int) -> float:
        """Each round of `strata` calls gives one share from each equal part of 0 to 1, in a random order."""
        if strata != self._strata or not self._unused:
            self._strata = strata
            self._unused = self._rng.sample(range(strata), strata)
        return (self._unused.pop() + self._rng.random()) / strata
