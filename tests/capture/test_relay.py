"""The relay between real sockets: what each side gets, byte for byte."""

import asyncio
import contextlib
import gzip
import random
import ssl
from itertools import pairwise

import pytest
import trustme

from phasescope.capture import tap
from phasescope.capture.http_framing import Head, Part, Splitter, request_length
from phasescope.capture.relay import Connection, Destination
from phasescope.capture.tap import Seen, Tap
from phasescope.client.http.route import route_to
from phasescope.profile.model import Target
from phasescope.wire.address import resolve

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
GET = b"GET /v1/models HTTP/1.1\r\nHost: here\r\n\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n3;ext=1\r\nabc\r\nA\r\n\r\n\r\n456789\r\n0\r\nTrailer: yes\r\n\r\n"


class Ends:
    """The test plays both the application and the server."""

    def __init__(self):
        self.accepted, self.tap, self.writers = asyncio.Queue(), Tap(lambda: 0), []

    async def client(self, request):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        writer.write(request)
        return reader, writer

    async def server(self):
        reader, writer = await self.accepted.get()
        self.writers.append(writer)
        return reader, writer


@contextlib.asynccontextmanager
async def relayed(url="http://127.0.0.1:{port}", environ=None, tls=None, **target):
    ends = Ends()
    server = await asyncio.start_server(lambda *pair: ends.accepted.put_nowait(pair), "127.0.0.1", 0, ssl=tls)
    port = server.sockets[0].getsockname()[1]
    ends.host = b"Host: 127.0.0.1:%d" % port
    endpoint = resolve(url.format(port=port), api=None, api_key="our-own-key", headers={}, environ={})
    environ = {name: value.format(port=port) for name, value in (environ or {}).items()}
    destination = Destination(route_to(endpoint, Target(**target), environ))
    loop = asyncio.get_running_loop()
    relay = await loop.create_server(lambda: Connection(destination, ends.tap).client, "127.0.0.1", 0)
    ends.port, ends.listener = relay.sockets[0].getsockname()[1], server
    try:
        async with asyncio.timeout(30):
            yield ends
    finally:
        for each in (server, relay, *ends.writers):
            each.close()
        await asyncio.sleep(0.01)


async def arrives(reader, expected):
    assert await reader.readexactly(len(expected)) == expected


async def test_only_the_host_changes_in_requests_of_any_kind_on_one_connection():
    packed = gzip.compress(b"{}")
    large = random.Random(0).randbytes(3_000_000)
    requests = [
        b"DELETE //x/../%zz?a=\xff HTTP/1.1\r\nHost: elsewhere\r\nx-ODD:  \xe9 \r\nCookie: a\r\nCookie: b\r\n\r\n",
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: elsewhere\r\n" + CHUNKED,
        b"PUT /f HTTP/1.1\r\nHost: elsewhere\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s"
        % (len(packed), packed),
        b"POST /f HTTP/1.1\r\nHost: elsewhere\r\nContent-Length: %d\r\n\r\n%s" % (len(large), large),
    ]
    reply = b"HTTP/1.1 307 Go\r\nLocation: /other\r\n" + CHUNKED + b"not even HTTP" + large
    async with relayed() as ends:
        client, _ = await ends.client(b"".join(requests))
        server, to_client = await ends.server()
        await arrives(server, b"".join(requests).replace(b"Host: elsewhere", ends.host))
        to_client.write(reply)
        to_client.close()
        assert await client.read() == reply
        assert ends.accepted.empty()


