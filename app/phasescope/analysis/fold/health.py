"""What a run learns that is not about one request: the server's metrics, the workers' health and the errors."""

from collections import defaultdict

from msgspec.structs import replace

from phasescope.analysis.figures.summary import ErrorGroup
from phasescope.analysis.fold.counters import ClientCounters, ServerCounters
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.events import Ended, Pulse, ServerReading
from phasescope.servers.engine import COUNTERS, GAUGES
from phasescope.steps.accounts import Peak

_LATE_US = 10_000  # a heartbeat later than this counts as a pause of the worker
_MAX_READINGS = 1200  # more than a chart has points


class ServerReadings:
    """The readings of the server's metrics, thinned evenly as a run grows long. The latest is always kept."""

    def __init__(self) -> None:
        self.kept: list[ServerReading] = []
        self._kept_one_in = 1
        self._seen = 0
        self.mixed_up = False  # they were of different replicas, so none holds

    def add(self, reading: ServerReading, counters: ServerCounters) -> None:
        self.mixed_up |= reading.mixed_up
        count_reading(self.kept[-1] if self.kept else None, reading, counters)
        if self.kept and (self._seen - 1) % self._kept_one_in:
            self.kept.pop()  # it was kept only for being the latest
        self.kept.append(reading)
        self._seen += 1
        if len(self.kept) > _MAX_READINGS:
            self.kept = self.kept[::2]  # an odd number, so the latest stays
            self._kept_one_in *= 2


def count_reading(previous: ServerReading | None, reading: ServerReading, counters: ServerCounters) -> None:
    counters.replicas = max(counters.replicas, Peak(reading.replicas))
    for name in GAUGES:
        value = getattr(reading, name)
        if value is not None:
            getattr(counters, name).add(value)
    if reading.waiting and reading.running:
        counters.running_with_a_queue.add(round(reading.running))
    for name in COUNTERS if previous else ():
        before = getattr(previous, name)
        value = getattr(reading, name)
        if value is not None and before is not None and value >= before:  # a restart resets a counter
            getattr(counters, name).add(value - before)


class Health:
    def __init__(self) -> None:
        self.errors: dict[str, ErrorGroup] = {}  # by kind, with no hint yet
        self.notices: dict[str, str] = {}  # the latest message of each kind
        self._cpu_us: defaultdict[int, int] = defaultdict(int)  # by worker
        self._lived_us: defaultdict[int, int] = defaultdict(int)

    def add_pulse(self, pulse: Pulse, counters: ClientCounters) -> None:
        self._cpu_us[pulse.worker] += pulse.cpu_us
        self._lived_us[pulse.worker] += pulse.span_us
        counters.worker_us += pulse.span_us
        counters.cpu_us += pulse.cpu_us
        counters.late_us += sum(lag_us for lag_us in pulse.lags_us if lag_us > _LATE_US)
        counters.lag_us.extend(pulse.lags_us)

    def add_error(self, ended: Ended) -> None:
        kind = ended.outcome
        at_s = ended.at_us / SECOND_US
        group = self.errors.get(kind) or ErrorGroup(kind, 0, "", "", at_s, at_s)
        self.errors[kind] = replace(group, count=group.count + 1, message=ended.message or group.message, last_s=at_s)

    @property
    def workers(self) -> int:
        return len(self._lived_us)

    @property
    def busiest_cpu(self) -> float | None:
        """The share of a core that the busiest worker has used."""
        shares = (cpu_us / max(1, self._lived_us[worker]) for worker, cpu_us in self._cpu_us.items())
        return max(shares, default=None)
