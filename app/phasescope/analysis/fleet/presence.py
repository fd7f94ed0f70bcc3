"""When replicas join, leave and restart, by the requests that they answer and by their counters.

Time is counted in the conversations that the whole fleet has begun, since a router chooses a replica for each of those.
A replica is absent once it has been passed over so often that neither chance nor a light load explains it.
"""

from collections import deque
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from phasescope.analysis.figures.summary import ReplicaChange
from phasescope.analysis.fold.per_second import SECOND_US

_MISSED_TURNS = 12  # of its own. A random router passes a replica over so often once in 160,000 times.
_FEWEST_TURNS = 3
MOST_CHANGES = 1000
_SAME_RESTART_US = 10 * SECOND_US  # the counters show a restart up to a reading later than the requests do


@dataclass(slots=True)
class _Attendance:
    """Of one replica, in one level."""

    first_us: int
    first_turn: int
    last_turn: int
    turns: int = 0
    last_us: int = 0  # of its latest token
    streams: int = 0
    broke_off: bool = False  # its latest stream failed
    is_new: bool = False  # it answered nothing in earlier levels


class Presence:
    """Of one pool."""

    def __init__(self) -> None:
        self._changes: deque[ReplicaChange] = deque(maxlen=MOST_CHANGES)
        self._gone: dict[str, bool] = {}  # each with whether it broke off
        self._known: set[str] = set()
        self._attendance: dict[str, _Attendance] = {}
        self._turn = 0

    def begin_level(self) -> None:
        """At another load, a router may rightly use other replicas."""
        self._gone |= {name: seen.broke_off for name, seen in self._attendance.items() if self._has_left(seen)}
        self._changes += self._open_changes()
        self._attendance = {}
        self._turn = 0

    def saw_first_token(self, name: str, at_us: int, begins_conversation: bool) -> None:
        seen = self._attendance.get(name)
        if seen and self._has_left(seen):
            self._changes += self._changes_of(name, seen)
            self._gone[name] = seen.broke_off
            seen = None
        if seen is None:
            seen = self._attendance[name] = _Attendance(at_us, self._turn, self._turn, is_new=name not in self._known)
            self._known.add(name)
            if name in self._gone:
                self._changes.append(change_at(at_us, name, "restarted" if self._gone.pop(name) else "joined"))
        self._turn += begins_conversation
        seen.turns += begins_conversation
        seen.last_turn = self._turn
        seen.streams += 1

    def saw_last_token(self, name: str, first_us: int, last_us: int, failed: bool) -> None:
        if seen := self._attendance.get(name):
            seen.streams -= first_us >= seen.first_us
            seen.last_us = max(seen.last_us, last_us)
            seen.broke_off = failed

    def changes(self) -> list[ReplicaChange]:
        return [*self._changes, *self._open_changes()]

    def _open_changes(self) -> list[ReplicaChange]:
        return [change for name, seen in self._attendance.items() for change in self._changes_of(name, seen)]

    def _changes_of(self, name: str, seen: _Attendance) -> list[ReplicaChange]:
        changes = []
        if seen.is_new and self._is_an_absence(seen.first_turn, seen):
            changes.append(change_at(seen.first_us, name, "joined"))
        if self._has_left(seen):
            changes.append(change_at(seen.last_us, name, "left"))
        return changes

    def _has_left(self, seen: _Attendance) -> bool:
        return not seen.streams and self._is_an_absence(self._turn - seen.last_turn, seen)

    def _is_an_absence(self, turns: int, seen: _Attendance) -> bool:
        if seen.turns < _FEWEST_TURNS:
            return False
        usual = (seen.last_turn - seen.first_turn) / seen.turns
        return turns > _MISSED_TURNS * max(usual, 2)


def change_at(at_us: int, name: str, kind: Literal["joined", "left", "restarted"]) -> ReplicaChange:
    return ReplicaChange(round(at_us / SECOND_US, 3), name, kind)


def in_order(by_requests: list[ReplicaChange], by_counters: list[ReplicaChange]) -> list[ReplicaChange]:
    """A restart that both show is given once."""
    restarts = [change for change in by_requests if change.kind == "restarted"]
    unseen = [
        change
        for change in by_counters
        if not any(
            change.name == other.name and abs(change.at_s - other.at_s) * SECOND_US < _SAME_RESTART_US
            for other in restarts
        )
    ]
    return sorted(by_requests + unseen, key=attrgetter("at_s", "name"))
