"""What is known of a server before the load."""

from dataclasses import dataclass, field

from phasescope.events import IdleTimings, ServerConfig
from phasescope.wire.api import Dialect
from phasescope.workload.text import Calibration


@dataclass(frozen=True)
class Findings:
    model: str
    server: str | None = None
    context_tokens: int | None = None
    config: ServerConfig = field(default_factory=ServerConfig)
    dialect: Dialect = field(default_factory=Dialect)
    calibration: Calibration = field(default_factory=Calibration)
    idle: IdleTimings | None = None
    notes: list[str] = field(default_factory=list)
