"""The time that users sit out after a refusal. They send nothing then, so no request stands for their wait."""

from bisect import bisect_right
from itertools import pairwise
from operator import attrgetter, itemgetter

from phasescope.analysis.fold.levels import Levels, users_of
from phasescope.analysis.fold.request import Requests
from phasescope.events import Ended
from phasescope.profile.model import Setting

_OWN_PAUSE_US = 100_000  # a user's first back-off is phasescope's choice, and says nothing of the server
_LONGEST_BACKOFF_US = 1_000_000
_START = attrgetter("start_us")


class TurnedAway:
    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._waits_us: dict[int, tuple[int, int]] = {}  # by user: from when it is uncounted, and its latest end

    def saw(self, due: Requests, ended: Requests) -> None:
        """The requests that became due in a batch, and those that ended."""
        if not (self._waits_us or (ended and ended.failed.any())):
            return
        failed = ended.failed
        dues = list(zip(due.due_us.tolist(), due.user.tolist(), strict=True))
        went_on_at_once = set(dues)
        failures = zip(ended.ended_us[failed].tolist(), ended.user[failed].tolist(), ended.ended[failed], strict=True)
        for at_us, user, failure in sorted([*((*each, None) for each in dues), *failures], key=itemgetter(0)):
            if failure is None:
                self._saw_due(user, at_us)
            elif (at_us, user) not in went_on_at_once:
                self._saw_failure(user, failure)

    def _saw_failure(self, user: int, ended: Ended) -> None:
        if 0 <= user < users_of(self._levels.spans[-1].stage.setting):
            until_us = ended.at_us + max(ended.retry_after_us, _LONGEST_BACKOFF_US)
            self._waits_us[user] = (ended.at_us + _OWN_PAUSE_US, until_us)

    def _saw_due(self, user: int, at_us: int) -> None:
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
