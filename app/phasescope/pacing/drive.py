"""What a load policy is told, and what it answers."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from phasescope.events import Due
from phasescope.profile.model import Profile, Setting, Stage
from phasescope.workload.lengths import think_time_of
from phasescope.workload.prompt import Answered, Prompt

_DEFAULT_RAMP_S = 0.6  # enough to keep the first requests from arriving as one burst
_LONGEST_RAMP_SHARE = 0.25  # of a timed level, so that most of it is at full load
# Primed users start on an empty server, which takes about a request's time to fill.
_SETTLING_REQUESTS = 2
_SHORTEST_SETTLING_S = 1
LONGEST_SETTLING_S = 60


class Drive(Struct, frozen=True, tag=True):
    """A new setting. This worker sends the part numbered `share` of `shares`."""

    serial: int
    at_us: int
    setting: Setting
    ramp_us: int = 0
    until_us: int | None = None  # nothing is due from then on, even if the main process is held up
    requests: int | None = None  # of all workers together
    visit: int = 0  # how often the run has had this load before
    repeat: int = 0
    share: int = 0
    shares: int = 1
    senders: int = 1  # the first shares, which alone send an open loop's requests
    dataset_rows: tuple[int, ...] = ()  # where several workers take up each dataset
    primes: bool = False  # a trace's users each send their history, and nothing else

    @property
    def draw(self) -> str:
        """With the seed, it fixes the level's lengths and arrival times, whatever the levels before it sent."""
        return f"{self.setting.load:g} {self.visit}"


PAUSED = Drive(-1, 0, Setting(paused=True))


class Drives:
    """Numbers the levels of a run."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self._visits: Counter[float] = Counter()  # by load

    def begin(self, stage: Stage, at_us: int, ramp_s: float = 0, repeat: int = 0) -> Drive:
        setting = stage.setting
        until_us = None
        if stage.duration_s is not None:
            until_us = at_us + round(stage.duration_s * 1e6)
        visit = self._visits[setting.load]
        self._visits[setting.load] += not setting.paused
        return Drive(next(self._serials), at_us, setting, round(ramp_s * 1e6), until_us, stage.requests, visit, repeat)


def ramp_s_of(stage: Stage, profile: Profile, typical_request_s: float | None) -> float:
    """Users who pause start over the length of a pause too, or they would move as a convoy."""
    if profile.ramp_s is not None:
        return profile.ramp_s
    if profile.trace:  # its users' first requests are primers
        return _DEFAULT_RAMP_S
    ramp_s = _DEFAULT_RAMP_S
    if stage.duration_s is not None:
        ramp_s = min(typical_request_s or _DEFAULT_RAMP_S, stage.duration_s * _LONGEST_RAMP_SHARE)
    return ramp_s + think_time_of(profile)


def settling_s_of(profile: Profile, typical_request_s: float | None) -> float:
    """How long a trace's users play, once they are primed, before their level begins."""
    assert profile.trace_user
    request_s = max(typical_request_s or 0, profile.trace_user.request_s)
    return round(min(max(_SETTLING_REQUESTS * request_s, _SHORTEST_SETTLING_S), LONGEST_SETTLING_S), 1)


class Send(NamedTuple):
    user: int
    prompt: Prompt
    due_us: int

    def event(self, request: int, opening: int = 0) -> Due:
        prompt = self.prompt
        return Due(
            self.due_us,
            request,
            self.user,
            prompt.class_index,
            prompt.input_tokens,
            prompt.output_tokens,
            prompt.turn,
            prompt.shared_tokens,
            prompt.clipped,
            prompt.synthetic,
            prompt.session,
            opening,
        )


class Reply(NamedTuple):
    at_us: int
    outcome: str
    answered: Answered
    retry_after_s: float = 0


class Pace(Struct, frozen=True):
    """A Pacer's state."""

    taken: int = 0  # arrivals so far
    from_us: int = 0  # when the pace last changed
    from_position: float = 0  # and where it was then
    per_s: float = 0


class SessionShares(Struct, frozen=True):
    """A trace's session stays with one worker, so it is shared out among the senders that there were when it began."""

    latest: int = -1  # sessions are numbered as they begin
    changes: tuple[tuple[int, int], ...] = ()  # from which session on there were how many senders

    def with_row_of(self, session: int, senders: int) -> "SessionShares":
        if session <= self.latest:
            return self
        if self.changes and self.changes[-1][1] == senders:
            return SessionShares(session, self.changes)
        return SessionShares(session, (*self.changes, (self.latest + 1, senders)))

    def senders_of(self, session: int) -> int:
        return next(senders for first, senders in reversed(self.changes) if first <= session)


class Place(Struct, frozen=True):
    """How far a worker has come in what all workers walk through alike. One that joins later goes on from here."""

    drive: Drive = PAUSED  # with the rows at which it took up the datasets
    pace: Pace = Pace()
    arrivals_left: int | None = None  # of the Drive's requests
    drawn: int = 0  # of the level's requests
    dataset_rows: tuple[int, ...] = ()  # read of each dataset
    sessions: SessionShares = SessionShares()


class Reshare(Struct, tag=True):
    """Workers have joined. `drive` is the current one, with this worker's new part."""

    drive: Drive
    old_senders: int
    arrivals_from_us: int  # earlier arrivals keep their old workers
    place: Place  # for those that joined
    number: int  # from 1


class UserHandedOver(Struct, tag=True):
    """After a Reshare, from a user's old worker, through the main process, to its new one."""

    user: int
    due_us: int  # of its next request
    serial: int
    requests: int  # of that Drive's, which the user takes along
    next_number: int  # of its lane


def cools_down_before(stage: Stage, following: Setting | None) -> bool:
    """Whether the load stays on while the level's last requests end, or they would be timed under the following."""
    setting = stage.setting
    is_timed = stage.duration_s and not (stage.requests or setting.speed or setting.paused)
    ends_a_burst = setting.rate and following and (following.rate or 0) < setting.rate  # which must end on time
    return bool(is_timed) and following not in (None, setting) and not ends_a_burst


def cool_down_s_of(stage: Stage, requests_s: Iterable[float]) -> float:
    """By how long its latest requests took."""
    return min(max(requests_s, default=math.inf), (stage.duration_s or 0) / 2)
