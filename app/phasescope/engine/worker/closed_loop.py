"""Users who each send their next request when their answer has ended.

When workers join, some users get a new worker. The old one keeps such a user until it is between two conversations, and
then hands it over, with the time of its next request and its part of the level's requests. So no user is in two places.
"""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass

from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.pool.messages import Drive, UserHandedOver
from phasescope.engine.worker.sender import Sender, answer_of
from phasescope.events import HUNG_UP, OK
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 1  # short, so that the load returns soon after an outage
_LONGEST_RETRY_AFTER_S = 600


@dataclass(slots=True)
class _User:
    timer: asyncio.TimerHandle | None = None  # while it ramps up, thinks or backs off
    busy: bool = False
    failures: int = 0  # in a row
    answered: Answered | None = None  # its conversation, between two turns


class ClosedLoop:
    def __init__(
        self,
        workload: Workload,
        sender: Sender,
        clock: LoopClock,
        drive: Drive,
        hand_over: Callable[[UserHandedOver], None],
    ) -> None:
        self.awaited: set[int] = set()  # users that another worker still has
        self._hand_over = hand_over
        self._leaving: set[int] = set()
        self._reshared_serial: int | None = None
        self._workload = workload
        self._sender = sender
        self._clock = clock
        self._drive = drive
        self._loop = asyncio.get_running_loop()
        self._users: dict[int, _User] = {}
        self._mine = range(0)  # the users that the setting gives this worker
        self._requests_left: int | None = None  # of this worker's share

    @property
    def all_sent(self) -> bool:
        return self._requests_left == 0

    def apply(self, drive: Drive) -> None:
        if self.all_sent:  # users who ran out of requests are new again, or they would all come back in step
            self._users = {number: user for number, user in self._users.items() if user.busy or user.timer}
        if drive.shares != self._drive.shares:  # a worker has died, and the level begins anew
            self.awaited.clear()
            self._leaving.clear()
        self._drive = drive
        setting = drive.setting
        mine = range(drive.share, setting.concurrency or 0, drive.shares)
        self._requests_left = None
        if drive.requests is not None:
            rounds, extra = divmod(drive.requests, setting.concurrency or 1)
            self._requests_left = rounds * len(mine) + len(range(drive.share, extra, drive.shares))
        self._mine = _users_of(drive)
        self._adjust_old_users()
        self._ramp_up_new_users()

    def reshare(self, drive: Drive) -> None:
        before = set(self._mine)
        if drive.serial != self._drive.serial:  # this worker has just joined
            self._requests_left = None if drive.requests is None else 0
        self._drive = drive
        self._reshared_serial = drive.serial
        self._mine = _users_of(drive)
        self.awaited = set(self._mine) - before
        self._leaving = before - set(self._mine)
        for number in sorted(self._leaving):
            user = self._users[number]
            if not (user.busy or (user.answered and user.timer)):
                self._let_go(number, user.timer.when() - self._loop.time() if user.timer else 0)

    def take_over(self, handed: UserHandedOver) -> None:
        if handed.user not in self.awaited:
            return
        self.awaited.remove(handed.user)
        if self._requests_left is not None and handed.serial == self._drive.serial:
            self._requests_left += handed.requests
        if handed.user in self._mine:
            self._users.setdefault(handed.user, _User())
            if not self._users[handed.user].busy:
                self._rest(handed.user, (handed.due_us - self._clock.now_us()) / 1e6)

    def _let_go(self, number: int, next_in_s: float = 0) -> None:
        user = self._users.pop(number)
        if user.timer:
            user.timer.cancel()
        if number not in self._leaving:
            return
        self._leaving.remove(number)
        requests = 0
        if self._requests_left and self._reshared_serial == self._drive.serial:
            requests = self._requests_left // (len(self._users) + 1)
            self._requests_left -= requests
        due_us = self._clock.now_us() + round(next_in_s * 1e6)
        self._hand_over(UserHandedOver(number, due_us, self._drive.serial, requests))

    def _is_here(self, number: int) -> bool:
        """A new setting ends a leaving user's stay."""
        return number in self._mine or (number in self._leaving and self._reshared_serial == self._drive.serial)

    def ended(self, number: int, exchange: Exchange) -> None:
        assert exchange.ended
        if not self._is_here(number):
            self._let_go(number)
            return
        user = self._users[number]
        user.busy = False
        outcome = exchange.ended.outcome
        if outcome == OK and exchange.prompt.continues:
            user.answered = answer_of(exchange)
        if outcome in (OK, HUNG_UP):
            user.failures = 0
            self._rest(number, exchange.prompt.think_time_s)
        else:
            user.failures += 1
            self._rest(number, _backoff_s(exchange, user.failures))

    def _adjust_old_users(self) -> None:
        for number, user in list(self._users.items()):
            if number not in self._mine and not user.busy:
                self._let_go(number)
            elif not (user.busy or user.timer):  # it had nothing left to send under the last setting
                self._next_request(number)

    def _ramp_up_new_users(self) -> None:
        drive = self._drive
        new = [number for number in self._mine if number not in self._users and number not in self.awaited]
        for place, number in enumerate(new):
            self._users[number] = _User()
            part = (place + drive.share / drive.shares) / len(new)
            self._rest(number, (drive.at_us + part * drive.ramp_us - self._clock.now_us()) / 1e6)

    def _rest(self, number: int, seconds: float) -> None:
        if number in self._leaving and not self._users[number].answered:
            self._let_go(number, seconds)
        elif seconds > 0:
            self._users[number].timer = self._loop.call_later(seconds, self._next_request, number)
        else:
            self._next_request(number)

    def _next_request(self, number: int) -> None:
        user = self._users[number]
        user.timer = None
        drive = self._drive
        now_us = self._clock.now_us()
        if self.all_sent or (drive.until_us is not None and now_us >= drive.until_us):
            if number in self._leaving:
                self._let_go(number)
            return
        if self._requests_left is not None:
            self._requests_left -= 1
        if user.answered:
            prompt = self._workload.following(user.answered, drive.setting)
        else:
            prompt = self._workload.first(drive.setting)
        user.answered = None
        user.busy = True
        self._sender.submit(number, prompt, max(now_us, drive.at_us))


def _users_of(drive: Drive) -> range:
    setting = drive.setting
    if setting.open_loop or setting.paused:
        return range(0)
    return range(drive.share, setting.concurrency or 0, drive.shares)


def _backoff_s(exchange: Exchange, failures: int) -> float:
    """Jittered, so that users who failed together do not come back together."""
    doubled_s: float = _FIRST_BACKOFF_S * 2 ** min(failures - 1, 8)
    ours_s = min(doubled_s, _LONGEST_BACKOFF_S) * random.uniform(0.5, 1)
    return max(ours_s, min(exchange.retry_after_s or 0, _LONGEST_RETRY_AFTER_S))
