"""What a capture adds to each TTFT and to each gap between tokens. Linux only.

This process is both the application and the server, so it knows when every request and token was written, and the
kernel says when it arrived. A direct connection, and nginx in the capture's place, show what the machine itself adds.
"""

import argparse
import contextlib
import heapq
import itertools
import json
import os
import random
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.bench.rig import CORES, Terminal
from tests.fake_server import DONE, event, token, until
from tests.real.install import tool

SO_TIMESTAMPNS = 35
TTFT_S = 0.1
GAP_S = 0.02
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
NGINX = """daemon off; master_process off; pid pid; events {{}} http {{
    access_log off; error_log /dev/null; client_body_buffer_size 1m;
    upstream model {{ server 127.0.0.1:{}; keepalive 256; }}
    server {{ listen 127.0.0.1:{}; location / {{ proxy_pass http://model;
        proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }} }} }}"""


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


TOKEN = chunk(token())


@dataclass
class Stream:
    client: socket.socket | None = None
    server: socket.socket | None = None
    sent_s: float = 0
    tokens_left: int = 0
    request_delay_s: float = 0
    token_delay_s: float | None = None
    written_s: deque = field(default_factory=deque)


class BothEnds:
    def __init__(self, arguments):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.added_to_ttft_s, self.added_to_gaps_s = [], []
        self._arguments, self._rng, self._order = arguments, random.Random(0), itertools.count()
        self._streams = [Stream() for _ in range(arguments.streams)]
        self._poll, self._readers, self._timers = select.epoll(), {}, []
        self._watch(self.listener, lambda: self._serve(self.listener.accept()[0]))

    def run(self, port, keeps_connections):
        self._port, self._keeps_connections = port, keeps_connections
        for number, stream in enumerate(self._streams):
            self._at(time.time() + self._rng.random(), self._ask, stream, number)
        end_s = time.time() + self._arguments.seconds
        while time.time() < end_s:
            select.select([self._poll], [], [], max(0, self._timers[0][0] - time.time()) if self._timers else 0.1)
            for descriptor, _ in self._poll.poll(0):
                self._readers[descriptor][1]()
            while self._timers and self._timers[0][0] <= time.time():
                _, _, action, *arguments = heapq.heappop(self._timers)
                action(*arguments)
        for each, _ in self._readers.values():
            each.close()

    def _at(self, moment_s, action, *arguments):
        heapq.heappush(self._timers, (moment_s, next(self._order), action, *arguments))

    def _watch(self, each, read):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        each.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._readers[each.fileno()] = (each, read)
        self._poll.register(each, select.EPOLLIN)

    def _close(self, each):
        del self._readers[each.fileno()]
        each.close()

    def _ask(self, stream, number):
        if stream.client is None:
            stream.client = socket.create_connection(("127.0.0.1", self._port))
            self._watch(stream.client, lambda: self._hear(stream, number))
        prompt = f"{next(self._order)}" + " word" * self._arguments.input_tokens
        body = json.dumps({"messages": [{"role": "user", "content": prompt}], "user": f"{number:6}"}).encode()
        request = b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        stream.token_delay_s, stream.sent_s = None, time.time()
        stream.client.sendall(request)

    def _serve(self, server):
        ending = b""

        def read():
            nonlocal ending
            data, arrived_s = stamped_read(server)
            ending = (ending + data)[-8:]
            if not data:
                self._close(server)
            elif ending.endswith(b'"}') and ending[:6].strip().isdigit():
                stream = self._streams[int(ending[:6])]
                stream.server, stream.request_delay_s = server, arrived_s - stream.sent_s
                stream.tokens_left = self._rng.randint(50, 150)
                server.sendall(HEAD)
                self._at(arrived_s + TTFT_S, self._speak, stream)

        self._watch(server, read)

    def _speak(self, stream):
        stream.tokens_left -= 1
        data = TOKEN
        if stream.tokens_left:
            self._at(time.time() + GAP_S, self._speak, stream)
        else:
            usage = {"prompt_tokens": self._arguments.input_tokens, "completion_tokens": 100}
            data = chunk(token(finish="stop") + event(choices=[], usage=usage) + DONE) + chunk(b"")
        stream.written_s.append(time.time())
        stream.server.sendall(data)

    def _hear(self, stream, number):
        data, arrived_s = stamped_read(stream.client)
        for _ in range(data.count(b"delta")):
            delay_s = arrived_s - stream.written_s.popleft()
            if stream.token_delay_s is None:
                self.added_to_ttft_s.append(stream.request_delay_s + delay_s)
            else:
                self.added_to_gaps_s.append(delay_s - stream.token_delay_s)
            stream.token_delay_s = delay_s
        if data.endswith(b"0\r\n\r\n"):
            if not self._keeps_connections:
                self._close(stream.client)
                stream.client = None
            self._at(time.time() + self._rng.random() * GAP_S, self._ask, stream, number)


def stamped_read(each):
    data, stamps, _, _ = each.recvmsg(2**16, 64)
    seconds, nanoseconds = struct.unpack("qq", stamps[0][2]) if stamps else (time.time(), 0)
    return data, seconds + nanoseconds / 1e9


def accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def in_between(what, server_port):
    """Yields the port for the application."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.ExitStack() as stack:
        if what == "direct":
            port = server_port
        elif what == "nginx":
            Path(folder, "conf").write_text(NGINX.format(server_port, port))
            command = [tool("nginx"), "-p", folder, "-c", "conf", "-e", os.devnull]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        else:
            flags = f"--listen {port} --trace day.jsonl --metrics off {'--headless' * (what == 'headless')}"
            terminal = Terminal(folder, f"capture 127.0.0.1:{server_port} {flags}", cores=CORES)
            stack.callback(terminal.close)
            until(lambda: str(port) in terminal.text())
        until(lambda: accepts(port))
        yield port


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["direct", "nginx", "headless", "dashboard"])
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--input-tokens", type=int, default=1000)
    parser.add_argument("--new-connections", action="store_true", help="one for each request")
    arguments = parser.parse_args()
    for case in arguments.cases:
        ends = BothEnds(arguments)
        with in_between(case, ends.listener.getsockname()[1]) as port:
            ends.run(port, keeps_connections=not arguments.new_connections)
        print(f"{case:10}", end="")
        for name, added_s in (("TTFT", ends.added_to_ttft_s), ("gap", ends.added_to_gaps_s)):
            p50, p90, p99 = np.percentile(added_s, [50, 90, 99]) * 1000
            print(f"   {name} p50 {p50:.2f} p90 {p90:.2f} p99 {p99:.2f} ms of {len(added_s):,}", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
