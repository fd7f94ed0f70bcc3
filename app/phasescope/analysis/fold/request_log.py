"""The requests that the fold still holds: those in flight, and those that ended lately."""

from collections.abc import Iterable, Sequence

import numpy as np

from phasescope.analysis.fold.columns import NONE, Integers, column_of
from phasescope.analysis.fold.request import Requests
from phasescope.events import Due, Ended, Sent
from phasescope.profile.model import LIMIT_NAMES, Profile, Slo

LATEST_ENDED = 256  # are kept whole, for the streams view
_SPARE_ROWS = 64


class RequestLog:
    """A request keeps its row of `table` until the window of steps in which it ended is closed."""

    def __init__(self, profile: Profile) -> None:
        self.table = Requests.blank(_SPARE_ROWS)
        self.in_flight: dict[int, int] = {}  # each number's row, in the order in which they were due
        self._ended: list[int] = []  # rows, in the order in which they ended
        self._used = 0
        self._ended_before_window = 0
        self._stripped = 0
        self._sharing = np.array([kind.prefix_tokens > 0 or bool(profile.trace) for kind in profile.classes])
        self.begin_level(open_loop=False, slos=[])

    def begin_level(self, open_loop: bool, slos: Sequence[Slo]) -> None:
        """`slos` are by class."""
        self._open_loop = open_loop
        self._has_slo = np.array([slo.is_set for slo in slos], bool)
        self._limits_ms = {name: np.array([slo.limits().get(name) for slo in slos], float) for name in LIMIT_NAMES}

    def rows_of(self, numbers: Iterable[int]) -> Integers:
        """Of requests in flight."""
        return np.fromiter(map(self.in_flight.__getitem__, numbers), np.int64)

    def add_dues(self, dues: Sequence[Due]) -> Requests:
        rows = slice(self._used, self._used + len(dues))
        if rows.stop > len(self.table):
            self.table += Requests.blank(rows.stop // 2 + len(dues))
        self._used = rows.stop
        table = self.table
        table.begin(rows, dues)
        self.in_flight.update(zip(table.number[rows].tolist(), range(rows.start, rows.stop), strict=True))
        class_index = table.class_index[rows]
        table.open_loop[rows] = self._open_loop
        table.may_hit[rows] = self._sharing[class_index] | (table.shared_tokens[rows] > 0)
        table.has_slo[rows] = self._has_slo[class_index]
        for name, limits_ms in self._limits_ms.items():
            table.limit_ms(name)[rows] = limits_ms[class_index]
        return table[np.arange(rows.start, rows.stop)]

    def add_sents(self, sents: Sequence[Sent]) -> tuple[Integers, list[Sent]]:
        """Returns the rows and the events of those that are sent for the first time."""
        rows = self.rows_of([each.request for each in sents])
        firsts = np.sort(np.unique(rows, return_index=True)[1])
        firsts = firsts[self.table.sent_us[rows[firsts]] == NONE]
        self.table.sent_us[rows] = column_of(sents, "at_us")
        self.table.connect_us[rows] = [NONE if each.connect_us is None else each.connect_us for each in sents]
        return rows[firsts], [sents[index] for index in firsts.tolist()]

    def add_ends(self, ends: Sequence[Ended]) -> Integers:
        rows = [self.in_flight.pop(each.request) for each in ends]
        self._ended += rows
        return np.array(rows, np.int64)

    def unfinished(self) -> Requests:
        return self._taken(self.in_flight.values())

    def latest_ended(self) -> Requests:
        return self._taken(self._ended[-LATEST_ENDED:])

    def ended_in_window(self) -> Requests:
        return self._taken(self._ended[self._ended_before_window :])

    def window_rows(self) -> Integers:
        """Those that ended in the open window, and then those in flight."""
        return np.array([*self._ended[self._ended_before_window :], *self.in_flight.values()], np.int64)

    def of_window(self) -> Requests:
        return self.table[self.window_rows()]

    def _taken(self, rows: Iterable[int]) -> Requests:
        return self.table[np.fromiter(rows, np.int64)]

    def forget_outputs(self) -> None:
        """Of the requests that have ended, except the latest."""
        upto = max(self._stripped, len(self._ended) - LATEST_ENDED)
        if upto > self._stripped:
            self.table.outputs[self._ended[self._stripped : upto]] = b""
        self._stripped = upto

    def open_window(self) -> None:
        ended = self._ended[-LATEST_ENDED:]
        self.table = self._taken([*ended, *self.in_flight.values()])
        self._used = len(self.table)
        self._ended = list(range(len(ended)))
        self.in_flight = dict(zip(self.in_flight, range(len(ended), self._used), strict=True))
        self._ended_before_window = len(ended)
        self._stripped = 0
