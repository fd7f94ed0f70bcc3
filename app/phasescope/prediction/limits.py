"""The scheduler's limits, as far as the server states them or the measurements reached them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.diagnosis.ceilings import Ceiling, limit_behind
from phasescope.analysis.diagnosis.evidence import SMALLEST_CHUNK
from phasescope.prediction.observed import A_CEILING, CEILINGS, MeasuredLevel, Observations
from phasescope.prediction.server_model import ServerModel
from phasescope.profile.model import Routing
from phasescope.servers.config import MAX_BATCH_LIMIT, MIN_CACHE_TOKENS, SchedulerConfig
from phasescope.servers.engines import engine_named

# Where the routing is unknown, the ranges cover these.
WORST_ROUTING: Routing = "random"
BEST_ROUTING: Routing = "cache_aware"

# A limit was reached only by a level that came this near to the most that any level used.
_NEAR_THE_MOST = 0.85
_NEAR_A_POWER = 0.15  # in doublings. People set limits to powers of two.
_PLAIN_CACHE = 0.7  # with no state, a full cache holds at least this share as many tokens of short requests as of long
_OWN_CAUSE = 1.5  # an excess that follows from another one is named only if it is this much larger


@dataclass(frozen=True)
class Reach:
    """The most that the measurements asked of the server."""

    streams: float
    cache_tokens: float
    context_tokens: float  # of one request
    prompt_tokens: float

    @staticmethod
    def of(observations: Observations) -> "Reach":
        levels = observations.levels
        prompts = [level.lengths.prompts[-1] for level in levels]
        return Reach(
            streams=max(max(1, batch_of(level)) for level in levels),
            cache_tokens=max(max(1, batch_of(level)) * level.lengths.context for level in levels),
            context_tokens=max(level.lengths.prompts[-1] + level.lengths.answers[-1] for level in levels),
            prompt_tokens=max(prompts + [lone.prompt_tokens for lone in observations.lone_requests]),
        )

    def times_beyond(self, level: MeasuredLevel) -> dict[str, float]:
        """At least 1, by what was exceeded."""
        lengths = level.lengths
        times = {
            "largest batch": level.streams / self.streams,
            "longest prompt": lengths.prompt / self.prompt_tokens,
            "longest context": lengths.context / self.context_tokens,
            "tokens in the KV cache": level.streams * lengths.context / self.cache_tokens,
        }
        if times["tokens in the KV cache"] < _OWN_CAUSE * max(times["largest batch"], times["longest context"]):
            del times["tokens in the KV cache"]
        if times["longest context"] < _OWN_CAUSE * times["longest prompt"]:
            del times["longest context"]
        return {what: max(1, factor) for what, factor in times.items()}


def batch_of(level: MeasuredLevel) -> float:
    return level.largest_batch or level.streams


def with_ceilings_told(levels: Sequence[MeasuredLevel]) -> tuple[MeasuredLevel, ...]:
    """Sources with other lengths may show what one alone could not."""
    ceilings = [
        Ceiling(level.largest_batch or 0, level.lengths.context, level.waits_for in CEILINGS) for level in levels
    ]
    told = list(levels)
    for index, level in enumerate(levels):
        if level.waits_for == A_CEILING:
            told[index] = replace(level, waits_for=limit_behind(ceilings[index], ceilings) or A_CEILING)
    return tuple(told)


def stated_limits(observations: Observations) -> tuple[SchedulerConfig, list[str]]:
    """By the server's configuration, or else by its steps. The names are of those that come from the steps."""
    config = observations.config
    levels = observations.levels
    stated = SchedulerConfig(
        batch_limit=config.batch_limit and min(config.batch_limit, MAX_BATCH_LIMIT),
        chunk_tokens=config.step_tokens,
        mixed_chunks=config.mixed_chunks,
        cache_tokens=config.cache_tokens and max(config.cache_tokens, MIN_CACHE_TOKENS),
        prefix_cache=config.prefix_cache,
        block_tokens=config.block_tokens,
        reserves_answers=config.reserves_answers,
        state_tokens=config.state_tokens,
    )
    usual = engine_named(observations.identity.server).defaults
    usual = SchedulerConfig(
        **{name: getattr(usual, name) for name in ("mixed_chunks", "reserves_answers", "block_tokens")}
    )
    largest = max(batch_of(level) for level in levels)
    held = [level.largest_batch or 0 for level in levels if level.waits_for == "batch_limit"]
    # Where chunks do not mix with decode, one gap holds all those of a prompt, so their size cannot be seen.
    visible = usual.overlaid(stated).mixes_chunks and config.chunked_prefill is not False
    chunks = [level.chunk_tokens for level in levels if level.chunk_tokens and visible]
    seen = SchedulerConfig(
        batch_limit=max(held) if held and max(held) >= largest else None,
        chunk_tokens=max(SMALLEST_CHUNK, *chunks) if chunks else None,
    )
    return usual.overlaid(seen).overlaid(stated), [name for name in seen.known() if name not in stated.known()]


