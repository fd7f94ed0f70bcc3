"""The HTTP client, with none of aiohttp's defaults that would falsify a load test."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from phasescope.client.http.connection import BUFFER_BYTES, CONNECT_TIMEOUT, LINE_LIMITS
from phasescope.client.http.connections import Connections
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.http.quick_path import QuickPath
from phasescope.client.http.route import Route
from phasescope.client.http.spread import Addresses, session_id
from phasescope.client.worker.outbox import Outbox
from phasescope.events import CANCELLED
from phasescope.profile.model import Profile
from phasescope.wire import ignore_eos
from phasescope.wire.api import Dialect
from phasescope.wire.apis import APIS
from phasescope.wire.faults import Fault
from phasescope.wire.headers import basic_auth, checked, merged
from phasescope.wire.replicas import Named, ReplicaNames, named_in_head
from phasescope.wire.values import count, dig
from phasescope.workload.prompt import Prompt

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
        timeout=CONNECT_TIMEOUT,
        cookie_jar=aiohttp.DummyCookieJar(),  # a balancer's cookie would pin every user to one replica
        read_bufsize=BUFFER_BYTES,
        **LINE_LIMITS,
    )


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while len(body) < limit and (data := await response.content.readany()):
        body += data
    return bytes(body)


class Client:
    """Make it inside a loop that runs on `clock`."""

    def __init__(
        self, routes: Sequence[Route], profile: Profile, nonce: int, clock: LoopClock, outbox: Outbox, worker: int = 0
    ) -> None:
        self.api = APIS[routes[0].endpoint.api]
        self.model = profile.target.model or ""
        self.dialect = Dialect()
        self.min_output_tokens = self.api.min_output_tokens
        self.overrun_events = _OVERRUN_EVENTS
        # The routes trust the same certificates, which are loaded if one of them needs any.
        route = max(routes, key=lambda route: route.uses_tls(route.endpoint.url))
        self.tls = route.tls(route.endpoint.url)
        self.connections = Connections(clock, self.tls, self._request, _fail)
        clock.on_reads = QuickPath(clock, outbox, self.api.reader.framing, route.uses_tls(route.endpoint.url)).take
        self._heads: dict[tuple[str, int], bytes] = {}  # by address and class
        self._has_several_addresses = len(routes) > 1
        self._addresses = Addresses(routes, worker)
        self._names = ReplicaNames(route.safe)
        self._target = profile.target
        self._classes = profile.classes
        self._nonce = nonce
        self._clock = clock
        self._outbox = outbox
        self._stall_timeout_s = profile.stall_timeout_s

    def exchange(self, request: int, prompt: Prompt, route: Route | None = None) -> Exchange:
        """With no `route`, it goes to the address whose turn it is."""
        if prompt.output_tokens < self.min_output_tokens:
            prompt = replace(prompt, output_tokens=self.min_output_tokens)
        reader = self.api.reader(prompt.continues)
        route = route or self._addresses.route_for(prompt)
        exchange = Exchange(request, prompt, route, reader, self._clock, self._outbox)
        exchange.dialect = self.dialect
        return exchange

    def start(self, exchange: Exchange) -> None:
        """However it goes, the exchange will end."""
        self._find_replica(exchange)
        exchange.time_out_after(self._stall_timeout_s)
        if not exchange.ended:
            self.connections.send(exchange)

    async def send(self, exchange: Exchange) -> None:
        """Returns when the exchange has ended."""
        ended = asyncio.Event()
        exchange.on_end = lambda _: ended.set()
        self.start(exchange)
        try:
            await ended.wait()
        finally:
            exchange.end(CANCELLED)

    def _find_replica(self, exchange: Exchange) -> None:
        """In one way for the whole run, or a replica would have two names."""
        if self._target.replica_header:
            exchange.on_head = self._read_head
        elif self.dialect.worker_ids:
            exchange.reader.on_replica = partial(self._name, exchange)
        elif self._has_several_addresses:
            exchange.served_by(exchange.route.name, "address")
        else:
            exchange.on_head = self._read_head
            exchange.reader.on_replica = partial(self._name, exchange)

    def _read_head(self, exchange: Exchange, status: int) -> None:
        if named := named_in_head(status, exchange.headers, self._target.replica_header or None):
            self._name(exchange, named)

    def _name(self, exchange: Exchange, named: Named) -> None:
        if replica := self._names.shown(named.replica):
            exchange.served_by(replica, "reply", self._names.shown(named.prefill_replica))

    def _request(self, exchange: Exchange) -> bytes:
        route = exchange.route
        prompt = exchange.prompt
        key = route.endpoint.url, prompt.class_index
        if key not in self._heads:
            self._heads[key] = _head(route, self._classes[prompt.class_index].headers or {})
        session = ""
        if name := self._target.session_header:
            session = f"{name}: {session_id(self._nonce, prompt, exchange.request)}\r\n"
        body = self._body(exchange)
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (self._heads[key], session.encode(), len(body), body)

    def _body(self, exchange: Exchange) -> bytes:
        prompt = exchange.prompt
        kind = self._classes[prompt.class_index]
        body = self.api.body(kind.model or self.model, prompt.messages, prompt.output_tokens, self.dialect)
        max_tokens = prompt.output_tokens
        extra_body = exchange.route.extra_body
        own_body = kind.extra_body or {}
        adds_ignore_eos = "ignore_eos" in body and "ignore_eos" not in prompt.extras | extra_body | own_body
        if prompt.extras or extra_body or own_body:
            body = _overlaid(body, self.api.in_own_form(prompt.extras))
            body = _overlaid(body, extra_body)
            body = _overlaid(body, own_body)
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


def _head(route: Route, own_headers: dict[str, str]) -> bytes:
    """Of every request of one class, up to the headers that differ."""
    url = URL(route.endpoint.url, encoded=True)
    path = url.raw_path_qs
    headers = merged({"Host": url.host_port_subcomponent or ""}, _HEADERS, route.endpoint.headers, checked(own_headers))
    if route.proxy and url.scheme == "http":  # HTTPS goes through a tunnel
        path = str(url)
        proxy = URL(route.proxy)
        if proxy.user or proxy.password:
            headers["Proxy-Authorization"] = basic_auth(f"{proxy.user or ''}:{proxy.password or ''}".encode())
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "".join(f"{line}\r\n" for line in lines).encode()


def _fail(exchange: Exchange, fault: Exception) -> None:
    exchange.fail(fault_of(fault, exchange.route, sent=exchange.sent_us is not None))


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
