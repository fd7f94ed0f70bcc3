"""Several sources as one, if they are of one server."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import fields, replace

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.prediction.observed import (
    Layout,
    Lengths,
    Observations,
    strata_of,
)

S = TypeVar("S", bound=Struct)

_SAME_CACHE = 1.05  # a server sizes its cache from free memory, which differs a little between starts


def pooled(sources: Sequence[Observations]) -> Observations:
    """Raises InputError if they are not of one server. The workload is the first one's, with all their loads.

    They may differ in their number of workers, and the fleet is then the largest.
    """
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
    if not config.separate_workers:
        config = max((Layout.of(source.config) for source in sources), key=attrgetter("workers")).put_in(config)
    sent = [source.lengths for source in sources if source.lengths]
    lengths = None
    if first.lengths:
        lengths = Lengths(
            strata_of(np.concatenate([each.prompts for each in sent])),
            strata_of(np.concatenate([each.answers for each in sent])),
            sum(each.cached_tokens for each in sent) / len(sent),
        )
    return Observations(
        sources=tuple(name for source in sources for name in source.sources),
        identity=identity,
        config=config,
        levels=tuple(level for source in sources for level in source.levels),
        lone_requests=tuple(lone for source in sources for lone in source.lone_requests),
        workload=replace(first.workload, stages=tuple(stages)),
        lengths=lengths,
        warnings=tuple(warning for source in sources for warning in source.warnings),
        reasoning_shares=tuple(share for source in sources for share in source.reasoning_shares),
        left_out=tuple(dict.fromkeys(name for source in sources for name in source.left_out)),
    )


def _filled(first: S, later: S) -> S:
    missing = [field.name for field in fields(first) if getattr(first, field.name) is None]
    return replace(first, **{name: getattr(later, name) for name in missing})


def _refuse_another_server(one: Observations, other: Observations) -> None:
    if difference := how_servers_differ(one, other):
        raise InputError(
            f"{one.sources[0]} and {other.sources[0]} are from different servers: {difference}. "
            "Give sources from one server with one set of flags."
        )


def how_servers_differ(one: Observations, other: Observations) -> str | None:
    traits = {
        "model": (one.identity.model, other.identity.model),
        "server": (one.identity.server, other.identity.server),
        "host": (one.identity.host, other.identity.host),
        "batch limit": (one.config.batch_limit, other.config.batch_limit),
        "chunk size": (one.config.chunk_tokens, other.config.chunk_tokens),
        "prefix caching": (one.config.prefix_cache, other.config.prefix_cache),
        "having prefill workers": (bool(one.config.prefill_pool), bool(other.config.prefill_pool)),
    }
    caches = (one.config.cache_tokens, other.config.cache_tokens)
    if caches[0] and caches[1] and not 1 / _SAME_CACHE < caches[0] / caches[1] < _SAME_CACHE:
        traits["KV cache"] = caches
    for trait, (ours, theirs) in traits.items():
        if ours is not None and theirs is not None and ours != theirs:
            return f"they differ in {trait} ({plain(str(ours))} and {plain(str(theirs))})"
    return None