def with_default_limits(config: SchedulerConfig, observations: Observations) -> SchedulerConfig:
    """An engine has a batch limit and a chunk size, whether or not the measurements reached them."""
    step_tokens = max((group.prompt_tokens for level in observations.levels for group in level.steps), default=0)
    engine = engine_named(observations.identity.server)
    assumed = engine.assumed(config, Reach.of(observations).streams, _NEAR_THE_MOST * step_tokens)
    if observations.config.chunked_prefill is False:
        return replace(assumed, chunk_tokens=None)
    return assumed


def defaulted(model: ServerModel) -> list[str]:
    """The limits that are the engine's defaults, for want of better knowledge."""
    config = model.deployment.config
    known = {*model.observations.config.known(), *model.inferred, *model.changes.known()}
    defaults = engine_named(model.observations.identity.server).default_limits
    usual = [name for each in defaults for name, limit in each.known().items() if limit == getattr(config, name)]
    return [name for name in dict.fromkeys(usual) if name not in known]


def other_limits(model: ServerModel, level: MeasuredLevel) -> list[SchedulerConfig]:
    """Settings that fit the measurements as well as the model's own, and would change this predicted level."""
    config = model.deployment.config
    observations = model.observations
    others = []
    if names := [name for name in defaulted(model) if _asks(level)[name] > _NEAR_THE_MOST * getattr(config, name)]:
        on_large_gpus = engine_named(observations.identity.server).default_limits[-1]
        others.append(replace(config, **{name: getattr(on_large_gpus, name) for name in names}))
    untold = [each for each in observations.levels if each.waits_for == A_CEILING]
    if untold and "batch_limit" in model.inferred and not (config.cache_tokens or model.changes.batch_limit):
        cache_tokens = max(_slots(each) * _held_tokens(each, observations) for each in untold)
        if cache_tokens > level.lengths.prompts[-1] + level.lengths.answers[-1] + MIN_CACHE_TOKENS:
            others.append(replace(config, batch_limit=None, cache_tokens=round(cache_tokens)))
    if config.workers > 1 and config.routing is None:
        others += [replace(config, routing=routing) for routing in (WORST_ROUTING, BEST_ROUTING)]
    return [other for other in others if other != config]


def _asks(level: MeasuredLevel) -> dict[str, float]:
    """Of each limit that has a default."""
    return {"batch_limit": level.streams, "chunk_tokens": level.lengths.prompts[-1]}


def unexplained(queued: Sequence[MeasuredLevel], known: SchedulerConfig) -> list[MeasuredLevel]:
    """A level whose batch was full had its queue for that, and says nothing of other limits."""
    return [level for level in queued if _slots(level) < _NEAR_THE_MOST * (known.batch_limit or math.inf)]


