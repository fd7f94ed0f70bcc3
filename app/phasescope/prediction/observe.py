"""From a fold and its levels to what a fit needs."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from phasescope.analysis.diagnosis.evidence import FEWEST_GAPS, config_as_shown
from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Level, Spread
from phasescope.analysis.fold.counters import TimeSlice, merged_slices
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import plain
from phasescope.prediction.fleets import healthy_part, outlier_of, with_workers
from phasescope.prediction.observed import (
    A_CEILING,
    PREFILL_POOL,
    STRATA,
    Identity,
    Lengths,
    Load,
    MeasuredLevel,
    Observations,
    Timings,
    strata_of,
)
from phasescope.prediction.routing import routing_in
from phasescope.prediction.step_signs import shows_a_budget, shows_prefill_workers
from phasescope.profile.model import Length, Profile, RequestClass, Stage
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.timings import LoneRequest, lone_requests
from phasescope.workload.lengths import mean_pause_s, quantile

_FEWEST_REQUESTS = 2
_MOST_FAILED_SHARE = 0.1  # more, and the server did not do the work that the level's load says
_KEPT_UP_SHARE = 0.95
_POINTS_A_STRATUM = 8
_SAMPLED_ANSWERS = 100


def observe(
    name: str, fold: Fold, readings: Sequence[tuple[Level, LevelView]], workload: Profile, loads: Sequence[Load] = ()
) -> Observations:
    """`readings` are a SnapshotBuilder's levels, or its latest, and `workload` is the profile as it was run.

    `loads` has one for each level of another tool's result, where each may have its own arrival process.
    """
    info = fold.info
    spans = [span for span in fold.levels.spans if span.is_level]
    spans = spans[len(spans) - len(readings) :]
    totals = [merged_slices(fold.levels.slices_of(span, span.start_us)) for span in spans]
    whole = merged_slices(totals)
    switches = spans[-1].stage.setting.simulator if spans else {}
    config = fold.steps.config_at(spans[-1].stage.setting) if spans else fold.steps.config
    config = config_as_shown(config, whole)
    # With other switches, the simulator is another server.
    alike = [level for level, _ in readings if level.setting.simulator == switches]
    config = with_workers(config, alike)
    if config.workers > 1:
        config = replace(config, routing=config.routing or routing_in(fold))
    left_out = tuple(dict.fromkeys(plain(outlier.name) for outlier in map(outlier_of, alike) if outlier))
    levels: list[MeasuredLevel] = []
    with_steps = []
    for index, ((level, view), total) in enumerate(zip(readings, totals, strict=True)):
        if level.setting.simulator == switches:
            load = loads[index] if loads else _load_of(level, info.profile)
            if measured := _measured(fold, level, load, view, total, config):
                levels.append(replace(measured, index=index))
            with_steps += [total] * bool(level.steps)
    # The preflight's requests may have gone to a slow replica.
    trusts_idle = not any(level.fleet and level.fleet.problem == "slow_replica" for level in alike)
    if levels and levels[0].steps and fold.steps.idle and trusts_idle:  # its steps came before that level's
        levels[0] = replace(levels[0], steps=fold.steps.idle.steps + levels[0].steps)
    may_be_divided = config.separate_workers is None and not config.prefill_workers and trusts_idle
    samples = [view.steps for _, view in readings if view.steps]
    if may_be_divided and shows_prefill_workers(fold, merged_slices(with_steps), samples, config):
        config = replace(config, separate_workers=True)
    for load in loads:
        if load.rate:
            workload = replace(workload, arrival=load.arrival, burstiness=load.burstiness)
    lengths = None
    # Measured lengths would not show how users' histories fill the cache, so their trace is played again.
    plays_trace = workload.trace_user and Path(workload.trace or "").is_file()
    if info.source or (workload.trace and not plays_trace) or any(kind.dataset for kind in workload.classes):
        lengths = _sent_lengths(whole, _cached_tokens(whole, config), 0)
    if lengths:
        think_time_s = _think_time_s(workload, workload.classes)
        stages = tuple(Stage(replace(stage.setting, mix={})) for stage in workload.stages if not workload.trace)
        workload = replace(workload, classes=(RequestClass(think_time_s=think_time_s),), stages=stages)
        workload = replace(workload, trace=None, trace_user=UNSET)
    target = info.profile.target
    return Observations(
        sources=(plain(name),),
        identity=Identity(target.model or None, target.url or None, fold.server, target.api, info.context_tokens),
        config=config,
        levels=tuple(levels),
        lone_requests=_lone_requests(fold) if trusts_idle else (),
        workload=_with_weights(_with_bounds(workload)),
        lengths=lengths,
        left_out=left_out,
        reasoning_shares=_reasoning_shares(fold),
    )


def _lone_requests(fold: Fold) -> tuple[LoneRequest, ...]:
    """From the idle timings, and from the latest requests of a single user."""
    timed = [*fold.steps.idle.timed] if fold.steps.idle else []
    ended = fold.requests.latest_ended()
    lone = ended[ended.alone & (ended.shared_tokens == 0) & ended.ok & ended.has_ttft]
    for due_us, tokens, ttft_us in np.transpose([lone.due_us, lone.input_tokens, lone.ttft_us]).tolist():
        if fold.levels.span_at(due_us).stage.setting.concurrency == 1:
            timed.append((tokens, ttft_us / 1000))
    return lone_requests(*np.reshape(timed, (-1, 2)).T)


def _with_bounds(workload: Profile) -> Profile:
    """A profile's stages need a length, though a prediction does not use it."""
    return replace(workload, stages=tuple(Stage(stage.setting, stage.duration_s or 1) for stage in workload.stages))


