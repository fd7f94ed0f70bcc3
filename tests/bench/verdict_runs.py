"""Runs a set-up in virtual time, and gives what the engine would have seen beside what really happened."""

import asyncio
import itertools
import random
from bisect import bisect_right
from dataclasses import dataclass, field
from types import SimpleNamespace

from msgspec.structs import replace

from phasescope.batch import Batch, Outputs
from phasescope.client.http.single_request import TimedReply
from phasescope.events import CANCELLED, NO_USER, OK, Due, Ended, Finished, LevelBegan, Pulse, RunInfo, Sent, Usage
from phasescope.preflight.idle import time_idle
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.fleet import Fleet
from phasescope.workload.lengths import draw
from phasescope.workload.text import MIN_WORDS
from tests.bench.verdict_accounts import AuditedFleet, AuditedRequest
from tests.bench.verdict_setups import LONGEST_PROMPT
from tests.virtual import drive

TEMPLATE_TOKENS = 8
_REQUESTS_EACH = 7  # a run lasts about this many requests of each user
_SHORTEST_RUN_S = 8


def us(seconds):
    return round(seconds * 1e6)


class Freezes:
    """Random spans that take up a share of the time."""

    def __init__(self, rng, share, typical_s, until_s):
        self.spans, at_s = [], 0
        while share and at_s < until_s:
            start_s = at_s + typical_s * (1 / share - 1) * rng.uniform(0.3, 1.7)
            self.spans.append((start_s, at_s := start_s + typical_s * rng.uniform(0.5, 1.5)))
        self._starts_s = [start_s for start_s, _ in self.spans]
        self._lost_s = [0, *itertools.accumulate(end_s - start_s for start_s, end_s in self.spans)]
        self._own_starts_s = [start_s - lost_s for start_s, lost_s in zip(self._starts_s, self._lost_s, strict=False)]

    def around(self, at_s):
        """The span that holds this moment, or an empty one."""
        index = bisect_right(self._starts_s, at_s) - 1
        return self.spans[index] if index >= 0 and at_s < self.spans[index][1] else (at_s, at_s)

    def own_s(self, wall_s):
        """On a clock that stands still during each span."""
        return self.around(wall_s)[1] - self._lost_s[bisect_right(self._starts_s, wall_s)]

    def wall_s(self, own_s):
        return own_s + self._lost_s[bisect_right(self._own_starts_s, own_s)]


@dataclass(eq=False)
class Trip(AuditedRequest):
    """A request with its way to the client. Its own times are on the server's clock, and these on the wall's."""

    written_s: float = 0
    user: int = NO_USER
    class_index: int = 0
    arrivals_s: list = field(default_factory=list)
    hiccups_s: dict = field(default_factory=dict)  # by token


def _deliver(trip, setup, rng, pauses):
    """Through one stream's hiccups, a proxy's buffer and the network's jitter."""
    left_s, delay_s = [], 0
    for index, own_s in enumerate(trip.token_times_s):
        hiccup_s = 0
        if setup.hiccup_share and index and rng.random() < setup.hiccup_share:
            hiccup_s = trip.hiccups_s[index] = setup.fault_s * rng.uniform(0.5, 1.5)
        delay_s = hiccup_s if setup.hiccup_catches_up else delay_s + hiccup_s
        left_s.append(pauses.wall_s(own_s) + delay_s)
    arrived_s, size = 0, setup.buffered_events
    for start in range(0, len(left_s), size):
        held = left_s[start : start + size]
        if len(held) == size or trip.finished:
            arrived_s = max(arrived_s, held[-1] + rng.expovariate(1 / setup.jitter_s))
            trip.arrivals_s += [arrived_s] * len(held)


class IdleClient:
    """Stands in for the client for single requests, so that the real preflight times the idle server."""

    def __init__(self, setup, rng):
        self._setup, self._rng, self._now_s = setup, rng, 0
        self.clock = SimpleNamespace(now_us=lambda: us(self._now_s))
        self.route = SimpleNamespace(endpoint=SimpleNamespace(vendor=None))
        self.replicas = set()
        self._pauses = Freezes(rng, setup.paused_share, setup.fault_s, 60)

    def text(self, words):
        return " " * (max(words, MIN_WORDS) - 1)

    async def call(self, text, output_tokens):
        setup, sent_s, words = self._setup, self._now_s, len(text) + 1
        scheduler = Fleet(setup.switches, setup.hardware, self._rng.getrandbits(32))
        trip = Trip(self._pauses.own_s(sent_s), words + TEMPLATE_TOKENS, output_tokens)
        scheduler.advance(trip.sent_s)
        scheduler.submit(trip)
        scheduler.advance(trip.sent_s + 1000)
        _deliver(trip, setup, self._rng, self._pauses)
        self._now_s = max(sent_s, *trip.arrivals_s, 0)
        times_us = [us(at_s) for at_s in trip.arrivals_s]
        return TimedReply(words, None, us(sent_s), times_us, Usage(trip.prompt_tokens, output_tokens))

    async def timings(self, profile):
        first = await self.call(self.text(MIN_WORDS), 4)
        context_tokens = min(16_384, self._setup.switches.cache_tokens)
        return (await time_idle(self, profile, context_tokens, first, lambda _: None))[0]


