"""A fitted model of one server: what its steps cost, its scheduler's limits, and the measurements behind both."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from phasescope.prediction.observed import Observations
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.cost import StepCost


class Deployment(Struct, frozen=True):
    """All that the scheduler needs."""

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

    def changed(self, changes: SchedulerConfig) -> "ServerModel":
        """The same server with other flags."""
        if changes.chunk_tokens == self.observations.config.step_tokens and not self.deployment.config.chunk_tokens:
            changes = replace(changes, chunk_tokens=None)  # an older saved model has that chunk in its cost already
        return replace(self, deployment=self.deployment.changed(changes), changes=self.changes.overlaid(changes))
