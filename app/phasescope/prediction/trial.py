"""One level of load on the model, in virtual time.

The server starts empty, so the load first runs until the batch has filled and the users are out of step. Only the
time after that is counted. How long both parts last follows from a rough estimate of one request's time.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.events import NO_USER, ServerReading
from phasescope.load.pacer import random_arrivals
from phasescope.prediction.observed import Lengths, Load, strata_of
from phasescope.prediction.server_model import Engine
from phasescope.prediction.traffic import Traffic, Trip
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler
from phasescope.simulator.virtual import drive
from phasescope.workload.prompt import Prompt

# Past these, a level would take minutes and gigabytes.
MOST_REQUESTS = 60_000
MOST_TOKENS = 20_000_000

_SAMPLED_PROMPTS = 128
_FEWEST_REQUESTS = 32
_BUSIEST = 0.9  # an open loop's share of the server's time, for the estimate alone
_OVERLOAD_BACKLOG = 4  # times the planned requests. An overload needs no more to show itself.
# In requests' times.
_CLOSED_WARM_UP = 1.25
_OPEN_WARM_UP = 2.5
_SHORTEST_COUNT = 1
_LONGEST_COOL_DOWN = 2


class TooLarge(InputError):
    """A level has more requests or tokens than can be run."""


@dataclass(frozen=True)
class Effort:
    """How much of a level to count: it ends with the first of these."""

    requests: int
    tokens: int
    steps: int
    cools_down: bool = True


@dataclass(frozen=True)
class Schedule:
    ramp_s: float
    counted_from_s: float
    end_s: float
    requests_s: float  # about how many are sent
    cool_down_s: float = 0  # the load goes on, so that the counted requests finish under it


@dataclass(frozen=True)
class VirtualLevel:
    schedule: Schedule
    trips: list[Trip]  # the last may be unfinished
    readings: list[ServerReading]  # of a single replica


def lengths_of(prompts: list[Prompt], cached_tokens: float) -> Lengths:
    return Lengths(
        strata_of(np.array([prompt.input_tokens for prompt in prompts], float)),
        strata_of(np.array([prompt.hang_up_after or prompt.output_tokens for prompt in prompts], float)),
        cached_tokens,
        sum(prompt.think_time_s for prompt in prompts) / len(prompts),
    )


def sampled_lengths(traffic: Traffic, engine: Engine) -> Lengths:
    prompts = [traffic.prompt()]
    while len(prompts) < _SAMPLED_PROMPTS:
        prompts.append(traffic.prompt(prompts[-1]))
    shared_tokens = sum(prompt.shared_tokens for prompt in prompts) / len(prompts)
    return lengths_of(prompts, shared_tokens * (engine.limits.prefix_cache is not False))


@dataclass(frozen=True)
class Pace:
    """A rough estimate for one replica, from the mean request."""

    alone_s: float  # the request's time on the idle server
    work_s: float  # what it adds to the time of all others in its batch
    largest_batch: float

    @staticmethod
    def of(engine: Engine, lengths: Lengths) -> "Pace":
        hardware = engine.hardware
        limits = engine.limits
        prefill_s = hardware.prefill_s([(int(min(lengths.cached_tokens, lengths.prompt)), int(lengths.prompt))])
        gap_s = hardware.decode_s(1, lengths.context)
        gaps = lengths.answer - 1
        return Pace(
            alone_s=hardware.front_end_s(lengths.prompt) + prefill_s + gaps * gap_s,
            work_s=prefill_s - hardware.weights_s + gaps * (gap_s - hardware.weights_s) + 1e-6,
            largest_batch=max(
                1, min(limits.batch_limit or math.inf, (limits.cache_tokens or math.inf) / lengths.context)
            ),
        )

    def request_s(self, in_flight: float) -> float:
        batch = min(max(1, in_flight), self.largest_batch)
        return (self.alone_s + (batch - 1) * self.work_s) * max(1, in_flight) / batch


def schedule_for(engine: Engine, load: Load, lengths: Lengths, effort: Effort) -> Schedule:
    """Raises InputError for a load that is too large to run."""
    pace = Pace.of(engine, lengths)
    replicas = engine.limits.replicas or 1
    if load.rate:
        busy = min(_BUSIEST, load.rate / replicas * pace.work_s)
        request_s = pace.request_s(min(pace.largest_batch, load.rate / replicas * pace.alone_s / (1 - busy)))
        rate = load.rate
        warm_up_s = _OPEN_WARM_UP * request_s
    else:
        users = load.users or 1
        request_s = max(pace.request_s(users / replicas), pace.alone_s + lengths.think_time_s)
        rate = users / request_s
        warm_up_s = _CLOSED_WARM_UP * request_s
    batch = min(max(1, rate * (request_s - lengths.think_time_s) / replicas), pace.largest_batch)
    requests = min(effort.requests, effort.tokens / lengths.answer, effort.steps * batch / lengths.answer)
    end_s = warm_up_s + max(max(_FEWEST_REQUESTS, requests) / rate, _SHORTEST_COUNT * request_s)
    cool_down_s = effort.cools_down * request_s * min(_LONGEST_COOL_DOWN, 1.1 * lengths.answers[-1] / lengths.answer)
    if load.rate and load.rate / replicas * pace.work_s > 1:
        cool_down_s = 0
        shortened = min(1, _OVERLOAD_BACKLOG * effort.requests / (rate * end_s))
        shortened = max(shortened, 2 * pace.alone_s / end_s)
        warm_up_s *= shortened
        end_s *= shortened
    schedule = Schedule(min(request_s, warm_up_s), warm_up_s, end_s, rate, cool_down_s)
    check_size(load, rate * (end_s + cool_down_s), lengths)
    return schedule


def check_size(load: Load, requests: float, lengths: Lengths) -> None:
    if requests > MOST_REQUESTS or requests * lengths.answer > MOST_TOKENS:
        raise TooLarge(
            f"Predicting {load.label} takes over the limit of {MOST_REQUESTS:,} requests or {MOST_TOKENS:,} tokens. "
            "Predict a lower or shorter load, or give an SLO and --for to get the number of replicas."
        )


def run_level(engine: Engine, load: Load, traffic: Traffic, schedule: Schedule, seed: int = 0) -> VirtualLevel:
    """Replicas share the users, or the arrivals, evenly."""
    replicas = engine.limits.replicas or 1
    trips: list[Trip] = []
    readings: list[ServerReading] = []
    times_s = _arrival_times_s(load, schedule, seed) if load.rate else []
    for index in range(replicas):
        replica = Replica(engine, load, traffic, seed + index)
        if load.rate:
            arrivals = replica.arrivals(times_s[index::replicas])
        else:
            users = load.users or 1
            starts = ((schedule.ramp_s * user / users, user) for user in range(index, users, replicas))
            arrivals = (replica.trip(at_s, traffic.prompt(), user) for at_s, user in starts)
        trips += replica.run(arrivals, schedule.end_s + schedule.cool_down_s)
        readings = replica.readings if replicas == 1 else []
    return VirtualLevel(schedule, trips, readings)


class Replica:
    def __init__(self, engine: Engine, load: Load, traffic: Traffic, seed: int) -> None:
        switches = engine.switches()
        if load.rate and load.users:  # the client's cap holds requests back just as a batch limit does
            cap = math.ceil(load.users / (engine.limits.replicas or 1))
            switches = replace(switches, batch_limit=min(switches.batch_limit, cap))
        self.readings: list[ServerReading] = []
        self._scheduler = Scheduler(switches, engine.scheduler_hardware(), seed, every_token=False)
        self._caches = engine.limits.prefix_cache is not False
        self._traffic = traffic
        self._thinking: list[tuple[float, int, Prompt]] = []  # an open loop's conversations, by when each is ready
        self._order = itertools.count()

    def trip(self, at_s: float, prompt: Prompt, user: int = NO_USER) -> Trip:
        keys = self._traffic.block_keys(prompt) if self._caches else ()
        answer_tokens = min(prompt.hang_up_after or prompt.output_tokens, prompt.output_tokens)
        return Trip(at_s, prompt.input_tokens, answer_tokens, keys, prompt=prompt, user=user)

    def arrivals(self, times_s: list[float]) -> Iterator[Trip]:
        for at_s in times_s:
            earlier = None
            if self._thinking and self._thinking[0][0] <= at_s:
                earlier = heapq.heappop(self._thinking)[2]
            yield self.trip(at_s, self._traffic.prompt(earlier))

    def run(self, arrivals: Iterator[Trip], until_s: float) -> list[Trip]:
        run = drive(self._scheduler, arrivals, until_s, self._follow_up)
        self.readings = run.readings
        for request in run.requests:
            if request.error:
                raise InputError(request.error)
        return [request for request in run.requests if isinstance(request, Trip)]

    def _follow_up(self, done: Request) -> Trip | None:
        assert isinstance(done, Trip)
        ready_s = done.token_times_s[-1] + done.prompt.think_time_s
        if done.user != NO_USER:
            return self.trip(ready_s, self._traffic.prompt(done.prompt), done.user)
        if done.prompt.continues and done.prompt.trace_row is None:
            heapq.heappush(self._thinking, (ready_s, next(self._order), done.prompt))
        return None


def _arrival_times_s(load: Load, schedule: Schedule, seed: int) -> list[float]:
    """Stretched so that each part gets just its rate. Near saturation, a few percent of chance would change all."""
    assert load.rate
    positions = (position for position, _ in random_arrivals(load.arrival, load.burstiness, str(seed)))
    first = round(load.rate * schedule.counted_from_s)
    last = max(first + 1, round(load.rate * schedule.end_s))
    marks = [0, first, last, last + 1 + round(load.rate * schedule.cool_down_s)]
    drawn = np.fromiter(positions, float, marks[-1] + 1)
    times_s: list[float] = (np.interp(drawn[:-1], drawn[marks], marks) / load.rate).tolist()
    return times_s
