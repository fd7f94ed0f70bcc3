"""Requests that arrive on a schedule, whatever the server does: at a rate, or as a trace says.

Every worker walks through all the arrivals and sends its share. At a rate, an arrival takes up a conversation
whose think time is over, or else starts one. In a trace, all rows of a session go to one worker. A later turn is
blocked while its parent is unanswered, and is then scheduled for the end of its think time.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator

from phasescope.events import NO_USER, OK
from phasescope.pacing.drive import PAUSED, Drive, Reply, Reshare, Send, SessionShares
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.pacer import Arrivals, Pacer, random_arrivals
from phasescope.profile.model import MAX_USERS, Profile
from phasescope.workload.prompt import Answered, Prompt
from phasescope.workload.source import Workload
from phasescope.workload.trace_formats import TraceRow

_ARRIVALS_AT_ONCE = 16  # more would leave the streams unread during a burst


class OpenLoop:
    def __init__(self, profile: Profile, workload: Workload, memory: PromptMemory) -> None:
        self.pacer = Pacer((row.at_s, row) for row in workload.trace_rows())
        self.requests_left: int | None = None  # of all workers together
        self.sessions = SessionShares()
        self._profile = profile
        self._workload = workload
        self._memory = memory
        self._drive = PAUSED
        self._repeat = 1
        self._reshare: Reshare | None = None
        self._numbers: deque[int] = deque()  # of this worker's arrivals, which no conversation has used yet
        self._thinking: list[tuple[int, int, Answered]] = []  # a heap of conversations, by when each is ready
        self._order = itertools.count()
        # A trace's sessions. Rows are known by their numbers.
        self._blocked: dict[int, list[TraceRow]] = {}  # for each unanswered row, the turns that wait for it
        self._scheduled: list[tuple[int, int, TraceRow]] = []  # a heap of later turns, by when each is due
        self._answers: dict[int, Answered] = {}  # until the next turn uses them
        self._turns_waiting = 0  # blocked or scheduled

    @property
    def exhausted(self) -> bool:
        return self._drive.setting.speed is not None and self.pacer.exhausted and not self._turns_waiting

    @property
    def all_sent(self) -> bool:
        return self.requests_left == 0 and not self._turns_waiting

    @property
    def next_due_us(self) -> int | None:
        due_us = self.pacer.due_us()
        turn_due_us = self._turn_due_us()
        if due_us is None or (turn_due_us is not None and turn_due_us < due_us):
            due_us = turn_due_us
        until_us = self._drive.until_us
        if due_us is not None and until_us is not None and due_us >= until_us:
            return None
        return due_us

    def apply(self, drive: Drive, arrivals: Arrivals | None = None) -> None:
        """A trace goes on where it was, until the next repeat. At a rate, each level has arrivals of its own."""
        if drive.repeat > self._repeat and drive.setting.speed:
            self._repeat = drive.repeat
            self._rewind()
        stopped_us = drive.at_us
        if self._drive.until_us is not None:
            stopped_us = min(stopped_us, self._drive.until_us)
        was_arriving = self.pacer.due_us() is not None
        self.pacer.set_pace(stopped_us, 0)
        setting = drive.setting
        if setting.rate:
            profile = self._profile
            arrivals = arrivals or random_arrivals(profile.arrival, profile.burstiness, f"{profile.seed} {drive.draw}")
            if was_arriving:  # or each turn of the dial would add a request
                next(arrivals)
            self.pacer = Pacer(arrivals)
        if setting.open_loop and not setting.paused and drive.requests != 0:
            self.pacer.set_pace(drive.at_us, setting.load)
        self.requests_left = drive.requests
        self._drive = drive
        self._reshare = None
        self._numbers.clear()

    def reshare(self, reshare: Reshare) -> None:
        self._reshare = reshare
        self._drive = reshare.drive

    def take_due(self, now_us: int) -> Iterator[Send]:
        for _ in range(_ARRIVALS_AT_ONCE * self._drive.senders):
            due_us = self.next_due_us
            if due_us is None or due_us > now_us:
                return
            prompt: Prompt | None
            if due_us == self._turn_due_us():
                _, _, row = heapq.heappop(self._scheduled)
                self._turns_waiting -= 1
                prompt = self._prompt_of(row)
            else:
                prompt = self._arrive(due_us)
            if prompt:
                yield Send(NO_USER, prompt, due_us)

    def ended(self, reply: Reply) -> None:
        prompt = reply.answered.prompt
        if prompt.trace_row is not None:
            self._unblock(prompt.trace_row, reply)
        elif prompt.continues and reply.outcome == OK and self._memory.reserve(prompt):
            ready_us = reply.at_us + round(prompt.think_time_s * 1e6)
            heapq.heappush(self._thinking, (ready_us, next(self._order), reply.answered))

    def _rewind(self) -> None:
        self.pacer = Pacer((row.at_s, row) for row in self._workload.trace_rows())
        self.sessions = SessionShares()
        for answered in self._answers.values():
            self._memory.free(answered.prompt)
        self._answers.clear()
        self._blocked.clear()
        self._scheduled.clear()
        self._turns_waiting = 0

    def _turn_due_us(self) -> int | None:
        if not self._scheduled or self._drive.setting.paused or not self._drive.setting.open_loop:
            return None
        return max(self._scheduled[0][0], self._drive.at_us)

    def _arrive(self, due_us: int) -> Prompt | None:
        """None if it is another worker's, or must wait for its parent."""
        number, row = self.pacer.take()
        if self.requests_left is not None:
            self.requests_left -= 1
            if not self.requests_left:
                self.pacer.halt_at_next()
        senders = self._drive.senders
        if self._reshare and due_us < self._reshare.arrivals_from_us:
            senders = self._reshare.old_senders
        if row and row.session is not None:
            number = row.session
            self.sessions = self.sessions.with_row_of(row.session, senders)
            senders = min(self.sessions.senders_of(row.session), self._drive.shares)  # some may have died
        if number % senders != self._drive.share:
            return None
        if row is None:
            self._numbers.append(number)
            return self._next_turn(due_us) or self._workload.first(self._drive.setting, self._numbers.popleft())
        if row.session is not None:
            self._blocked[row.number] = []
        if row.parent in self._blocked and self._turns_waiting < MAX_USERS:
            self._blocked[row.parent].append(row)
            self._turns_waiting += 1
            return None
        return self._prompt_of(row)

    def _next_turn(self, due_us: int) -> Prompt | None:
        if not self._thinking or self._thinking[0][0] > due_us:
            return None
        _, _, answered = heapq.heappop(self._thinking)
        self._memory.free(answered.prompt)
        return self._workload.following(answered, self._drive.setting)

    def _prompt_of(self, row: TraceRow) -> Prompt:
        parent = None
        if row.parent in self._answers:
            parent = self._answers.pop(row.parent)
            self._memory.free(parent.prompt)
        return self._workload.for_row(row, self._drive.setting, parent)

    def _unblock(self, row_number: int, reply: Reply) -> None:
        """A session goes on after a failure too, so that the server gets the load that the trace has."""
        prompt = reply.answered.prompt
        if prompt.continues and self._memory.reserve(prompt):
            self._answers[row_number] = reply.answered
        for row in self._blocked.pop(row_number, []):
            think_s = (row.delay_s or 0) / (self._drive.setting.speed or 1)
            heapq.heappush(self._scheduled, (reply.at_us + round(think_s * 1e6), row.number, row))
