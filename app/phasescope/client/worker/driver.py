"""Drives the load policy in real time."""

import asyncio
from collections.abc import Callable

from phasescope.client.http.client import Client
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.pool.messages import GivePlaces, PlacesGiven, Setup
from phasescope.client.worker.outbox import Outbox
from phasescope.client.worker.sender import Sender
from phasescope.events import LONG_PROMPT_USER, SUSPENDED_US, Notice
from phasescope.pacing.drive import PAUSED, Drive, Reply, Reshare, Send, UserHandedOver
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.policy import LoadPolicy
from phasescope.workload.prompt import Answered
from phasescope.workload.sharing import own_numbers
from phasescope.workload.source import Workload


class Driver:
    def __init__(
        self,
        setup: Setup,
        client: Client,
        clock: LoopClock,
        outbox: Outbox,
        on_drained: Callable[[], None],
        tell_another: Callable[[UserHandedOver | PlacesGiven], None],
    ) -> None:
        self._clock = clock
        self._outbox = outbox
        self._on_drained = on_drained
        self._tell_another = tell_another
        self._timer: asyncio.TimerHandle | None = None
        self._timer_us: int | None = None
        self._resumed_us: int | None = None  # as the clock last gave it
        self._workload = Workload(
            setup.profile, setup.calibration, setup.nonce, setup.worker, setup.workers, self._notify, setup.salts_cache
        )
        memory = PromptMemory(self._notify)
        self.policy = LoadPolicy(setup.profile, self._workload, memory, tell_another)
        self.policy.catch_up(setup.place)
        numbers = own_numbers(setup.worker, setup.workers)
        self.sender = Sender(client, clock, outbox, numbers, self._ended, memory, setup.nonce)

    @property
    def drained(self) -> int | None:
        """The serial of the drive, once all its requests have been sent and have ended."""
        if self.policy.all_sent and not self.sender.in_flight:
            return self.policy.drive.serial
        return None

    def apply(self, drive: Drive) -> None:
        self._resumed_us = self._clock.resumed_us
        self.sender.cap.apply(drive)
        self.sender.release()
        self.policy.apply(drive)
        self._send_what_is_due()

    def reshare(self, reshare: Reshare) -> None:
        self._resumed_us = self._clock.resumed_us
        self.sender.cap.reshare(reshare)
        self.policy.reshare(reshare)
        self._send_what_is_due()

    def take_over(self, handed: UserHandedOver) -> None:
        self.policy.closed.take_over(handed)
        self._send_what_is_due()

    def give_places(self, asked: GivePlaces) -> None:
        if asked.is_owed:
            self.sender.cap.owe(asked.to_worker, asked.places)
            self._repay_places()
            return
        places = self.sender.cap.give(asked.places)
        self._tell_another(PlacesGiven(asked.to_worker, places, self.policy.drive.serial))

    def _repay_places(self) -> None:
        for worker in self.sender.cap.repay():
            self._tell_another(PlacesGiven(worker, 1, self.policy.drive.serial))

    def receive_places(self, given: PlacesGiven) -> None:
        if given.serial == self.policy.drive.serial:
            self.sender.cap.receive(given.places)
            self.sender.release()

    def drop_long_prompt(self, input_tokens: int) -> None:
        self.sender.submit(Send(LONG_PROMPT_USER, self._workload.long_prompt(input_tokens), self._clock.now_us()))

    def stop(self, at_us: int) -> None:
        self.sender.cancel_all(at_us)
        self.apply(PAUSED)

    def _notify(self, kind: str, message: str) -> None:
        self._outbox.events.append(Notice(max(self._clock.now_us(), self._outbox.earliest_us), kind, message))

    def _ended(self, user: int, exchange: Exchange) -> None:
        assert exchange.ended
        self._repay_places()
        reader = exchange.reader
        answered = Answered(
            exchange.prompt, reader.text, tuple(reader.tool_calls), exchange.history_tokens, reader.reasoning
        )
        self.policy.ended(
            user, Reply(exchange.ended.at_us, exchange.ended.outcome, answered, exchange.retry_after_s or 0)
        )
        self._send_what_is_due()

    def _send_what_is_due(self) -> None:
        now_us = self._clock.now_us()
        # What was due during a suspension would come as one burst. The clock learns of one only at its next poll.
        if self._resumed_us != self._clock.resumed_us or now_us - self._clock.polled_us > SUSPENDED_US:
            self._resumed_us = self._clock.resumed_us
            self.policy.open.pacer.delay_to(now_us)
        for send in self.policy.take_due(now_us):
            self.sender.submit(send)
        self._wake_at(self.policy.next_due_us)
        if self.drained is not None:
            self._on_drained()

    def _wake_at(self, due_us: int | None) -> None:
        if due_us == self._timer_us:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_us = due_us
        if due_us is not None:
            self._timer = asyncio.get_running_loop().call_later((due_us - self._clock.now_us()) / 1e6, self._wake)

    def _wake(self) -> None:
        self._timer_us = None
        self._send_what_is_due()
