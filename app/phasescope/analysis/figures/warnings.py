"""Warnings: the ways in which a run's figures may not mean what they seem to."""

import math
from collections.abc import Iterator, Mapping, Sequence

from phasescope.analysis.figures.level import Stretch
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.signals import server_figures, speculation_figures
from phasescope.analysis.figures.summary import ClientFigures, Level, RunWarning
from phasescope.analysis.fold.counters import COMFORTABLE_CPU, ClientCounters, Counters, ServerCounters
from phasescope.analysis.fold.levels import Span
from phasescope.analysis.fold.slo import HANG_US
from phasescope.display import counted, milliseconds, number, percent, plain
from phasescope.events import IdleTimings, RunInfo
from phasescope.profile.model import Profile
from phasescope.workload.lengths import think_time_of, typical_turns

_SATURATED_CPU = 0.9
_TOLERABLE_BLURRED_SHARE = 0.01  # leaving out more of the gaps could move their p99
_TOLERABLE_LATE_SHARE = 0.05  # of the run; a busy machine costs a little even when all is well
_PROMPT_LENGTH_TOLERANCE = 0.05  # calibrated prompts land within a few percent
_TOLERABLE_CACHED_SHARE = 0.1  # less than this moves TTFT by less than noise does
_TOLERABLE_TURNED_AWAY_SHARE = 0.05
_LOAD_REACHED_SHARE = 0.9  # of the users; the first few may finish before the last have started
_DEEP_ENOUGH_SHARE = 0.75  # of a conversation's turns
_FEW_UNANSWERED = 0.1  # of the answered requests; a healthy run ends with about this many just sent


# Below this share of the asked length, the load is no longer the one that was planned.
_SHORT_MEAN_SHARE = 0.8
# A silence up to this many times the longest gap may be one more of the stalls that the run has shown.
_LONGEST_GAP_FACTOR = 2
_MODELS_SHOWN = 3


def warnings_for(run: Stretch, client: ClientFigures) -> Iterator[RunWarning]:
    requests = run.counters(None)
    yield from _client_lag(requests, run.totals.client, client)
    yield from _unanswered(requests)
    if run.period.turned_away_us > _TOLERABLE_TURNED_AWAY_SHARE * run.period.user_us > 0:
        yield RunWarning(
            "turned_away",
            f"Users spent {percent(run.period.turned_away_us / run.period.user_us)} of their time waiting to try "
            "again after an error, so the figures are those of a lighter load. That time counts against any SLO.",
        )
    yield from _silent_streams(requests)
    yield from _answer_warnings(requests)
    yield from _prompt_warnings(run)
    yield from _synthetic_drafts(run)


def other_traffic(levels: Sequence[Level], idle: IdleTimings | None) -> Iterator[RunWarning]:
    shared = [(level.server, level.label) for level in levels if level.server and level.server.is_shared]
    sentences = []
    if shared:
        server, label = max(shared, key=lambda each: each[0].other_requests or 0)
        sentences.append(
            f"At {label} the server ran {number(server.running)} requests on average, and "
            f"{number(server.other_requests)} of them were not phasescope's. "
            "Latencies include their load, and throughput leaves their tokens out."
        )
    if idle and idle.other_requests:
        sentences.append(
            f"The server had {counted(idle.other_requests, 'other request')} during the preflight, "
            "so its timings are not those of an idle server and were not used."
        )
    if sentences:
        yield RunWarning(
            "other_traffic", " ".join([*sentences, "To find its capacity, test it with no other traffic."])
        )


def _synthetic_drafts(run: Stretch) -> Iterator[RunWarning]:
    drafts = run.fold.info.config.speculative or speculation_figures(run.totals.server)
    profile = run.fold.info.profile
    if drafts and not (profile.is_capture or all(kind.dataset for kind in profile.classes)):
        yield RunWarning(
            "synthetic_drafts",
            "The server decodes speculatively, and it accepts far more or far fewer drafts for generated prompts than "
            "for real ones. So acceptance and TPOT may be unlike yours. Send real prompts with --dataset.",
        )