async def test_nothing_is_held_back_in_either_direction():
    async with relayed() as ends:
        client, to_server = await ends.client(b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nab")
        server, to_client = await ends.server()
        await server.readuntil(b"\r\n\r\nab")
        for piece in (b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 2", b"00 OK\r\n\r\nda", b"ta: x"):
            to_client.write(piece)
            await arrives(client, piece)
            to_server.write(b"c")
            await arrives(server, b"c")


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200 OK\r\n\r\ndata: x\n\n"])
async def test_a_client_that_hangs_up_ends_its_request(reply):
    async with relayed() as ends:
        client, to_server = await ends.client(GET)
        server, to_client = await ends.server()
        await server.readuntil(b"\r\n\r\n")
        to_client.write(reply)
        await arrives(client, reply)
        to_server.close()
        assert await server.read() == b""


@pytest.mark.parametrize(
    "request_",
    [
        b"GET http://other.invalid/ HTTP/1.1\r\n\r\n",
        b"CONNECT other.invalid:443 HTTP/1.1\r\n\r\n",
        b"GET @other.invalid/ HTTP/1.1\r\n\r\n",
        b"GET /team/%2e%2E/admin HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost : other.invalid\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 3\r\n" + CHUNKED,
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"GET / HTTP/1.1\r\nX: " + b"x" * 300_000,
        b"\x16\x03\x01",
    ],
    ids=lambda request_: repr(request_[:40]),
)
async def test_a_request_that_could_lead_elsewhere_is_refused(request_):
    async with relayed("127.0.0.1:{port}/team") as ends:
        client, _ = await ends.client(request_)
        assert (await client.read()).startswith(b"HTTP/1.1 400 ")
        assert ends.accepted.empty()


@pytest.mark.parametrize("path", [b"/v1/models", b"/team/v1/models"])
async def test_a_gateways_prefix_may_be_left_out(path):
    async with relayed("127.0.0.1:{port}/team/v1") as ends:
        await ends.client(b"GET %s HTTP/1.1\r\n\r\n" % path)
        server, _ = await ends.server()
        assert await server.readline() == b"GET /team/v1/models HTTP/1.1\r\n"


@pytest.mark.parametrize(("reply", "later"), [(b"HTTP/1.1 101 Go\r\n\r\n", b"\x81\x02hi"), (OK, GET)])
async def test_an_upgrade_ends_http_only_if_the_server_agrees(reply, later):
    async with relayed() as ends:
        client, to_server = await ends.client(b"GET /ws HTTP/1.1\r\nUpgrade: websocket\r\n\r\n")
        server, to_client = await ends.server()
        await server.readuntil(b"\r\n\r\n")
        to_client.write(reply)
        await arrives(client, reply)
        to_server.write(later)
        await arrives(server, later.replace(b"Host: here", ends.host))


async def test_a_server_that_is_down_gives_a_bad_gateway():
    async with relayed() as ends:
        ends.listener.close()
        client, _ = await ends.client(GET)
        reply = await client.read()
    assert reply.startswith(b"HTTP/1.1 502 ")
    assert b"connection refused" in reply


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.path, authority.context = str(tmp_path / "ca.pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(authority.path)
    authority.issue_cert("127.0.0.1", "server.invalid").configure_cert(authority.context)
    return authority


async def test_a_certificate_is_checked(authority):
    async with relayed("https://127.0.0.1:{port}", tls=authority.context) as ends:
        client, _ = await ends.client(GET)
        assert b"is not trusted" in await client.read()


@pytest.mark.parametrize("through_a_proxy", [False, True])
async def test_tls_to_the_server(authority, through_a_proxy):
    url, environ, tls = "https://127.0.0.1:{port}", {}, authority.context
    if through_a_proxy:
        url, environ, tls = "https://server.invalid", {"https_proxy": "http://127.0.0.1:{port}"}, None
    async with relayed(url, environ, tls, ca_cert=authority.path) as ends:
        client, _ = await ends.client(GET)
        server, to_client = await ends.server()
        if through_a_proxy:
            assert (await server.readuntil(b"\r\n\r\n")).startswith(b"CONNECT server.invalid:443 ")
            to_client.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await to_client.start_tls(authority.context)
        assert (await server.readuntil(b"\r\n\r\n")).startswith(b"GET /v1/models ")
        to_client.write(OK)
        await arrives(client, OK)


async def test_copies_that_nobody_takes_are_dropped_and_the_traffic_goes_on(monkeypatch):
    monkeypatch.setattr(tap, "MAX_BACKLOG_BYTES", 1000)
    async with relayed() as ends:
        client, _ = await ends.client(GET)
        _, to_client = await ends.server()
        for _ in range(20):
            to_client.write(b"x" * 500)
            await arrives(client, b"x" * 500)
        records = ends.tap.take().records
    assert records[-1][0] is Seen.LOST
    assert sum(len(data) for *_, data in records) < 1500


@pytest.mark.parametrize("seed", range(10))
def test_how_the_bytes_are_cut_changes_nothing(seed):
    stream = GET + b"POST / HTTP/1.1\r\n" + CHUNKED + b"PUT / HTTP/1.1\nContent-Length: 2\n\nhi"
    cuts = [0, *sorted(random.Random(seed).sample(range(len(stream)), 30)), len(stream)]
    splitter = Splitter(request_length)
    pieces = [piece for start, end in pairwise(cuts) for piece in splitter.feed(stream[start:end])]
    parts = [piece for piece in pieces if not isinstance(piece, Head)]
    assert b"".join(piece.raw if isinstance(piece, Head) else piece[1] for piece in pieces) == stream
    assert b"".join(data for part, data in parts if part is Part.CONTENT) == b"abc\r\n\r\n456789hi"
    assert parts.count((Part.END, b"")) == 3
