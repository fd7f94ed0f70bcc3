"""One connection, which carries one exchange at a time.

aiohttp opens it, with DNS, TLS and any proxy, and its parser reads the replies. Its session is left out: waking a
coroutine for each token would be the largest cost, and its objects and tasks for each request the next.

Everything that reaches into the internals of aiohttp or asyncio is here. tests/client/test_http_timing.py fails if
they move.
"""

import asyncio
import asyncio.sslproto
import contextlib
import socket
import ssl
import struct
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpResponseParser
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader
from yarl import URL

from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.http.quick_path import Stream
from phasescope.client.http.reads import READ_BYTES
from phasescope.client.http.route import Route
from phasescope.client.http.timestamps import KernelTimedSocket, TimedSocket, has_kernel_timestamps

asyncio.sslproto.SSLProtocol.max_size = READ_BYTES

CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30)
BUFFER_BYTES = 2**24  # aiohttp must never stop reading
LINE_LIMITS: dict[str, Any] = {"max_line_size": 2**16, "max_field_size": 2**16}

_CHUNK_SIZES = {spelling % size: size for size in range(1, 2048) for spelling in (b"%x", b"%X")}
_RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

# Told when a connection is done with an exchange: with a fault if no head came, and always before the exchange ends.
OnDone = Callable[["Connection", Exchange, Exception | None], None]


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


