"""Users who each send their next request when their answer has ended.

A level's conversations are numbered, and the seed fixes what each number is. The numbers run in one lane for each user.
A worker has the lanes of its users, and whichever of them is free takes the lowest number. So the level sends the same
conversations with any number of workers, and no user idles while its worker has one left.

When workers join, some users get a new worker. The old one keeps such a user until it is between two conversations, and
then hands it over, with its lane and its part of the level's requests. So no user is in two places.

A user of a trace begins with a primer (see workload/trace_users.py). Under a Drive that `primes`, all users begin anew
and send nothing else. Their pauses start with the next Drive, so the burst of primers leaves no convoy behind.
"""

import heapq
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from phasescope.events import HUNG_UP, OK
from phasescope.pacing.drive import PAUSED, Drive, Reply, Send, UserHandedOver
from phasescope.workload.prompt import Answered
from phasescope.workload.source import Workload

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 1  # short, so that the load returns soon after an outage


@dataclass(slots=True)
class _User:
    wakes_us: int | None = None  # while it ramps up, thinks or backs off
    busy: bool = False
    failures: int = 0  # in a row
    answered: Answered | None = None  # its conversation, between two turns
    is_new: bool = True  # it has sent nothing yet
    held_us: int = 0  # a pause that starts with the next Drive


class _Lanes:
    def __init__(self, users: int, own: range) -> None:
        self._users = users
        self._next = {user: user for user in own}
        self._lowest = list(own)  # a heap, which may hold numbers of lanes that have left

    def take(self) -> int:
        number = heapq.heappop(self._lowest)
        while self._next.get(number % self._users) != number:
            number = heapq.heappop(self._lowest)
        self.add(number + self._users)
        return number

    def take_own(self, user: int) -> int:
        """In place of `take`, for all of a level's numbers."""
        number = self._next[user]
        self._next[user] += self._users
        return number

    def add(self, number: int) -> None:
        self._next[number % self._users] = number
        heapq.heappush(self._lowest, number)

    def remove(self, user: int) -> int:
        return self._next.pop(user)


