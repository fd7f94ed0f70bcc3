"""An open loop's cap on the requests in flight.

Places that are split over workers can stand free on one while requests queue on another. So a cap is split only where
one worker could not carry it, and a worker then passes free places to one that has a queue.
"""

import math
from collections import deque
from typing import Generic, TypeVar

from phasescope.pacing.drive import Drive
from phasescope.profile.model import Setting

T = TypeVar("T")

_PLACES_A_WORKER = 500  # half of the streams that one core carries


def senders_for(setting: Setting, workers: int) -> int:
    if setting.open_loop and setting.concurrency:
        return min(workers, math.ceil(setting.concurrency / _PLACES_A_WORKER))
    return workers


class Cap(Generic[T]):
    """One worker's places, and the requests that are due and wait for one."""

    def __init__(self) -> None:
        self.places: int | None = None  # None is no cap
        self.waiting: deque[T] = deque()
        self.running = 0

    def apply(self, drive: Drive) -> None:
        setting = drive.setting
        self.places = None
        if setting.open_loop and setting.concurrency:
            # One that sends no more still needs a place for what it has queued.
            self.places = max(1, len(range(drive.share, setting.concurrency, drive.senders)))

    @property
    def full(self) -> bool:
        return self.places is not None and self.running >= self.places

    @property
    def spare(self) -> int:
        """The free places, or below 0 the requests that lack one."""
        if self.places is None:
            return 0
        return self.places - self.running - len(self.waiting)

    def start(self) -> T | None:
        """The next request, if there is one and it has a place."""
        if self.full or not self.waiting:
            return None
        self.running += 1
        return self.waiting.popleft()

    def finish(self) -> None:
        self.running -= 1

    def give(self, wanted: int) -> int:
        """Gives up to that many free places away, and says how many."""
        if self.places is None:
            return 0
        given = max(0, min(wanted, self.spare, self.places - 1))
        self.places -= given
        return given

    def receive(self, places: int) -> None:
        if self.places is not None:
            self.places += places
