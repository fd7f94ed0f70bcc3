"""The Ray driver: `python -m phasescope.client.pool.ray.relay ADDRESS WORKERS` places the actors and relays on pipes.

It is a process of its own because a driver takes over signals, writes to the terminal, exits when it loses the
cluster, and publishes its command line, which in the main process may hold a key.
"""

import os
import queue
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from phasescope.client.pool import messages
from phasescope.client.pool.messages import Failed
from phasescope.client.pool.ray.actor import WorkerActor
from phasescope.client.pool.ray.messages import (
    JOIN_FIX,
    TOKEN_FIX,
    ClockMeasured,
    JoinFailed,
    Node,
    Placed,
    Relayed,
    RelayMessage,
    decode_relayed,
    measure_offset,
)
from phasescope.display import counted, plain
from phasescope.version import __version__

_JOIN_TIMEOUT_S = 15
_START_TIMEOUT_S = 45
_RELEASE_WAIT_S = 3  # for the CPUs of a run that has just ended
_ACTOR_OPTIONS = {
    "num_cpus": 1,
    "max_concurrency": 2,  # one thread waits for answers while the other takes commands
    "enable_task_events": False,
    "runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}},  # at Ray's 15, any busy neighbour would make it late
}


class Relay:
    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "wb")
        self._writing = threading.Lock()
        os.dup2(2, 1)  # whatever Ray prints must stay out of the frames
        self._commands: defaultdict[int, queue.SimpleQueue[bytes]] = defaultdict(queue.SimpleQueue)

    def listen(self) -> NoReturn:
        for frame in messages.read_frames(sys.stdin.buffer):
            command = decode_relayed(frame)
            self._commands[command.worker].put(command.frame)
        os._exit(0)  # the main process is gone, and Ray ends a driver's actors with it

    def start(self, address: str, workers: int | None) -> None:
        with self._step(f"Cannot join the Ray cluster at {address}", _JOIN_TIMEOUT_S, JOIN_FIX):
            ray.init(address, log_to_driver=False)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the main process's to handle
        with self._step("Ray did not start the workers", _START_TIMEOUT_S, "See `ray status`, or try fewer --workers."):
            nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
            hosts = {place: node["NodeManagerAddress"] for place, node in nodes.items()}
            places = self._places(nodes, workers)
            self._check_versions({place: hosts[place] for place in places})
            remote = ray.remote(**_ACTOR_OPTIONS)(WorkerActor)
            actors = [remote.options(scheduling_strategy=_on(place)).remote() for place in places]
            ray.get([actor.clock_ns.remote() for actor in actors])
        for worker, actor in enumerate(actors):
            threading.Thread(target=_pass_commands, args=(self._commands[worker], actor), daemon=True).start()
        here = hosts[ray.get_runtime_context().get_node_id()]
        self._send(Placed([Node(hosts[place], hosts[place] == here) for place in places]))
        for worker, actor in enumerate(actors):
            threading.Thread(target=self._pass_answers, args=(worker, actor), daemon=True).start()

    @contextmanager
    def _step(self, failure: str, timeout_s: int, fix: str) -> Iterator[None]:
        """Ray retries for minutes, and some of its waits cannot be interrupted."""
        timer = threading.Timer(timeout_s, self._refuse, [f"{failure}: no answer within {timeout_s} s. {fix}"])
        timer.start()
        try:
            yield
        except AuthenticationError:
            self._refuse(f"{failure}: the authentication token is missing or is not the cluster's. {TOKEN_FIX}")
        except Exception as fault:
            cause = plain(str(fault), 300).rstrip(".") or type(fault).__name__
            self._refuse(f"{failure}: {cause}. {fix}")
        timer.cancel()

    def _places(self, nodes: Mapping[str, Any], workers: int | None) -> list[str]:
        """Each worker's node."""
        all_cpus = {place: int(node["Resources"].get("CPU", 0)) for place, node in nodes.items()}
        nodes_with_cpus = sum(cpus > 0 for cpus in all_cpus.values())
        workers = workers or nodes_with_cpus or 1
        best = _spread(all_cpus)[:workers]
        deadline_s = time.monotonic() + _RELEASE_WAIT_S
        while True:
            free = available_resources_per_node()
            free_cpus = {place: int(free.get(place, {}).get("CPU", 0)) for place in nodes}
            places = _spread(free_cpus)[:workers]
            if places == best or time.monotonic() > deadline_s:
                break
            time.sleep(0.1)
        if len(places) < workers:
            fix = f"Use --workers {len(places)}, or free" if places else "Free"
            self._refuse(
                f"The Ray cluster has {counted(len(places), 'free CPU')} for {counted(workers, 'worker')}, "
                f"and each needs one. {fix} some CPUs or add a node."
            )
        return places

    def _check_versions(self, addresses: Mapping[str, str]) -> None:
        def phasescope_version() -> str | None:  # Ray sends a nested function whole, so it runs without phasescope
            try:
                from phasescope.version import __version__ as installed
            except ImportError:
                return None
            return installed

        remote = ray.remote(num_cpus=0)(phasescope_version)
        asked = [remote.options(scheduling_strategy=_on(place)).remote() for place in addresses]
        for address, answer in zip(addresses.values(), asked, strict=True):
            try:
                version = ray.get(answer)
            except RayError as fault:
                self._refuse(
                    f"Ray node {address} cannot run a task ({type(fault).__name__}). "
                    "If it has just died, try again once `ray status` no longer lists it."
                )
            if version != __version__:
                found = f"phasescope {plain(version)}" if version else "no phasescope"
                self._refuse(
                    f"Ray node {address} has {found}. "
                    f"Install {__version__}, as on this machine, in the Python that runs Ray on every node."
                )

    def _pass_answers(self, worker: int, actor: Any) -> None:
        try:
            frames: list[bytes] = []
            while not frames:
                frames = ray.get(actor.answers.remote())
            # The worker is set up, so the run is about to begin and the clocks have no time to drift.
            offset = measure_offset(time.monotonic_ns, lambda: ray.get(actor.clock_ns.remote()))
            self._send(ClockMeasured(worker, offset))
            while True:
                for frame in frames:
                    self._send(Relayed(worker, frame))
                frames = ray.get(actor.answers.remote())
        except RayError:
            self._send(Relayed(worker, messages.encode(Failed("its Ray actor died or was cut off"))))
            ray.kill(actor)  # one that was only out of reach must not go on sending

    def _send(self, message: RelayMessage) -> None:
        with self._writing, suppress(OSError):
            messages.write_frame(self._pipe, messages.encode(message))

    def _refuse(self, message: str) -> NoReturn:
        self._send(JoinFailed(message))
        os._exit(1)


def _pass_commands(commands: queue.SimpleQueue[bytes], actor: Any) -> None:
    """One at a time, since an actor with threads keeps no order."""
    while True:
        try:
            ray.get(actor.tell.remote(commands.get()))
        except RayError:
            ray.kill(actor)  # having missed a command it would send the wrong load; its death is reported
            return


def _spread(cpus: Mapping[str, int]) -> list[str]:
    """A node's id for each of its CPUs, taking the nodes in turn."""
    places: list[str] = []
    for turn in range(max(cpus.values())):
        places += [place for place, count in cpus.items() if turn < count]
    return places


def _on(place: str) -> Any:
    return NodeAffinitySchedulingStrategy(place, soft=False)


def main() -> None:
    relay = Relay()
    listener = threading.Thread(target=relay.listen, daemon=True)
    listener.start()
    relay.start(sys.argv[1], int(sys.argv[2]) or None)
    listener.join()


if __name__ == "__main__":
    main()
