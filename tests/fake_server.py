"""A scriptable chat server on loopback, which notes what it was sent."""

import asyncio
import contextlib
import json
import threading
import time
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"


def event(**fields):
    return b"data: " + json.dumps(fields).encode() + b"\n\n"


def token(text=" word", finish=None):
    return event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": finish}])


def _head(status, content_type, headers):
    fields = {"Content-Type": content_type, "Transfer-Encoding": "chunked", **(headers or {})}
    lines = [f"HTTP/1.1 {status} X", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n"


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: dict
    number_on_connection: int
    writer: asyncio.StreamWriter
    at: float = field(default_factory=time.monotonic)
    ended: float | None = None

    @property
    def words(self):
        return " ".join(message["content"] for message in self.body["messages"]).split()

    @property
    def asked(self):
        return self.body.get("max_tokens") or self.body["max_completion_tokens"]

    def begin(self, status=200, content_type="text/event-stream", headers=None):
        self.writer.write(_head(status, content_type, headers))

    def write(self, data):
        if self.writer.is_closing():
            raise ConnectionError
        self.writer.write(_chunk(data))

    def answer(self, status, body, headers=None, content_type="application/json"):
        """In one packet, so that its time is never in doubt."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.writer.write(_head(status, content_type, headers) + _chunk(data) + _chunk(b""))
        return True

    def refuse(self, status, message, headers=None):
        return self.answer(status, {"error": {"message": message}}, headers)

    def hang_up(self):
        self.writer.close()
        return True


class FakeServer:
    """`script(request)` may be async, and returns true if it has answered the request itself."""

    def __init__(self, script=None, *, ttft_s=0.01, gap_s=0.005, pages=None, tokens_per_word=1, slots=10**6, **listen):
        self.script, self.ttft_s, self.gap_s, self.tokens_per_word = script, ttft_s, gap_s, tokens_per_word
        self.pages = {"/v1/models": {"data": [{"id": "fake", "max_model_len": 4096}]}} if pages is None else pages
        self.requests, self.open, self.peak = [], 0, 0
        self._slots, self._listen, self._writers = (
            asyncio.Semaphore(slots),
            {"host": "127.0.0.1", "port": 0} | listen,
            set(),
        )

    def __enter__(self):
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)))
        self._thread.start()
        assert started.wait(20)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._over.set)
        self._thread.join()

    async def _serve(self, started):
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._connection, backlog=1024, **self._listen)
        host, self.port = listener.sockets[0].getsockname()[:2]
        self.url = f"http{'s' if self._listen.get('ssl') else ''}://{f'[{host}]' if ':' in host else host}:{self.port}"
        started.set()
        await self._over.wait()
        listener.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _connection(self, reader, writer):
        self._writers.add(writer)
        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            for number in range(10**9):
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                await self._handle(Request(*first.split()[:2], headers, json.loads(body or "{}"), number, writer))
        writer.close()
        self._writers.discard(writer)

    async def _handle(self, request):
        if request.method == "GET":
            page = self.pages.get(request.path.partition("?")[0])
            if callable(page):
                page(request)
            else:
                request.answer(200, page) if page else request.refuse(404, "no such route")
            return
        self.requests.append(request)
        self.open += 1
        self.peak = max(self.peak, self.open)
        try:
            answered = self.script and self.script(request)
            if not (await answered if asyncio.iscoroutine(answered) else answered):
                async with self._slots:
                    await self._stream(request)
        finally:
            self.open -= 1
            request.ended = time.monotonic()

    async def _stream(self, request):
        request.begin()
        await asyncio.sleep(self.ttft_s)
        for _ in range(request.asked - 1):
            request.write(token())
            await asyncio.sleep(self.gap_s)
        usage = {
            "prompt_tokens": 7 + round(len(request.words) * self.tokens_per_word),
            "completion_tokens": request.asked,
        }
        counted = event(choices=[], usage=usage) if request.body.get("stream_options") else b""
        request.write(token(finish="length") + counted + DONE)
        request.write(b"")


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        if result := condition():
            return result
        assert asked_at < deadline, "the condition never came true"
        time.sleep(0.01 + 3 * (time.monotonic() - asked_at))  # some conditions start a process
