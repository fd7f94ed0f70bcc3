"""What the pool knows of one worker."""

from dataclasses import dataclass, field

from phasescope.client.pool.local import WorkerHandle
from phasescope.client.pool.messages import Failed, Ready, Report


@dataclass(slots=True)
class Member:
    handle: WorkerHandle
    ready: Ready | None = None
    early_failure: Failed | None = None  # before the run's clock started
    report: Report | None = None  # its latest
    open_requests: set[int] = field(default_factory=set)  # to cancel if it dies
    silent_s: int = 0
    cpu: float = 0  # the share of a core in its latest report
    requests_s: float = 0