class Run:
    def __init__(self, setup):
        self.setup, self._rng = setup, random.Random(f"run {setup.seed}")
        self.end_s = max(_SHORTEST_RUN_S, _REQUESTS_EACH * setup.request_s)
        self.pauses = Freezes(self._rng, setup.paused_share, setup.fault_s, 2 * self.end_s)
        late_s = 0.3 if setup.client_late_share > 0.1 else 0.03
        self.lateness = Freezes(self._rng, setup.client_late_share, late_s, self.end_s)
        self._rate = setup.open_load and setup.open_load * setup.users / setup.request_s
        scheduler = AuditedFleet(setup.switches, setup.hardware, setup.seed)
        driven = drive(scheduler, self._first_trips(), self.pauses.own_s(self.end_s), self._follow_up)
        self.trips = [trip for trip in driven.requests if trip.written_s < self.end_s]
        self._readings = driven.readings
        # Accounts are complete only once a step ends, so the prompts under way get to their first token.
        for trip in self.trips:
            if trip.admitted_s is None or trip.token_times_s:
                scheduler.cancel(trip)
        under_way = [trip for trip in self.trips if trip.admitted_s is not None and not trip.token_times_s]
        while not all(trip.token_times_s for trip in under_way):
            scheduler.advance(scheduler.next_event_s)
        for trip in self.trips:
            if not trip.arrivals_s:
                _deliver(trip, setup, self._rng, self.pauses)

    def _first_trips(self):
        if not self._rate:
            ramp_s = min(self.setup.request_s, self.end_s / 4)
            return [self._trip(ramp_s * user / self.setup.users, user) for user in range(self.setup.users)]
        times_s = itertools.accumulate((self._rng.expovariate(self._rate) for _ in itertools.count()), initial=0)
        return [self._trip(at_s, NO_USER) for at_s in itertools.takewhile(lambda at_s: at_s < self.end_s, times_s)]

    def _follow_up(self, done):
        _deliver(done, self.setup, self._rng, self.pauses)
        return None if self._rate else self._trip(done.arrivals_s[-1] + 0.0003, done.user)

    def _trip(self, due_s, user):
        rng, classes = self._rng, self.setup.classes
        (index,) = rng.choices(range(len(classes)), [kind.weight for kind in classes])
        kind, written_s = classes[index], self.lateness.around(due_s)[1]
        answer = draw(kind.output_tokens, rng)
        prompt = min(draw(kind.input_tokens, rng), LONGEST_PROMPT, self.setup.switches.cache_tokens - answer - 16)
        keys = prefix_keys(index, kind.prefix_tokens) if self.setup.prefix_cache else ()
        trip = Trip(self.pauses.own_s(written_s), prompt, answer, keys)
        trip.written_s, trip.user, trip.class_index = written_s, user, index
        return trip

    def info(self):
        setup = self.setup
        profile = Profile(target=Target("http://127.0.0.1:1", "simulated", "chat"), classes=setup.classes)
        idle = asyncio.run(IdleClient(setup, random.Random(f"idle {setup.seed}")).timings(profile))
        config = SchedulerConfig(batch_limit=setup.switches.batch_limit * setup.tells_slots or None)
        return RunInfo(profile, server="simulator", config=config, idle=idle)

    def batch(self):
        setup, end_us = self.setup, us(self.end_s)
        setting = Setting(rate=self._rate) if self._rate else Setting(setup.users)
        events, outputs = [LevelBegan(0, Stage(setting, self.end_s)), Finished(end_us), *self._pulses()], []
        for number, trip in enumerate(self.trips):
            sent_us, shared = us(trip.written_s), setup.classes[trip.class_index].prefix_tokens * (number > 0)
            lengths = trip.prompt_tokens, trip.output_tokens
            events += [Due(sent_us, number, trip.user, trip.class_index, *lengths, 1, shared), Sent(sent_us, number)]
            reads = [span for at_s in trip.arrivals_s if (span := self.lateness.around(at_s))[1] < self.end_s]
            outputs += [(number, us(read_s), 4, 0, us(read_s - blind_s), 0) for blind_s, read_s in reads]
            if len(reads) == trip.output_tokens:
                usage = Usage(*lengths, trip.cached_tokens if setup.tells_cached else None)
                events.append(Ended(us(reads[-1][1]), number, OK, usage=usage))
            else:
                events.append(Ended(end_us, number, CANCELLED))
        if setup.metrics:
            events += [replace(each, at_us=us(self.pauses.wall_s(each.at_us / 1e6))) for each in self._readings]
        return Batch(end_us, events, Outputs.of_rows(outputs)).split(end_us)[0]

    def _pulses(self):
        for second in range(1, int(self.end_s) + 1):
            lags_us = [us(end_s - start_s) for start_s, end_s in self.lateness.spans if second - 1 < end_s <= second]
            yield Pulse(us(second), 0, us(1), us(0.1), (200, *lags_us))
