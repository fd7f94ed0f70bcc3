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
from phasescope.workload.files.skips import Notify
from phasescope.workload.messages import size_in_chars
from phasescope.workload.prompt import Answered, Prompt

# A prompt stays in memory until its answer ends, and its request body too while the server has not replied.
# This is about 450 prompts of 100,000 tokens, and keeps a worker under 1 GB.
_MAX_PROMPT_CHARS = 256 * 10**6
_SERVER_HEADERS = {"phasescope-simulator": "simulator", "llama.cpp": "llama.cpp"}


class Sender:
    def __init__(
        self,
        client: Client,
        clock: LoopClock,
        outbox: Outbox,
        numbers: range,
        on_end: Callable[[int, Exchange], None],
        notify: Notify,
    ) -> None:
        self.cap: int | None = None
        self._client = client
        self._clock = clock
        self._outbox = outbox
        self._numbers = iter(numbers)
        self._on_end = on_end
        self._notify = notify
        self._held: deque[tuple[int, Exchange]] = deque()  # due, with their users, but not started
        self._running: dict[Exchange, asyncio.Task[None]] = {}
        self._prompt_chars = 0  # of all open requests, and of an open loop's conversations between turns
        self._just_started = False
        self._capped = False
        self._identified = False
        self._warned_of_memory = False

    @property
    def in_flight(self) -> int:
        return len(self._held) + len(self._running)

    def submit(self, user: int, prompt: Prompt, due_us: int) -> None:
        exchange = self._client.exchange(next(self._numbers), prompt)
        prompt = exchange.prompt
        due_us = max(due_us, self._outbox.earliest_us)
        exchange.ready_us = due_us
        exchange.last_us = due_us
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
            self._prompt_chars += size_in_chars(prompt.messages)
            self._start(user, exchange)
        elif self.in_flight >= MAX_USERS:
            self._refuse(user, exchange, f"{MAX_USERS:,} open requests")
        elif not self.reserve_memory(prompt):
            self._refuse(user, exchange, f"{_MAX_PROMPT_CHARS // 10**6} MB of prompts")
        else:
            self._held.append((user, exchange))
            self.release()

    def _refuse(self, user: int, exchange: Exchange, limit: str) -> None:
        exchange.fail(Fault("client_limit", f"not sent: a phasescope worker is at its limit of {limit}"))
        self._on_end(user, exchange)

    def reserve_memory(self, prompt: Prompt) -> bool:
        """Whether the prompt may be kept. If so, it counts against the limit until `free_memory`."""
        if self._prompt_chars < _MAX_PROMPT_CHARS:
            self._prompt_chars += size_in_chars(prompt.messages)
            return True
        if not self._warned_of_memory:
            self._warned_of_memory = True
            self._notify(
                "prompt_memory",
                f"The prompts of unfinished requests and conversations filled a worker's {_MAX_PROMPT_CHARS // 10**6} "
                "MB. Requests beyond that were not sent and count as client_limit errors, and conversations lost "
                "their history. This limit is phasescope's, not the server's. Lower the load, or raise --workers.",
            )
        return False

    def free_memory(self, prompt: Prompt) -> None:
        self._prompt_chars -= size_in_chars(prompt.messages)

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
        self.free_memory(exchange.prompt)
        server = _SERVER_HEADERS.get(exchange.headers.get("Server", ""))
        if server and not self._identified:
            self._identified = True
            self._outbox.events.append(Identified(self._clock.now_us(), server))
        self._on_end(user, exchange)
        self.release()

    def cancel_all(self, at_us: int) -> None:
        for exchange in [*self._running, *(exchange for _, exchange in self._held)]:
            exchange.end(CANCELLED, at_us=at_us)
        self._held.clear()


def answer_of(exchange: Exchange) -> Answered:
    """What the next turn of a conversation needs of this one."""
    reader = exchange.reader
    return Answered(exchange.prompt, reader.text, tuple(reader.tool_calls), exchange.history_tokens, reader.reasoning)
