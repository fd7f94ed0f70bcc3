"""A fitted model of a server: what a worker's steps cost, its limits and its fleet, and the measurements behind all."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from phasescope.prediction.observed import Observations
from phasescope.servers.config import DECODE_WORKERS, SchedulerConfig
from phasescope.steps.cost import StepCost


class Deployment(Struct, frozen=True):
    """All that the simulated fleet needs."""

    cost: StepCost
    config: SchedulerConfig

    def changed(self, changes: SchedulerConfig) -> "Deployment":
        return Deployment(self.cost, self.config.overlaid(changes))

    def slowed(self, factor: float) -> "Deployment":
        return Deployment(self.cost.slowed(factor), self.config)


class Misfit(Struct, frozen=True, forbid_unknown_fields=True):
    """How far the model is from its own sources, as shares of the measured figures."""

    ttft: Annotated[float, Meta(ge=0, le=1e6)]  # the median over the levels
    tpot: Annotated[float, Meta(ge=0, le=1e6)]
    worst: Annotated[float, Meta(ge=0, le=1e6)]  # of either, at any level
    worst_level: str


class ServerModel(Struct, frozen=True):
    deployment: Deployment
    misfit: Misfit
    observations: Observations
    inferred: tuple[str, ...] = ()  # the limits that come from timings, and not from the server's own word
    changes: SchedulerConfig = SchedulerConfig()  # since it was fitted

    @property
    def typed_changes(self) -> dict[str, Any]:
        """By the names that `--set` takes."""
        renamed = {"replicas": DECODE_WORKERS} if self.deployment.config.prefill_pool else {}
        return {renamed.get(name, name): value for name, value in self.changes.known().items()}

    def changed(self, changes: SchedulerConfig) -> "ServerModel":
        """The same server with other flags."""
        if changes.chunk_tokens == self.observations.config.step_tokens and not self.deployment.config.chunk_tokens:
            changes = replace(changes, chunk_tokens=None)  # an older saved model has that chunk in its cost already
        return replace(self, deployment=self.deployment.changed(changes), changes=self.changes.overlaid(changes))
