"""Tells other people's requests from ours on the server's gauges."""

from phasescope.events import ServerReading
from phasescope.profile.model import Profile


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

    def saw_sent(self, in_flight: int) -> None:
        self._most_since_reading = max(self._most_since_reading, in_flight)

    def running(self, reading: ServerReading, in_flight: int) -> float | None:
        """How many of the running requests are not ours. Ours are taken to wait as much as theirs do."""
        gauges = (reading.running, reading.waiting, reading.kv_usage)
        most = max(self._most_since_reading, self._most_before)
        self._most_before = most if gauges == self._gauges else self._most_since_reading
        self._gauges = gauges
        self._most_since_reading = in_flight
        if reading.running is None:
            return None
        on_server = reading.running + (reading.waiting or 0)
        if on_server <= most * self._choices:
            return 0
        return reading.running * (1 - in_flight * self._choices / on_server)
