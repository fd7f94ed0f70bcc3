"""A fitted model of one server: what its steps cost, its scheduler's limits, and the measurements behind both."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from phasescope.prediction.observed import Observations
from phasescope.profile.model import MAX_TOKENS
from phasescope.servers.config import MAX_BATCH_LIMIT, SchedulerConfig
from phasescope.simulator.hardware import Hardware

Limits = SchedulerConfig


def fitted_hardware(costs: Mapping[str, float]) -> Hardware:
    """`costs` are by the names of its fields. Attention follows one curve at every length."""
    return replace(Hardware(fitted_tokens=MAX_TOKENS, far_attention_s=costs["attention_s"]), **costs)


class Engine(Struct, frozen=True):
    """All that the scheduler needs. A limit that is unknown is never reached."""

    hardware: Hardware
    limits: Limits

    def switches(self) -> SchedulerConfig:
        return replace(self.limits, batch_limit=self.limits.batch_limit or MAX_BATCH_LIMIT)

    def scheduler_hardware(self) -> Hardware:
        return self.hardware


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