def _with_weights(workload: Profile) -> Profile:
    """In a table of several shapes each level names its own. A load that names none gets an even mix."""
    if any(kind.weight for kind in workload.classes):
        return workload
    nothing = {kind.name: 0.0 for kind in workload.classes}
    stages = [
        replace(stage, setting=replace(stage.setting, mix=nothing | stage.setting.mix)) for stage in workload.stages
    ]
    return replace(workload, classes=tuple(replace(kind, weight=1) for kind in workload.classes), stages=tuple(stages))


def _measured(
    fold: Fold, level: Level, load: Load, view: LevelView, total: TimeSlice, config: SchedulerConfig
) -> MeasuredLevel | None:
    """None for a level that tells nothing of the server's speed."""
    profile = fold.info.profile
    requests = level.requests
    finished = requests.ok
    if finished is not None and (finished < _FEWEST_REQUESTS or (requests.failed or 0) > _MOST_FAILED_SHARE * finished):
        return None
    if level.fleet and level.fleet.changes:  # no one number of workers had its load
        return None
    mix = level.setting.mix
    classes = [kind for kind in profile.classes if mix.get(kind.name, kind.weight)] or list(profile.classes)
    has_token_times = fold.info.source is None or fold.info.source.token_times
    if has_token_times:
        lengths = _sent_lengths(total, _cached_tokens(total, config), _think_time_s(fold.info.profile, classes))
    else:
        lengths = _stated_lengths(level, classes[0])
    if lengths is None:
        return None
    level, steps, layout, replicas_counted, load_share = healthy_part(level, view, lengths.think_time_s)
    timings = _timings(level, load, lengths, has_token_times)
    if timings is None:
        return None
    timings = replace(timings, requests_s=timings.requests_s / replicas_counted)
    if layout.workers > 1:
        layout = replace(layout, routing=config.routing)
    measured = MeasuredLevel(load, lengths, timings, level.requests.ok or None, layout=layout, load_share=load_share)
    if (fold.info.source or profile.ramp_s == 0) and finished and not load.rate and load.users != 1:
        measured = replace(measured, opens_at_once=True)
    if level.fleet and level.fleet.problem == PREFILL_POOL:
        measured = replace(measured, waits_for=PREFILL_POOL)
    if not (has_token_times and fold.steps.aligned):
        return measured
    if level.steps is None or steps is None:
        return replace(measured, shows_steps=False)
    diagnosis = level.diagnosis
    has_budget = shows_a_budget(total.steps, steps, lengths)
    return replace(
        measured,
        steps=steps.groups(),
        shows_steps=True,
        largest_batch=level.steps.batch_max,
        waits_for=measured.waits_for or diagnosis.start.waits_for or (A_CEILING if diagnosis.ceiling else None),
        chunk_tokens=steps.chunk_tokens() if has_budget else None,
        step_noise=steps.noise(),
    )


def _load_of(level: Level, profile: Profile) -> Load:
    rate = level.rate
    if level.setting.speed:
        rate = tidy((level.requests.sent or 1) / (level.duration_s or 1))
    return Load(level.concurrency, rate, profile.arrival, profile.burstiness)


