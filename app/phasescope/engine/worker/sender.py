"""Takes requests that are due and gets them out, under the cap and without starving the streams being read."""

import asyncio
from collections import deque
from collections.abc import Callable

from phasescope.engine.http.client import Client
from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.worker.outbox import Outbox
from phasescope.events import CANCELLED, LONG_PROMPT_USER, Due, Identified
from phasescope.profile.model import MAX_USERS
from phasescope.wire.faults import Fault
from phasescope.workload.source import Prompt

_MAX_HELD_TOKENS = 50_000_000
_SERVER_HEADERS = {"phasescope-simulator": "simulator", "llama.cpp": "llama.cpp"}


class Sender:
    def __init__(
        self, client: Client, clock: LoopClock, outbox: Outbox, numbers: range, on_end: Callable[[int, Exchange], None]
    ) -> None:
        self.cap: int | None = None
        self._client, self._clock, self._outbox, self._on_end = client, clock, outbox, on_end
        self._numbers = iter(numbers)
        self._held: deque[tuple[int, Exchange]] = deque()
        self._held_tokens = 0
        self._running: dict[Exchange, asyncio.Task[None]] = {}
        self._just_started = self._capped = self._identified = False

    @property
    def in_flight(self) -> int:
        return len(self._held) + len(self._running)

    def submit(self, user: int, prompt: Prompt, due_us: int) -> None:
        exchange = self._client.exchange(next(self._numbers), prompt)
        prompt, due_us = exchange.prompt, max(due_us, self._outbox.earliest_us)
        exchange.ready_us = exchange.last_us = due_us
        self._outbox.events.append(
            Due(
                due_us,
                exchange.request,
                user,
                prompt.class_index,
                prompt.input_tokens,
                prompt.output_tokens,
                prompt.turn,
                prompt.shared_tokens,
                prompt.clipped,
                prompt.synthetic,
            )
        )
        if user == LONG_PROMPT_USER:
            self._start(user, exchange)
        elif self.in_flight >= MAX_USERS or self._held_tokens > _MAX_HELD_TOKENS:
            limits = f"{MAX_USERS:,} open requests, or {_MAX_HELD_TOKENS:,} tokens of unsent prompts"
            exchange.fail(Fault("client_limit", f"not sent: the backlog is past the limit of {limits}"))
            self._on_end(user, exchange)
        else:
            self._held.append((user, exchange))
            self._held_tokens += prompt.input_tokens
            self.release()

    def release(self) -> None:
        """One for each poll: a start takes as long as reading dozens of tokens, so a burst would leave them unread."""
        if self._just_started:
            return
        if not self._held:
            self._capped = False
        elif self.cap is not None and len(self._running) >= self.cap:
            self._capped = True
        else:
            user, exchange = self._held.popleft()
            self._held_tokens -= exchange.prompt.input_tokens
            if self._capped:  # the wait so far was the cap's doing, not this worker's
                exchange.ready_us = self._clock.now_us()
            self._start(user, exchange)
            self._just_started = True
            asyncio.get_running_loop().call_soon(self._release_next)

    def _release_next(self) -> None:
        self._just_started = False
        self.release()

    def _start(self, user: int, exchange: Exchange) -> None:
        self._running[exchange] = asyncio.create_task(self._send(user, exchange))

    async def _send(self, user: int, exchange: Exchange) -> None:
        await self._client.send(exchange)
        del self._running[exchange]
        if not self._identified and (server := _SERVER_HEADERS.get(exchange.headers.get("Server", ""))):
            self._identified = True
            self._outbox.events.append(Identified(self._clock.now_us(), server))
        self._on_end(user, exchange)
        self.release()

    def cancel_all(self, at_us: int) -> None:
        for exchange in [*self._running, *(exchange for _, exchange in self._held)]:
            exchange.end(CANCELLED, at_us=at_us)
        self._held.clear()
