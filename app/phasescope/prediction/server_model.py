"""A fitted model of one server: what its steps cost, its scheduler's limits, and the measurements behind both."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from phasescope.prediction.observed import Observations
from phasescope.profile.model import MAX_TOKENS
from phasescope.simulator.hardware import Hardware
from phasescope.simulator.switches import (
    ENDLESS_CACHE_TOKENS,
    MAX_BATCH_LIMIT,
    MAX_REPLICAS,
    MIN_CACHE_TOKENS,
    Switches,
)


class Limits(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The scheduler's settings, for one replica. In a model None is unknown, and in a change it is left as it is."""

    batch_limit: Annotated[int, Meta(ge=1, le=MAX_BATCH_LIMIT)] | None = None
    chunk_tokens: Annotated[int, Meta(ge=1, le=MAX_TOKENS)] | None = None
    cache_tokens: Annotated[int, Meta(ge=MIN_CACHE_TOKENS, le=ENDLESS_CACHE_TOKENS)] | None = None
    prefix_cache: bool | None = None
    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS)] | None = None

    def known(self) -> dict[str, int | bool]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def overlaid(self, changes: "Limits") -> "Limits":
        return replace(self, **changes.known())


def fitted_hardware(costs: Mapping[str, float]) -> Hardware:
    """`costs` are by the names of its fields. Attention follows one curve at every length."""
    return replace(Hardware(fitted_tokens=MAX_TOKENS, far_attention_s=costs["attention_s"]), **costs)


class Engine(Struct, frozen=True):
    """All that the scheduler needs. A limit that is unknown is never reached."""

    hardware: Hardware
    limits: Limits

    def switches(self) -> Switches:
        return Switches(
            chunked_prefill=self.limits.chunk_tokens is not None,
            batch_limit=self.limits.batch_limit or MAX_BATCH_LIMIT,
            cache_tokens=self.limits.cache_tokens or ENDLESS_CACHE_TOKENS,
        )

    def scheduler_hardware(self) -> Hardware:
        return replace(
            self.hardware,
            chunk_tokens=self.limits.chunk_tokens or self.hardware.chunk_tokens,
            streams_share_chunk=True,
            caches_prefixes=self.limits.prefix_cache is not False,
        )


class Misfit(Struct, frozen=True, forbid_unknown_fields=True):
    """How far the model is from its own sources, as shares of the measured figures."""

    ttft: Annotated[float, Meta(ge=0, le=1e6)]  # the median over the levels
    tpot: Annotated[float, Meta(ge=0, le=1e6)]
    worst: Annotated[float, Meta(ge=0, le=1e6)]  # of either, at any level
    worst_level: str


class ServerModel(Struct, frozen=True):
    engine: Engine
    misfit: Misfit
    observations: Observations
    inferred: tuple[str, ...] = ()  # the limits that come from timings, and not from the server's own word
    changes: Limits = Limits()  # since it was fitted

    def changed(self, changes: Limits) -> "ServerModel":
        """The same server with other flags."""
        engine = replace(self.engine, limits=self.engine.limits.overlaid(changes))
        return replace(self, engine=engine, changes=self.changes.overlaid(changes))
