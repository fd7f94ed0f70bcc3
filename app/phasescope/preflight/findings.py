"""What is known of a server before the load."""

from dataclasses import dataclass, field

from phasescope.events import IdleTimings
from phasescope.servers.config import SchedulerConfig
from phasescope.wire.api import Dialect
from phasescope.workload.text import Calibration


@dataclass(frozen=True)
class Findings:
    model: str
    server: str | None = None
    context_tokens: int | None = None
    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    dialect: Dialect = field(default_factory=Dialect)
    calibration: Calibration = field(default_factory=Calibration)
    idle: IdleTimings | None = None
    notes: list[str] = field(default_factory=list)
    balanced_metrics: bool = False  # each reading comes from another replica
