"""Joins the workers' reports into one stream in order of time."""

from phasescope.batch import Batch
from phasescope.events import Event


class Merger:
    """Nothing is released before every worker has reported up to that moment."""

    def __init__(self, workers: int) -> None:
        self._watermarks_us = dict.fromkeys(range(workers), -1)
        self._held = [Batch(-1, [])]
        self._next_release_us = 0
        self.released_us = -1

    def add(self, worker: int, batch: Batch) -> None:
        self._held.append(batch)
        self._watermarks_us[worker] = batch.watermark_us

    def insert(self, event: Event) -> None:
        """One of the main process's own events, which must be later than what has been released."""
        assert event.at_us > self.released_us
        self._held[0].events.append(event)

    def join(self, worker: int) -> None:
        self._watermarks_us[worker] = self.released_us

    def retire(self, worker: int) -> int:
        """Stops waiting for a worker, and returns its last watermark."""
        return self._watermarks_us.pop(worker)

    def release(self, up_to_us: int | None = None) -> Batch | None:
        if up_to_us is None:
            up_to_us = min(self._watermarks_us.values(), default=-1)
            if up_to_us < self._next_release_us:
                return None
        if up_to_us <= self.released_us:
            return None
        released, rest = Batch.joined(self._held).split(up_to_us)
        self._held = [rest]
        self.released_us = up_to_us
        # A batch costs as much as it has streams. So it takes a whole round of reports, however many workers there are.
        self._next_release_us = max(self._watermarks_us.values(), default=up_to_us)
        return released.grouped()
