"""The simulator's HTTP server, on loopback only."""

import contextlib
import errno
import os
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler

from phasescope.errors import InputError
from phasescope.host import raise_file_limit
from phasescope.servers.config import checked_config
from phasescope.servers.simulator import MAX_CACHE_TOKENS, SIGNATURE, SWITCHES, switches_of
from phasescope.simulator.chat import CONTEXT_TOKENS, MODEL, Completion, Refusal, error_json
from phasescope.simulator.metrics import Metrics
from phasescope.simulator.realtime import RealTime
from phasescope.simulator.scheduler import Scheduler

HOST = "127.0.0.1"
MAX_BODY_BYTES = 16 * 2**20


@contextlib.asynccontextmanager
async def serving(scheduler: Scheduler, port: int = 0) -> AsyncIterator[str]:
    """Serves on the running loop, and yields the URL."""
    raise_file_limit()
    # Cancelling the handler is what frees a slot at a hang-up. Nobody waits for answers at shutdown.
    runner = web.AppRunner(_Routes(scheduler).app(), handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port, backlog=4096).start()
        except OSError as fault:
            cause = os.strerror(fault.errno or 0)
            if fault.errno == errno.EADDRINUSE:
                cause = "it is already in use"
            raise InputError(f"Cannot listen on port {port}: {cause}. Give another --port; 0 picks one.") from None
        yield f"http://{HOST}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class _Routes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._real_time = RealTime(scheduler)
        self._metrics = Metrics(scheduler)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(_sign)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", _models)
        app.router.add_get("/health", _health)
        app.router.add_get("/metrics", self._metrics_page)
        app.router.add_get("/simulator", self._switches)
        app.router.add_post("/simulator", self._change_switches)
        return app

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        completion = Completion(await http.read())
        request = completion.request
        self._real_time.submit(request)
        try:
            if request.error:
                raise Refusal(request.error)
            if completion.streamed:
                response = await self._stream(http, completion)
            else:
                response = await self._whole(completion)
        finally:
            self._real_time.forget(request)
        if request.finished:
            self._metrics.observe(request)
        return response

    async def _stream(self, http: web.Request, completion: Completion) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        chunked = http.version >= HttpVersion11
        if not chunked:  # proxies speak HTTP/1.0, where only a close ends the body
            response.force_close()
        try:
            await response.prepare(http)
        except ConnectionError:  # the client has already left
            return response
        transport = http.transport

        # The response's own `write` is a coroutine, which the timer's callback cannot await.
        def write_events() -> None:
            if transport is None or transport.is_closing():
                return
            events = completion.new_events()
            if events and chunked:
                events = b"%x\r\n%b\r\n" % (len(events), events)
            transport.write(events)

        await self._real_time.follow(completion.request, write_events)
        return response

    async def _whole(self, completion: Completion) -> web.StreamResponse:
        await self._real_time.follow(completion.request, lambda: None)
        if completion.request.error:
            raise Refusal(completion.request.error, 500)
        return _json(completion.whole())

    async def _metrics_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def _switches(self, _: web.Request) -> web.Response:
        return _json(msgspec.json.encode(switches_of(self._scheduler.config)))

    async def _change_switches(self, http: web.Request) -> web.Response:
        try:
            changes = checked_config(msgspec.json.decode(await http.read(), type=dict[str, Any]), SWITCHES)
            if (changes.cache_tokens or 0) > MAX_CACHE_TOKENS:
                raise ValueError(f"`cache_tokens` must be at most {MAX_CACHE_TOKENS:,}")
        except (ValueError, RecursionError) as fault:
            raise Refusal(f"{fault}. Send a JSON object with any of {', '.join(SWITCHES)}.") from None
        self._real_time.configure(self._scheduler.config.overlaid(changes))
        return await self._switches(http)


async def _models(_: web.Request) -> web.Response:
    model = {"id": MODEL, "object": "model", "created": 0, "owned_by": SIGNATURE, "max_model_len": CONTEXT_TOKENS}
    return web.json_response({"object": "list", "data": [model]})


async def _health(_: web.Request) -> web.Response:
    return web.Response()


async def _sign(_: web.Request, response: web.StreamResponse) -> None:
    response.headers["Server"] = SIGNATURE


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return _error(str(refusal), refusal.status)
    except web.HTTPRequestEntityTooLarge as fault:
        return _error(f"The body is over {MAX_BODY_BYTES // 2**20} MiB. Shorten the messages.", fault.status)
    except web.HTTPClientError as fault:
        return _error(f"{fault.reason}. The simulator's API is POST /v1/chat/completions.", fault.status)


def _error(message: str, status: int) -> web.Response:
    return _json(error_json(message, status), status)


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
