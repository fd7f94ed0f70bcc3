"""Counts the rows that a run leaves out, and says so without flooding the screen."""

from collections.abc import Callable

from phasescope.display import counted
from phasescope.errors import InputError

Notify = Callable[[str, str], None]  # a warning's kind and message; a later one of a kind replaces the earlier

HEAD_COST = 10_000_000  # how much of a file is checked before any load, in the unit of Record.cost

_ALWAYS_TOLD = 10  # after so many, the warning is renewed only when the count doubles


def ignore(kind: str, message: str) -> None:
    """A Notify for a reading that nobody watches."""


class Skips:
    """When `strict`, a faulty row is an error instead."""

    def __init__(self, notify: Notify = ignore, *, strict: bool = False) -> None:
        self._notify = notify
        self._strict = strict
        self._counts: dict[str, int] = {}
        self._firsts: dict[str, str] = {}

    def faulty(self, located_fault: str) -> None:
        if self._strict:
            raise InputError(located_fault)
        self.add("bad row", located_fault)

    def add(self, noun: str, located_reason: str) -> None:
        count = self._counts.get(noun, 0) + 1
        self._counts[noun] = count
        self._firsts.setdefault(noun, located_reason)
        if count <= _ALWAYS_TOLD or count.bit_count() == 1:
            self.tell(exact=False)

    def tell(self, *, exact: bool = True) -> None:
        parts = []
        for noun, count in self._counts.items():
            amount = counted(count, noun)
            if not exact and count >= _ALWAYS_TOLD:
                amount = f"at least {amount}"
            parts.append(f"Skipped {amount}. The first is {self._firsts[noun]}")
        if parts:
            self._notify("skipped_rows", " ".join(parts))