def _prompt_warnings(run: Stretch) -> Iterator[RunWarning]:
    requests = run.counters(None)
    info = run.fold.info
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
    if cached_share > _TOLERABLE_CACHED_SHARE and not info.profile.is_capture:  # real traffic's hits are all its own
        yield RunWarning(
            "cached_prompts",
            f"The server took {percent(cached_share)} of the prompt tokens from its prefix cache although they were "
            "not meant to be shared, so TTFT is too optimistic. If an earlier run left them there, restart the server.",
        )


def _unasked_cached_share(requests: Counters, server: ServerCounters) -> float:
    """By the replies, or else by the server's metrics."""
    if requests.cacheable_tokens:
        return requests.unasked_cached_tokens / requests.cacheable_tokens
    figures = server_figures(server)
    if not (requests.answered_prompt_tokens and figures) or figures.is_shared:
        return 0
    meant_share = requests.shareable_tokens / requests.answered_prompt_tokens
    unasked_share = (figures.cache_hit_share or 0) - meant_share
    # The readings do not cover the same requests exactly, which matters as far as some share and others do not.
    return unasked_share if unasked_share > meant_share / 2 else 0


def why_too_short(level: Level, info: RunInfo) -> str | None:
    """A trace's users begin with their histories cached, and other users with no history. Only time changes that."""
    duration_s = (level.duration_s or 0) / level.repeats
    user = info.profile.trace_user
    if user and info.config.caches_prefixes and duration_s < user.shortest_level_s:
        return (
            f"Users come back after pauses of {number(user.long_pause_s)} s, by when the server may have evicted their "
            "history. A level was too short to show that, so its figures may be too good. "
            f"Give --duration {math.ceil(user.shortest_level_s)}s."
        )
    turns = typical_turns(info.profile)
    if turns == 1 or level.open_loop or not (level.measured_s and level.requests.sent):
        return None
    reached = math.ceil(level.requests.sent / level.measured_s * duration_s / level.setting.load)
    if reached >= _DEEP_ENOUGH_SHARE * turns:
        return None
    return (
        f"At {level.label}, conversations of {turns:,} turns got only to about turn {reached:,}, so their prompts were "
        f"short and the figures may be too good. Give --duration {math.ceil(duration_s * turns / reached)}s or more."
    )


def short_levels(levels: Sequence[Level], info: RunInfo) -> list[RunWarning]:
    """Of the last such level. One that missed its SLO would have missed it in more time too."""
    reasons = [why_too_short(each, info) for each in levels if not (each.slo and each.slo.met is False)]
    return [RunWarning("short_level", reason) for reason in reasons if reason][-1:]


def load_not_reached(span: Span, profile: Profile) -> RunWarning | None:
    """For a level whose number of requests ran out before its users were all at work, or that had none."""
    setting = span.stage.setting
    if profile.trace_user and span.is_level and span.stage.bounded and span.end_us and not span.sent:
        message = f"The level of {setting.label()} had no request, since all were in a pause. Give a longer --duration."
        return RunWarning("load_not_reached", message)
    if span.sent != span.stage.requests or setting.open_loop or not setting.concurrency:
        return None
    # Users who think are rightly not all in flight.
    busy = span.sent if think_time_of(profile) else span.most_in_flight
    if busy >= _LOAD_REACHED_SHARE * setting.concurrency:
        return None
    return RunWarning(
        "load_not_reached",
        f"The level of {counted(setting.concurrency, 'user')} never had more than {counted(busy, 'request')} in "
        f"flight before its {counted(span.sent, 'request')} ran out, so its figures are those of a lighter load. "
        "Give more --requests, a shorter --ramp, or a --duration instead.",
    )


def _unanswered(requests: Counters) -> Iterator[RunWarning]:
    waits = requests.unanswered_us
    answered = requests.ttft_us
    if not len(waits):
        return
    median_us, longest_us = waits.quantiles([0.5, 1])
    # A few requests that were sent just before the end hide nothing.
    if len(waits) > _FEW_UNANSWERED * len(answered) or longest_us > answered.quantiles([0.95])[0]:
        yield RunWarning(
            "unanswered",
            f"{counted(len(waits), 'request')} never got a first token, after waiting "
            f"{milliseconds(median_us / US_PER_MS)} at the median and up to {milliseconds(longest_us / US_PER_MS)}. "
            "Where their waits could raise TTFT, it is shown as a lower bound.",
        )


