"""Judges requests as they end, and takes back the judgements that the end of a run or a repeat makes unfair."""

from collections import deque

import numpy as np

from phasescope.analysis.fleet.counting import by_replica
from phasescope.analysis.fold import accounting, slo
from phasescope.analysis.fold.columns import NONE, Floats, groups
from phasescope.analysis.fold.levels import Levels
from phasescope.analysis.fold.request import Requests


class Judgements:
    def __init__(self, levels: Levels) -> None:
        self.taken_back: list[int] = []  # the numbers of those requests
        self._levels = levels
        # Requests that were judged before their end-to-end limit had run out, with the last of those moments.
        self._early: deque[tuple[float, Requests]] = deque()
        self._cut_us = -1  # when the latest repeat was ended

    def judge(self, ended: Requests) -> None:
        slo.judge(ended)
        deadline_us = _deadlines_us(ended)
        ended.broken[(ended.due_us < self._cut_us) & (self._cut_us < deadline_us)] = NONE
        if (is_early := (ended.broken != NONE) & (deadline_us > ended.ended_us)).any():
            early = ended[is_early]
            early.outputs[:] = b""
            self._early.append((deadline_us[is_early].max(), early))

    def cut_short(self, at_us: int) -> None:
        """Of the requests due just before a run or a repeat ends, only the quick ones could finish and be judged."""
        for _, early in self._early:
            requests = early[_deadlines_us(early) > at_us]
            entries = accounting.of_judgements(requests)
            for home, rows in self._levels.grouped(requests.due_us):
                for class_index, its_rows in groups(requests.class_index[rows]):
                    entries.post(home.classes[class_index], rows[its_rows], times=-1)
                for key, its_rows in by_replica(requests, rows):
                    entries.post(home.replicas[key].requests, its_rows, times=-1)
            self.taken_back += requests.number.tolist()
        self._early.clear()
        self._cut_us = at_us

    def forget_before(self, moment_us: int) -> None:
        while self._early and self._early[0][0] < moment_us:
            self._early.popleft()


def _deadlines_us(requests: Requests) -> Floats:
    """NaN without an end-to-end limit."""
    return np.rint(requests.e2e_limit_ms * 1000) + requests.due_us
