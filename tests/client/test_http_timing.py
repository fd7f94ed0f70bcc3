"""These fail when an upgrade moves the internals that the timing hooks rely on."""

import asyncio
import gzip
import random
import socket
import ssl
import sys
import threading
import time

import pytest
import trustme

from phasescope.client.http import backlog, loop
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.single_request import with_client
from phasescope.client.http.timestamps import KernelTimedSocket
from phasescope.profile.model import Profile, Target
from phasescope.session.routes import find_routes
from phasescope.workload.prompt import Prompt
from tests.fake_server import DONE, FakeServer, event, token, until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP packets")


def call(server, work=lambda client: client.call("hi", 3), stall_s=30):
    return with_client(find_routes(Target(server.url, insecure=True), None), Profile(stall_timeout_s=stall_s), work)


def tls():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    return context


@on_linux
@pytest.mark.parametrize("secure", [False, True])
def test_an_arrival_is_timed_by_the_kernel_while_the_client_is_busy(secure):
    asleep, sent, awake = threading.Event(), threading.Event(), threading.Event()

    async def script(request):
        if request.number_on_connection == 0:
            return False
        request.begin()
        await asyncio.to_thread(asleep.wait)
        request.write(token())
        sent.set()
        await asyncio.to_thread(awake.wait)
        request.write(token(finish="stop") + DONE)
        request.write(b"")
        return True

    async def work(client):
        await client.call("hi", 3)
        request = client.new_request()
        reply = asyncio.create_task(client.call("hi", 3, request))
        while len(server.requests) < 2:
            await asyncio.sleep(0.001)
        asleep.set()
        sent.wait()
        time.sleep(0.3)
        woke_us = client.clock.now_us()
        while not client.events_of(request):
            await asyncio.sleep(0.001)
        awake.set()
        return woke_us - (await reply).times_us[0]

    with FakeServer(script, ssl=tls() if secure else None) as server:
        assert call(server, work) > 200_000


@on_linux
def test_a_read_knows_whether_it_held_one_packet():
    with loop.LoopClock() as selector, socket.create_server(("127.0.0.1", 0)) as listener:
        client = KernelTimedSocket(selector, socket.AF_INET, socket.SOCK_STREAM, 0)
        client.connect(listener.getsockname())
        with client, listener.accept()[0] as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            found = []
            for packets in ([b"ab"], [b"a", b"b"], [b"ab"]):
                for packet in packets:
                    server.send(packet)
                until(lambda: len(socket.socket.recv(client, 2, socket.MSG_PEEK)) == 2)
                found.append((client.recv(), client.read_one_packet()))
    assert found == [(b"ab", True), (b"ab", False), (b"ab", True)]


def test_a_connection_is_used_again():
    async def work(client):
        return [await client.call("hi", 3) for _ in range(3)]

    with FakeServer() as server:
        assert [len(each.times_us) for each in call(server, work)] == [3, 3, 3]
    assert [request.number_on_connection for request in server.requests] == [0, 1, 2]


def test_a_connection_that_closes_before_the_write_is_replaced_however_old_the_run():
    async def work(client):
        client.clock.restart(time.monotonic_ns() - 60 * 10**9)
        return [(await client.call("hi", 1)).fault for _ in range(30)]

    async def answer_and_close(request):
        await server._stream(request)
        return request.hang_up()

    with FakeServer(answer_and_close, ttft_s=0) as server:
        assert call(server, work) == [None] * 30


WHOLE = token() + token(finish="stop") + DONE


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(WHOLE), WHOLE),
        b"HTTP/1.0 200 OK\r\n\r\n" + WHOLE,
        b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + WHOLE,
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\n\r\n" + gzip.compress(WHOLE),
    ],
    ids=["length", "until-close", "interim-head", "gzip"],
)
def test_every_framing_of_a_body(reply):
    with FakeServer(lambda request: request.writer.write(reply) or request.hang_up()) as server:
        result = call(server)
    assert (result.fault, len(result.times_us)) == (None, 2)


