"""Single timed requests outside any run, for the preflight and the probe."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from phasescope.engine.http.client import REQUEST_FAULTS, Client, fault_of, read_at_most
from phasescope.engine.http.loop import LoopClock, clocked_loop
from phasescope.engine.http.route import Route
from phasescope.engine.worker.outbox import COLUMNS, Outbox
from phasescope.events import OK, Usage
from phasescope.wire.faults import Fault, refusal
from phasescope.workload.examples import user_message
from phasescope.workload.source import Prompt
from phasescope.workload.text import Writer

T = TypeVar("T")

_MAX_PAGE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Call:
    words: int
    fault: Fault | None  # its message is safe to show
    sent_us: int
    times_us: list[int]  # of its output events
    usage: Usage
    retry_after_s: float | None
    server_header: str

    @property
    def ttft_ms(self) -> float:
        return (self.times_us[0] - self.sent_us) / 1000

    @property
    def gaps_ms(self) -> list[float]:
        return [(later - earlier) / 1000 for earlier, later in itertools.pairwise(self.times_us)]

    @property
    def input_tokens(self) -> int:
        return self.usage.input_tokens or self.words

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - (self.usage.cached_tokens or 0)


class SingleRequestClient:
    def __init__(self, route: Route, clock: LoopClock, stall_timeout_s: float) -> None:
        self.route, self.clock = route, clock
        self._outbox = Outbox()
        self.client = Client(route, clock, self._outbox, stall_timeout_s)
        self._writer, self._serials = Writer(secrets.randbits(63)), itertools.count()

    def text(self, words: int) -> str:
        """A prompt that the server has never seen."""
        return self._writer.prompt(next(self._serials), words)

    def events_of(self, request: int) -> list[int]:
        rows = self._outbox.outputs
        return [at_us for number, at_us in zip(rows[::COLUMNS], rows[1::COLUMNS], strict=True) if number == request]

    def new_request(self) -> int:
        return next(self._serials)

    async def call(self, text: str, output_tokens: int, request: int | None = None) -> Call:
        """With a `request` from `new_request`, `events_of` can watch it stream."""
        words, request = text.count(" ") + 1, self.new_request() if request is None else request
        exchange = self.client.exchange(request, Prompt(0, [user_message(text)], words, output_tokens))
        await self.client.send(exchange)
        ended = exchange.ended
        assert ended
        return Call(
            words,
            None if ended.outcome == OK else Fault(ended.outcome, ended.message),
            exchange.sent_us or 0,
            self.events_of(request),
            ended.usage or Usage(),
            exchange.retry_after_s,
            exchange.headers.get("Server", ""),
        )

    async def get(self, path: str, timeout_s: float) -> Any:
        """Another route's JSON, or a Fault."""
        url, timeout = URL(self.route.endpoint.sibling(path), encoded=True), aiohttp.ClientTimeout(total=timeout_s)
        try:
            async with self.client.session.get(
                url, allow_redirects=False, proxy=self.route.proxy, timeout=timeout
            ) as reply:
                body = await read_at_most(reply, _MAX_PAGE_BYTES)
        except REQUEST_FAULTS as error:
            fault = fault_of(error, self.route)
        else:
            if reply.status != 200:
                fault = refusal(reply.status, body, reply.headers.get("Location"))
            else:
                try:
                    return msgspec.json.decode(body)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    fault = Fault("not_json", "the reply is not JSON")
        return Fault(fault.kind, self.route.safe(fault.message))


def with_client(route: Route, stall_timeout_s: float, work: Callable[[SingleRequestClient], Awaitable[T]]) -> T:
    clock = LoopClock()

    async def run() -> T:
        caller = SingleRequestClient(route, clock, stall_timeout_s)
        async with caller.client.session:
            return await work(caller)

    with asyncio.Runner(loop_factory=lambda: clocked_loop(clock)) as runner:
        return runner.run(run())
