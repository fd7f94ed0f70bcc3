"""Real servers for a benchmark, a gateway to put in front of them, and what their own logs and metrics say."""

import asyncio
import contextlib
import os
import re
import shlex
import threading
import time
from bisect import bisect_left

import aiohttp
import numpy as np
from aiohttp import web

from tests.real.servers import Server, Vllm

_VLLM_STEP = re.compile(
    r"(\d+) context requests, (\d+) context tokens, (\d+) generation requests, \d+ generation tokens, "
    r"iteration elapsed time: ([\d.]+) ms.*?usage: ([\d.]+)%"
)
_SGLANG_DECODE = re.compile(r"Decode batch.*?#running-req: (\d+).*?usage: ([\d.]+).*?/s\): ([\d.]+), #queue-req: (\d+)")
_SGLANG_PREFILL = re.compile(r"Prefill batch.*?#new-token: (\d+).*?#running-req: (\d+)")
_LLAMA_PROMPT = re.compile(r"prompt eval time = +([\d.]+) ms / +(\d+) tokens")
_TELLING_PAGES = ("/metrics", "/props", "/slots", "/server_info", "/get_server_info")
_GATEWAY_DELAY_S = 1.5
_BUFFER_BYTES = 2048


class FlaggedVllm(Vllm):
    def __init__(self, folder, flags):
        super().__init__(folder)
        self._flags = flags

    def command(self):
        return [*super().command(), "--enable-logging-iteration-details", *shlex.split(self._flags)]

    def account(self, before, after, log):
        """From two readings of `totals`, and the log between them."""
        rises = {name: after[name] - before[name] for name in after}
        prompts, tokens, streams, elapsed_ms, kv_percent = np.array(_VLLM_STEP.findall(log), float).T
        plain = prompts == 0
        plain_ms = np.full(len(plain), np.median(elapsed_ms[plain]) if plain.any() else elapsed_ms.min())
        added_ms = np.maximum(0, elapsed_ms - plain_ms) * ~plain
        stalled = elapsed_ms > np.maximum(3 * plain_ms, plain_ms + 40)
        in_batch_ms = streams @ elapsed_ms
        stream_ms = max(in_batch_ms, 1000 * rises["inter_token_latency_seconds_sum"])
        return {
            "token_ms": (added_ms + plain_ms * (streams == 0)).sum() / max(1, tokens.sum()),
            "computed_tokens": tokens.sum() / max(1, rises["time_to_first_token_seconds_count"]),
            "queue_ms": 1000
            * rises["request_queue_time_seconds_sum"]
            / max(1, rises["request_queue_time_seconds_count"]),
            "cache_full": bool(kv_percent.max() > 80),
            "preemptions": rises["num_preemptions_total"],
            "prefill_share": streams @ added_ms / stream_ms,
            "stall_share": streams @ (added_ms * stalled) / stream_ms,
            "preempted_share": (1 - in_batch_ms / stream_ms) * bool(rises["num_preemptions_total"]),
            "batch_max": streams.max(),
            "prompt_step_share": elapsed_ms[~plain & (streams > 0)].sum() / elapsed_ms[streams > 0].sum(),
        }


class FlaggedSglang(Vllm):
    COMMAND_VARIABLE = "PHASESCOPE_SGLANG_COMMAND"

    def __init__(self, folder, flags):
        super().__init__(folder)
        self._flags = flags

    def command(self):
        return [*super().command(), "--decode-log-interval", "1", *shlex.split(self._flags)]

    def start(self):
        Server.start(self)
        self.wait_for(lambda: "The server is fired up" in self.log)

    def account(self, before, after, log):
        """Only decode steps are timed, each from the one before. The scheduler runs a step ahead of its log, so a
        prompt's time falls on the decode line before its own line or on the one after."""
        streams, usage, tokens_s, queued, chunks, tokens, waiting_streams = _sglang_steps(log).T
        elapsed_ms = 1000 * streams / tokens_s
        plain = (chunks == 0) & (np.append(chunks[1:], 1) == 0)
        plain_ms = streams * np.median((elapsed_ms / streams)[plain] if plain.any() else min(elapsed_ms / streams))
        for size in np.unique(streams[plain]):
            plain_ms[streams == size] = np.median(elapsed_ms[plain & (streams == size)])
        carried = chunks * (waiting_streams > 0) * ("--enable-mixed-chunk" in self._flags)
        added_ms = np.maximum(0, elapsed_ms - plain_ms * (1 + carried)) * ~plain
        stalled = elapsed_ms > np.maximum(3 * plain_ms, plain_ms + 40)
        held_up = np.where(chunks > 0, waiting_streams, streams)
        stream_ms = streams @ (elapsed_ms - added_ms) + held_up @ added_ms
        rises = {name.removeprefix("sglang:"): after[name] - before[name] for name in after}
        retracted = rises.get("num_retracted_requests_total", 0)
        between_tokens_ms = max(stream_ms, 1000 * rises["inter_token_latency_seconds_sum"])
        return {
            "token_ms": added_ms.sum() / max(1, tokens.sum()),
            "computed_tokens": tokens.sum() / max(1, rises["time_to_first_token_seconds_count"]),
            "queue_ms": 1000 * rises["queue_time_seconds_sum"] / max(1, rises["queue_time_seconds_count"]),
            # It keeps room for the answers, so a queue that outlasts plain steps begins at a far lower usage.
            "cache_full": (plain & (queued > 0) & (usage > 0.3)).sum() > 0.1 * plain.sum(),
            "preemptions": retracted,
            "prefill_share": held_up @ added_ms / stream_ms,
            "stall_share": held_up @ (added_ms * stalled) / stream_ms,
            "preempted_share": (1 - stream_ms / between_tokens_ms) * bool(retracted),
            "batch_max": streams.max(),
            "prompt_step_share": elapsed_ms[added_ms > plain_ms / 2].sum() / elapsed_ms.sum(),
        }