def _client_lag(requests: Counters, health: ClientCounters, client: ClientFigures) -> Iterator[RunWarning]:
    late_share = health.late_share
    blurred_share = client.blurred_gaps / max(1, client.blurred_gaps + len(requests.itl_us))
    cpu = client.cpu or 0
    if blurred_share < _TOLERABLE_BLURRED_SHARE and late_share < _TOLERABLE_LATE_SHARE and cpu < _SATURATED_CPU:
        return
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
    yield RunWarning("client_lag", f"{cause}: {', and '.join(harms)}. {fix}")


def _answer_warnings(requests: Counters) -> Iterator[RunWarning]:
    if requests.output_length.total < _SHORT_MEAN_SHARE * requests.asked_tokens:
        yield RunWarning(
            "short_answers",
            f"{_mean_length(requests)}, so there was less decode than planned. "
            "The server ends them early: it was not sent ignore_eos, or does not obey it.",
        )
    elif requests.short_answers:
        yield RunWarning(
            "short_answers",
            f"{_out_of(requests.short_answers, requests)} ended well before the length asked for. They count as "
            "complete, since the server is not known to force their length with ignore_eos.",
        )
    if requests.long_answers:
        yield RunWarning(
            "long_answers",
            f"{_out_of(requests.long_answers, requests)} ran well past the length asked for. {_mean_length(requests)}, "
            "so there was more decode than planned. The server ignores max_tokens, or --extra-body overrides it.",
        )
    if requests.unmatched_answers:
        yield RunWarning(
            "tpot_unknown",
            f"TPOT leaves out {_out_of(requests.unmatched_answers, requests)}, because the stream does not show when "
            "the tokens that the server counted were made. That happens when a tool parser or a gateway holds tokens "
            "back, when reasoning is hidden, and when empty chunks are sent as pings. ITL is the time between chunks.",
        )
    if requests.bogus_usages:
        yield RunWarning(
            "bogus_usage",
            f"The usage of {_out_of(requests.bogus_usages, requests)} had a count or a time that cannot be true. "
            "It is left out, and an estimate stands in for a length. Check any gateway in front of the server.",
        )

    sentences = []
    if requests.fallbacks:
        sentences.append(f"{_answers_by(requests.fallbacks)}, a fallback for the model asked for, and count as failed.")
    if requests.aliases:
        sentences.append(
            f"{_answers_by(requests.aliases)} and are in the figures. "
            "Unless that is another name for the model asked for, the figures are not that model's."
        )
    if sentences:
        yield RunWarning("other_model", " ".join(sentences))


def _answers_by(models: Mapping[str, int]) -> str:
    names = sorted(models, key=lambda name: (-models[name], name))[:_MODELS_SHOWN]
    return f"{counted(sum(models.values()), 'answer')} came from {', '.join(plain(name, 80) for name in names)}"


def _silent_streams(requests: Counters) -> Iterator[RunWarning]:
    longest_us = requests.silence_us.greatest
    if longest_us >= max(HANG_US, _LONGEST_GAP_FACTOR * requests.itl_us.greatest):
        yield RunWarning(
            "silent_streams",
            f"An answer stopped midway and has had no token for {milliseconds(longest_us / US_PER_MS)}, far longer "
            f"than any gap that ended. Of the {counted(len(requests.silence_us), 'unfinished answer')}, ITL, TPOT and "
            "end-to-end latency are known only as lower bounds. The server may have hung: look in its log.",
        )


def _mean_length(requests: Counters) -> str:
    answers = len(requests.output_length)
    mean = number(requests.output_length.total / answers)
    return f"Answers averaged {mean} tokens of the {number(requests.asked_tokens / answers)} asked for"


def _out_of(count: int, requests: Counters) -> str:
    return f"{count:,} of {counted(requests.ok, 'answer')}"
