"""Single timed requests outside any run, for the preflight and the probe."""

import asyncio
import contextlib
import copy
import itertools
import math
import secrets
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import msgspec
from msgspec.structs import replace
from yarl import URL

from phasescope.client.http.client import Client, fault_of, open_session, read_at_most
from phasescope.client.http.connections import REQUEST_FAULTS
from phasescope.client.http.exchange import ENDLESS
from phasescope.client.http.loop import LoopClock, clocked_loop
from phasescope.client.http.route import Route
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.events import OK, Usage
from phasescope.profile.model import Profile
from phasescope.wire.faults import Fault, refusal
from phasescope.wire.precedent import CUT_SHORT
from phasescope.wire.usage import possible
from phasescope.workload.messages import user_message, with_images
from phasescope.workload.prompt import Prompt
from phasescope.workload.text import Writer

T = TypeVar("T")

_MAX_PAGE_BYTES = 8 * 2**20
_OVERRUN_FACTOR = 8  # times the limit; more events than even a gateway that sends single letters would make
_OVERRUN_EVENTS = 256  # a few seconds' worth, past which an answer that ignores its limit is not waited for
# These requests ask for one short answer. A server refuses a least length above the limit, and choices blur the count.
_LOWERED_TO_ONE = ("min_tokens", "min_new_tokens", "n", "best_of")


@dataclass(frozen=True)
class TimedReply:
    words: int  # of the prompt
    fault: Fault | None  # its message is safe to show
    sent_us: int
    times_us: list[int]  # of its output events
    usage: Usage
    overran: bool = False  # the answer went far past its limit
    reasoning_events: int = 0
    replica: str = ""  # if the reply names one
    model: str = ""  # as the reply names it
    server_header: str = ""

    @property
    def ttft_ms(self) -> float:
        return (self.times_us[0] - self.sent_us) / 1000

    @property
    def gaps_ms(self) -> list[float]:
        return [(later - earlier) / 1000 for earlier, later in itertools.pairwise(self.times_us)]

    @property
    def mean_gap_ms(self) -> float:
        return statistics.fmean(self.gaps_ms or [math.inf])

    @property
    def input_tokens(self) -> int:
        return self.usage.input_tokens or self.words

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - (self.usage.cached_tokens or 0)


class SingleRequestClient:
    """Its requests go to `route`, as those of one user, so that a sticky router keeps them on one replica.

    They have the model, headers and body of one class, at first the heaviest.
    """

    def __init__(self, routes: Sequence[Route], profile: Profile, clock: LoopClock) -> None:
        self.routes = [replace(route, extra_body=_for_short_answers(route.extra_body)) for route in routes]
        self.class_index = profile.classes.index(profile.heaviest_class)
        classes = (replace(kind, extra_body=_for_short_answers(kind.extra_body or {})) for kind in profile.classes)
        profile = replace(profile, classes=tuple(classes))
        self.route = self.routes[0]
        self.replicas: set[str] = set()  # that its replies have named
        self.clock = clock
        self._outbox = Outbox()
        self._writer = Writer(secrets.randbits(63))
        self._serials = itertools.count()
        self.http = Client(self.routes, profile, secrets.randbits(62), clock, self._outbox)
        self.http.overrun_events = _OVERRUN_EVENTS
        self.pages = open_session(aiohttp.TCPConnector(ssl=self.http.tls, force_close=True), {})

    def at(self, route: Route) -> "SingleRequestClient":
        """For another of its routes. The model and the dialect stay shared."""
        other = copy.copy(self)
        other.route = route
        other.replicas = set()
        return other

    def as_class(self, class_index: int) -> "SingleRequestClient":
        other = copy.copy(self)
        other.class_index = class_index
        return other

    def text(self, words: int) -> str:
        """A prompt that the server has never seen."""
        return self._writer.prompt(next(self._serials), words)

    def new_request(self) -> int:
        return next(self._serials)

    def events_of(self, request: int) -> list[int]:
        """The times of a request's output events so far."""
        return [at_us for number, at_us, *_ in ROW.iter_unpack(self._outbox.outputs) if number == request]

    async def call(
        self, text: str, output_tokens: int, request: int | None = None, image_urls: Sequence[str] = ()
    ) -> TimedReply:
        """With a `request` from `new_request`, `events_of` can follow it as it streams."""
        if request is None:
            request = self.new_request()
        words = text.count(" ") + 1
        messages = with_images([user_message(text)], image_urls)
        prompt = Prompt(self.class_index, messages, words, output_tokens, session=0)
        exchange = self.http.exchange(request, prompt, self.route)
        await self.http.send(exchange)
        if exchange.replica:
            self.replicas.add(exchange.replica)
        ended = exchange.ended
        assert ended
        fault = None
        if ended.outcome not in (OK, ENDLESS, CUT_SHORT):  # an answer of any length can be timed
            fault = Fault(ended.outcome, ended.message)
        sent_us = exchange.sent_us or 0
        times_us = self.events_of(request)
        first_us = times_us[0] if times_us else ended.at_us
        usage = possible(ended.usage or Usage(), (first_us - sent_us) / 1000, (ended.at_us - sent_us) / 1000)
        reader = exchange.reader
        answer_events = reader.answer_events
        # Some gateways split a token over several events, so the usage has the last word.
        answer_tokens = min(answer_events, usage.output_tokens or answer_events)
        return TimedReply(
            words=words,
            fault=fault,
            sent_us=sent_us,
            times_us=times_us,
            usage=usage,
            overran=ended.outcome == ENDLESS or 0 < _OVERRUN_FACTOR * reader.max_tokens < answer_tokens,
            reasoning_events=reader.events - answer_events,
            replica=exchange.replica,
            model=reader.model,
            server_header=exchange.headers.get("Server", ""),
        )

    async def get(self, path: str, timeout_s: float) -> Any:
        """Another route's JSON, or a Fault."""
        try:
            async with self.pages.get(
                URL(self.route.endpoint.sibling(path), encoded=True),
                headers=self.route.endpoint.headers,
                allow_redirects=False,
                proxy=self.route.proxy,
                timeout=aiohttp.ClientTimeout(total=timeout_s),
            ) as reply:
                body = await read_at_most(reply, _MAX_PAGE_BYTES)
        except REQUEST_FAULTS as error:
            return self._safe(fault_of(error, self.route))
        if reply.status != 200:
            return self._safe(refusal(reply.status, body, reply.headers.get("Location")))
        try:
            return msgspec.json.decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return Fault("not_json", "the reply is not JSON")

    def _safe(self, fault: Fault) -> Fault:
        return Fault(fault.kind, self.route.safe(fault.message))


def _for_short_answers(extra_body: dict[str, Any]) -> dict[str, Any]:
    extra_body = dict(extra_body)
    for name in _LOWERED_TO_ONE:
        if type(extra_body.get(name)) is int and extra_body[name] > 1:
            extra_body[name] = 1
    return extra_body


def with_client(routes: Sequence[Route], profile: Profile, work: Callable[[SingleRequestClient], Awaitable[T]]) -> T:
    clock = LoopClock()

    async def run() -> T:
        client = SingleRequestClient(routes, profile, clock)
        async with client.pages, contextlib.aclosing(client.http.connections):
            return await work(client)

    with asyncio.Runner(loop_factory=lambda: clocked_loop(clock)) as runner:
        return runner.run(run())
