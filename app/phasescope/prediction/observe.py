"""From a fold and its levels to what a fit needs, and from several sources to one."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import fields, replace

from phasescope.analysis.figures.measure import tidy
from phasescope.analysis.figures.summary import Level, Spread
from phasescope.analysis.fold.counters import TimeSlice, merged_slices
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.live.snapshot import LevelView
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.events import OK, ServerConfig
from phasescope.model.sample import StepSample
from phasescope.model.steps import Floats
from phasescope.prediction.observed import (
    STRATA,
    Identity,
    Lengths,
    Load,
    LoneRequest,
    MeasuredLevel,
    Observations,
    StepGroup,
    Timings,
)
from phasescope.profile.model import Length, Profile, RequestClass, Stage
from phasescope.workload.lengths import quantile

S = TypeVar("S", bound=Struct)

_FEWEST_REQUESTS = 2
_MOST_FAILED_SHARE = 0.1  # more, and the server did not do the work that the level's load says
_FEWEST_GAPS = 20
_CHUNKED_SHARE = 0.3  # of the steps that hold a prompt, those that do not end one
_KEPT_UP_SHARE = 0.95
_BINS_AN_OCTAVE = 2
_POINTS_A_STRATUM = 8
_SAME_CACHE = 1.05  # a server sizes its cache from free memory, which differs a little between starts
_MAD_TO_SIGMA = 1.48


def observe(
    name: str, fold: Fold, readings: Sequence[tuple[Level, LevelView]], workload: Profile, loads: Sequence[Load] = ()
) -> Observations:
    """`readings` are a SnapshotBuilder's levels, and `workload` is the profile as it was run.

    `loads` has one for each level of another tool's result, where each may have its own arrival process.
    """
    info = fold.info
    spans = [span for span in fold.levels.spans if span.is_level]
    totals = [merged_slices(fold.levels.slices_of(span, span.start_us)) for span in spans]
    whole = merged_slices(totals)
    switches = spans[-1].stage.setting.simulator if spans else {}
    config = fold.steps.config_at(spans[-1].stage.setting) if spans else fold.steps.config
    config = replace(config, prefix_cache=_caches_prefixes(config, whole))
    levels = []
    for index, ((level, view), total) in enumerate(zip(readings, totals, strict=True)):
        if level.setting.simulator == switches:  # with other switches, the simulator is another server
            load = loads[index] if loads else _load_of(level, info.profile)
            levels.append(_measured(fold, level, load, view, total, config))
    for load in loads:
        if load.rate:
            workload = replace(workload, arrival=load.arrival, burstiness=load.burstiness)
    lengths = None
    if info.source or workload.trace or any(kind.dataset for kind in workload.classes):
        lengths = _sent_lengths(whole, 0, 0)
    if lengths:
        think_time_s = _think_time_s(workload.classes)
        stages = tuple(Stage(replace(stage.setting, mix={})) for stage in workload.stages if not workload.trace)
        workload = replace(workload, classes=(RequestClass(think_time_s=think_time_s),), stages=stages, trace=None)
    target = info.profile.target
    return Observations(
        sources=(plain(name),),
        identity=Identity(target.model or None, target.url or None, fold.server, target.api, info.context_tokens),
        config=config,
        levels=tuple(filter(None, levels)),
        lone_requests=_lone_requests(fold),
        workload=_with_weights(workload),
        lengths=lengths,
    )


def pooled(sources: Sequence[Observations]) -> Observations:
    """Raises InputError if they are not of one server. The workload is the first one's, with all their loads."""
    first = sources[0]
    identity = first.identity
    config = first.config
    stages = list(first.workload.stages)
    for index, later in enumerate(sources[1:], 1):
        for earlier in sources[:index]:
            _refuse_another_server(earlier, later)
        identity = _filled(identity, later.identity)
        config = _filled(config, later.config)
        stages += [stage for stage in later.workload.stages if not stage.setting.mix]
    sent = [source.lengths for source in sources if source.lengths]
    lengths = None
    if first.lengths:
        lengths = Lengths(
            strata_of(np.concatenate([each.prompts for each in sent])),
            strata_of(np.concatenate([each.answers for each in sent])),
        )
    return Observations(
        sources=tuple(name for source in sources for name in source.sources),
        identity=identity,
        config=config,
        levels=tuple(level for source in sources for level in source.levels),
        lone_requests=tuple(lone for source in sources for lone in source.lone_requests),
        workload=replace(first.workload, stages=tuple(stages)),
        lengths=lengths,
    )


