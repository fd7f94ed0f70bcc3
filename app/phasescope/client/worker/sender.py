"""Takes requests that are due and gets them out, under the cap and without starving the streams being read."""

import asyncio
import hashlib
from collections.abc import Callable

from phasescope.client.http.client import Client
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.worker.outbox import Outbox
from phasescope.events import CANCELLED, LONG_PROMPT_USER, Identified
from phasescope.pacing.cap import Cap
from phasescope.pacing.drive import Send
from phasescope.pacing.memory import MAX_PROMPT_MB, PromptMemory
from phasescope.profile.model import MAX_USERS
from phasescope.servers.engines import NAMES_BY_SERVER_HEADER
from phasescope.wire.faults import Fault
from phasescope.wire.messages import text_of
from phasescope.workload.prompt import Prompt

_OPENING_CHARS = 128  # about two blocks of a prefix cache


def _opening(prompt: Prompt, nonce: int) -> int:
    """The nonce is not recorded, so nobody can hold a guess at a prompt against a recording."""
    text = text_of(prompt.messages[0])[:_OPENING_CHARS].encode(errors="replace")
    return int.from_bytes(hashlib.blake2s(text, digest_size=4, key=nonce.to_bytes(8)).digest())


class Sender:
    def __init__(
        self,
        client: Client,
        clock: LoopClock,
        outbox: Outbox,
        numbers: range,
        on_end: Callable[[int, Exchange], None],
        memory: PromptMemory,
        nonce: int,
    ) -> None:
        self.cap: Cap[tuple[int, Exchange]] = Cap()  # with each request's user
        self._client = client
        self._clock = clock
        self._outbox = outbox
        self._numbers = iter(numbers)
        self._on_end = on_end
        self._memory = memory
        self._nonce = nonce
        self._loop = asyncio.get_running_loop()
        self._running: dict[Exchange, int] = {}  # with its user
        self._started_in_poll_us: int | None = None  # the poll of the latest start
        self._awaits_poll = False
        self._capped = False
        self._identified = False

    @property
    def in_flight(self) -> int:
        return len(self.cap.waiting) + len(self._running)

    def submit(self, send: Send) -> None:
        user = send.user
        exchange = self._client.exchange(next(self._numbers), send.prompt)
        exchange.user = user
        prompt = exchange.prompt
        due_us = max(send.due_us, self._outbox.earliest_us)
        exchange.ready_us = due_us
        exchange.last_us = due_us
        self._outbox.events.append(Send(user, prompt, due_us).event(exchange.request, _opening(prompt, self._nonce)))
        if self.in_flight >= MAX_USERS:
            self._refuse(user, exchange, f"{MAX_USERS:,} open requests")
        elif not self._memory.reserve(prompt):
            self._refuse(user, exchange, f"{MAX_PROMPT_MB} MB of prompts")
        elif user == LONG_PROMPT_USER:
            self.cap.running += 1
            self._start(user, exchange)
        else:
            self.cap.waiting.append((user, exchange))
            self.release()

    def _refuse(self, user: int, exchange: Exchange, limit: str) -> None:
        exchange.fail(Fault("client_limit", f"not sent: a phasescope worker is at its limit of {limit}"))
        self._loop.call_soon(self._on_end, user, exchange)

    def release(self) -> None:
        """One for each poll: a start takes as long as reading dozens of tokens, so a burst would leave them unread."""
        if self._started_in_poll_us == self._clock.polled_us:
            self._release_after_poll()
            return
        started = self.cap.start()
        if started is None:
            self._capped = bool(self.cap.waiting)
            return
        user, exchange = started
        if self._capped:  # the wait so far was the cap's doing, not this worker's
            exchange.ready_us = self._clock.now_us()
        self._start(user, exchange)
        self._started_in_poll_us = self._clock.polled_us
        self._release_after_poll()

    def _release_after_poll(self) -> None:
        if not self.cap.waiting:
            self._capped = False
        elif not self._awaits_poll:
            self._awaits_poll = True
            self._loop.call_soon(self._release_next)

    def _release_next(self) -> None:
        self._awaits_poll = False
        self.release()

    def _start(self, user: int, exchange: Exchange) -> None:
        self._running[exchange] = user
        exchange.on_end = lambda ended: self._loop.call_soon(self._finish, ended)
        self._client.start(exchange)

    def _finish(self, exchange: Exchange) -> None:
        user = self._running.pop(exchange)
        self.cap.finish()
        self._memory.free(exchange.prompt)
        server = NAMES_BY_SERVER_HEADER.get(exchange.headers.get("Server", ""))
        if server and not self._identified:
            self._identified = True
            self._outbox.events.append(Identified(self._clock.now_us(), server))
        self._on_end(user, exchange)
        self.release()

    def cancel_all(self, at_us: int) -> None:
        for exchange in list(self._running):
            exchange.end(CANCELLED, at_us=at_us)
        while self.cap.waiting:
            user, exchange = self.cap.waiting.popleft()
            exchange.end(CANCELLED, at_us=at_us)
            self._memory.free(exchange.prompt)
            self._loop.call_soon(self._on_end, user, exchange)
