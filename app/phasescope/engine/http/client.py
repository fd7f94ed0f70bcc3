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

from phasescope.engine.http.aiohttp_hooks import TimedConnector, listening
from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.http.route import Route
from phasescope.engine.worker.outbox import Outbox
from phasescope.wire.api import Dialect
from phasescope.wire.apis import APIS
from phasescope.wire.faults import Fault
from phasescope.wire.headers import merged
from phasescope.workload.source import Prompt

REQUEST_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)

_CONNECT_TIMEOUT_S = 30
_STALE_WITHIN_US = 2_000_000  # a connection that lasted longer was alive, and a retry would hide that wait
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
        self.route, self.api = route, APIS[route.endpoint.api]
        self.model, self.dialect, self.min_output_tokens = "", Dialect(), self.api.min_output_tokens
        self.session = open_session(TimedConnector(clock, route.tls(route.endpoint.url)), route.endpoint.headers)
        self._url = URL(route.endpoint.url, encoded=True)
        self._clock, self._outbox, self._stall_timeout_s = clock, outbox, stall_timeout_s

    def exchange(self, request: int, prompt: Prompt) -> Exchange:
        if prompt.output_tokens < self.min_output_tokens:
            prompt = replace(prompt, output_tokens=self.min_output_tokens)
        return Exchange(request, prompt, self.api.reader(prompt.continues), self._clock, self._outbox, self.route.safe)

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
                exchange.needs_new_connection, exchange.reused_connection = True, False
                await self.send(exchange)
            else:
                exchange.fail(fault_of(fault, self.route, sent=exchange.sent_us is not None))
        finally:
            listening.set(None)

    async def _post(self, exchange: Exchange) -> None:
        body, loop = self._body(exchange.prompt), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as interrupt:
                exchange.on_end = lambda: None if exchange.headers else interrupt.reschedule(0)
                response = await self.session.post(self._url, data=body, allow_redirects=False, proxy=self.route.proxy)
        except TimeoutError:
            if exchange.ended:
                return
            raise
        finally:
            exchange.on_end = None
        del body
        try:
            if not exchange.ended:
                ended = loop.create_future()
                exchange.on_end = lambda: None if ended.done() else ended.set_result(None)
                await ended
        finally:
            response.close()  # a connection whose reply was read to its end is back in the pool by now

    def _body(self, prompt: Prompt) -> bytes:
        body = self.api.body(self.model, prompt.messages, prompt.output_tokens, self.dialect)
        for more in (prompt.extras, self.route.extra_body):
            body = _overlaid(body, more) if more else body
        return msgspec.json.encode(body)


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
    if sent and not isinstance(fault, aiohttp.ClientConnectorError | TimeoutError):
        return Fault("truncated", f"{server} closed the connection without a reply")
    number = getattr(cause, "errno", None)
    if isinstance(cause, socket.gaierror):
        reason = "the name is not known"
    elif isinstance(cause, TimeoutError):
        reason = "no answer"
    elif number in (errno.EMFILE, errno.ENFILE):
        return Fault("client_limit", "not sent: too many open files; raise ulimit -n, or add --workers")
    elif number:
        reason = os.strerror(number).lower()
    else:
        reason = "the connection was closed"
    through = f" through the proxy {urlsplit(route.proxy).netloc.rpartition('@')[2]}" if route.proxy else ""
    return Fault("connect", f"cannot connect to {server}{through}: {reason}")
