"""Hands a reply's bytes over from aiohttp's read callback, since waking a coroutine for each token costs most of all.

Everything that reaches into the internals of aiohttp or asyncio is here.
tests/client/test_http_timing.py fails if they move.
"""

import asyncio
import asyncio.sslproto
import contextlib
import socket
import ssl
import struct
from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader

from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import READ_BYTES, Control, LoopClock
from phasescope.client.http.quick_path import QuickPath
from phasescope.client.http.spread import PortBudget, may_go_on
from phasescope.client.http.timestamps import KernelTimedSocket, TimedSocket, has_kernel_timestamps
from phasescope.events import NO_USER

asyncio.sslproto.SSLProtocol.max_size = READ_BYTES

_CHUNK_SIZES = {spelling % size: size for size in range(1, 2048) for spelling in (b"%x", b"%X")}
_KEEP_ALIVE_S = 4  # many servers close an idle connection after 5 s
_CONNECTING_SHARE = 0.01  # the most of its time that a closed loop's user spends on replacing its connection
_RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

# Who listens to the request that the current task makes. Other requests are left to aiohttp.
listening: ContextVar[Exchange | None] = ContextVar("listening", default=None)


class _BodyCollector(StreamReader):
    """What a reply's StreamReader is turned into: it collects the body and wakes nobody."""

    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        self._protocol.pieces.append(data)  # type: ignore[attr-defined]
        return False

    def begin_http_chunk_receiving(self) -> None:
        self._protocol.between_chunks = False  # type: ignore[attr-defined]

    def end_http_chunk_receiving(self) -> None:
        # Compressed bytes must go through aiohttp.
        self._protocol.between_chunks = self.total_compressed_bytes is None  # type: ignore[attr-defined]


class _TimedHandler(ResponseHandler):
    __slots__ = ("_tls", "between_chunks", "listener", "socket")

    def __init__(self, loop: asyncio.AbstractEventLoop, quick: QuickPath, ports: PortBudget) -> None:
        super().__init__(loop)
        self._ports = ports
        self._quick = quick
        self.pieces: list[bytes] = []
        self.listener: Exchange | None = None
        self.socket: TimedSocket
        self._tls: Any = None  # asyncio's SSLProtocol, which holds the keys
        self.used = False
        self.opened_us: int | None = None
        self.connect_us = 0
        self.on_release: Callable[[Any], Any] | None = None  # gives the key to keep it under, or None to close it
        self.between_chunks = False
        self._descriptor: int | None = None  # while the selector reads the socket for it
        self._body: StreamReader | None = None

    def feed_data(self, data: Any, size: int = 0) -> None:
        """aiohttp calls this with a reply's head."""
        message, payload = data
        if self.listener and message.code >= 200:
            self._body = payload
            if payload is not EMPTY_PAYLOAD:
                self.pieces += payload._buffer
                payload._buffer.clear()
                payload.__class__ = _BodyCollector
                self._read_from_selector()
            self.listener.head(message.code, message.headers)
        super().feed_data(data, size)

    def _read_from_selector(self) -> None:
        self._tls = getattr(self.transport, "_ssl_protocol", None)
        in_a_tls_proxy = self._tls and self._tls._transport.get_extra_info("sslcontext")
        if self.transport and isinstance(self.socket, KernelTimedSocket) and not in_a_tls_proxy:
            self._descriptor = self.socket.fileno()
            self.socket.clock.streams[self._descriptor] = self.socket
            self._quick.add(self._descriptor, self, self._decrypted if self._tls else None)

    def take(self, data: bytes, size: int, control: Control) -> None:
        """Most reads are one whole chunk, after which the HTTP parser would be where it was before."""
        socket = self.socket
        listener = self.listener
        assert isinstance(socket, KernelTimedSocket) and listener
        self.catch_up()
        socket.note_read(size, control)
        length, _, rest = data.partition(b"\r\n")
        if self.between_chunks and _CHUNK_SIZES.get(length) == len(rest) - 2 and rest[-2:] == b"\r\n":
            listener.body(rest[:-2], socket.arrived_us)
        elif data:
            self.data_received(data)
        if self.between_chunks and self._descriptor is not None and (events := listener.plain_events_ahead()):
            self._quick.lend(self._descriptor, listener.request, listener.last_us, events)

    def catch_up(self) -> None:
        """Takes the stream back from the quick path."""
        taken = self._descriptor is not None and self._quick.give_back(self._descriptor)
        if taken and self.listener and isinstance(self.socket, KernelTimedSocket):
            self.socket.reads += taken.events
            self.listener.skip(taken)

    def _decrypted(self, data: bytes) -> bytes:
        """All whole records as one, since they share a timestamp."""
        tls = self._tls
        tls._incoming.write(data)
        text: bytes = b""
        try:
            while record := tls._sslobj.read(READ_BYTES):
                text += bytes(record)
                if not tls._incoming.pending:
                    return text
        except ssl.SSLError:
            pass
        # asyncio deals with what is no data: half a record, an alert, new keys or the end of the session.
        self._loop.call_soon(self._let_asyncio_read, tls)
        return text

    def _let_asyncio_read(self, tls: Any) -> None:
        if self.transport and not self.transport.is_closing():
            tls._do_read()

    def data_received(self, data: bytes) -> None:
        self.catch_up()
        listener = self.listener
        body = self._body
        if listener is None:
            super().data_received(data)
            return
        if body is None:
            listener.heard = True
            super().data_received(data)
            body = self._body
            if body is None:
                return
        else:
            try:
                self._parser.feed_data(data)  # type: ignore[union-attr]
            except Exception:  # the chunking is broken, so this is as far as the reply goes
                self.abort()
        self.between_chunks &= data.endswith(b"\r\n")  # else the next chunk's size has begun
        if self.pieces:
            data = b"".join(self.pieces)
            self.pieces.clear()
            listener.body(data, self.socket.arrived_us)
        if body is EMPTY_PAYLOAD or body._eof:
            self._end()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._end()

    def close(self) -> None:
        self._leave_to_asyncio()  # which must see a TLS session to its end
        if self.transport and not self.transport.is_closing():
            if self._ports.has_room(self._loop.time()):
                self._ports.spend(self._loop.time())
            else:
                with contextlib.suppress(OSError):
                    self.transport.get_extra_info("socket").setsockopt(*_RESET_ON_CLOSE)
        self.on_release = None
        super().close()

    def _leave_to_asyncio(self) -> None:
        self.catch_up()
        if self._descriptor is not None:
            del self.socket.clock.streams[self._descriptor]
            self._quick.remove(self._descriptor)
            self._descriptor = None

    def _end(self) -> None:
        self._leave_to_asyncio()
        listener = self.listener
        body = self._body
        self.listener = None
        self._body = None
        self.between_chunks = False
        if listener and body is not None:  # before the head, aiohttp raises in the request's own task
            listener.body_ended()