def _sglang_steps(log):
    """Each decode line's figures, and of the prefill lines since the last: their count, tokens and mean streams."""
    rows, prefills = [], []
    for line in log.splitlines():
        if prefill := _SGLANG_PREFILL.search(line):
            prefills.append(prefill.groups())
        elif decode := _SGLANG_DECODE.search(line):
            tokens, streams = np.array(prefills, float).reshape(-1, 2).sum(axis=0)
            rows.append([*map(float, decode.groups()), len(prefills), tokens, streams / max(1, len(prefills))])
            prefills = []
    return np.array(rows[1:])  # the first began before this part of the log


class FlaggedLlama(Server):
    COMMAND_VARIABLE = "PHASESCOPE_LLAMA_COMMAND"

    def __init__(self, folder, flags):
        super().__init__(folder)
        self._flags = flags
        self.environment = dict(os.environ)

    def command(self):
        command = shlex.split(os.environ[self.COMMAND_VARIABLE])
        return [*command, "--host", "127.0.0.1", "--port", str(self.port), *shlex.split(self._flags)]

    def start(self):
        super().start()
        self.wait_for(lambda: "all slots are idle" in self.log)

    def totals(self):
        return {"at_s": time.monotonic()}  # its metrics page waits for the step under way, so only the log is read

    def account(self, before, after, log):
        """A prompt's time includes the others in its batch, so the quicker prompts give the cost of a token."""
        prompt_ms, tokens = np.array(_LLAMA_PROMPT.findall(log), float).T
        token_ms = np.quantile(prompt_ms / tokens, 0.25)
        busy = token_ms * tokens.sum() / 1000 / (after["at_s"] - before["at_s"])
        return {"token_ms": token_ms, "computed_tokens": tokens.mean(), "prefill_share": busy, "stall_share": busy}


@contextlib.contextmanager
def watching(server):
    """Reads the server each second. Gives a function from a stretch of monotonic time to the server's account of it."""
    marks, over = [], threading.Event()

    def watch():
        while not over.wait(1):
            marks.append((time.monotonic(), server.totals(), len(server.log)))

    def account(from_s, to_s):
        first, last = (marks[max(0, bisect_left(marks, at_s, key=lambda mark: mark[0]) - 1)] for at_s in (from_s, to_s))
        found = server.account(first[1], last[1], server.log[first[2] : last[2]])
        return {name: float(value) for name, value in found.items()}

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield account
    finally:
        over.set()
        thread.join()


@contextlib.contextmanager
def gateway(upstream, *, hides=False, delays=False, buffers=False):
    """A proxy on loopback that may hide the server's metrics and settings, delay requests, or buffer replies."""

    async def relay(request):
        if hides and request.path in _TELLING_PAGES:
            raise web.HTTPNotFound
        body = await request.read()
        await asyncio.sleep(_GATEWAY_DELAY_S * delays * (request.method == "POST"))
        headers = {"Content-Type": "application/json"}
        async with (
            aiohttp.ClientSession() as session,
            session.request(request.method, upstream + request.path_qs, data=body, headers=headers) as reply,
        ):
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            held = b""
            with contextlib.suppress(ConnectionError):
                async for piece in reply.content.iter_any():
                    held += piece
                    if len(held) >= _BUFFER_BYTES * buffers:
                        await response.write(held)
                        held = b""
                await response.write(held)
            return response

    async def start():
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", relay)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    loop = asyncio.new_event_loop()
    runner = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
