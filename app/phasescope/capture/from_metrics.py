"""A profile of the traffic that a server's metrics show."""

import asyncio
import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from phasescope.capture.histogram_fit import Band, at_most, bands_of, one_distribution
from phasescope.client.http.route import Route
from phasescope.client.metrics.addresses import pages_of
from phasescope.client.metrics.served import ServedTraffic, watch
from phasescope.display import clock, counted, number, percent
from phasescope.errors import InputError, ServerError
from phasescope.profile.model import MAX_RATE, Length, Profile, RequestClass, Setting, Stage
from phasescope.profile.write import profile_toml

_MOST_CLASSES = 6
_LEAST_CACHED_SHARE = 0.05  # a chat template alone accounts for about as much
_OWN_TOKENS = 8  # of a prompt, after its shared prefix
_FEW_REQUESTS = 100
_COMMENT_WIDTH = 116

UNKNOWNS = (
    "Histograms do not tell which prompts had which answers, how lengths spread inside a bucket, how bursty arrivals "
    "were, or whether the cached tokens were system prompts or earlier turns. The profile draws answers independently "
    "of prompts, sends at random times, and shares one prefix in each class. They count only requests that ended, so "
    "an overloaded server shows less than its demand."
)


def watch_server(
    route: Route, typed: Sequence[str] | None, duration_s: float, on_round: Callable[[ServedTraffic], bool]
) -> ServedTraffic:
    """`on_round` says whether to go on."""
    pages = pages_of([route], typed, os.environ)
    if not pages:
        raise InputError("A hosted API shows no metrics. To capture your own traffic to it, use --listen and --trace.")
    served = asyncio.run(watch(pages, duration_s, on_round))
    if not (served.prompts.count and served.answers.count):
        fix = "Watch for longer, or when it has traffic."
        raise ServerError(f"The server ended no request in {clock(served.watched_s)}, so there is no profile. {fix}")
    return served


def profile_of(served: ServedTraffic) -> Profile:
    answers = one_distribution(bands_of(served.answers))
    bands = at_most(_MOST_CLASSES, bands_of(served.prompts))
    classes = tuple(_class_of(band, answers, _cached_share(served) or 0) for band in bands)
    return Profile(classes=classes, stages=(Stage(Setting(rate=min(_rate(served), MAX_RATE))),))


def profile_text(served: ServedTraffic, folder: Path) -> str:
    """With what it rests on, as a comment."""
    paragraphs = [textwrap.wrap(text, _COMMENT_WIDTH) for text in (description_of(served), UNKNOWNS)]
    comment = "".join(f"# {line}\n" for lines in paragraphs for line in lines)
    return f"{comment}\n{profile_toml(profile_of(served), folder)}"


def description_of(served: ServedTraffic) -> str:
    prompts, answers = served.prompts, served.answers
    text = (
        f"In {clock(served.watched_s)} the server ended {counted(prompts.count, 'request')}, "
        f"{_rate(served):g} a second. The mean prompt had {number(prompts.tokens / prompts.count)} tokens, "
        f"and the mean answer {number(answers.tokens / answers.count)}."
    )
    share = _cached_share(served)
    if share is None:
        text += " It does not say how much was cached, so the profile shares nothing."
    else:
        text += f" {percent(share)} of the prompt tokens were cached."
    if prompts.count < _FEW_REQUESTS:
        text += " So few requests give only a rough picture: watch for longer."
    return text


def _rate(served: ServedTraffic) -> float:
    return float(f"{served.prompts.count / served.watched_s:.3g}")


def _cached_share(served: ServedTraffic) -> float | None:
    if served.cache_queries <= 0 or not 0 <= served.cache_hits <= served.cache_queries:
        return None
    return served.cache_hits / served.cache_queries


def _class_of(band: Band, answers: Length, cached_share: float) -> RequestClass:
    prefix_tokens = 0
    if cached_share >= _LEAST_CACHED_SHARE:
        prefix_tokens = max(0, min(round(cached_share * band.mean), int(band.mean) - _OWN_TOKENS))
    return RequestClass(
        name=f"about-{round(band.mean)}",
        weight=band.requests,
        input_tokens=band.uniform(prefix_tokens + _OWN_TOKENS if prefix_tokens else 1),
        output_tokens=answers,
        prefix_tokens=prefix_tokens,
    )
