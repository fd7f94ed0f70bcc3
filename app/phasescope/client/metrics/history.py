"""Follows the counters of a server's replicas from one round of readings to the next."""

import math
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from phasescope.client.metrics.page import MetricsPage
from phasescope.events import ServerReading
from phasescope.servers.engine import COUNTERS


class MixedUp(Exception):
    """One address has shown the pages of different replicas."""


class _Replica:
    def __init__(self) -> None:
        self.fell = False  # at the latest reading
        self._fell_s = -math.inf
        self._previous = ServerReading(0)
        self._unwritten: frozenset[str] = frozenset()

    def follow(self, page: MetricsPage, now_s: float, restart_s: float) -> ServerReading:
        """One fall is a restart. A second soon after means that the pages come from different replicas."""
        self.fell = page.reading.fell_since(self._previous)
        self._previous = page.reading
        if self.fell:
            if now_s - self._fell_s < restart_s:
                raise MixedUp
            self._fell_s = now_s
        return self.starting_at_zero(page)

    def starting_at_zero(self, page: MetricsPage) -> ServerReading:
        """A counter that is not written may not exist in this release, so it has no value until it appears.

        It then reads 0 once, so that the next reading counts all of its rise.
        """
        values: dict[str, float | None] = dict.fromkeys(self._unwritten, 0)
        values.update(dict.fromkeys(page.unwritten))
        self._unwritten = page.unwritten
        return replace(page.reading, **values)


class CounterHistory:
    def __init__(self, restart_s: float) -> None:
        """No server starts twice within `restart_s`."""
        self._restart_s = restart_s
        self._whole = _Replica()
        self._replicas: defaultdict[str, _Replica] = defaultdict(_Replica)

    def readings(
        self, replicas: Mapping[str, MetricsPage], whole: MetricsPage | None, now_s: float
    ) -> list[ServerReading]:
        """Those of the named replicas, and then that of the whole. Raises MixedUp."""
        if whole and not replicas and not self._replicas:
            return [self._whole.follow(whole, now_s, self._restart_s)]
        same_replicas = not self._replicas or self._replicas.keys() == replicas.keys()
        self._replicas = defaultdict(_Replica, {name: self._replicas[name] for name in replicas})
        readings = []
        for name, page in replicas.items():
            readings.append(replace(self._replicas[name].follow(page, now_s, self._restart_s), replica=name))
        if whole is None:
            return readings
        reading = self._whole.starting_at_zero(whole)
        if not same_replicas or any(replica.fell for replica in self._replicas.values()):
            reading = replace(reading, **dict.fromkeys(COUNTERS))  # the sum's jump is no rise
        return [*readings, reading]
