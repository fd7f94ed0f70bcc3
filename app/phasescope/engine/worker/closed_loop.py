"""Users who each send their next request when their answer has ended."""

import asyncio
import random
from dataclasses import dataclass

from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.pool.messages import Drive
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
    def __init__(self, workload: Workload, sender: Sender, clock: LoopClock, drive: Drive) -> None:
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
        self._drive = drive
        setting = drive.setting
        mine = range(drive.share, setting.concurrency or 0, drive.shares)
        self._requests_left = None
        if drive.requests is not None:
            rounds, extra = divmod(drive.requests, setting.concurrency or 1)
            self._requests_left = rounds * len(mine) + len(range(drive.share, extra, drive.shares))
        self._mine = range(0) if setting.open_loop or setting.paused else mine
        self._adjust_old_users()
        self._ramp_up_new_users()

    def ended(self, number: int, exchange: Exchange) -> None:
        assert exchange.ended
        if number not in self._mine:
            del self._users[number]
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
                if user.timer:
                    user.timer.cancel()
                del self._users[number]
            elif not (user.busy or user.timer):  # it had nothing left to send under the last setting
                self._next_request(number)

    def _ramp_up_new_users(self) -> None:
        drive = self._drive
        new = [number for number in self._mine if number not in self._users]
        for place, number in enumerate(new):
            self._users[number] = _User()
            part = (place + drive.share / drive.shares) / len(new)
            self._rest(number, (drive.at_us + part * drive.ramp_us - self._clock.now_us()) / 1e6)

    def _rest(self, number: int, seconds: float) -> None:
        if seconds > 0:
            self._users[number].timer = self._loop.call_later(seconds, self._next_request, number)
        else:
            self._next_request(number)

    def _next_request(self, number: int) -> None:
        user = self._users[number]
        user.timer = None
        drive = self._drive
        now_us = self._clock.now_us()
        if self.all_sent or (drive.until_us is not None and now_us >= drive.until_us):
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


def _backoff_s(exchange: Exchange, failures: int) -> float:
    """Jittered, so that users who failed together do not come back together."""
    doubled_s: float = _FIRST_BACKOFF_S * 2 ** min(failures - 1, 8)
    ours_s = min(doubled_s, _LONGEST_BACKOFF_S) * random.uniform(0.5, 1)
    return max(ours_s, min(exchange.retry_after_s or 0, _LONGEST_RETRY_AFTER_S))
