"""Drives the load policy in virtual time, against the model's scheduler.

Time jumps from one thing that happens to the next, so an idle server costs nothing.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

from phasescope.errors import InputError
from phasescope.events import HUNG_UP, NO_USER, OK, LevelBegan, ServerReading
from phasescope.pacing.cap import Cap
from phasescope.pacing.drive import Drives, Reply, Send
from phasescope.pacing.memory import PromptMemory
from phasescope.pacing.pacer import Arrivals
from phasescope.pacing.policy import LoadPolicy
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.traffic import Demand, VirtualWorkload, answer_to
from phasescope.profile.model import Stage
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
        self.readings: list[ServerReading] = []  # of a single replica, once a second while it has requests
        self.idle: list[tuple[float, float]] = []  # from and to, with no request in flight
        self._workload = VirtualWorkload(demand)
        self._policy = LoadPolicy(demand.profile, self._workload, PromptMemory(ignore))
        self._drives = Drives()
        self._cap: Cap[Trip] = Cap()
        self._caches = deployment.config.caches_prefixes
        seed = demand.profile.seed or 0
        self._replicas = [
            Scheduler(deployment.config, deployment.cost, seed + index, every_token=False)
            for index in range(deployment.config.replicas or 1)
        ]
        self._next_s = [math.inf] * len(self._replicas)  # when each has something to do
        self._in_turn = itertools.cycle(range(len(self._replicas)))
        self._reading_s = 1 if len(self._replicas) == 1 else math.inf
        self._queue_s = 0.0
        self._prefill_s = 0.0

    @property
    def now_us(self) -> int:
        return round(self.now_s * 1e6)

    def begin(self, stage: Stage, ramp_s: float, *, warmup: bool = False, arrivals: Arrivals | None = None) -> None:
        drive = self._drives.begin(stage, self.now_us, ramp_s)
        self.levels.append(LevelBegan(self.now_us, stage, warmup))
        self._cap.apply(drive)
        self._policy.apply(drive, arrivals)

    def run_for(self, duration_s: float | None) -> None:
        """Or until all the level's requests have ended."""
        until_s = self.now_s + (duration_s or math.inf)
        while self._cap.running or self._cap.waiting or not self._policy.all_sent:
            self._start_requests()
            due_us = self._policy.next_due_us
            outside_s = min(until_s, math.inf if due_us is None else due_us / 1e6)
            if self._cap.running:
                self._run_replicas(min(outside_s, self._reading_s))
            elif outside_s > self.now_s:
                self.idle.append((self.now_s, outside_s))
                self.now_s = outside_s
            if self.now_s >= until_s:
                break
            self._take_reading()
            for send in self._policy.take_due(self.now_us):
                self._queue(send)
        for replica in self._replicas:
            replica.settle()

    def _run_replicas(self, outside_s: float) -> None:
        """To the next moment at which one of them has news, or else to `outside_s`."""
        index = min(range(len(self._next_s)), key=self._next_s.__getitem__)
        replica = self._replicas[index]
        self._next_s[index] = math.inf
        outside_s = min(outside_s, *self._next_s)
        replica.coast(outside_s)
        self.now_s = max(self.now_s, min(replica.next_event_s, outside_s))
        self._advance(index)

    def _advance(self, index: int) -> None:
        replica = self._replicas[index]
        for request in replica.advance(self.now_s):
            assert isinstance(request, Trip)
            if request.error:
                raise InputError(request.error)
            if request.finished:
                self._end(request)
        self._next_s[index] = replica.next_event_s

    def _queue(self, send: Send) -> None:
        prompt = send.prompt
        keys = self._workload.block_keys(prompt) if self._caches else ()
        answer_tokens = min(prompt.hang_up_after or prompt.output_tokens, prompt.output_tokens)
        self.trips.append(Trip(math.inf, prompt.input_tokens, answer_tokens, keys, send=send))
        self._cap.waiting.append(self.trips[-1])

    def _start_requests(self) -> None:
        while trip := self._cap.start():
            index = self._replica_for(trip.send)
            self._advance(index)
            trip.sent_s = self.now_s
            self._replicas[index].submit(trip)
            self._next_s[index] = self._replicas[index].next_event_s

    def _replica_for(self, send: Send) -> int:
        """They share the users or the arrivals evenly, and a conversation stays on one."""
        count = len(self._replicas)
        if send.user != NO_USER:
            return send.user % count
        if send.prompt.session is not None:
            return send.prompt.session % count
        return next(self._in_turn)

    def _end(self, trip: Trip) -> None:
        self._cap.finish()
        queue_s, prefill_s, _ = trip.server_times_s()
        self._queue_s += queue_s
        self._prefill_s += prefill_s
        prompt = trip.send.prompt
        self._policy.ended(trip.send.user, Reply(self.now_us, trip.outcome, answer_to(prompt)))
        trip.send = trip.send._replace(prompt=dataclasses.replace(prompt, messages=[]))

    def _take_reading(self) -> None:
        if self.now_s >= self._reading_s:
            self.readings.append(reading_of(self._replicas[0], self.now_us, self._queue_s, self._prefill_s))
            self._reading_s = math.floor(self.now_s) + 1


def reading_of(scheduler: Scheduler, at_us: int, queue_s: float, prefill_s: float) -> ServerReading:
    """What its metrics would say."""
    return ServerReading(
        at_us=at_us,
        running=scheduler.running,
        waiting=scheduler.waiting,
        kv_usage=scheduler.kv_usage,
        preemptions=scheduler.preemptions,
        cache_hits=scheduler.prefix_hits,
        cache_queries=scheduler.prefix_queries,
        queue_s=queue_s,
        prefill_s=prefill_s,
    )
