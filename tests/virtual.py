"""Drives the scheduler from token counts alone, as fast as it can be computed."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from phasescope.events import ServerReading
from phasescope.prediction.virtual_run import reading_of
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler


@dataclass(slots=True)
class VirtualRun:
    requests: list[Request] = field(default_factory=list)  # in the order sent; the last may be unfinished
    readings: list[ServerReading] = field(default_factory=list)  # what /metrics would say, once a second


def drive(
    scheduler: Scheduler,
    arrivals: Iterable[Request],
    until_s: float,
    follow_up: Callable[[Request], Request | None] = lambda _: None,
) -> VirtualRun:
    """Sends each request at its `sent_s`. For a closed loop, `follow_up` makes the next request from a finished one.

    `arrivals` are in order of time, and each is taken when the one before it is sent.
    """
    run = VirtualRun()
    order = itertools.count()
    arrivals = iter(arrivals)
    arrival = next(arrivals, None)
    follow_ups: list[tuple[float, int, Request]] = []  # a heap
    reading_due_s = math.floor(scheduler.now_s) + 1
    queue_s = 0.0
    prefill_s = 0.0
    while True:
        outside_s = min(reading_due_s, arrival.sent_s if arrival else math.inf)
        if follow_ups:
            outside_s = min(outside_s, follow_ups[0][0])
        scheduler.coast(min(outside_s, until_s))
        now_s = min(scheduler.next_event_s, outside_s)
        if now_s > until_s:
            break
        for request in scheduler.advance(now_s):
            if request.finished:
                queued_s, computed_s, _ = request.server_times_s()
                queue_s += queued_s
                prefill_s += computed_s
                following = follow_up(request)
                if following:
                    heapq.heappush(follow_ups, (following.sent_s, next(order), following))
        while arrival and arrival.sent_s <= now_s:
            run.requests.append(arrival)
            scheduler.submit(arrival)
            arrival = next(arrivals, None)
        while follow_ups and follow_ups[0][0] <= now_s:
            run.requests.append(heapq.heappop(follow_ups)[2])
            scheduler.submit(run.requests[-1])
        if now_s == reading_due_s:
            workers = scheduler.workers if isinstance(scheduler, Fleet) else [scheduler]
            run.readings.append(reading_of(workers, round(scheduler.now_s * 1e6), queue_s, prefill_s))
            reading_due_s += 1
    scheduler.advance(until_s)
    scheduler.settle()
    return run


def closed_loop(
    scheduler: Scheduler,
    users: int,
    new_request: Callable[[float], Request],
    until_s: float,
    extra: Iterable[Request] = (),
) -> VirtualRun:
    """Users start over the first second and send again as each answer ends. The `extra` requests are sent once."""
    once = dict.fromkeys(extra)
    firsts = [new_request(scheduler.now_s + user / users) for user in range(users)]

    def follow_up(finished: Request) -> Request | None:
        if finished in once:
            return None
        return new_request(scheduler.now_s)

    return drive(scheduler, sorted([*firsts, *once], key=attrgetter("sent_s")), until_s, follow_up)
