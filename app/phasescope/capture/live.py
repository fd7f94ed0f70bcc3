"""A capture from start to end. The relay is a process of its own, and its copies are read on a thread of this one.

So the traffic never waits for the reading, and the reading never for the screen.
"""

import asyncio
import os
import shlex
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from phasescope.analysis.figures.rows import RowCollector
from phasescope.capture.tap import Copies, Listening, RelaySetup
from phasescope.capture.trace_file import TraceFile
from phasescope.capture.traffic import Traffic
from phasescope.client.http.route import Route, route_to
from phasescope.client.metrics.addresses import exporters_of, pages_of
from phasescope.client.pool.local import PipedChild
from phasescope.client.pool.messages import encode
from phasescope.display import counted, plain
from phasescope.errors import EngineError, InputError
from phasescope.events import Event, Finished, LevelBegan, Notice, RunInfo
from phasescope.profile.model import Stage, Target
from phasescope.session.collector import Collector
from phasescope.session.control import Status
from phasescope.session.run import Observer, recording_path
from phasescope.session.run_thread import RunThread
from phasescope.session.server_metrics import read_server_metrics
from phasescope.session.spec import RunSpec
from phasescope.sources.results import Results, results_of
from phasescope.version import __version__
from phasescope.wire.address import is_loopback, resolve

_decode_copies = msgspec.msgpack.Decoder(Copies).decode


@dataclass(frozen=True)
class Listen:
    host: str
    port: int  # 0 picks a free one

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def capture_traffic(spec: RunSpec, listen: Listen, observer: Observer) -> Results:
    """The profile gives the server, the trace to write and one stage. It is also the profile that plays that trace."""
    route = _route_without_keys(spec.profile.target, listen)
    pages_of([route], spec.metrics_urls, os.environ)  # a wrong address is refused before the port is opened
    exporters_of([route], spec.gpu_metrics_urls, os.environ)
    public = spec.profile.target.at(route.endpoint.base)
    info = RunInfo(
        replace(spec.profile, target=public),
        started_at=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=__version__,
        server=route.endpoint.vendor,
        label=plain(spec.label),
    )
    rows = RowCollector() if spec.with_rows else None
    recording = recording_path(spec, info.profile, observer.note)
    observer.measuring()
    # In a process group of its own, the relay goes on under Ctrl-Z. It ends when its pipe closes.
    with (
        closing(TraceFile(Path(spec.profile.trace or ""))) as trace,
        closing(PipedChild("phasescope.capture", process_group=0)) as relay,
    ):
        listen = _started(relay, route, listen)
        base_url = f"http://{listen}{urlsplit(route.endpoint.base).path}"
        observer.note(f"Point your application at {base_url}. Its requests go on to {route.endpoint.root}.")
        observer.note(f"Anthropic's and Ollama's clients add a path of their own, so give them http://{listen}.")
        if not is_loopback(listen.host) or listen.host in ("0.0.0.0", "::"):
            observer.note("Whoever can reach that port can reach the server, and keys cross the network with no TLS.")
        traffic = Traffic(trace)
        new_collector = partial(Collector, info, recording, None, rows, observer.draws_screen)
        with Capture(spec, route, relay, traffic, new_collector, base_url, observer.draws_screen) as capture:
            observer.watch(capture)
    observer.note(_account(traffic))
    results = results_of(capture.fold, None, rows)
    return replace_fields(results, recording=recording, failure=capture.status().failure or trace.failure)


def _route_without_keys(target: Target, listen: Listen) -> Route:
    endpoint = resolve(target.url or "", api=None, api_key="", headers={}, environ={})
    if endpoint.secrets:
        raise InputError(
            "The server's address holds a password or a parameter, and a capture adds nothing to a request. "
            "Take it out, and have the application send it."
        )
    url = urlsplit(endpoint.root)
    is_here = url.hostname == listen.host or (is_loopback(url.hostname or "") and is_loopback(listen.host))
    if url.port == listen.port and is_here:
        raise InputError("--listen names the server's own port. Choose a free one, and point the application at that.")
    return route_to(endpoint, target, os.environ)