def strata_of(values: Floats, counts: Floats | None = None) -> tuple[int, ...]:
    order = np.argsort(values)
    weights = np.ones(len(values)) if counts is None else counts[order]
    shares = np.append(0, weights.cumsum()) / weights.sum()
    sums = np.append(0, (values[order] * weights).cumsum()) / weights.sum()
    means = STRATA * np.diff(np.interp(np.linspace(0, 1, STRATA + 1), shares, sums))
    return tuple(max(1, round(mean)) for mean in means.tolist())


def _with_weights(workload: Profile) -> Profile:
    """In a table of several shapes each level names its own. A load that names none gets an even mix."""
    if any(kind.weight for kind in workload.classes):
        return workload
    nothing = {kind.name: 0.0 for kind in workload.classes}
    stages = [
        replace(stage, setting=replace(stage.setting, mix=nothing | stage.setting.mix)) for stage in workload.stages
    ]
    return replace(workload, classes=tuple(replace(kind, weight=1) for kind in workload.classes), stages=tuple(stages))


def _filled(first: S, later: S) -> S:
    missing = [field.name for field in fields(first) if getattr(first, field.name) is None]
    return replace(first, **{name: getattr(later, name) for name in missing})


def _refuse_another_server(one: Observations, other: Observations) -> None:
    traits = {
        "model": (one.identity.model, other.identity.model),
        "server": (one.identity.server, other.identity.server),
        "host": (one.identity.host, other.identity.host),
        "batch limit": (one.config.batch_limit, other.config.batch_limit),
        "chunk size": (one.config.chunk_tokens, other.config.chunk_tokens),
        "prefix caching": (one.config.prefix_cache, other.config.prefix_cache),
    }
    caches = (one.config.cache_tokens, other.config.cache_tokens)
    if caches[0] and caches[1] and not 1 / _SAME_CACHE < caches[0] / caches[1] < _SAME_CACHE:
        traits["KV cache"] = caches
    for trait, (ours, theirs) in traits.items():
        if ours is not None and theirs is not None and ours != theirs:
            raise InputError(
                f"{one.sources[0]} and {other.sources[0]} are from different servers: they differ in {trait} "
                f"({plain(str(ours))} and {plain(str(theirs))}). Give sources from one server with one set of flags."
            )


def _caches_prefixes(config: ServerConfig, whole: TimeSlice) -> bool | None:
    if config.prefix_cache is not None or not whole.waits.shared_tokens:
        return config.prefix_cache
    return not whole.waits.missed_us or bool(whole.of_class(None).cached_tokens)


def _measured(
    fold: Fold, level: Level, load: Load, view: LevelView, total: TimeSlice, config: ServerConfig
) -> MeasuredLevel | None:
    """None for a level that tells nothing of the server's speed."""
    profile = fold.info.profile
    requests = level.requests
    finished = requests.ok
    if finished is not None and (finished < _FEWEST_REQUESTS or (requests.failed or 0) > _MOST_FAILED_SHARE * finished):
        return None
    mix = level.setting.mix
    classes = [kind for kind in profile.classes if mix.get(kind.name, kind.weight)] or list(profile.classes)
    has_token_times = fold.info.source is None or fold.info.source.token_times
    if has_token_times:
        lengths = _sent_lengths(total, _cached_tokens(level, total, config), _think_time_s(classes))
    else:
        lengths = _stated_lengths(level, classes[0])
    if lengths is None:
        return None
    timings = _timings(level, load, lengths, has_token_times)
    if timings is None:
        return None
    measured = MeasuredLevel(load, lengths, timings, finished)
    if not (has_token_times and fold.steps.aligned):
        return measured
    if level.steps is None or view.steps is None:
        return replace(measured, shows_steps=False)
    return replace(
        measured,
        steps=_step_groups(view.steps),
        shows_steps=True,
        largest_batch=level.steps.batch_max,
        waits_for=level.diagnosis.start.waits_for,
        chunk_tokens=_chunk_tokens(view.steps, total),
        step_noise=_step_noise(view.steps),
    )


