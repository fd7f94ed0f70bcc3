"""Drives the load policy in virtual time, against the model's fleet.

Time jumps from one thing that happens to the next, so an idle server costs nothing.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.events import HUNG_UP, OK, LevelBegan, ServerReading
from phasescope.pacing.cap import Cap
from phasescope.pacing.drive import Drives, Reply, Send
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.pacer import Arrivals
from phasescope.pacing.policy import LoadPolicy
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.traffic import Demand, VirtualWorkload, answer_to
from phasescope.profile.model import Stage
from phasescope.simulator.fleet import Fleet, worker_name
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler
from phasescope.workload.files.skips import ignore


@dataclass(eq=False, slots=True, kw_only=True)
class Trip(Request):
    """A request, with what the client knows of it. Until it is sent, `sent_s` is infinite."""

    send: Send

    @property
    def due_s(self) -> float:
        return self.send.due_us / 1e6

    @property
    def outcome(self) -> str:
        return HUNG_UP if self.output_tokens < self.send.prompt.output_tokens else OK


class VirtualRun:
    def __init__(self, deployment: Deployment, demand: Demand) -> None:
        self.now_s = 0.0
        self.trips: list[Trip] = []  # the last may be unfinished
        self.levels: list[LevelBegan] = []
        self.readings: list[ServerReading] = []  # once a second while there are requests
        self.idle: list[tuple[float, float]] = []  # from and to, with no request in flight
        self._workload = VirtualWorkload(demand)
        self._policy = LoadPolicy(demand.profile, self._workload, PromptMemory(ignore))
        self._drives = Drives()
        self._cap: Cap[Trip] = Cap()
        self._caches = deployment.config.caches_prefixes
        self._fleet = Fleet(deployment.config, deployment.cost, demand.profile.seed or 0, every_token=False)
        self._reading_s = 1
        self._queue_s: defaultdict[str, float] = defaultdict(float)  # by worker, as is the next
        self._prefill_s: defaultdict[str, float] = defaultdict(float)

    @property
    def now_us(self) -> int:
        return round(self.now_s * 1e6)

    def begin(
        self,
        stage: Stage,
        ramp_s: float,
        *,
        warmup: bool = False,
        cools_down: bool = False,
        arrivals: Arrivals | None = None,
    ) -> None:
        drive = self._drives.begin(stage, self.now_us, ramp_s)
        if cools_down:
            drive = replace(drive, until_us=None)
        self.levels.append(LevelBegan(self.now_us, stage, warmup))
        self._cap.apply(drive)
        self._policy.apply(drive, arrivals)

    def cool_down(self, stage: Stage, duration_s: float) -> None:
        self.levels.append(LevelBegan(self.now_us, stage, cool_down=True))
        self.run_for(duration_s)

    def prime(self, stage: Stage) -> None:
        """Until each user of a trace has sent its history."""
        self.levels.append(LevelBegan(self.now_us, stage, warmup=True))
        drive = replace(self._drives.begin(stage, self.now_us), primes=True)
        self._cap.apply(drive)
        self._policy.apply(drive)
        self.run_for(None)

    def run_for(self, duration_s: float | None) -> None:
        """Or until all the level's requests have ended."""
        until_s = self.now_s + (duration_s or math.inf)
        while self._cap.running or self._cap.waiting or not self._policy.all_sent:
            self._start_requests()
            due_us = self._policy.next_due_us
            outside_s = min(until_s, math.inf if due_us is None else due_us / 1e6)
            if self._cap.running:
                self._run_fleet(min(outside_s, self._reading_s))
            elif outside_s > self.now_s:
                self.idle.append((self.now_s, outside_s))
                self.now_s = outside_s
            if self.now_s >= until_s:
                break
            self._take_reading()
            for send in self._policy.take_due(self.now_us):
                self._queue(send)
        self._fleet.settle()

    def _run_fleet(self, outside_s: float) -> None:
        """To the next moment at which it has news, or else to `outside_s`."""
        self._fleet.coast(outside_s)
        self.now_s = max(self.now_s, min(self._fleet.next_event_s, outside_s))
        self._advance()

    def _advance(self) -> None:
        for request in self._fleet.advance(self.now_s):
            assert isinstance(request, Trip)
            if request.error:
                raise InputError(request.error)
            if request.finished:
                self._end(request)

    def _queue(self, send: Send) -> None:
        prompt = send.prompt
        keys = self._workload.block_keys(prompt) if self._caches else ()
        answer_tokens = min(prompt.hang_up_after or prompt.output_tokens, prompt.output_tokens)
        self.trips.append(Trip(math.inf, prompt.input_tokens, answer_tokens, keys, send=send))
        self._cap.waiting.append(self.trips[-1])

    def _start_requests(self) -> None:
        while trip := self._cap.start():
            self._advance()
            trip.sent_s = self.now_s
            self._fleet.submit(trip)

    def _end(self, trip: Trip) -> None:
        self._cap.finish()
        for request in filter(None, (trip.prefill, trip)):
            queue_s, prefill_s, _ = request.server_times_s()
            self._queue_s[request.replica] += queue_s
            self._prefill_s[request.replica] += prefill_s
        trip.prefill = trip.prefill and Request(0, 0, 0, replica=trip.prefill_replica)  # the rest holds its text
        prompt = trip.send.prompt
        self._policy.ended(trip.send.user, Reply(self.now_us, trip.outcome, answer_to(prompt)))
        trip.send = trip.send._replace(prompt=dataclasses.replace(prompt, messages=[]))

    def _take_reading(self) -> None:
        if self.now_s >= self._reading_s:
            self.readings += readings_of(self._fleet, self.now_us, self._queue_s, self._prefill_s)
            self._reading_s = math.floor(self.now_s) + 1


def readings_of(
    fleet: Fleet, at_us: int, queue_s: Mapping[str, float], prefill_s: Mapping[str, float]
) -> Iterator[ServerReading]:
    """The sum, and in a fleet of several each worker's own. The times are by the worker's name."""
    config = fleet.config
    whole = reading_of(fleet.workers, at_us, sum(queue_s.values()), sum(prefill_s.values()))
    yield replace(whole, replicas=config.workers)
    if config.workers == 1:
        return
    roles = ["decode" if config.prefill_pool else ""] * (config.replicas or 1) + ["prefill"] * config.prefill_pool
    for index, role in enumerate(roles):
        name = worker_name(index)
        reading = reading_of([fleet.workers[index]], at_us, queue_s.get(name, 0), prefill_s.get(name, 0))
        yield replace(reading, replica=name, role=role)


def reading_of(workers: Sequence[Scheduler], at_us: int, queue_s: float, prefill_s: float) -> ServerReading:
    """What their metrics would say together."""
    return ServerReading(
        at_us=at_us,
        running=sum(worker.running for worker in workers),
        waiting=sum(worker.waiting for worker in workers),
        kv_usage=max(worker.kv_usage for worker in workers),
        preemptions=sum(worker.preemptions for worker in workers),
        cache_hits=sum(worker.prefix_hits for worker in workers),
        cache_queries=sum(worker.prefix_queries for worker in workers),
        queue_s=queue_s,
        prefill_s=prefill_s,
    )
