"""An open loop's cap on the requests in flight.

Places that are split over workers can stand free on one while requests queue on another. So a cap is split only where
one worker could not carry it, and a worker then passes free places to one that has a queue. Workers that join
start with no places, and get their part from the others as requests end, so the cap is never exceeded.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Generic, TypeVar

from phasescope.pacing.drive import Drive, Reshare
from phasescope.profile.model import Setting

T = TypeVar("T")

_PLACES_A_WORKER = 500  # half of the streams that one core carries


def senders_for(setting: Setting, workers: int, needed: int = 1) -> int:
    """`needed` is how many a capped load has been seen to need."""
    if setting.cap:
        return min(workers, setting.cap, max(needed, math.ceil(setting.cap / _PLACES_A_WORKER)))
    return workers


def places_to_move(cap: int, old_senders: int, senders: int) -> Counter[tuple[int, int]]:
    """By the shares that they move from and to."""
    givers = []
    for share in range(old_senders):
        givers += [share] * (_places_of(share, cap, old_senders) - _places_of(share, cap, senders))
    takers = [share for share in range(old_senders, senders) for _ in range(_places_of(share, cap, senders))]
    return Counter(zip(givers, takers, strict=True))


def _places_of(share: int, cap: int, senders: int) -> int:
    return len(range(share, cap, senders))


class Cap(Generic[T]):
    """One worker's places, and the requests that are due and wait for one."""

    def __init__(self) -> None:
        self.places: int | None = None  # None is no cap
        self.waiting: deque[T] = deque()
        self.running = 0
        self._owed: deque[int] = deque()  # for each place, the worker that is to get it

    def apply(self, drive: Drive) -> None:
        self.places = None
        self._owed.clear()
        if cap := drive.setting.cap:
            # One that sends no more still needs a place for what it has queued.
            self.places = max(1, _places_of(drive.share, cap, drive.senders))

    def reshare(self, reshare: Reshare) -> None:
        if reshare.drive.setting.cap and reshare.drive.share >= reshare.old_senders:
            self.places = 0

    def owe(self, worker: int, places: int) -> None:
        self._owed += [worker] * places

    def repay(self) -> Iterator[int]:
        """The workers that each get a place now, before any request of its own queue does."""
        while self._owed and self.places and self.places > max(1, self.running):
            self.places -= 1
            yield self._owed.popleft()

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