def _load_of(level: Level, profile: Profile) -> Load:
    rate = level.rate
    if level.setting.speed:
        rate = tidy((level.requests.sent or 1) / (level.duration_s or 1))
    return Load(level.concurrency, rate, profile.arrival, profile.burstiness)


def _think_time_s(classes: Sequence[RequestClass]) -> float:
    weights = [kind.weight or 1 for kind in classes]
    return float(np.average([kind.think_time_s for kind in classes], weights=weights))


def _cached_tokens(level: Level, total: TimeSlice, config: ServerConfig) -> float:
    if level.tokens.cached_share is not None and level.input_length:
        return tidy(level.tokens.cached_share * (level.input_length.mean or 0))
    if config.prefix_cache is False:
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
    if has_token_times and (itl.count or 0) < _FEWEST_GAPS:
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


def _size_bin(amount: float) -> int:
    return round(_BINS_AN_OCTAVE * math.log2(1 + amount))


def _step_groups(sample: StepSample) -> tuple[StepGroup, ...]:
    table = np.array([sample.batch, sample.context_tokens, sample.prompt_tokens, sample.duration_ms], float).T
    groups = defaultdict(list)
    for row in table[(sample.batch > 0) & (sample.duration_ms > 0)].tolist():
        streams, context_tokens, prompt_tokens, _ = row
        if prompt_tokens:
            groups[0, 0, _size_bin(prompt_tokens)].append(row)
        else:
            groups[_size_bin(streams), _size_bin(context_tokens), 0].append(row)
    return tuple(
        StepGroup(len(rows), *(float(f"{mean:.4g}") for mean in np.mean(rows, axis=0)))
        for _, rows in sorted(groups.items())
    )


def _chunk_tokens(sample: StepSample, total: TimeSlice) -> int | None:
    """A step's share of a prompt is only an estimate, and budgets are nearly always powers of two."""
    steps = total.steps
    with_prompt = (sample.prompt_tokens > 0) & (sample.batch > 0)
    if steps.chunk_steps <= _CHUNKED_SHARE * steps.prompt_steps or not with_prompt.any():
        return None
    full_step = np.quantile((sample.prompt_tokens + sample.batch)[with_prompt], 0.7)
    return 1 << round(math.log2(full_step))


def _step_noise(sample: StepSample) -> float | None:
    plain_ms = sample.duration_ms[(sample.prompt_tokens == 0) & (sample.batch > 0) & (sample.duration_ms > 0)]
    if len(plain_ms) < _FEWEST_GAPS:
        return None
    changes = np.abs(np.diff(np.log(plain_ms)))
    return round(min(1, _MAD_TO_SIGMA * float(np.median(changes)) / math.sqrt(2)), 3)


def _lone_requests(fold: Fold) -> tuple[LoneRequest, ...]:
    """From the idle timings, and from the latest requests of a single user."""
    timed = []
    idle = fold.info.idle
    if idle and fold.steps.idle:
        timed += [(idle.floor_tokens, idle.floor_ms), *idle.prefill]
    for request in fold.ended:
        single = request.setting.concurrency == 1 and request.alone and not request.due.shared_tokens
        if single and request.first_us and request.ended and request.ended.outcome == OK and not request.ttft_blurred:
            timed.append((request.input_tokens, (request.first_us - request.written_us) / 1000))
    groups = defaultdict(list)
    for tokens, ttft_ms in timed:
        if ttft_ms > 0:
            groups[_size_bin(tokens)].append((max(1, tokens), ttft_ms))
    medians = (np.median(rows, axis=0) for _, rows in sorted(groups.items()))
    return tuple(LoneRequest(round(tokens), tidy(ttft_ms)) for tokens, ttft_ms in medians)
