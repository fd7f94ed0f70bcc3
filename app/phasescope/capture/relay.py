"""Joins each of the application's connections to one of its own with the server, and copies bytes between them.

A reply is passed on as it is read, and is not even parsed here. A request is only split, to put the server's name in
its Host header. No part of a request has a say in where the connection goes. Either side's close ends both.
"""

import asyncio
import itertools
import json
import re
import ssl
from collections.abc import Callable
from http import HTTPStatus
from typing import cast
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from phasescope.capture.http_framing import Head, NotHttp, Part, Splitter, request_length
from phasescope.capture.tap import MAX_BODY_BYTES, Seen, Tap
from phasescope.client.http.client import fault_of
from phasescope.client.http.route import Route
from phasescope.wire.faults import Fault
from phasescope.wire.headers import basic_auth

_CONNECT_TIMEOUT_S = 30
_UPWARDS = re.compile(rb"(?:^|[/\\])\.\.(?:$|[/\\;])")
_READ_BUFFER = memoryview(bytearray(2**16))  # one for all, since asyncio's own allocation costs more than a read


class _Refused(Exception):
    """A request that is not for this server."""


class Destination:
    """The one server."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._url = urlsplit(route.endpoint.root)
        self._host_line = b"Host: " + self._url.netloc.encode()
        self._prefix = self._url.path.encode()
        self._tls = _context(route.tls(route.endpoint.url))

    def addressed(self, head: Head) -> bytes:
        """The head with the server's name, and under a gateway's prefix if the application left that out."""
        _, target = head.method_and_target()
        if not target.startswith(b"/") and target != b"*":
            raise _Refused("this is no general proxy. Set the application's base URL to it, not HTTP_PROXY")
        first_line = head.first_line
        if self._prefix:
            path = target.partition(b"?")[0]
            if _UPWARDS.search(unquote_to_bytes(path)):
                raise _Refused("the path leads out of the server's address")
            if not (path + b"/").startswith(self._prefix + b"/"):
                first_line = first_line.replace(b" /", b" " + self._prefix + b"/", 1)
        others = [line for line in head.lines if line[:5].lower() != b"host:"]
        return b"\r\n".join([first_line, self._host_line, *others, b"", b""])

    async def connect(self, protocol: asyncio.BaseProtocol) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        host, port = _host_and_port(self._url)
        tls = self._tls if self._url.scheme == "https" else None
        if not self.route.proxy:
            transport, _ = await loop.create_connection(lambda: protocol, host, port, ssl=tls)
            return transport
        tunnel = await self._tunnel(urlsplit(self.route.proxy), port)
        if tls:
            return cast(asyncio.Transport, await loop.start_tls(tunnel, protocol, tls, server_hostname=host))
        tunnel.set_protocol(protocol)
        return tunnel

    async def _tunnel(self, proxy: SplitResult, port: int) -> asyncio.Transport:
        authority = self._url.netloc if self._url.port else f"{self._url.netloc}:{port}"
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        if proxy.username:
            login = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
            lines.append(f"Proxy-Authorization: {basic_auth(login)}")
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: asyncio.StreamReaderProtocol(reader),
            *_host_and_port(proxy),
            ssl=self._tls if proxy.scheme == "https" else None,
        )
        try:
            transport.write("\r\n".join([*lines, "", ""]).encode())
            status = Head(await reader.readuntil(b"\r\n\r\n")).status()
            if status != 200:
                raise _Refused(f"the proxy refused a tunnel with status {status}. Add the server to NO_PROXY")
        except BaseException:
            transport.close()
            raise
        return transport


def _host_and_port(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _context(tls: ssl.SSLContext | bool) -> ssl.SSLContext:
    if isinstance(tls, ssl.SSLContext):
        return tls
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # --insecure, or there is no TLS
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    return unchecked


class _Side(asyncio.BufferedProtocol):
    """One socket of the two. While it cannot be written to, the other is not read."""

    transport: asyncio.Transport
    other: asyncio.Transport | None = None

    def __init__(self, on_data: Callable[[bytes], None], on_close: Callable[[], None]) -> None:
        self._on_data = on_data
        self._on_close = on_close

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._on_data(bytes(_READ_BUFFER[:nbytes]))

    def pause_writing(self) -> None:
        if self.other:
            self.other.pause_reading()

    def resume_writing(self) -> None:
        if self.other:
            self.other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close()


class Connection:
    _numbers = itertools.count()

    def __init__(self, destination: Destination, tap: Tap) -> None:
        self.client = _Side(self._from_client, self._client_left)
        self._destination = destination
        self._tap = tap
        self._number = next(self._numbers)
        self._requests = Splitter(request_length)
        self._server: asyncio.Transport | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._unsent: list[bytes] = []
        self._body_bytes = 0
        self._is_copied = False
        self._asked_to_upgrade = False
        self._is_upgraded = False  # it is no longer HTTP, but a WebSocket or the like
        self._is_over = False

    def _from_client(self, data: bytes) -> None:
        if self._is_over:
            return
        try:
            self._unsent += [data] if self._is_upgraded else self._split(data)
        except (NotHttp, _Refused) as reason:
            self._end(Seen.CLIENT_LEFT)
            self._answer(HTTPStatus.BAD_REQUEST, f"the request was not passed on: {reason}")
            return
        if self._server:
            self._send(self._server)
        elif self._unsent:
            self.client.transport.pause_reading()
            self._connecting = asyncio.create_task(self._connect())

    def _split(self, data: bytes) -> list[bytes]:
        outgoing = []
        for piece in self._requests.feed(data):
            if isinstance(piece, Head):
                outgoing.append(self._destination.addressed(piece))
                self._asked_to_upgrade = b"upgrade" in piece.fields
                self._body_bytes = 0
                self._is_copied = self._tap.copy(Seen.REQUEST_HEAD, self._number, piece.raw)
                continue
            part, content = piece
            outgoing.append(content)
            if part is Part.END:
                self._copy(Seen.REQUEST_END)
            elif part is Part.CONTENT and self._body_bytes <= MAX_BODY_BYTES:
                self._body_bytes += len(content)
                self._copy(Seen.REQUEST_BODY, content)
        return outgoing

    def _send(self, server: asyncio.Transport) -> None:
        server.write(b"".join(self._unsent))
        self._unsent.clear()

    async def _connect(self) -> None:
        client = self.client.transport
        side = _Side(self._from_server, self._server_left)
        side.other = client
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                server = await self._destination.connect(side)
            if server.get_extra_info("peername") == client.get_extra_info("sockname"):
                server.close()
                raise _Refused("the server's address is the one on which phasescope listens")
        except _Refused as reason:
            self._give_up(Fault("connect", str(reason)))
        except (OSError, EOFError, NotHttp, asyncio.LimitOverrunError) as fault:
            self._give_up(fault_of(fault, self._destination.route))
        else:
            self._server = self.client.other = server
            self._copy(Seen.CONNECTED)
            client.resume_reading()
            self._send(server)
            if server.is_closing():
                self._server_left()

    def _give_up(self, fault: Fault) -> None:
        self._end(Seen.UNREACHABLE, f"{fault.kind} {fault.message}".encode())
        self._answer(HTTPStatus.BAD_GATEWAY, fault.message)

    def _from_server(self, data: bytes) -> None:
        if self._is_over:
            return
        self.client.transport.write(data)
        self._copy(Seen.REPLY, data)
        if self._asked_to_upgrade:
            self._is_upgraded = data.startswith(b"HTTP/1.1 101")
            self._asked_to_upgrade = False

    def _answer(self, status: HTTPStatus, message: str) -> None:
        """The rest of the request is read and dropped, since closing on unread bytes would lose this answer."""
        body = json.dumps({"error": {"type": "proxy_error", "message": f"phasescope capture: {message}."}})
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\nConnection: close"
        client = self.client.transport
        client.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        client.write_eof()
        client.resume_reading()

    def _client_left(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        self._end(Seen.CLIENT_LEFT)

    def _server_left(self) -> None:
        if self._server and not self._is_over:
            self._end(Seen.SERVER_LEFT)
            self.client.transport.close()  # after what is left to write

    def _end(self, seen: Seen, data: bytes = b"") -> None:
        self._copy(seen, data)
        self._is_copied = False
        self._is_over = True
        self._unsent.clear()
        if self._server:
            self._server.abort()

    def _copy(self, seen: Seen, data: bytes = b"") -> None:
        if self._is_copied:
            self._is_copied = self._tap.copy(seen, self._number, data)