def _started(relay: PipedChild, route: Route, listen: Listen) -> Listen:
    relay.send(encode(RelaySetup(route, listen.host, listen.port)))
    frame = next(relay.frames, None)
    if frame is None:
        raise EngineError(f"The relay could not be started: {relay.cause_of_death()}.")
    listening = msgspec.msgpack.decode(frame, type=Listening)
    if listening.fault:
        raise InputError(f"Cannot listen on {listen}: {listening.fault}. Give --listen another address or port.")
    return Listen(listen.host, listening.port)


def _account(traffic: Traffic) -> str:
    trace = traffic.trace
    sentences = ["No answer was captured, so there is no trace."]
    if trace.rows:
        sessions = counted(traffic.conversations.sessions, "conversation")
        sentences = [f"{trace.path} has {counted(trace.rows, 'request')} in {sessions}."]
    if trace.estimated_rows:
        sentences.append(f"Lengths are estimated for {counted(trace.estimated_rows, 'request')}.")
    if traffic.other_requests:
        others = counted(traffic.other_requests, "request")
        sentences.append(f"It leaves out {others} for other routes, such as /v1/models.")
    if trace.rows:
        search = f"phasescope search URL --trace {shlex.quote(str(trace.path))} --slo ttft=2s,tpot=50ms"
        sentences.append(f"To find how many such users a server holds:\n  {search}")
    return " ".join(sentences)


class Capture(RunThread):
    """Leaving the `with` block closes the port."""

    def __init__(
        self,
        spec: RunSpec,
        route: Route,
        relay: PipedChild,
        traffic: Traffic,
        new_collector: Callable[[], Collector],
        base_url: str,
        for_screen: bool,
    ) -> None:
        super().__init__(for_screen)
        self._spec = spec
        self._route = route
        self._relay = relay
        self._traffic = traffic
        self._new_collector = new_collector  # a recording belongs to the thread that opens it
        self._base_url = base_url
        self._untold: list[Callable[[int], Event]] = []

    def status(self) -> Status:
        status = super().status()
        step = None if status.over else f"listening on {self._base_url}"
        return replace_fields(status, schedule_step=step, capturing=True)

    def tell(self, event: Callable[[int], Event]) -> None:
        """Adds an event to the next batch."""
        self._untold.append(event)

    def _stop(self) -> None:
        self._relay.send(b"stop")

    def _fail(self, fault: BaseException) -> None:
        """Only its type, since its words may quote a prompt."""
        self.failure = EngineError(f"phasescope failed ({type(fault).__name__}). What was captured is kept.")

    async def _run(self) -> None:
        self.give_way_to_workers()
        self._collector = self._new_collector()
        with closing(self._collector):
            (stage,) = self.fold.info.profile.stages
            whole = Stage(stage.setting)  # of a level with a length, the start would be left out
            self._traffic.outbox.events.append(LevelBegan(0, whole))
            self._fold_in(0)
            self._started.set_result(None)
            metrics = asyncio.create_task(read_server_metrics(self._spec, [self._route], self.fold, self.tell))
            await self._read_until_stopped(stage.duration_s)
            metrics.cancel()
            end_us = self.fold.now_us + 1
            self._traffic.cancel_all(end_us)
            self._untold = [Finished]
            self._fold_in(end_us)
        self._publish()

    async def _read_until_stopped(self, duration_s: float | None) -> None:
        if duration_s:
            self._loop.call_later(duration_s, self._stop)
        trace = self._traffic.trace
        while frame := await asyncio.to_thread(next, self._relay.frames, None):
            copies = _decode_copies(frame)
            was_writing = not trace.failure
            self._traffic.read(copies)
            if was_writing and trace.failure:
                self.tell(lambda at_us: Notice(at_us, "trace_not_written", trace.failure or ""))
            self._fold_in(copies.watermark_us)
            if copies.last:
                return
        cause = self._relay.cause_of_death()
        self.failure = EngineError(f"The relay stopped: {cause}. What was captured until then is kept.")

    def _fold_in(self, watermark_us: int) -> None:
        self._traffic.outbox.events += [event(watermark_us) for event in self._untold]
        self._untold = []
        self._collector.add(self._traffic.take(watermark_us))
        if self._is_snapshot_due:
            self._publish()
