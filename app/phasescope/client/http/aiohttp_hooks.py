"""Hands a reply's bytes over from aiohttp's read callback, since waking a coroutine for each token costs most of all.

Everything that reaches into the internals of aiohttp or asyncio is here.
tests/client/test_http_timing.py fails if they move.
"""

import asyncio
import asyncio.sslproto
import ssl
from contextvars import ContextVar
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader

from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import READ_BYTES, Control, LoopClock
from phasescope.client.http.quick_path import QuickPath
from phasescope.client.http.timestamps import KernelTimedSocket, TimedSocket, has_kernel_timestamps

asyncio.sslproto.SSLProtocol.max_size = READ_BYTES

_CHUNK_SIZES = {spelling % size: size for size in range(1, 2048) for spelling in (b"%x", b"%X")}
_KEEP_ALIVE_S = 4  # many servers close an idle connection after 5 s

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

    def __init__(self, loop: asyncio.AbstractEventLoop, quick: QuickPath) -> None:
        super().__init__(loop)
        self._quick = quick
        self.pieces: list[bytes] = []
        self.listener: Exchange | None = None
        self.socket: TimedSocket
        self._tls: Any = None  # asyncio's SSLProtocol, which holds the keys
        self.used = False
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
        self._factory = partial(_TimedHandler, loop=self._loop, quick=quick)  # type: ignore[assignment]
        self._clock = clock

    async def _get(self, key: Any, traces: Any) -> Connection | None:
        listener = listening.get()
        if listener and listener.needs_new_connection:
            return None
        return await super()._get(key, traces)

    async def connect(self, req: Any, traces: Any, timeout: Any) -> Connection:
        began_us = self._clock.now_us()
        connection = await super().connect(req, traces, timeout)
        handler = connection.protocol
        listener = listening.get()
        assert isinstance(handler, _TimedHandler)
        if listener:
            listener.connected(None if handler.used else self._clock.now_us() - began_us)
        if listener and handler.transport:
            handler.socket = handler.transport.get_extra_info("socket")._sock
            handler.listener = listener
            handler.socket.on_write = listener.written
            listener.read_one_packet = handler.socket.read_one_packet
            listener.catch_up = handler.catch_up
        handler.used = True
        return connection
