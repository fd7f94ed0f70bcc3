"""Tells other people's requests from ours on the server's gauges."""

from typing import NamedTuple

import numpy as np

from phasescope.analysis.fold.columns import Integers
from phasescope.events import ServerReading
from phasescope.profile.model import Profile


class Headcount(NamedTuple):
    """A number of requests in the course of a batch. At the same moment, a rise comes before a fall."""

    before: int
    rises_us: Integers
    falls_us: Integers

    def after_rises(self) -> Integers:
        return self.before + np.arange(1, len(self.rises_us) + 1) - self.falls_us.searchsorted(self.rises_us)

    def at(self, moment_us: int) -> int:
        rises, falls = (int(each.searchsorted(moment_us, "right")) for each in (self.rises_us, self.falls_us))
        return self.before + rises - falls

    @property
    def after(self) -> int:
        return self.before + len(self.rises_us) - len(self.falls_us)


class OtherTraffic:
    """A gauge may be stale: SGLang writes its own every 40 steps, and when idle only twice a minute.

    So it shows others only if it is above all that we have had in flight since it could last have been written.
    """

    def __init__(self, profile: Profile) -> None:
        choices = profile.target.extra_body.get("n")
        self._choices = choices if isinstance(choices, int) and choices > 1 else 1  # each is a request to the server
        self._gauges: tuple[float | None, ...] = ()
        self._most_since_reading = 0
        self._most_before = 0  # since the reading before the one at which the gauges last changed
        self._written = Headcount(0, np.empty(0, np.int64), np.empty(0, np.int64))  # in the latest batch
        self._peaks: list[int] = []  # its value after each rise
        self._read_rises = 0  # those that came before the latest reading
        self._begun_us: int | None = None  # our first output

    def saw(self, sent_us: Integers, ended_us: Integers, firsts_us: Integers) -> Integers:
        """A batch, before its readings. Returns how many requests were written and open with each that was sent."""
        self._read_rises_until(len(self._peaks))
        self._written = Headcount(self._written.after, sent_us, ended_us)
        written = self._written.after_rises()
        self._peaks = written.tolist()
        self._read_rises = 0
        if self._begun_us is None and len(firsts_us):
            self._begun_us = int(firsts_us.min())
        return written

    def _read_rises_until(self, rises: int) -> None:
        self._most_since_reading = max([self._most_since_reading, *self._peaks[self._read_rises : rises]])
        self._read_rises = rises

    def ours_at(self, moment_us: int) -> int:
        """As the server would count them, at a moment of the latest batch."""
        return self._written.at(moment_us) * self._choices

    def running(self, reading: ServerReading) -> float | None:
        """How many of the running requests are not ours. Ours are taken to wait as much as theirs do."""
        self._read_rises_until(int(self._written.rises_us.searchsorted(reading.at_us, "right")))
        in_flight = self._written.at(reading.at_us)
        gauges = (reading.running, reading.waiting, reading.kv_usage)
        most = max(self._most_since_reading, self._most_before)
        self._most_before = most if gauges == self._gauges else self._most_since_reading
        self._gauges = gauges
        self._most_since_reading = in_flight
        # Until the server has begun one of our requests, its gauges may still be those of an earlier run.
        if reading.running is None or self._begun_us is None or reading.at_us < self._begun_us:
            return None
        on_server = reading.running + (reading.waiting or 0)
        if on_server <= most * self._choices:
            return 0
        return reading.running * (1 - in_flight * self._choices / on_server)