class TimedConnector(aiohttp.TCPConnector):
    def __init__(self, clock: LoopClock, quick: QuickPath, tls: Any) -> None:
        kind = KernelTimedSocket if has_kernel_timestamps() else TimedSocket
        super().__init__(
            limit=0, ssl=tls, keepalive_timeout=_KEEP_ALIVE_S, socket_factory=lambda address: kind(clock, *address[:3])
        )
        self._ports = PortBudget()
        self._factory = partial(_TimedHandler, self._loop, quick, self._ports)  # type: ignore[assignment]
        self._clock = clock
        self._opening: set[asyncio.Task[None]] = set()

    async def _get(self, key: Any, traces: Any) -> Connection | None:
        listener = listening.get()
        if listener and listener.needs_new_connection:
            return None
        if listener and listener.prompt.turn > 1 and (own := await super()._get(_own_key(key, listener), traces)):
            return own
        return await super()._get(key, traces)

    async def _create_connection(self, req: Any, traces: Any, timeout: Any) -> ResponseHandler:
        began_us = self._clock.now_us()
        handler = await super()._create_connection(req, traces, timeout)
        assert isinstance(handler, _TimedHandler)
        handler.connect_us = self._clock.now_us() - began_us
        return handler

    def _release(self, key: Any, protocol: Any, *, should_close: bool = False) -> None:
        on_release = protocol.on_release
        protocol.on_release = None
        next_key = on_release(key) if on_release and not (should_close or protocol.should_close) else key
        super()._release(next_key or key, protocol, should_close=should_close or next_key is None)

    def _next_key(self, handler: _TimedHandler, exchange: Exchange, req: Any, timeout: Any, key: Any) -> Any:
        """Who may use a connection after this exchange: its conversation, anybody, or nobody (None)."""
        shared = req.connection_key
        is_arrival = exchange.user == NO_USER
        has_successor = is_arrival and key != shared  # which was opened after the first turn
        may_be_replaced = self._ports.has_room(self._loop.time()) and (is_arrival or self._has_paid_off(handler))
        next_key = None
        if may_go_on(exchange.prompt):
            next_key = _own_key(shared, exchange)
        elif not (has_successor or may_be_replaced):
            return shared
        if is_arrival and not has_successor:  # an open loop's TTFT would count the wait for a connection
            task = self._loop.create_task(self._open_ahead(req, timeout), context=Context())
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)
        return next_key

    def _has_paid_off(self, handler: _TimedHandler) -> bool:
        return handler.connect_us <= _CONNECTING_SHARE * (self._clock.now_us() - (handler.opened_us or 0))

    async def _open_ahead(self, req: Any, timeout: Any) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):  # the request that needs it will find the fault
            handler = await self._create_connection(req, [], timeout)
            assert isinstance(handler, _TimedHandler)
            handler.opened_us = self._clock.now_us()
            self._release(req.connection_key, handler)

    async def connect(self, req: Any, traces: Any, timeout: Any) -> Connection:
        connection = await super().connect(req, traces, timeout)
        handler = connection.protocol
        listener = listening.get()
        assert isinstance(handler, _TimedHandler)
        if listener:
            listener.connected(None if handler.used else handler.connect_us, was_open=handler.opened_us is not None)
        if listener and listener.user is not None and not listener.route.endpoint.vendor:  # those balance each request
            handler.on_release = partial(self._next_key, handler, listener, req, timeout)
        if handler.opened_us is None:
            handler.opened_us = self._clock.now_us()
        if listener and handler.transport:
            handler.socket = handler.transport.get_extra_info("socket")._sock
            handler.listener = listener
            handler.socket.on_write = listener.written
            listener.read_one_packet = handler.socket.read_one_packet
            listener.catch_up = handler.catch_up
        handler.used = True
        return connection


def _own_key(key: Any, exchange: Exchange) -> Any:
    """Under which a conversation's connection waits for the next turn."""
    return key._replace(proxy_headers_hash=hash((key.proxy_headers_hash, exchange.prompt.session)))
