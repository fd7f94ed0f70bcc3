"""The simulator's HTTP server, on loopback only."""

import contextlib
import errno
import hmac
import os
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import BadHttpMessage
from aiohttp.log import server_logger
from aiohttp.typedefs import Handler

from phasescope.errors import InputError
from phasescope.host import raise_file_limit
from phasescope.servers.config import checked_config
from phasescope.servers.simulator import (
    FLEET_SWITCHES,
    MAX_CACHE_TOKENS,
    MAX_POOL,
    SIGNATURE,
    SLOW_REPLICA,
    SWITCHES,
    fleet_switches_of,
    switches_of,
)
from phasescope.simulator.chat import CONTEXT_TOKENS, MODEL, Completion, Refusal, error_json
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.metrics import Metrics
from phasescope.simulator.realtime import RealTime
from phasescope.simulator.request import Request

HOST = "127.0.0.1"
MAX_BODY_BYTES = 16 * 2**20
_LIMITS = {"cache_tokens": MAX_CACHE_TOKENS, "replicas": MAX_POOL, "prefill_workers": MAX_POOL}


@contextlib.asynccontextmanager
async def serving(fleet: Fleet, port: int = 0, owner_key: str = "") -> AsyncIterator[str]:
    """Serves on the running loop, and yields the URL. Only a caller that has `owner_key` may change the fleet."""
    raise_file_limit()
    # Cancelling the handler is what frees a slot at a hang-up. Nobody waits for answers at shutdown.
    # A router's probe over HTTP/2 gets its status 400, and needs no traceback.
    server_logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], BadHttpMessage)))
    runner = web.AppRunner(
        _Routes(fleet, owner_key).app(), handler_cancellation=True, access_log=None, shutdown_timeout=0.01
    )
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
    def __init__(self, fleet: Fleet, owner_key: str) -> None:
        self._fleet = fleet
        self._owner_key = owner_key
        self._real_time = RealTime(fleet)
        self._metrics = Metrics(fleet)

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
        _name_workers(response, completion.request)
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
        response = _json(completion.whole())
        _name_workers(response, completion.request)
        return response

    async def _metrics_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers={"Content-Type": "text/plain; version=0.0.4"})

    def _is_owner(self, http: web.Request) -> bool:
        given = http.headers.get("Authorization", "")
        return bool(self._owner_key) and given.isascii() and hmac.compare_digest(given, f"Bearer {self._owner_key}")

    async def _switches(self, http: web.Request) -> web.Response:
        config = self._fleet.config
        switches = switches_of(config)
        if self._is_owner(http) and (config.replicas or config.prefill_workers):
            switches |= fleet_switches_of(config, self._fleet.slow_replica)
        return _json(msgspec.json.encode(switches))

    async def _change_switches(self, http: web.Request) -> web.Response:
        try:
            typed = msgspec.json.decode(await http.read(), type=dict[str, Any])
            if typed.keys() & {*FLEET_SWITCHES, SLOW_REPLICA} and not self._is_owner(http):
                raise Refusal("Only the demo that started a simulator can change its fleet.", 403)
            slow_replica = msgspec.convert(typed.pop(SLOW_REPLICA, self._fleet.slow_replica), int)
            changes = checked_config(typed, (*SWITCHES, *FLEET_SWITCHES))
            for name, most in _LIMITS.items():
                if typed.get(name, 0) > most:
                    raise ValueError(f"`{name}` must be at most {most:,}")
        except (ValueError, RecursionError) as fault:
            raise Refusal(f"{fault}. Send a JSON object with any of {', '.join(SWITCHES)}.") from None
        self._real_time.configure(self._fleet.config.overlaid(changes), slow_replica)
        return await self._switches(http)


def _name_workers(response: web.StreamResponse, request: Request) -> None:
    """As AIBrix's router does."""
    if request.replica:
        response.headers["target-pod"] = request.replica
    if request.prefill_replica:
        response.headers["prefill-target-pod"] = request.prefill_replica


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
