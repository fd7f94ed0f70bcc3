"""Workers behind a router, in virtual time. One server is a fleet of one. It is driven as a scheduler is.

Each worker is a scheduler with its own batch and KV cache. The first `replicas` of them stream the answers, and any
after those make the prefill pool. With such a pool, the router picks a worker of each kind as a request arrives. The
prefill worker computes the prompt as a request for one token, which nobody sees. The KV cache then crosses to the
decode worker, where the request waits for a place in the batch, and gets its first token from its first step there.

A worker that moves to the other pool, or leaves the fleet, still finishes what it was given.
"""

import dataclasses
import math

from phasescope.servers.config import USUAL_ROUTING, SchedulerConfig
from phasescope.simulator.request import Request
from phasescope.simulator.router import Router
from phasescope.simulator.scheduler import Scheduler
from phasescope.steps.cost import StepCost

SLOW_TIMES = 3


def worker_name(index: int) -> str:
    return f"worker-{index + 1}"


class Fleet:
    scheduler_type = Scheduler

    def __init__(self, config: SchedulerConfig, cost: StepCost, seed: int = 0, every_token: bool = True) -> None:
        self.cost = cost
        self.now_s = 0.0
        self.workers: list[Scheduler] = []
        self.slow_replica = 0
        self._seed = seed
        self._every_token = every_token
        self._decode_router = Router(f"decode {seed}")
        self._prefill_router = Router(f"prefill {seed}")
        self._loads: list[int] = []  # by worker, as is the next
        self._due_s: list[float] = []
        self._places: dict[Request, int] = {}  # the worker of each request, and of each prefill, until it ends
        self._awaiting: dict[Request, Request] = {}  # requests by their prefills
        self._changed: list[Request] = []
        self.configure(config)

    @property
    def next_event_s(self) -> float:
        return self.now_s if self._changed else min(self._due_s)

    def submit(self, request: Request) -> None:
        """Names its workers in the request, unless there is only one."""
        config = self.config
        decoders = range(config.replicas or 1)
        if not config.prefill_pool:
            self._start(request, self._route(request, self._decode_router, decoders))
            return
        index = self._route(request, self._decode_router, decoders, follows_prefixes=False)
        if self.workers[index].fail_if_too_large(request):
            self._run(index)
            return
        prefill = dataclasses.replace(request, output_tokens=1, token_times_s=[])
        self._awaiting[prefill] = request
        request.prefill = prefill
        self._start(prefill, self._route(prefill, self._prefill_router, range(len(decoders), config.workers)))

    def cancel(self, request: Request) -> None:
        if request.prefill and self._awaiting.pop(request.prefill, None):
            self.cancel(request.prefill)
        if request in self._places:
            index = self._places[request]
            self._run(index)
            self.workers[index].cancel(request)
            self._release(request)
            self._run(index)

    def configure(self, config: SchedulerConfig) -> None:
        self.config = config
        for index in range(len(self.workers), config.workers):
            self.workers.append(self.scheduler_type(config, self.cost, self._seed + index, self._every_token))
            self._loads.append(0)
            self._due_s.append(math.inf)
        for index, worker in enumerate(self.workers):
            self._run(index)
            worker.configure(config)
            self._run(index)

    def slow_down(self, number: int) -> None:
        """The worker of that number, from 1, becomes the one slow worker. With 0, none is."""
        self.slow_replica = number
        for each, worker in enumerate(self.workers, 1):
            worker.cost = self.cost.slowed(SLOW_TIMES) if each == number else self.cost

    def advance(self, to_s: float) -> list[Request]:
        while (due_s := min(self._due_s)) <= to_s:
            self.now_s = max(due_s, self.now_s)
            self._run(self._due_s.index(due_s))
        self.now_s = max(to_s, self.now_s)
        changed = self._changed
        self._changed = []
        return changed

    def coast(self, until_s: float) -> None:
        """Runs until there is news of a request, but not as far as `until_s`."""
        due = self._due_s
        while not self._changed and (due_s := min(due)) < until_s:
            index = due.index(due_s)
            worker = self.workers[index]
            due[index] = math.inf
            horizon_s = min(until_s, min(due))  # another worker's news may bring this one a request
            worker.coast(horizon_s)
            due[index] = worker.next_event_s
            if due[index] <= horizon_s and due[index] < until_s:
                self.now_s = max(due[index], self.now_s)
                self._run(index)

    def settle(self) -> None:
        for worker in self.workers:
            worker.settle()

    def _route(self, request: Request, router: Router, pool: range, follows_prefixes: bool = True) -> int:
        routing = self.config.routing or USUAL_ROUTING
        if routing == "cache_aware" and not (follows_prefixes and self.config.caches_prefixes):
            routing = "least_loaded"
        part = slice(pool.start, pool.stop)
        index = pool[router.choose(routing, self.workers[part], self._loads[part], request)]
        self._places[request] = index
        self._loads[index] += 1
        if self.config.workers > 1:
            request.replica = worker_name(index)
        return index

    def _start(self, request: Request, index: int) -> None:
        if self.workers[index].now_s < self.now_s:
            self._run(index)
        self.workers[index].submit(request)
        self._due_s[index] = self.workers[index].next_event_s

    def _run(self, index: int) -> None:
        """Brings a worker up to the present, and passes its news on."""
        worker = self.workers[index]
        news = worker.advance(self.now_s)
        self._due_s[index] = worker.next_event_s
        for request in news:
            if request.finished or request.error:
                self._release(request)
            if request in self._awaiting:
                self._hand_over(request)
            else:
                self._changed.append(request)

    def _hand_over(self, prefill: Request) -> None:
        """If the cache has become too small for the prompt, the decode worker fails the request."""
        request = self._awaiting.pop(prefill)
        request.cached_tokens = prefill.cached_tokens
        self._start(request, self._places[request])

    def _release(self, request: Request) -> None:
        if request in self._places:
            self._loads[self._places.pop(request)] -= 1
