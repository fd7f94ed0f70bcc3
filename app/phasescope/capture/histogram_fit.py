"""Lengths for a profile, from a histogram of those that a server had. The mean is kept, since that is exact."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from phasescope.client.metrics.served import Lengths
from phasescope.profile.model import MAX_TOKENS, Length, LogNormal, Uniform
from phasescope.workload.lengths import P99_SIGMAS

_NEARLY_ALL = 0.95


class Band(NamedTuple):
    """The requests whose lengths lie between two bounds."""

    least: float
    most: float
    requests: int
    mean: float

    def uniform(self, least: float = 1) -> Length:
        """As wide as the band allows around its mean, and from no less than `least`."""
        reach = max(0, min(self.mean - max(self.least, least), self.most - self.mean))
        low, high = (min(max(1, round(self.mean + side * reach)), MAX_TOKENS) for side in (-1, 1))
        return Uniform(low, high) if low < high else low


def bands_of(lengths: Lengths) -> list[Band]:
    """The buckets that hold any request. Their means lie equally far into each, so that the whole mean is right."""
    bands = []
    below = 0
    previous = 0.0
    for bound, up_to in sorted(lengths.up_to.items()):
        if up_to > below:
            bands.append(Band(previous + 1, bound, up_to - below, 0))
        below, previous = max(below, up_to), bound
    *closed, last = bands
    if last.most == math.inf:  # it gets the tokens that the others leave
        left = lengths.tokens - sum(band.requests * (band.least + band.most) / 2 for band in closed)
        bands[-1] = last._replace(most=max(last.least + 1, 2 * left / last.requests - last.least))
    least_tokens = sum(band.requests * band.least for band in bands)
    most_tokens = sum(band.requests * band.most for band in bands)
    depth = min(max((lengths.tokens - least_tokens) / max(1, most_tokens - least_tokens), 0), 1)
    return [band._replace(mean=band.least + depth * (band.most - band.least)) for band in bands]


def at_most(count: int, bands: Sequence[Band]) -> list[Band]:
    """Joins the neighbours that hold the fewest tokens, so that a few long prompts keep a band of their own."""
    bands = list(bands)
    while len(bands) > count:
        index = min(range(len(bands) - 1), key=lambda index: _tokens(bands[index : index + 2]))
        bands[index : index + 2] = [_joined(bands[index : index + 2])]
    return bands


def one_distribution(bands: Sequence[Band]) -> Length:
    """Even where nearly all tokens are in one band. Otherwise log-normal, with the bands' mean and p99."""
    whole = _joined(bands)
    fullest = max(bands, key=lambda band: band.requests)
    if _tokens([fullest]) >= _NEARLY_ALL * _tokens(bands):
        return fullest._replace(least=min(fullest.least, whole.mean), mean=whole.mean).uniform()
    # The p99 over the mean is exp(z·sigma - sigma²/2).
    tail = math.log(max(1, _p99(bands) / whole.mean))
    sigma = P99_SIGMAS - math.sqrt(max(0, P99_SIGMAS**2 - 2 * tail))
    median = whole.mean * math.exp(-(sigma**2) / 2)
    p99 = min(round(median * math.exp(P99_SIGMAS * sigma)), MAX_TOKENS)
    if p99 <= round(median) or median < 1:
        return whole.uniform()
    return LogNormal(round(median), p99)


def _tokens(bands: Sequence[Band]) -> float:
    return sum(band.requests * band.mean for band in bands)


def _joined(bands: Sequence[Band]) -> Band:
    requests = sum(band.requests for band in bands)
    return Band(bands[0].least, bands[-1].most, requests, _tokens(bands) / requests)


def _p99(bands: Sequence[Band]) -> float:
    above = 0.01 * sum(band.requests for band in bands)
    for band in reversed(bands):
        if band.requests >= above:
            reach = min(band.mean - band.least, band.most - band.mean)
            return band.mean + reach * (1 - 2 * above / band.requests)
        above -= band.requests
    return bands[0].mean