class Connection(BaseProtocol):
    def __init__(self, transport: asyncio.Transport, early: bytes, connect_us: int, on_done: OnDone) -> None:
        """`early` is what the server said before it was asked."""
        loop = asyncio.get_running_loop()
        super().__init__(loop)
        self.transport = transport
        self.socket: TimedSocket = transport.get_extra_info("socket")._sock
        self.connect_us = connect_us
        self.opened_us = self.socket.clock.now_us()
        self.requests = 0
        self.is_reusable = False  # its last reply came whole, and the server keeps it open
        self.pieces: list[bytes] = []
        self.between_chunks = False
        self._early = early
        self._on_done = on_done
        self._exchange: Exchange | None = None
        self._body: StreamReader | None = None
        self._keeps_open = False
        self._replies = HttpResponseParser(self, loop, BUFFER_BYTES, read_until_eof=True, **LINE_LIMITS)
        self._tls: Any = getattr(transport, "_ssl_protocol", None)  # asyncio's SSLProtocol, which holds the keys
        self._descriptor = self.socket.fileno()
        self._stream: Stream | None = None  # while the selector reads the socket
        in_a_tls_proxy = self._tls and self._tls._transport.get_extra_info("sslcontext")
        if isinstance(self.socket, KernelTimedSocket) and not in_a_tls_proxy:
            self._stream = Stream(self.socket, self._tls and self._decrypter(), self._take, self.catch_up)
            self.socket.clock.read_itself(self._descriptor, self._stream)
        transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing()

    def send(self, exchange: Exchange, request: bytes, was_open: bool) -> None:
        assert self.transport
        exchange.connected(self, None if self.requests else self.connect_us, was_open)
        self._exchange = exchange
        self.requests += 1
        self.is_reusable = False
        self.socket.on_write = exchange.written
        self.transport.write(request)
        if self._early:
            self.data_received(self._early)
            self._early = b""

    def read_one_packet(self) -> bool:
        return self.socket.read_one_packet()

    def catch_up(self) -> None:
        """Takes the stream back from the quick path."""
        stream = self._stream
        if stream and (skipped := stream.give_back()) and self._exchange:
            self._exchange.skip(skipped, stream.last_us)

    def let_go(self) -> None:
        """Its exchange has ended before the reply did."""
        self._finish(None)

    def close(self, reset: bool) -> None:
        """A connection that is `reset` frees its port at once."""
        self._leave_to_asyncio()  # which must see a TLS session to its end
        transport = self.transport
        if transport is None or transport.is_closing():
            return
        if reset:
            with contextlib.suppress(OSError):
                self.socket.setsockopt(*_RESET_ON_CLOSE)
        if transport.get_write_buffer_size():  # the server has answered, and may never read the rest
            transport.abort()
        else:
            transport.close()

    def _take(self, data: bytes, seconds: int, nanoseconds: int) -> None:
        """After one whole chunk, the HTTP parser would be where it was before."""
        assert isinstance(self.socket, KernelTimedSocket)
        self.socket.note_read(seconds, nanoseconds)
        length, _, rest = data.partition(b"\r\n")
        is_one_chunk = self.between_chunks and _CHUNK_SIZES.get(length) == len(rest) - 2 and rest[-2:] == b"\r\n"
        if is_one_chunk and self._exchange:
            self._exchange.body(rest[:-2], self.socket.arrived_us, is_last=False)
        elif data:
            self.data_received(data)
        if self.between_chunks and self._stream and self._exchange and (loan := self._exchange.loan()):
            self._stream.lend(loan)

    def _decrypter(self) -> Callable[[bytes], bytes]:
        incoming = self._tls._incoming
        write = incoming.write
        read: Callable[[int], bytes] = self._tls._sslobj._sslobj.read

        def decrypted(data: bytes) -> bytes:
            """All whole records as one, since they share a timestamp."""
            write(data)
            text = b""
            try:
                while record := read(READ_BYTES):
                    text += record
                    if not incoming.pending:
                        return text
            except ssl.SSLError:
                pass
            # asyncio deals with what is no data: half a record, an alert, new keys or the end of the session.
            self._loop.call_soon(self._let_asyncio_read)
            return text

        return decrypted

    def _let_asyncio_read(self) -> None:
        self.socket.clock.backlog.parse_all()
        if self.is_open:
            self._tls._do_read()

    def data_received(self, data: bytes) -> None:
        self.catch_up()
        exchange = self._exchange
        if exchange is None:  # such as a 408, with which a server ends an idle connection
            self.close(reset=False)
            return
        exchange.heard = True
        try:
            messages, _, _ = self._replies.feed_data(data)
        except Exception:  # it is not HTTP, or its chunking is broken and this is as far as it goes
            self._pass_on_body(exchange, is_last=True)
            self._finish(HttpProcessingError())
            return
        for message, body in messages:
            if self._body is not None:  # a second reply to one request
                self._keeps_open = False
            elif message.code >= 200:
                self._begin_body(body)
                self._keeps_open = not message.should_close
                exchange.head(message.code, message.headers)
        if self._body is None:
            return
        self.between_chunks &= data.endswith(b"\r\n")  # else the next chunk's size has begun
        is_whole = self._body.is_eof()
        self._pass_on_body(exchange, is_whole)
        if is_whole and self._exchange:
            assert self.transport
            self.is_reusable = self._keeps_open and not self.transport.get_write_buffer_size()
            self._finish(None)

    def _begin_body(self, body: StreamReader) -> None:
        self._body = body
        if body is not EMPTY_PAYLOAD:
            self.pieces += body._buffer
            body._buffer.clear()
            body.__class__ = _BodyCollector

    def _pass_on_body(self, exchange: Exchange, is_last: bool) -> None:
        if self.pieces:
            data = b"".join(self.pieces)
            self.pieces.clear()
            exchange.body(data, self.socket.arrived_us, is_last)

    def pause_reading(self) -> None:
        """The body is taken as it comes, so aiohttp's flow control has nothing to do."""

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass

    def eof_received(self) -> None:
        self._leave_to_asyncio()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._leave_to_asyncio()
        self.transport = None
        self._finish(aiohttp.ServerDisconnectedError())
        # No cycle is left for the garbage collector, whose pauses blur gaps.
        self._tls = None
        self.socket.on_write = None
        del self._replies

    def _leave_to_asyncio(self) -> None:
        self.catch_up()
        if self._stream:
            self.socket.clock.read_itself(self._descriptor, None)
            self._stream = None

    def _finish(self, fault: Exception | None) -> None:
        """The fault counts only if it came before the reply's head."""
        self.catch_up()
        exchange = self._exchange
        has_head = self._body is not None
        self._exchange = self._body = None
        self.between_chunks = False
        if exchange is None:
            return
        exchange.disconnected()
        self._on_done(self, exchange, None if has_head else fault)
        if has_head:
            exchange.body_ended()


class Opener(aiohttp.TCPConnector):
    def __init__(self, clock: LoopClock, tls: Any, on_done: OnDone) -> None:
        kind = KernelTimedSocket if has_kernel_timestamps() else TimedSocket
        super().__init__(ssl=tls, socket_factory=lambda address: kind(clock, *address[:3]))
        self._clock = clock
        self._on_done = on_done

    async def open(self, route: Route) -> Connection:
        began_us = self._clock.now_us()
        proxy = URL(route.proxy) if route.proxy else None
        request = aiohttp.ClientRequest("GET", URL(route.endpoint.url, encoded=True), proxy=proxy, loop=self._loop)
        opened = await self._create_connection(request, [], CONNECT_TIMEOUT)
        if not (opened.transport and opened.is_connected()):
            raise HttpProcessingError if opened._tail else aiohttp.ServerDisconnectedError
        return Connection(opened.transport, opened._tail, self._clock.now_us() - began_us, self._on_done)
