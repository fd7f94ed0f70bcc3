"""What a run learns that is not about one request: the server's readings, the workers' health and the errors."""

from collections import defaultdict
from dataclasses import dataclass

from phasescope.analysis.fold.counters import Counters
from phasescope.events import Ended, Pulse, ServerReading

GAUGES = ("running", "waiting", "kv_usage")
COUNTERS = ("preemptions", "cache_hits", "cache_queries", "queue_s", "prefill_s")
MILLIONTHS = 1_000_000  # tallies hold whole numbers

LATE_US = 10_000  # a heartbeat later than this counts as a pause of the worker

_MAX_READINGS = 1200


@dataclass
class Errors:
    count: int
    message: str
    first_us: int
    last_us: int


class Surroundings:
    def __init__(self) -> None:
        self.readings: list[ServerReading] = []
        self.errors: dict[str, Errors] = {}
        self.notices: dict[str, str] = {}
        self.worker_cpu_us: defaultdict[int, int] = defaultdict(int)
        self.worker_span_us: defaultdict[int, int] = defaultdict(int)
        self._kept_one_in = 1
        self._readings_seen = 0

    def add_reading(self, reading: ServerReading, tally: Counters) -> None:
        previous = self.readings[-1] if self.readings else None
        for name in GAUGES:
            if (value := getattr(reading, name)) is not None:
                tally.counts[f"server_{name}"] += round(value * MILLIONTHS)
                tally.counts[f"server_{name}_readings"] += 1
        for name in COUNTERS:
            value, before = getattr(reading, name), getattr(previous, name, None)
            if value is not None and before is not None and value >= before:  # a restart resets a counter
                tally.counts[f"server_{name}"] += round((value - before) * MILLIONTHS)
                tally.counts[f"server_{name}_readings"] += 1
        if previous and (self._readings_seen - 1) % self._kept_one_in:
            self.readings.pop()  # it was kept only for being the latest
        self.readings.append(reading)
        self._readings_seen += 1
        if len(self.readings) > _MAX_READINGS:
            self.readings = self.readings[::2]  # an odd number, so the latest stays
            self._kept_one_in *= 2

    def add_pulse(self, pulse: Pulse, tally: Counters) -> None:
        self.worker_cpu_us[pulse.worker] += pulse.cpu_us
        self.worker_span_us[pulse.worker] += pulse.span_us
        tally.counts["worker_us"] += pulse.span_us
        tally.counts["worker_cpu_us"] += pulse.cpu_us
        tally.counts["worker_late_us"] += sum(lag_us for lag_us in pulse.lags_us if lag_us > LATE_US)
        tally.samples["lag"].extend(pulse.lags_us)

    def add_error(self, ended: Ended) -> None:
        errors = self.errors.setdefault(ended.outcome, Errors(0, "", ended.at_us, 0))
        errors.count += 1
        errors.message, errors.last_us = ended.message or errors.message, ended.at_us