@pytest.mark.parametrize(
    ("pieces", "kind"),
    [
        ([b"SSH-2.0-OpenSSH\r\n"], "not_a_stream"),
        ([], "truncated"),
        ([b"HTTP/1.1 204 No Content\r\n\r\n"], "http_204"),
        ([b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"], "truncated"),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"not a chunk\r\n"], "truncated"),
        ([b"HTTP/1.1 500 Oops\r\nContent-Length: 99\r\n\r\nhalf"], "http_500"),
    ],
)
def test_nonsense_ends_as_one_fault(pieces, kind):
    async def script(request):
        for piece in pieces:
            request.writer.write(piece)
            await asyncio.sleep(0.05)
        return request.hang_up()

    with FakeServer(script) as server:
        assert call(server).fault.kind == kind


def test_a_server_that_never_sends_a_head_times_out():
    with FakeServer(lambda _: asyncio.sleep(60)) as server:
        assert call(server, stall_s=1).fault.kind == "timeout"


def test_an_end_marker_ends_a_reply_that_is_held_open():
    async def script(request):
        request.begin()
        request.write(WHOLE)
        await asyncio.sleep(60)

    with FakeServer(script) as server:
        assert call(server).fault is None


def test_timestamps_are_distrusted_around_a_step_of_the_wall_clock(monkeypatch):
    step_ns = 0
    monkeypatch.setattr(loop.time, "monotonic_ns", lambda: 5_000)
    monkeypatch.setattr(loop.time, "perf_counter_ns", lambda: 5_000)
    monkeypatch.setattr(loop.time, "time_ns", lambda: 10**18 + step_ns)
    with loop.LoopClock() as selector:
        origins = []
        for step_ns in (0, 10**9, 10**9, 10**9):  # noqa: B007 - the clock above reads it
            selector.select(0)
            origins.append(selector.wall_origin_ns)
    assert origins == [10**18, None, None, 10**18 + 10**9]


@pytest.mark.parametrize("seed", range(4))
def test_chunks_may_be_cut_anywhere_and_need_not_be_events(seed):
    """The quick path for a whole chunk must leave the HTTP parser able to take whatever comes next."""
    rng = random.Random(seed)
    # In the comment, the bytes between two cuts look like a whole chunk themselves.
    pieces = [token()] * 12 + [b": x\r\n3\r\nabc\r\n", b"\n" + token(finish="stop"), DONE, b""]
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces]

    async def script(request):
        request.begin()
        for chunk in chunks:
            cut = (
                chunk.find(b"3\r\nabc")
                if b"abc" in chunk
                else rng.choice([0, 0, 1, 2, 3, 4, len(chunk) - 2, len(chunk) - 1])
            )
            for part in filter(
                None, (chunk[:cut], chunk[cut:-2], chunk[-2:]) if b"abc" in chunk else (chunk[:cut], chunk[cut:])
            ):
                await asyncio.sleep(0.003)
                request.writer.write(part)
        return True

    with FakeServer(script) as server:
        result = call(server)
    assert (result.fault, len(result.times_us)) == (None, 13)


def ending_of(server, prompt, on_client=lambda client: None):
    async def work(client):
        on_client(client)
        exchange = client.http.exchange(0, prompt)
        await client.http.send(exchange)
        return exchange.ended

    return call(server, work)


def test_a_finish_reason_that_comes_by_itself_is_timed_and_ends_a_reply_that_is_held_open(monkeypatch):
    monkeypatch.setattr("phasescope.client.http.exchange._USAGE_WAIT_S", 0.05)
    clients = []

    async def script(request):
        request.begin()
        request.write(token())
        await asyncio.to_thread(until, lambda: clients[0].events_of(0))
        await asyncio.sleep(0.1)
        request.write(token("", finish="stop"))
        await asyncio.sleep(60)

    with FakeServer(script) as server:
        ended = ending_of(server, Prompt(0, [], 1, 9), clients.append)
    assert ended.outcome == "ok"
    assert ended.untimed.tail_us > 90_000


def test_an_error_that_quotes_a_dataset_does_not_keep_its_text():
    prompt = Prompt(0, [{"role": "user", "content": "my private diagnosis"}], 3, 9, synthetic=False)
    with FakeServer(lambda request: request.refuse(400, f"cannot take {request.body['messages']}")) as server:
        assert ending_of(server, prompt).message == "cannot take [{'role': 'user', 'content': '[prompt]'}]"


def test_the_clock_is_fine_where_the_monotonic_one_is_coarse(monkeypatch):
    monkeypatch.setattr(loop.time, "monotonic_ns", lambda: 0)
    with loop.LoopClock() as clock:
        time.sleep(0.002)
        assert clock.now_us() >= 2000


@on_linux
@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("ending", ["whole", "broken off", "cancelled"])
def test_tokens_on_the_quick_path_are_counted_however_the_answer_ends(monkeypatch, secure, ending):
    taken, read, gone = [], threading.Semaphore(0), threading.Event()
    skip = Exchange.skip
    monkeypatch.setattr(Exchange, "skip", lambda self, part, at: taken.append(part.events) or skip(self, part, at))

    async def script(request):
        request.begin()
        for number in range(1, 7):
            request.write(event(choices=[{"delta": {"content": "a"}}], usage={"completion_tokens": number}))
            await asyncio.to_thread(read.acquire)
        if ending == "whole":
            request.write(token("", finish="stop") + DONE)
            request.write(b"")
        elif ending == "broken off":
            request.hang_up()
        else:
            await asyncio.to_thread(until, request.writer.is_closing if secure else lambda: True)
        gone.set()
        return True

    async def work(client):
        exchange = client.http.exchange(0, Prompt(0, [], 1, 20))
        sending = asyncio.create_task(client.http.send(exchange))
        for count in range(1, 7):
            while len(client.events_of(0)) < count:
                await asyncio.sleep(0.001)
            read.release()
        if ending == "cancelled":
            exchange.end("cancelled")
        await sending
        assert await asyncio.to_thread(gone.wait, 20)
        return exchange, client.events_of(0)

    with FakeServer(script, ssl=tls() if secure else None) as server:
        exchange, times_us = call(server, work)
    assert sum(taken) >= 4
    assert (exchange.reader.events, exchange.ended.usage.output_tokens, exchange.last_us) == (6, 6, times_us[-1])
    assert exchange.ended.outcome == {"whole": "ok", "broken off": "truncated"}.get(ending, ending)


@on_linux
@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("closes", [False, True])
def test_reads_that_wait_for_the_parsers_keep_their_order_and_their_times(monkeypatch, secure, closes):
    monkeypatch.setattr(backlog, "_SHARE_OF_A_POLL_US", -1)
    monkeypatch.setattr(backlog, "_LONGEST_WAIT_US", 30_000)
    texts = ["a", "bb", "<c>", "dddd"] * 4
    written_ns = {}

    async def script(request):
        request.begin()
        prompt = request.body["messages"][0]["content"]
        for text in texts:
            await asyncio.sleep(0.012)
            request.write(token(text))
            written_ns.setdefault(prompt, []).append(time.monotonic_ns())
        request.write(token("", finish="stop") + DONE)
        request.write(b"")
        written_ns[prompt][-1] = time.monotonic_ns()  # a read has the time of its last packet
        return request.hang_up() if closes else True

    async def work(client):
        origin_ns = time.monotonic_ns() - 1000 * client.clock.now_us()
        replies = await asyncio.gather(*(client.call(str(number), len(texts)) for number in range(6)))
        return origin_ns, replies

    with FakeServer(script, ssl=tls() if secure else None) as server:
        origin_ns, replies = call(server, work)
    assert [(reply.fault, len(reply.times_us)) for reply in replies] == [(None, len(texts))] * 6
    early = [
        at_us < (write_ns - origin_ns) / 1000 + 1000
        for number, reply in enumerate(replies)
        for at_us, write_ns in zip(reply.times_us, written_ns[str(number)], strict=True)
    ]
    # On a busy machine some tokens share a read. Times taken at the parse would all be 30 ms late.
    assert sum(early) >= len(replies)
    assert all(reply.times_us == sorted(reply.times_us) for reply in replies)
