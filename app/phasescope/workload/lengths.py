"""Samples the distributions that a profile gives for lengths and turns."""

import math
import random
from statistics import NormalDist

from phasescope.profile.model import MAX_TOKENS, Length, LogNormal, Uniform

_STANDARD = NormalDist()
_P99_SIGMAS = _STANDARD.inv_cdf(0.99)
_EDGE = 1e-12  # the normal distribution has no quantile at 0 or 1


def quantile(length: Length, share: float) -> int:
    """The value that `share` of all draws do not exceed."""
    if isinstance(length, int):
        value = length
    elif isinstance(length, Uniform):
        value = min(length.max, length.min + int(share * (length.max - length.min + 1)))
    else:
        sigmas = _STANDARD.inv_cdf(min(max(share, _EDGE), 1 - _EDGE))
        if isinstance(length, LogNormal):
            value = round(length.median * math.pow(length.p99 / length.median, sigmas / _P99_SIGMAS))
        else:
            value = round(length.mean + sigmas * length.stddev)
    return min(max(1, value), MAX_TOKENS)


def draw(length: Length, rng: random.Random) -> int:
    # Every kind takes one random number, so a change to one length leaves a seed's other draws as they were.
    return quantile(length, rng.random())


def typical(length: Length) -> int:
    return quantile(length, 0.5)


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