def _guess_batch_limit(queued: Sequence[MeasuredLevel], observations: Observations) -> SchedulerConfig:
    cache_bound = any(level.waits_for == "kv_cache" for level in queued)
    if cache_bound or max(map(batch_of, queued)) < _NEAR_THE_MOST * max(map(batch_of, observations.levels)):
        return SchedulerConfig()
    return SchedulerConfig(batch_limit=_rounded(max(map(_slots, queued))))


def _guess_cache_tokens(queued: Sequence[MeasuredLevel], observations: Observations) -> SchedulerConfig:
    def used_tokens(level: MeasuredLevel) -> float:
        """With room for half a request, which is what a full cache leaves unused."""
        return (level.streams + 0.5) * _held_tokens(level, observations)

    cache_tokens = max(map(used_tokens, queued))
    reached = max(map(used_tokens, observations.levels))
    behind_prompts = [level for level in observations.levels if level.waits_for == "prefill"]
    reached = max([reached, *(batch_of(level) * _held_tokens(level, observations) for level in behind_prompts)])
    # Servers refuse to start with a cache that cannot hold one whole context.
    if cache_tokens < _NEAR_THE_MOST * max(reached, observations.identity.context_tokens or 0):
        return SchedulerConfig()
    return SchedulerConfig(cache_tokens=max(MIN_CACHE_TOKENS, round(cache_tokens)))


def _guess_state_tokens(queued: Sequence[MeasuredLevel], observations: Observations) -> SchedulerConfig:
    """A hybrid model's cache holds a state for each request, and its tokens. Two ceilings give both sizes."""
    full = [level for level in queued if level.waits_for == "kv_cache"]
    if not full or observations.config.cache_tokens:
        return SchedulerConfig()
    ceilings = sorted((_held_tokens(level, observations), _slots(level) + 0.5) for level in full)
    (short, many), (long, few) = ceilings[0], ceilings[-1]
    if many <= few or many * short > _PLAIN_CACHE * few * long:
        return SchedulerConfig()
    state_tokens = (few * long - many * short) / (many - few)
    return SchedulerConfig(cache_tokens=round(few * (state_tokens + long)), state_tokens=round(state_tokens))


def _guess_chunk_tokens(queued: Sequence[MeasuredLevel], observations: Observations) -> SchedulerConfig:
    step_tokens = max(map(_prompt_tokens_a_step, queued))
    if step_tokens < SMALLEST_CHUNK:
        return SchedulerConfig()
    return SchedulerConfig(chunk_tokens=1 << math.ceil(math.log2(step_tokens) - _NEAR_A_POWER))


# Each gives the value at which its limit would explain the levels that had a queue, or nothing if it cannot.
GUESSES = (_guess_batch_limit, _guess_state_tokens, _guess_cache_tokens, _guess_chunk_tokens)


def _slots(level: MeasuredLevel) -> float:
    """A request also holds its slot for the step that computes its prompt."""
    return level.largest_batch or level.streams * (1 + 1 / level.lengths.answer)


def _held_tokens(level: MeasuredLevel, observations: Observations) -> float:
    """Of the cache, by the mean stream."""
    lengths = level.lengths
    engine = engine_named(observations.identity.server)
    if engine.defaults.overlaid(observations.config).reserves_answers:
        return 2 * lengths.context - lengths.prompt  # its whole answer, where the context has half
    return lengths.context


def _prompt_tokens_a_step(level: MeasuredLevel) -> float:
    computed = (level.lengths.prompt - level.lengths.cached_tokens) * (not level.layout.prefill_workers)
    return level.timings.requests_s * level.timings.gap_ms / 1000 * computed + level.streams


def _rounded(limit: float) -> int:
    doublings = math.log2(max(1, limit))
    if abs(doublings - round(doublings)) < _NEAR_A_POWER:
        return 1 << round(doublings)
    return min(round(limit), MAX_BATCH_LIMIT)
