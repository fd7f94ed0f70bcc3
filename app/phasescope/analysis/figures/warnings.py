"""Warnings: the ways in which a run's figures may not mean what they seem to."""

import math
from collections.abc import Iterator

from phasescope.analysis.figures.answer_warnings import answer_warnings
from phasescope.analysis.figures.level import Stretch, cache_hit_share
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.summary import ClientFigures, RunWarning
from phasescope.analysis.fold.counters import COMFORTABLE_CPU, ClientCounters, Counters, ServerCounters
from phasescope.analysis.fold.levels import Span
from phasescope.display import counted, milliseconds, percent
from phasescope.profile.model import Profile

_SATURATED_CPU = 0.9
_TOLERABLE_BLURRED_SHARE = 0.01  # leaving out more of the gaps could move their p99
_TOLERABLE_LATE_SHARE = 0.05  # of the run; a busy machine costs a little even when all is well
_PROMPT_LENGTH_TOLERANCE = 0.05  # calibrated prompts land within a few percent
_TOLERABLE_CACHED_SHARE = 0.1  # less than this moves TTFT by less than noise does
_TOLERABLE_TURNED_AWAY_SHARE = 0.05
_LOAD_REACHED_SHARE = 0.9  # of the users; the first few may finish before the last have started
_FEW_UNANSWERED = 0.1  # of the answered requests; a healthy run ends with about this many just sent


def warnings_for(run: Stretch, client: ClientFigures) -> Iterator[RunWarning]:
    requests = run.counters(None)
    info = run.fold.info
    lag = _client_lag(requests, run.totals.client, client)
    if lag:
        yield RunWarning("client_lag", lag)
    unanswered = _unanswered(requests)
    if unanswered:
        yield RunWarning("unanswered", unanswered)
    if run.period.turned_away_us > _TOLERABLE_TURNED_AWAY_SHARE * run.period.user_us > 0:
        yield RunWarning(
            "turned_away",
            f"Users spent {percent(run.period.turned_away_us / run.period.user_us)} of their time waiting to try "
            "again after an error, so the figures are those of a lighter load. That time counts against any SLO.",
        )
    yield from answer_warnings(requests)
    if requests.clipped:
        yield RunWarning(
            "clipped",
            f"{counted(requests.clipped, 'request')} had to be shortened to fit the context "
            f"of {info.context_tokens or 0:,} tokens.",
        )
    if requests.prompts_cut:
        yield RunWarning(
            "prompts_cut",
            f"The server counted far fewer tokens than were sent in {counted(requests.prompts_cut, 'prompt')}, so it "
            "probably cut them to fit. Raise its context length, or lower --input-tokens.",
        )
    off_by = abs(requests.landed_input_tokens - requests.aimed_input_tokens)
    if off_by > _PROMPT_LENGTH_TOLERANCE * requests.aimed_input_tokens:
        fix = "The chat template may be longer than the prompt." if info.idle else "The preflight calibrates this."
        landed = percent(requests.landed_input_tokens / requests.aimed_input_tokens)
        yield RunWarning("prompt_length", f"By the server's count, prompts were {landed} of the asked length. {fix}")
    cached_share = _unasked_cached_share(requests, run.totals.server)
    if cached_share > _TOLERABLE_CACHED_SHARE:
        yield RunWarning(
            "cached_prompts",
            f"The server took {percent(cached_share)} of the prompt tokens from its prefix cache although they were "
            "not meant to be shared, so TTFT is too optimistic. If an earlier run left them there, restart the server.",
        )


def _unasked_cached_share(requests: Counters, server: ServerCounters) -> float:
    """By the replies, or else by the server's metrics."""
    if requests.cacheable_tokens:
        return requests.unasked_cached_tokens / requests.cacheable_tokens
    if not requests.answered_prompt_tokens:
        return 0
    meant_share = requests.shareable_tokens / requests.answered_prompt_tokens
    unasked_share = (cache_hit_share(server) or 0) - meant_share
    # The readings do not cover the same requests exactly, which matters as far as some share and others do not.
    return unasked_share if unasked_share > meant_share / 2 else 0


def load_not_reached(span: Span, profile: Profile) -> RunWarning | None:
    """For a level whose number of requests ran out before its users were all at work."""
    setting = span.stage.setting
    if span.sent != span.stage.requests or setting.open_loop or not setting.concurrency:
        return None
    # Users who think are rightly not all in flight.
    busy = span.sent if any(kind.think_time_s for kind in profile.classes) else span.most_in_flight
    if busy >= _LOAD_REACHED_SHARE * setting.concurrency:
        return None
    return RunWarning(
        "load_not_reached",
        f"The level of {counted(setting.concurrency, 'user')} never had more than {counted(busy, 'request')} in "
        f"flight before its {counted(span.sent, 'request')} ran out, so its figures are those of a lighter load. "
        "Give more --requests, a shorter --ramp, or a --duration instead.",
    )


def _unanswered(requests: Counters) -> str | None:
    waits = requests.unanswered_us
    answered = requests.ttft_us
    if not len(waits):
        return None
    median_us, longest_us = waits.quantiles([0.5, 1])
    # A few requests that were sent just before the end hide nothing.
    if len(waits) <= _FEW_UNANSWERED * len(answered) and longest_us <= answered.quantiles([0.95])[0]:
        return None
    return (
        f"{counted(len(waits), 'request')} never got a first token, after waiting "
        f"{milliseconds(median_us / US_PER_MS)} at the median and up to {milliseconds(longest_us / US_PER_MS)}. "
        "Where their waits could raise TTFT, it is shown as a lower bound."
    )


def _client_lag(requests: Counters, health: ClientCounters, client: ClientFigures) -> str | None:
    late_share = health.late_share
    blurred_share = client.blurred_gaps / max(1, client.blurred_gaps + len(requests.itl_us))
    cpu = client.cpu or 0
    if blurred_share < _TOLERABLE_BLURRED_SHARE and late_share < _TOLERABLE_LATE_SHARE and cpu < _SATURATED_CPU:
        return None
    if cpu > COMFORTABLE_CPU:
        workers = max(client.workers + 1, math.ceil(client.workers * cpu / COMFORTABLE_CPU))
        cause = "phasescope itself was the limit"
        fix = f"A worker used {percent(cpu)} of a core: use --workers {workers}, with a core for each."
    else:
        cause = "This machine held phasescope up"
        fix = f"A worker used only {percent(cpu)} of a core, so more --workers will not help. Use a quieter machine."
    harms = []
    if late_share >= _TOLERABLE_LATE_SHARE or not client.blurred_gaps:
        harms.append(f"it was late for {percent(late_share)} of the run")
    if client.blurred_gaps:
        harms.append(f"{counted(client.blurred_gaps, 'gap')} that it may have distorted were left out")
    return f"{cause}: {', and '.join(harms)}. {fix}"