class ClosedLoop:
    def __init__(self, workload: Workload, hand_over: Callable[[UserHandedOver], None]) -> None:
        self.awaited: set[int] = set()  # users that another worker still has
        self._workload = workload
        self._hand_over = hand_over
        self._drive = PAUSED
        self._users: dict[int, _User] = {}
        self._waking: list[tuple[int, int]] = []  # a heap of times and users, some of them out of date
        self._mine = range(0)  # the users that the setting gives this worker
        self._lanes = _Lanes(0, self._mine)
        self._leaving: set[int] = set()
        self._reshared_serial: int | None = None
        self._requests_left: int | None = None  # of this worker's share
        self._numbers_left = 0  # in its lanes, below the level's requests. Later turns take none.

    @property
    def all_sent(self) -> bool:
        if self._drive.primes and self._requests_left != 0:
            return not any(user.is_new for user in self._users.values())
        return self._requests_left == 0

    @property
    def next_due_us(self) -> int | None:
        return self._waking[0][0] if self._waking else None

    def apply(self, drive: Drive) -> None:
        if self._requests_left == 0:  # users who ran out are new again, or they would all come back in step
            self._users = {
                number: user for number, user in self._users.items() if user.busy or user.wakes_us is not None
            }
        if drive.shares != self._drive.shares:  # a worker has died, and the level begins anew
            self.awaited.clear()
            self._leaving.clear()
        self._drive = drive
        self._mine = _users_of(drive)
        self._lanes = _Lanes(drive.setting.concurrency or 0, self._mine)
        self._numbers_left = sum(map(self._numbers_from, self._mine))
        self._requests_left = None if drive.requests is None else self._numbers_left
        self._adjust_old_users()
        self._ramp_up_new_users()

    def take_due(self, now_us: int) -> Iterator[Send]:
        while self._waking and self._waking[0][0] <= now_us:
            wakes_us, number = heapq.heappop(self._waking)
            user = self._users.get(number)
            if user is None or user.wakes_us != wakes_us:
                continue
            user.wakes_us = None
            until_us = self._drive.until_us
            if not (self._requests_left == 0 or (until_us is not None and now_us >= until_us)):
                yield self._next_request(number, user, now_us)
            elif number in self._leaving:
                self._let_go(number, now_us)

    def ended(self, number: int, reply: Reply) -> None:
        if not self._is_here(number):
            self._let_go(number, reply.at_us)
            return
        user = self._users[number]
        user.busy = False
        prompt = reply.answered.prompt
        if prompt.play and not prompt.continues:  # so that a user in a long pause holds no text
            user.answered = Answered(replace(prompt, messages=[]))
        elif prompt.play or (reply.outcome == OK and prompt.continues):
            user.answered = reply.answered
        if self._drive.primes:
            user.held_us = round(prompt.think_time_s * 1e6)
            if number in self._leaving:
                self._let_go(number, reply.at_us)
            elif user.is_new:  # that was a request of the level before
                self._rest(number, reply.at_us)
            return
        if reply.outcome in (OK, HUNG_UP):
            user.failures = 0
            rest_s = prompt.think_time_s
        else:
            user.failures += 1
            rest_s = _backoff_s(user.failures, reply.retry_after_s)
        self._rest(number, reply.at_us + round(rest_s * 1e6))

    def reshare(self, drive: Drive) -> None:
        before = set(self._mine)
        if drive.serial != self._drive.serial:  # this worker has just joined
            self._requests_left = None if drive.requests is None else 0
            self._lanes = _Lanes(drive.setting.concurrency or 0, range(0))
        self._drive = drive
        self._reshared_serial = drive.serial
        self._mine = _users_of(drive)
        self.awaited = set(self._mine) - before
        self._leaving = before - set(self._mine)
        for number in sorted(self._leaving):
            user = self._users[number]
            if not (user.busy or (user.answered and user.wakes_us is not None)):
                self._let_go(number, user.wakes_us or 0)

    def take_over(self, handed: UserHandedOver) -> None:
        if handed.user not in self.awaited:
            return
        self.awaited.remove(handed.user)
        if handed.serial == self._drive.serial:
            self._lanes.add(handed.next_number)
            self._numbers_left += self._numbers_from(handed.next_number)
            if self._requests_left is not None:
                self._requests_left += handed.requests
        if handed.user in self._mine and not self._users.setdefault(handed.user, _User(is_new=self._drive.primes)).busy:
            self._rest(handed.user, handed.due_us)

    def _next_request(self, number: int, user: _User, now_us: int) -> Send:
        setting = self._drive.setting
        if self._requests_left is not None:
            self._requests_left -= 1
        prompt = None
        if user.is_new and self._workload.trace_users:
            prompt = self._workload.trace_users.primer(number, setting)
        elif user.answered:
            prompt = self._workload.following(user.answered, setting)
        if prompt is None:
            self._numbers_left -= 1
            # A session can outlast the level, so which of them are reached would depend on the workers.
            conversation = self._lanes.take_own(number) if self._workload.trace_users else self._lanes.take()
            prompt = self._workload.first(setting, conversation)
        user.answered = None
        user.is_new = False
        user.held_us = 0
        user.busy = True
        return Send(number, prompt, max(now_us, self._drive.at_us))

    def _numbers_from(self, number: int) -> int:
        return len(range(number, self._drive.requests or 0, self._drive.setting.concurrency or 1))

    def _is_here(self, number: int) -> bool:
        """A new setting ends a leaving user's stay."""
        return number in self._mine or (number in self._leaving and self._reshared_serial == self._drive.serial)

    def _let_go(self, number: int, due_us: int) -> None:
        del self._users[number]
        if number not in self._leaving:
            return
        self._leaving.remove(number)
        assert self._reshared_serial is not None
        next_number = 0
        requests = 0
        if self._reshared_serial == self._drive.serial:
            next_number = self._lanes.remove(number)
            numbers = self._numbers_from(next_number)
            if self._requests_left:
                requests = self._requests_left * numbers // max(1, numbers, self._numbers_left)
                self._requests_left -= requests
            self._numbers_left -= numbers
        self._hand_over(UserHandedOver(number, due_us, self._reshared_serial, requests, next_number))

    def _adjust_old_users(self) -> None:
        for number, user in list(self._users.items()):
            user.is_new |= self._drive.primes
            if user.busy:
                continue
            if number not in self._mine or self._drive.primes:
                self._let_go(number, self._drive.at_us)
            elif user.wakes_us is None:  # it had nothing left to send under the last setting
                self._rest(number, self._drive.at_us + user.held_us)

    def _ramp_up_new_users(self) -> None:
        drive = self._drive
        new = [number for number in self._mine if number not in self._users and number not in self.awaited]
        for place, number in enumerate(new):
            self._users[number] = _User()
            part = (place + drive.share / drive.shares) / len(new)
            self._rest(number, drive.at_us + round(part * drive.ramp_us))

    def _rest(self, number: int, until_us: int) -> None:
        user = self._users[number]
        if number in self._leaving and not user.answered:
            self._let_go(number, until_us)
        else:
            user.wakes_us = until_us
            heapq.heappush(self._waking, (until_us, number))


def _users_of(drive: Drive) -> range:
    setting = drive.setting
    if setting.open_loop or setting.paused:
        return range(0)
    return range(drive.share, setting.concurrency or 0, drive.shares)


def _backoff_s(failures: int, retry_after_s: float) -> float:
    """Jittered, so that users who failed together do not come back together."""
    doubled_s: float = _FIRST_BACKOFF_S * 2 ** min(failures - 1, 8)
    ours_s = min(doubled_s, _LONGEST_BACKOFF_S) * random.uniform(0.5, 1)
    return max(ours_s, retry_after_s)
