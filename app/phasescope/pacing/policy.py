"""Turns a setting into requests: users who send again when their answer ends, or arrivals on a schedule.

Whoever drives the policy owns the clock. It calls `take_due` when `next_due_us` has come, and `ended` for each reply.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from phasescope.events import LONG_PROMPT_USER, NO_USER
from phasescope.pacing.closed_loop import ClosedLoop
from phasescope.pacing.drive import PAUSED, Drive, Place, Reply, Reshare, Send, UserHandedOver
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.open_loop import OpenLoop
from phasescope.pacing.pacer import Arrivals
from phasescope.profile.model import Profile
from phasescope.workload.source import Workload


class LoadPolicy:
    """Both loops get every setting, and the one that it is not meant for stands still."""

    def __init__(
        self,
        profile: Profile,
        workload: Workload,
        memory: PromptMemory,
        hand_over: Callable[[UserHandedOver], None] = lambda _: None,
    ) -> None:
        self.drive = PAUSED
        self.closed = ClosedLoop(workload, hand_over)
        self.open = OpenLoop(profile, workload, memory)
        self._workload = workload

    @property
    def all_sent(self) -> bool:
        loop = self.open if self.drive.setting.open_loop else self.closed
        return (loop.all_sent or self.open.exhausted) and not self.closed.awaited

    @property
    def next_due_us(self) -> int | None:
        times_us = (self.closed.next_due_us, self.open.next_due_us)
        return min((at_us for at_us in times_us if at_us is not None), default=None)

    def apply(self, drive: Drive, arrivals: Arrivals | None = None) -> None:
        """`arrivals` take the place of a rate's random ones."""
        self._begin_level(drive)
        self.closed.apply(drive)
        self.open.apply(drive, arrivals)

    def take_due(self, now_us: int) -> Iterator[Send]:
        yield from self.closed.take_due(now_us)
        yield from self.open.take_due(now_us)

    def ended(self, user: int, reply: Reply) -> None:
        if user == NO_USER:
            self.open.ended(reply)
        elif user != LONG_PROMPT_USER:
            self.closed.ended(user, reply)

    @property
    def place(self) -> Place:
        draws = self._workload.draws
        loop = self.open
        return Place(self.drive, loop.pacer.pace, loop.requests_left, draws.drawn, draws.dataset_rows, loop.sessions)

    def catch_up(self, place: Place) -> None:
        """For a worker that joins: walks to where another is. It sends nothing until its Reshare."""
        if place.drive.serial != self.drive.serial:
            self._begin_level(place.drive)
            self.open.apply(place.drive)
        self._workload.draws.walk_to(place.drawn, place.drive.setting)
        self.open.pacer.go_on_from(place.pace)
        self.open.requests_left = place.arrivals_left
        self.open.sessions = place.sessions

    def reshare(self, reshare: Reshare) -> None:
        drive = reshare.drive
        if drive.share >= reshare.place.drive.shares:
            self.catch_up(reshare.place)
        self.drive = replace(drive, dataset_rows=self.drive.dataset_rows)
        self.closed.reshare(drive)
        self.open.reshare(reshare)

    def _begin_level(self, drive: Drive) -> None:
        users = drive.setting.concurrency or 0
        salt = hash((drive.serial, drive.at_us))  # after a worker's death, a Drive is given again at a later time
        self._workload.begin_level(drive.draw, drive.repeat, drive.dataset_rows, users, salt)
        self.drive = replace(drive, dataset_rows=self._workload.draws.dataset_rows)
