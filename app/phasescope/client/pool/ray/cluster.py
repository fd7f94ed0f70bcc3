"""The main process's end of workers on a Ray cluster. Only the relay, a child process, imports Ray."""

import importlib.util
import os
import re
import socket
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from urllib.parse import urlsplit

from phasescope.client.pool import messages
from phasescope.client.pool.local import PipedChild
from phasescope.client.pool.messages import Answer, Command, Failed, Report, Setup
from phasescope.client.pool.ray.messages import (
    JOIN_FIX,
    TOKEN_FIX,
    ClockMeasured,
    ClockOffset,
    JoinFailed,
    Node,
    Placed,
    Relayed,
    decode_message,
)
from phasescope.display import milliseconds, plain
from phasescope.errors import EngineError, InputError
from phasescope.events import Notice
from phasescope.wire.address import is_loopback

_CONNECT_TIMEOUT_S = 5
_NOTABLE_UNCERTAINTY_NS = 1_000_000  # less would not change which step of the server a request falls in
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
    "RAY_ADDRESS": "",  # it would override `auto`, and its value `local` starts a cluster
}


class RayWorker:
    def __init__(self, node: Node, send: Callable[[bytes], None]) -> None:
        self.clock: ClockOffset | None = None
        self._node = node
        self._send = send
        self._answers: SimpleQueue[Answer] = SimpleQueue()  # a worker may die before anyone listens
        self._files: list[str] = []
        self._reported = False

    def listen(self, on_answer: Callable[[Answer], None]) -> None:
        def read() -> None:
            while not isinstance(answer := self._answers.get(), Failed):
                on_answer(answer)
            on_answer(answer)

        threading.Thread(target=read, daemon=True).start()

    def tell(self, command: Command) -> None:
        if isinstance(command, Setup):
            route = command.route
            datasets = [each.dataset for each in command.profile.classes]
            self._files = [path for path in (command.profile.trace, route.ca_cert, *datasets) if path]
            hosts = (urlsplit(each.proxy or each.endpoint.url).hostname or "" for each in command.routes)
            if (host := next(filter(is_loopback, hosts), None)) and not self._node.here:
                self.hear(
                    Failed(f"{host} is that node itself. Give an address that every node reaches, or drop --ray.")
                )
                return
        self._send(messages.encode(command))

    def hear(self, answer: Answer) -> None:
        if isinstance(answer, Failed):
            message = f"on node {self._node.address}, {answer.message}"
            if any(path in answer.message for path in self._files):
                message += " Every node needs the file at that path."
            answer = Failed(message)
        elif isinstance(answer, Report) and not self._reported:
            self._reported = True
            if self.clock and self.clock.uncertainty_ns > _NOTABLE_UNCERTAINTY_NS:
                message = (
                    f"The clock of node {self._node.address} is known only to within "
                    f"{milliseconds(self.clock.uncertainty_ns / 1e6)}, so its requests may be shifted by that much "
                    "against the others. TTFT and gaps are timed on one clock, and are not affected."
                )
                answer.events.append(Notice(max(0, answer.watermark_us), "clock_offset", message))
        self._answers.put(answer)

    def clock_offset_ns(self) -> int:
        assert self.clock
        return self.clock.offset_ns

    def close(self) -> None:
        """The actors end together, with the relay."""


class RayCluster:
    """Starts joining at once. `workers` is None for one on each node."""

    def __init__(self, address: str, workers: int | None) -> None:
        _check_cluster(address)
        self._relay = PipedChild(
            "phasescope.client.pool.ray.relay",
            address,
            str(workers or 0),
            env=os.environ | _RAY_SETTINGS,
            start_new_session=True,  # Ctrl-C is this process's to handle
        )
        self._messages = map(decode_message, self._relay.frames)

    def workers(self) -> list[RayWorker]:
        """Waits until every actor runs."""
        first = next(self._messages, None)
        if isinstance(first, JoinFailed):
            raise EngineError(first.message)
        if not isinstance(first, Placed):
            raise EngineError(self._why_ray_quit())
        workers = [RayWorker(node, partial(self._send, number)) for number, node in enumerate(first.nodes)]
        self._relay.read_in_background(partial(self._read, workers))
        return workers

    def _why_ray_quit(self) -> str:
        """When Ray's core gives up, it leaves a native stack trace, which helps nobody."""
        _, errors = self._relay.wait()
        if "RAY_AUTH_TOKEN" in errors:
            return f"Ray quit because it cannot read its authentication token. {TOKEN_FIX}"
        python_errors = re.findall(r"^[\w.]+Error: .*", errors, re.MULTILINE)
        if python_errors:
            return f"Ray quit while joining the cluster ({plain(python_errors[-1])}). {JOIN_FIX}"
        return f"Ray quit while joining the cluster. {JOIN_FIX}"

    def _read(self, workers: list[RayWorker]) -> None:
        for message in self._messages:
            if isinstance(message, ClockMeasured):
                workers[message.worker].clock = message.clock
            elif isinstance(message, Relayed):
                workers[message.worker].hear(messages.decode_answer(message.frame))
        for worker in workers:
            worker.hear(Failed("the connection to the Ray cluster was lost"))

    def _send(self, worker: int, frame: bytes) -> None:
        self._relay.send(messages.encode(Relayed(worker, frame)))

    def close(self) -> None:
        self._relay.close()


def _check_cluster(address: str) -> None:
    parts = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\]):([0-9]{1,5})", address)
    if address != "auto" and not (parts and 0 < int(parts[2]) < 2**16):
        raise InputError(
            "--ray takes the HOST:PORT of a running cluster's head node, such as head:6379, or `auto` for the cluster "
            "that this machine is in. Ray Client (ray://) and dashboard addresses do not work."
        )
    if importlib.util.find_spec("ray") is None:
        raise InputError("--ray needs the ray extra. In your clone of phasescope, run: pip install '.[ray]'")
    if parts:  # Ray itself would retry for minutes
        try:
            socket.create_connection((parts[1].strip("[]"), int(parts[2])), _CONNECT_TIMEOUT_S).close()
        except (OSError, UnicodeError) as fault:
            raise EngineError(
                f"Cannot reach a Ray cluster at {address}: {getattr(fault, 'strerror', None) or fault}. "
                "Check the address, or start one there with `ray start --head`."
            ) from None
