"""Turns a setting into requests: users who send again when their answer ends, or arrivals on a schedule."""

import asyncio
import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass

from phasescope.engine.http.client import Client
from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.pool.messages import Drive, Setup
from phasescope.engine.worker.outbox import Outbox
from phasescope.engine.worker.pacer import Arrivals, Pacer, random_arrivals
from phasescope.engine.worker.sender import Sender
from phasescope.events import HUNG_UP, LONG_PROMPT_USER, NO_USER, OK, Notice
from phasescope.profile.model import Setting
from phasescope.workload.source import Prompt, Workload
from phasescope.workload.trace import read_trace

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 1
_LONGEST_RETRY_AFTER_S = 600
_ARRIVALS_PER_POLL = 16
_PAUSED = Drive(-1, 0, Setting(paused=True), 0, None, None)


@dataclass(slots=True)
class _Said:
    """A conversation between two turns."""

    prompt: Prompt
    answer: str
    used_tokens: int | None


@dataclass(slots=True)
class _User:
    timer: asyncio.TimerHandle | None = None  # while it ramps up, thinks or backs off
    busy: bool = False
    failures: int = 0
    said: _Said | None = None


class Driver:
    def __init__(
        self, setup: Setup, client: Client, clock: LoopClock, outbox: Outbox, on_drained: Callable[[], None]
    ) -> None:
        self._clock, self._outbox, self._on_drained = clock, outbox, on_drained
        self._loop = asyncio.get_running_loop()
        profile = setup.profile
        self._workload = Workload(profile, setup.calibration, setup.nonce, setup.worker, setup.workers, self._notify)
        self._sender = Sender(client, clock, outbox, range(setup.worker, 2**62, setup.workers), self._ended)
        arrivals: Arrivals = random_arrivals(profile.arrival, profile.burstiness, profile.seed)
        if profile.trace:
            arrivals = ((row.at_s, row) for row in read_trace(profile.trace, self._notify))
        self._pacer = Pacer(arrivals)
        self._pace_timer: asyncio.TimerHandle | None = None
        self._thinking: list[tuple[int, int, _Said]] = []  # an open loop's conversations, by when each is ready
        self._users: dict[int, _User] = {}
        self._mine = range(0)  # the users that the setting gives this worker
        self._drive = _PAUSED
        # Requests still to send: this worker's in a closed loop, everyone's in an open one.
        self._left: int | None = None

    @property
    def exhausted(self) -> bool:
        return self._pacer.exhausted

    @property
    def in_flight(self) -> int:
        return self._sender.in_flight

    @property
    def drained(self) -> int | None:
        return self._drive.serial if (self._left == 0 or self.exhausted) and not self.in_flight else None

    @property
    def next_due_us(self) -> int | None:
        due_us, until_us = self._pacer.due_us(), self._drive.until_us
        return None if due_us is None or (until_us is not None and due_us >= until_us) else due_us

    def apply(self, drive: Drive) -> None:
        if self._left == 0:  # users who ran out of requests are new again, or they would all come back in step
            self._users = {number: user for number, user in self._users.items() if user.busy or user.timer}
        until_us = self._drive.until_us
        self._pacer.set_pace(drive.at_us if until_us is None else min(until_us, drive.at_us), 0)
        self._drive, setting = drive, drive.setting
        self._left = drive.requests
        # With a cap below the number of workers, some must stand aside.
        mine = range(drive.share, setting.concurrency or 0, drive.shares)
        self._sender.cap = len(mine) or 1 if setting.open_loop and setting.concurrency else None
        self._sender.release()
        if setting.open_loop and not setting.paused and drive.requests != 0:
            self._pacer.set_pace(drive.at_us, setting.load)
        elif drive.requests is not None:
            rounds, extra = divmod(drive.requests, setting.concurrency or 1)
            self._left = rounds * len(mine) + len(range(drive.share, extra, drive.shares))
        self._seat_users(range(0) if setting.open_loop or setting.paused else mine)
        self._pace()

    def drop_long_prompt(self, input_tokens: int) -> None:
        self._sender.submit(LONG_PROMPT_USER, self._workload.long_prompt(input_tokens), self._clock.now_us())

    def stop(self, at_us: int) -> None:
        self._sender.cancel_all(at_us)
        self.apply(_PAUSED)

    def _notify(self, kind: str, message: str) -> None:
        self._outbox.events.append(Notice(max(self._clock.now_us(), self._outbox.earliest_us), kind, message))

    def _seat_users(self, mine: range) -> None:
        self._mine = mine
        for number, user in list(self._users.items()):
            if number not in mine and not user.busy:
                if user.timer:
                    user.timer.cancel()
                del self._users[number]
            elif not (user.busy or user.timer):  # it had nothing left to send under the last setting
                self._next_request(number)
        new, drive = [number for number in mine if number not in self._users], self._drive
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
        user, now_us, until_us = self._users[number], self._clock.now_us(), self._drive.until_us
        user.timer = None
        if self._left == 0 or (until_us is not None and now_us >= until_us):
            return
        self._left = None if self._left is None else self._left - 1
        said, user.said, user.busy = user.said, None, True
        self._sender.submit(number, self._prompt_after(said), max(now_us, self._drive.at_us))

    def _prompt_after(self, said: _Said | None) -> Prompt:
        if said is None:
            return self._workload.first(self._drive.setting)
        return self._workload.following(said.prompt, said.answer, said.used_tokens, self._drive.setting)

    def _pace(self) -> None:
        if self._pace_timer:
            self._pace_timer.cancel()
        drive = self._drive
        shares = min(drive.shares, drive.setting.concurrency or drive.shares)
        for _ in range(_ARRIVALS_PER_POLL * shares):
            if (due_us := self.next_due_us) is None or due_us > self._clock.now_us():
                break
            number, row = self._pacer.take()
            if self._left is not None:
                self._left -= 1
                if not self._left:
                    self._pacer.halt_at_next()
            if number % shares == drive.share:
                ready = self._thinking and self._thinking[0][0] <= due_us
                said = heapq.heappop(self._thinking)[2] if ready else None
                prompt = self._workload.for_row(row, drive.setting) if row else self._prompt_after(said)
                self._sender.submit(NO_USER, prompt, due_us)
        if (due_us := self.next_due_us) is not None:
            self._pace_timer = self._loop.call_later((due_us - self._clock.now_us()) / 1e6, self._pace)
        elif self.drained is not None:
            self._on_drained()

    def _ended(self, number: int, exchange: Exchange) -> None:
        assert exchange.ended
        prompt, outcome, usage, said = exchange.prompt, exchange.ended.outcome, exchange.ended.usage, None
        if outcome == OK and prompt.continues:
            used = (
                usage.input_tokens + usage.output_tokens
                if usage and usage.input_tokens and usage.output_tokens
                else None
            )
            said = _Said(prompt, exchange.reader.text, used and used - ((usage and usage.reasoning_tokens) or 0))
        if number == NO_USER and said:
            ready_us = exchange.ended.at_us + round(prompt.think_time_s * 1e6)
            heapq.heappush(self._thinking, (ready_us, exchange.request, said))
        elif number >= 0 and number not in self._mine:
            del self._users[number]
        elif number >= 0:
            user = self._users[number]
            user.busy, user.said = False, said
            user.failures = 0 if outcome in (OK, HUNG_UP) else user.failures + 1
            self._rest(number, _backoff_s(exchange, user.failures) if user.failures else prompt.think_time_s)
        if self.drained is not None:
            self._on_drained()


def _backoff_s(exchange: Exchange, failures: int) -> float:
    """Jittered, so that users who failed together do not come back together."""
    ours_s: float = min(_FIRST_BACKOFF_S * 2 ** min(failures - 1, 8), _LONGEST_BACKOFF_S) * random.uniform(0.5, 1)
    return max(ours_s, min(exchange.retry_after_s or 0, _LONGEST_RETRY_AFTER_S))
