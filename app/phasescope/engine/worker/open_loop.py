"""Requests that arrive on a schedule, whatever the server does: at a rate, or as a trace says.

Every worker walks through all the arrivals and sends its share. At a rate, an arrival takes up a conversation
whose think time is over, or else starts one. In a trace, all rows of a session go to one worker. A later turn is
blocked while its parent is unanswered, and is then scheduled for the end of its think time.
"""

import asyncio
import heapq
from collections.abc import Callable

from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.pool.messages import Drive, Place, Reshare, Setup
from phasescope.engine.worker.pacer import Arrivals, Pacer
from phasescope.engine.worker.sender import Sender, answer_of
from phasescope.events import NO_USER, OK
from phasescope.profile.model import MAX_USERS
from phasescope.workload.prompt import Answered, Prompt
from phasescope.workload.source import Workload
from phasescope.workload.trace_formats import TraceRow

_ARRIVALS_PER_POLL = 16  # more would leave the streams unread during a burst


class OpenLoop:
    def __init__(
        self,
        workload: Workload,
        sender: Sender,
        clock: LoopClock,
        setup: Setup,
        drive: Drive,
        arrivals: Arrivals,
        on_nothing_due: Callable[[], None],
    ) -> None:
        self._workload = workload
        self._sender = sender
        self._clock = clock
        self._drive = drive
        self._pacer = Pacer(arrivals)
        self._pacer.skip_to(setup.place.pace.taken)
        self._first_workers = setup.workers
        self._reshare: Reshare | None = None
        self._on_nothing_due = on_nothing_due
        self._timer: asyncio.TimerHandle | None = None
        self._requests_left: int | None = None  # of all workers together
        self._thinking: list[tuple[int, int, Answered]] = []  # a heap of conversations, by when each is ready
        # A trace's sessions. Rows are known by their numbers.
        self._blocked: dict[int, list[TraceRow]] = {}  # for each unanswered row, the turns that wait for it
        self._scheduled: list[tuple[int, int, TraceRow]] = []  # a heap of later turns, by when each is due
        self._answers: dict[int, Answered] = {}  # until the next turn uses them
        self._turns_waiting = 0  # blocked or scheduled

    @property
    def exhausted(self) -> bool:
        return self._pacer.exhausted and not self._turns_waiting

    @property
    def all_sent(self) -> bool:
        return self._requests_left == 0 and not self._turns_waiting

    @property
    def next_due_us(self) -> int | None:
        due_us = self._pacer.due_us()
        turn_due_us = self._turn_due_us()
        if due_us is None or (turn_due_us is not None and turn_due_us < due_us):
            due_us = turn_due_us
        until_us = self._drive.until_us
        if due_us is not None and until_us is not None and due_us >= until_us:
            return None
        return due_us

    def _turn_due_us(self) -> int | None:
        if not self._scheduled or self._drive.setting.paused:
            return None
        return max(self._scheduled[0][0], self._drive.at_us)

    @property
    def place(self) -> Place:
        return Place(self._drive.serial, self._pacer.pace, self._requests_left)

    def reshare(self, reshare: Reshare) -> None:
        if reshare.drive.share >= reshare.old_shares:
            self._pacer.go_on_from(reshare.place.pace)
            self._requests_left = reshare.place.arrivals_left
        self._reshare = reshare
        self._drive = reshare.drive
        self._send_what_is_due()

    def apply(self, drive: Drive) -> None:
        if drive.shares != self._drive.shares:  # a worker has died
            self._reshare = None
        stopped_us = drive.at_us
        if self._drive.until_us is not None:
            stopped_us = min(stopped_us, self._drive.until_us)
        self._pacer.set_pace(stopped_us, 0)
        self._drive = drive
        self._requests_left = drive.requests
        setting = drive.setting
        if setting.open_loop and not setting.paused and drive.requests != 0:
            self._pacer.set_pace(drive.at_us, setting.load)
        self._send_what_is_due()

    def ended(self, exchange: Exchange) -> None:
        assert exchange.ended
        prompt = exchange.prompt
        if prompt.trace_row is not None:
            self._unblock(prompt.trace_row, exchange, exchange.ended.at_us)
        elif prompt.continues and exchange.ended.outcome == OK and self._sender.reserve_memory(prompt):
            ready_us = exchange.ended.at_us + round(prompt.think_time_s * 1e6)
            heapq.heappush(self._thinking, (ready_us, exchange.request, answer_of(exchange)))

    def _send_what_is_due(self) -> None:
        drive = self._drive
        # With a cap below the number of workers, some must stand aside.
        shares = min(drive.shares, drive.setting.concurrency or drive.shares)
        for _ in range(_ARRIVALS_PER_POLL * shares):
            due_us = self.next_due_us
            if due_us is None or due_us > self._clock.now_us():
                break
            if due_us == self._turn_due_us():
                _, _, row = heapq.heappop(self._scheduled)
                self._turns_waiting -= 1
                self._send_row(row, due_us)
            else:
                self._arrive(due_us, shares)
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        due_us = self.next_due_us
        if due_us is None:
            self._on_nothing_due()
        else:
            wait_s = (due_us - self._clock.now_us()) / 1e6
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._send_what_is_due)

    def _arrive(self, due_us: int, shares: int) -> None:
        number, row = self._pacer.take()
        if self._requests_left is not None:
            self._requests_left -= 1
            if not self._requests_left:
                self._pacer.halt_at_next()
        if self._reshare and due_us < self._reshare.arrivals_from_us:
            shares = min(shares, self._reshare.old_shares)
        if row and row.session is not None:
            number = row.session
            shares = min(shares, self._first_workers)  # a session cannot move
        if number % shares != self._drive.share:
            return
        if row is None:
            self._sender.submit(NO_USER, self._next_prompt(due_us), due_us)
            return
        if row.session is not None:
            self._blocked[row.number] = []
        if row.parent in self._blocked and self._turns_waiting < MAX_USERS:
            self._blocked[row.parent].append(row)
            self._turns_waiting += 1
        else:
            self._send_row(row, due_us)

    def _next_prompt(self, due_us: int) -> Prompt:
        if not self._thinking or self._thinking[0][0] > due_us:
            return self._workload.first(self._drive.setting)
        _, _, answered = heapq.heappop(self._thinking)
        self._sender.free_memory(answered.prompt)
        return self._workload.following(answered, self._drive.setting)

    def _send_row(self, row: TraceRow, due_us: int) -> None:
        parent = None
        if row.parent in self._answers:
            parent = self._answers.pop(row.parent)
            self._sender.free_memory(parent.prompt)
        self._sender.submit(NO_USER, self._workload.for_row(row, self._drive.setting, parent), due_us)

    def _unblock(self, row_number: int, exchange: Exchange, ended_us: int) -> None:
        """A session goes on after a failure too, so that the server gets the load that the trace has."""
        if exchange.prompt.continues and self._sender.reserve_memory(exchange.prompt):
            self._answers[row_number] = answer_of(exchange)
        turns = self._blocked.pop(row_number, [])
        for row in turns:
            think_s = (row.delay_s or 0) / (self._drive.setting.speed or 1)
            heapq.heappush(self._scheduled, (ended_us + round(think_s * 1e6), row.number, row))
        if turns:
            self._set_timer()
