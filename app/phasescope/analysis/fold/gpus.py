"""Counts the readings of GPU exporters."""

from collections import defaultdict
from dataclasses import dataclass, field

from phasescope.events import GpuReading
from phasescope.steps.accounts import Peak

PER_MILLE = 1000

_GAUGE_MS = 1000  # what one value of the power gauge stands for; the driver averages over about as long


@dataclass(slots=True)
class ExporterCounters:
    gpus: Peak = field(default_factory=Peak)
    exporters: Peak = field(default_factory=Peak)  # how many it takes to make the whole
    millijoules: int = 0
    metered_ms: int = 0
    # By the field of `GpuReading`.
    activity_per_mille: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    activity_readings: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, reading: GpuReading, level_began_us: int) -> None:
        self.gpus = Peak(max(self.gpus, reading.count))
        self.exporters = Peak(reading.exporters)
        watts, span_ms = reading.watts, _GAUGE_MS
        if reading.mean_watts and reading.at_us - reading.mean_over_us >= level_began_us:
            watts, span_ms = reading.mean_watts, reading.mean_over_us // 1000
        self.millijoules += round(watts * span_ms)
        self.metered_ms += span_ms
        for name in ("compute_activity", "memory_activity"):
            if (activity := getattr(reading, name)) is not None:
                self.activity_per_mille[name] += round(activity * PER_MILLE)
                self.activity_readings[name] += 1
