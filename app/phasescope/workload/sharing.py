"""How workers share what must not be used twice: numbers, and the rows of a dataset."""

from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

_NUMBERS_OF_A_LATE_WORKER = 10**8


def own_numbers(worker: int, workers: int) -> range:
    """The workers that a run starts with take turns. One that joins later counts on from a number of its own."""
    if worker < workers:
        return range(worker, 2**62, workers)
    first = (worker - workers + 1) * _NUMBERS_OF_A_LATE_WORKER
    return range(first, first + _NUMBERS_OF_A_LATE_WORKER)


class Share(Generic[T]):
    """Every Nth item of an endless sequence. N can change from an item that no worker has reached yet."""

    def __init__(self, items: Iterator[T], worker: int, workers: int) -> None:
        self.read = 0
        self.workers = workers
        self._items = items
        self._worker = worker
        self._changes: list[tuple[int, int, int]] = []
        self._ahead = next(items)  # now, so that opening a file holds up no stream

    def change(self, from_item: int, worker: int, workers: int) -> None:
        self._changes.append((from_item, worker, workers))

    def skip_to(self, item: int) -> None:
        while self.read < item:
            self._take()

    def __iter__(self) -> "Share[T]":
        return self

    def __next__(self) -> T:
        while True:
            while self._changes and self._changes[0][0] <= self.read:
                _, self._worker, self.workers = self._changes.pop(0)
            is_own = self.read % self.workers == self._worker
            item = self._take()
            if is_own:
                return item

    def _take(self) -> T:
        item = self._ahead if self.read == 0 else next(self._items)
        self.read += 1
        return item
