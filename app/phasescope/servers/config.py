"""A server's settings: as it reports them, as advice changes them, and as the simulator's scheduler follows them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from phasescope.display import counted
from phasescope.profile.model import MAX_TOKENS, Routing

MAX_BATCH_LIMIT = 100_000
MIN_CACHE_TOKENS = 256
ENDLESS_CACHE_TOKENS = 2**40  # stands in for a size that is unknown
MAX_REPLICAS = 1000
DECODE_WORKERS = "decode_workers"  # what users call the replicas beside a prefill pool
WORKER_SETTINGS = ("replicas", "prefill_workers", "separate_workers")  # raising one takes more hardware
USUAL_ROUTING: Routing = "round_robin"  # the default of most balancers

# Of the sizes that a user may type or save.
BOUNDS = {
    "batch_limit": (1, MAX_BATCH_LIMIT),
    "chunk_tokens": (1, MAX_TOKENS),
    "cache_tokens": (MIN_CACHE_TOKENS, ENDLESS_CACHE_TOKENS),
    "replicas": (1, MAX_REPLICAS),
    "prefill_workers": (0, MAX_REPLICAS),
    "transfer_tok_s": (1, 10**12),
    "block_tokens": (1, MAX_TOKENS),
    "state_tokens": (0, ENDLESS_CACHE_TOKENS),
}


class SchedulerConfig(Struct, frozen=True):
    """Sizes are those of one replica. None is unknown: `Engine.assumed` fills in what is usual for the engine."""

    batch_limit: int | None = None  # the most requests that run at once
    chunk_tokens: int | None = None  # the most prompt tokens that one step takes
    cache_tokens: int | None = None  # the size of the KV cache
    block_tokens: int | None = None  # the unit in which the KV cache is allotted and shared
    prefix_cache: bool | None = None
    cache_bytes: int | None = None  # of the KV cache; it overrides the memory share
    memory_share: float | None = None  # of the GPU, for the weights and the KV cache
    mixed_chunks: bool | None = None  # streams advance between a prompt's chunks
    speculative: bool | None = None  # speculative decoding is on
    replicas: int | None = None  # engines with their own batch and cache. Beside a prefill pool, the decode workers.
    chunked_prefill: bool | None = None  # while it is off, `chunk_tokens` has no effect
    separate_workers: bool | None = None  # each replica has a prefill worker, unless their number is given
    streams_share_chunk: bool | None = None  # each stream in a step takes one of its `chunk_tokens`
    reserves_answers: bool | None = None  # a request is admitted only if the KV cache has room for its answer too
    state_tokens: int | None = None  # of the KV cache, taken by a request of any length: a hybrid model's state
    cache_cap: int | None = None  # in tokens, where a flag holds the KV cache below what the memory share would give
    attention_ranks: int | None = None  # replicas among which the values of the batch and chunk flags are divided
    prefill_workers: int | None = None  # that compute the prompts for the replicas
    routing: Routing | None = None
    transfer_tok_s: int | None = None  # how fast a prompt's KV cache crosses from a prefill to a decode worker

    @property
    def prefill_pool(self) -> int:
        """How many workers it has: 0 where each replica computes its own prompts."""
        return self.prefill_workers or (self.replicas or 1) * bool(self.separate_workers)

    @property
    def workers(self) -> int:
        return (self.replicas or 1) + self.prefill_pool

    @property
    def caches_prefixes(self) -> bool:
        """Engines cache prefixes by default, so it is on unless the server says or shows that it is off."""
        return self.prefix_cache is not False

    @property
    def mixes_chunks(self) -> bool:
        return self.mixed_chunks is not False

    @property
    def step_tokens(self) -> int | None:
        """The chunk size in effect. None if prompts are computed whole."""
        return None if self.chunked_prefill is False else self.chunk_tokens

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def overlaid(self, other: "SchedulerConfig") -> "SchedulerConfig":
        return replace(self, **other.known())

    def changed(self, *changes: "Change") -> "SchedulerConfig":
        return replace(self, **{change.setting: change.value for change in changes})


class Change(Struct, frozen=True):
    """A new value for one setting."""

    setting: str  # a field of SchedulerConfig
    value: bool | int | float


def routing_text(routing: Routing) -> str:
    return routing.replace("_", "-")


def workers_text(config: SchedulerConfig) -> str:
    if config.prefill_pool:
        return f"{config.prefill_pool:,} prefill and {counted(config.replicas or 1, 'decode worker')}"
    return counted(config.workers, "replica")


def checked_config(
    values: Mapping[str, Any], names: Sequence[str] = SchedulerConfig.__struct_fields__
) -> SchedulerConfig:
    """From what a user typed or saved, which may set these `names`. Raises ValueError."""
    for name in values:
        if name not in names or values[name] is None:
            raise ValueError(f"`{name}` cannot be set to that")
    config = msgspec.convert(values, SchedulerConfig)
    for name, (least, most) in BOUNDS.items():
        if not least <= values.get(name, least) <= most:
            raise ValueError(f"`{name}` must be from {least:,} to {most:,}")
    return config


def combined(replicas: Sequence[SchedulerConfig]) -> SchedulerConfig:
    """The settings that all replicas share."""
    shared = {}
    for name in SchedulerConfig.__struct_fields__:
        values = {getattr(config, name) for config in replicas}
        if len(values) == 1:
            shared[name] = values.pop()
    # Each replica measures its own free memory.
    shared["cache_tokens"] = min((config.cache_tokens or 0 for config in replicas), default=0) or None
    counts = [config.replicas or 0 for config in replicas]
    shared["replicas"] = sum(counts) if counts and all(counts) else None
    return SchedulerConfig(**shared)