def _reasoning_shares(fold: Fold) -> tuple[float, ...]:
    ended = fold.requests.latest_ended()
    answers = ended[ended.answered & ended.ok]
    shares = tuple(round(each, 3) for each in (answers.reasoning_events / answers.events)[-_SAMPLED_ANSWERS:].tolist())
    return shares if any(shares) else ()


def _think_time_s(profile: Profile, classes: Sequence[RequestClass]) -> float:
    if profile.trace_user:
        return profile.trace_user.pause_s
    weights = [kind.weight or 1 for kind in classes]
    return float(np.average([mean_pause_s(kind.think_time_s) for kind in classes], weights=weights))


def _cached_tokens(total: TimeSlice, config: SchedulerConfig) -> float:
    """Of the mean prompt. Where the server does not say, what was shared is taken to have been cached."""
    counters = total.of_class(None)
    if counters.cacheable_tokens and len(counters.input_length):
        mean_tokens = counters.input_length.total / len(counters.input_length)
        return tidy(mean_tokens * counters.cached_tokens / counters.cacheable_tokens)
    if not config.caches_prefixes:
        return 0
    return tidy(total.waits.shared_tokens / max(1, total.waits.count))


def _sent_lengths(total: TimeSlice, cached_tokens: float, think_time_s: float) -> Lengths | None:
    counters = total.of_class(None)
    if not (len(counters.input_length) and len(counters.output_length)):
        return None
    return Lengths(_strata(counters.input_length), _strata(counters.output_length), cached_tokens, think_time_s)


def _strata(histogram: Histogram) -> tuple[int, ...]:
    values, counts = histogram.points()
    return strata_of(values, counts.astype(float))


def _stated_lengths(level: Level, kind: RequestClass) -> Lengths | None:
    default = RequestClass()
    if (kind.input_tokens, kind.output_tokens) == (default.input_tokens, default.output_tokens) and not (
        level.input_length and level.output_length
    ):
        return None
    return Lengths(_scaled(kind.input_tokens, level.input_length), _scaled(kind.output_tokens, level.output_length))


def _scaled(length: Length, stated: Spread | None) -> tuple[int, ...]:
    """The distribution is only a likeness, so it is brought to the mean that the tool states."""
    points = STRATA * _POINTS_A_STRATUM
    values = np.array([quantile(length, (point + 0.5) / points) for point in range(points)], float)
    if stated and stated.mean:
        values *= stated.mean / values.mean()
    return strata_of(values)


def _timings(level: Level, load: Load, lengths: Lengths, has_token_times: bool) -> Timings | None:
    ttft = level.scheduled_ttft_ms if level.open_loop else level.ttft_ms
    ttft = ttft or level.ttft_ms or Spread()
    tpot = level.tpot_ms or Spread()
    itl = level.itl_ms or Spread()
    throughput = level.throughput
    if has_token_times and (itl.count or 0) < FEWEST_GAPS:
        return None
    requests_s = throughput.requests_s
    if throughput.output_tok_s:
        requests_s = throughput.output_tok_s / lengths.answer
    gap_ms = tpot.mean or tpot.p50 or itl.mean or itl.p50
    if has_token_times and throughput.per_user_tok_s:
        gap_ms = 1000 / throughput.per_user_tok_s
    gaps = max(1, lengths.answer - 1)
    waiting_s = (ttft.mean or ttft.p50 or 0) / 1000 + lengths.think_time_s
    if not gap_ms and requests_s and load.users and not load.rate:
        gap_ms = 1000 * (load.users / requests_s - waiting_s) / gaps
    if not gap_ms or gap_ms <= 0:
        return None
    request_s = waiting_s + gaps * gap_ms / 1000
    if load.rate and not has_token_times:
        # A tool counts the requests that finished, which leaves out those in flight at the end.
        expected = load.rate * (1 - min(0.5, request_s / (level.duration_s or math.inf)))
        if not requests_s or requests_s > _KEPT_UP_SHARE * expected:
            requests_s = load.rate
    requests_s = requests_s or load.rate or (load.users or 1) / request_s
    return Timings(
        tidy(requests_s), tidy(gap_ms), tpot.p50 or None, ttft.mean or None, ttft.p50 or None, ttft.p95 or None
    )
