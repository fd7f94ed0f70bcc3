"""The time that users sit out after a refusal. They send nothing then, so no request stands for their wait."""

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter

from phasescope.analysis.fold.levels import Levels, users_of
from phasescope.events import OK, Ended
from phasescope.profile.model import Setting

_OWN_PAUSE_US = 100_000  # a user's first back-off is phasescope's choice, and says nothing of the server
_LONGEST_BACKOFF_US = 1_000_000
_START = attrgetter("start_us")


class TurnedAway:
    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._waits_us: dict[int, tuple[int, int]] = {}  # by user: from when it is uncounted, and its latest end
        self._due_us: dict[int, int] = {}  # by user, of its latest request

    def saw_end(self, user: int, ended: Ended, cancelled: bool) -> None:
        if ended.outcome == OK or cancelled or self._due_us.get(user) == ended.at_us:  # the last went on at once
            return
        if 0 <= user < users_of(self._levels.spans[-1].stage.setting):
            until_us = ended.at_us + max(ended.retry_after_us, _LONGEST_BACKOFF_US)
            self._waits_us[user] = (ended.at_us + _OWN_PAUSE_US, until_us)

    def saw_due(self, user: int, at_us: int) -> None:
        self._due_us[user] = at_us
        if user in self._waits_us:
            from_us, until_us = self._waits_us.pop(user)
            self._count(from_us, min(until_us, at_us))

    def before_level(self, setting: Setting, at_us: int) -> None:
        """The waits go on into the new level, for the users that it has."""
        waits_us = self._waits_us
        self._waits_us = {}
        for user, (from_us, until_us) in waits_us.items():
            self._count(from_us, min(until_us, at_us))
            if user < users_of(setting) and until_us > at_us:
                self._waits_us[user] = (max(from_us, at_us), until_us)

    def uncounted_us(self, from_us: int, to_us: int) -> int:
        """How much of the waits that are in no time slice yet lies between two moments."""
        return sum(max(0, min(end, to_us) - max(start, from_us)) for start, end in self._waits_us.values())

    def user_us(self, from_us: int, to_us: int) -> int:
        """The time of all users between two moments, whether they sat out or not."""
        spans = self._levels.spans
        first = max(0, bisect_right(spans, from_us, key=_START) - 1)
        return sum(
            users_of(span.stage.setting) * max(0, min(span.until(to_us), to_us) - max(span.start_us, from_us))
            for span in spans[first : bisect_right(spans, to_us, key=_START)]
        )

    def _count(self, from_us: int, to_us: int) -> None:
        if from_us >= to_us:
            return
        for start_us, end_us in pairwise([from_us, *self._levels.cuts_within(from_us, to_us - 1), to_us]):
            self._levels.at(start_us).turned_away_us += end_us - start_us
