"""The HTTP client, with none of aiohttp's defaults that would falsify a load test."""

import asyncio
import errno
import os
import socket
import ssl
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from phasescope.client.http.aiohttp_hooks import TimedConnector, listening
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.http.quick_path import QuickPath
from phasescope.client.http.route import Route
from phasescope.client.worker.outbox import Outbox
from phasescope.wire import ignore_eos
from phasescope.wire.api import Dialect
from phasescope.wire.apis import APIS
from phasescope.wire.faults import Fault
from phasescope.wire.headers import merged
from phasescope.wire.values import count, dig
from phasescope.workload.prompt import Prompt

REQUEST_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)

_CONNECT_TIMEOUT_S = 30
_STALE_WITHIN_US = 2_000_000  # a connection that lasted longer was alive, and a retry would hide that wait
_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS)

# An answer is ended as endless at this many events for each token of its limit, plus the overrun.
_EVENTS_PER_TOKEN = 4  # a gateway that smooths a stream may send single letters
_OVERRUN_EVENTS = 2048  # where the limit is ignored, a model's own answer is rarely longer
_UNLIMITED_TOKENS = 32_768  # stands in for the limit where the extra body takes it out

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "*/*",
    "Accept-Encoding": "identity",  # compression makes proxies buffer
    "User-Agent": "phasescope",
}


def open_session(connector: aiohttp.BaseConnector, headers: dict[str, str]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        headers=merged(_HEADERS, headers),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),  # a balancer's cookie would pin every user to one replica
        read_bufsize=2**24,  # aiohttp must never stop reading
        max_line_size=2**16,
        max_field_size=2**16,
    )


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (data := await response.content.readany()):
        body += data
    return bytes(body)


class Client:
    """Make it inside a loop that runs on `clock`."""

    def __init__(self, route: Route, clock: LoopClock, outbox: Outbox, stall_timeout_s: float) -> None:
        self.route = route
        self.api = APIS[route.endpoint.api]
        self.model = ""
        self.dialect = Dialect()
        self.min_output_tokens = self.api.min_output_tokens
        self.overrun_events = _OVERRUN_EVENTS
        connector = TimedConnector(clock, QuickPath(clock, outbox, self.api.plain_text), route.tls(route.endpoint.url))
        self.session = open_session(connector, route.endpoint.headers)
        self._url = URL(route.endpoint.url, encoded=True)
        self._clock = clock
        self._outbox = outbox
        self._stall_timeout_s = stall_timeout_s

    def exchange(self, request: int, prompt: Prompt) -> Exchange:
        if prompt.output_tokens < self.min_output_tokens:
            prompt = replace(prompt, output_tokens=self.min_output_tokens)
        reader = self.api.reader(prompt.continues)
        exchange = Exchange(request, prompt, reader, self._clock, self._outbox, self.route.safe)
        exchange.dialect = self.dialect
        return exchange

    async def send(self, exchange: Exchange) -> None:
        """Returns when the exchange has ended, however it did."""
        if exchange.ended:
            return
        listening.set(exchange)
        exchange.time_out_after(self._stall_timeout_s)
        began_us = self._clock.now_us()
        try:
            await self._post(exchange)
        except REQUEST_FAULTS as fault:
            unheard = exchange.reused_connection and not exchange.heard
            if unheard and self._clock.now_us() - began_us < _STALE_WITHIN_US:
                exchange.needs_new_connection = True
                exchange.reused_connection = False
                await self.send(exchange)
            else:
                exchange.fail(fault_of(fault, self.route, sent=exchange.sent_us is not None))
        finally:
            listening.set(None)

    async def _post(self, exchange: Exchange) -> None:
        response = await self._head_of_reply(exchange)
        if response is None:
            return
        try:
            if not exchange.ended:
                ended = asyncio.Event()
                exchange.on_end = ended.set
                await ended.wait()
        finally:
            response.close()  # a connection whose reply was read to its end is back in the pool by now

    async def _head_of_reply(self, exchange: Exchange) -> aiohttp.ClientResponse | None:
        """None if the exchange ended before the head came."""
        body = self._body(exchange)

        def stop_waiting() -> None:
            if not exchange.headers:
                interrupt.reschedule(0)

        try:
            async with asyncio.timeout(None) as interrupt:
                exchange.on_end = stop_waiting
                return await self.session.post(self._url, data=body, allow_redirects=False, proxy=self.route.proxy)
        except TimeoutError:
            if exchange.ended:
                return None
            raise
        finally:
            exchange.on_end = None

    def _body(self, exchange: Exchange) -> bytes:
        prompt = exchange.prompt
        body = self.api.body(self.model, prompt.messages, prompt.output_tokens, self.dialect)
        max_tokens = prompt.output_tokens
        adds_ignore_eos = "ignore_eos" in body and "ignore_eos" not in prompt.extras | self.route.extra_body
        if prompt.extras or self.route.extra_body:
            body = _overlaid(body, self.api.in_own_form(prompt.extras))
            body = _overlaid(body, self.route.extra_body)
            max_tokens = self._limit_in(body)
            if adds_ignore_eos and ignore_eos.breaks_request(body):
                del body["ignore_eos"]
        most_events = _EVENTS_PER_TOKEN * (max_tokens or _UNLIMITED_TOKENS) + self.overrun_events
        exchange.expect_reply_to(body, max_tokens, most_events)
        return msgspec.json.encode(body)

    def _limit_in(self, body: dict[str, Any]) -> int:
        """The longest answer that a body asks for, which an extra body may have changed. 0 if it sets none."""
        limits = (body.get(name) or dig(body, "options", name) for name in self.api.limit_fields)
        return max(count(limit) or 0 for limit in limits)


def _overlaid(body: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged, so that `options` keeps the length. A null takes a field out."""
    result = dict(body)
    for name, value in more.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = _overlaid(result[name], value)
        else:
            result[name] = value
    return result


def fault_of(fault: BaseException, route: Route, sent: bool = False) -> Fault:
    """Never the exception's own text where that may quote the URL or a header."""
    server = urlsplit(route.endpoint.shown).netloc
    cause = getattr(fault, "certificate_error", None) or getattr(fault, "os_error", None) or fault
    if isinstance(fault, aiohttp.ClientHttpProxyError):
        return Fault(f"http_{fault.status}", f"the proxy refused a tunnel to {server}")
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Fault("tls", f"the certificate of {server} is not trusted: {cause.verify_message}")
    if isinstance(cause, ssl.SSLError):
        return Fault("tls", f"TLS with {server} failed: {cause.reason or 'the handshake broke off'}")
    if isinstance(fault, aiohttp.ClientResponseError | HttpProcessingError):
        return Fault("not_a_stream", f"{server} does not answer in HTTP; if it expects TLS, use https://")
    if getattr(cause, "errno", None) in _OWN_LIMITS:
        reason = _why_no_connection(cause)
        return Fault("client_limit", f"not sent: {reason}; raise ulimit -n, or add --workers")
    if sent and not isinstance(fault, aiohttp.ClientConnectorError | TimeoutError):
        return Fault("truncated", f"{server} closed the connection without a reply")
    if route.proxy:
        server += f" through the proxy {urlsplit(route.proxy).netloc.rpartition('@')[2]}"
    return Fault("connect", f"cannot connect to {server}: {_why_no_connection(cause)}")


def _why_no_connection(cause: BaseException) -> str:
    if isinstance(cause, socket.gaierror):
        return "the name is not known"
    if isinstance(cause, TimeoutError):
        return "no answer"
    number = getattr(cause, "errno", None)
    if not number:
        return "the connection was closed"
    return os.strerror(number).lower()
