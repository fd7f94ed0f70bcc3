"""Runs against a simulated fleet in virtual time, as the events that a client would have recorded."""

import itertools
import random
from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch, Outputs
from phasescope.events import CANCELLED, NO_USER, OK, Due, Ended, Finished, LevelBegan, RunInfo, Sent, Served, Usage
from phasescope.profile.model import Profile, Setting, Slo, Stage, Target
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import DEFAULTS
from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.hardware import SERVED_COST
from phasescope.simulator.request import Request
from phasescope.steps.idle import idle_timings
from tests.scripted_runs import folded
from tests.virtual import drive


@dataclass(eq=False)
class Turn(Request):
    user: int = NO_USER
    conversation: int = 0
    turn: int = 1
    shared_tokens: int = 0


def fleet_of(replicas, seed=0, **config):
    return Fleet(replace(DEFAULTS, replicas=replicas, **config), SERVED_COST, seed)


def routed(fleet, choose):
    """`choose` gives the index of each request's worker, from its time."""
    fleet._decode_router.choose = lambda _routing, _pool, _loads, request: choose(request.sent_s)
    return fleet


class FleetRun:
    """`deliver` turns a request's number and its tokens' times into those at which the client gets them."""

    def __init__(
        self, fleet, users=None, rate=None, seconds=20, prompts=(100, 600), answers=(20, 60), turns=1, seed=0, slo=None
    ):
        rng = random.Random(seed)
        conversations = itertools.count()

        def opening(at_s, user):
            number, prompt = next(conversations), rng.randint(*prompts)
            keys = prefix_keys(number, prompt) if turns > 1 else ()
            return Turn(at_s, prompt, rng.randint(*answers), keys, user=user, conversation=number)

        def follow_up(done):
            at_s, prompt = fleet.now_s + 0.001, done.tokens + 30
            if done.turn == turns:
                return None if rate else opening(at_s, done.user)
            more = {"user": done.user, "conversation": done.conversation, "shared_tokens": done.tokens}
            keys = prefix_keys(done.conversation, prompt)
            return Turn(at_s, prompt, rng.randint(*answers), keys, turn=done.turn + 1, **more)

        if rate:
            times_s = itertools.accumulate(rng.expovariate(rate) for _ in itertools.count())
            arrivals = (opening(at_s, NO_USER) for at_s in times_s)
        else:
            arrivals = [opening(user / users, user) for user in range(users)]
        self.requests = drive(fleet, arrivals, seconds, follow_up).requests
        self.end_us = _us(seconds) + 1
        self.stage = Stage(Setting(users, rate), seconds)
        profile = Profile(target=Target("http://127.0.0.1:1", "m", "chat"), slo=slo or Slo())
        self.info = RunInfo(profile, idle=idle_timings(fleet.cost, fleet.config, 8000), config=SchedulerConfig())

    def batch(self, named=True, tells_cached=True, deliver=lambda _, times_s: times_s, more=()):
        events = [LevelBegan(0, self.stage), *more]
        outputs = []
        for number, each in enumerate(self.requests):
            sent_us = _us(each.sent_s)
            lengths = each.prompt_tokens, each.output_tokens
            due = Due(sent_us, number, each.user, 0, *lengths, each.turn, each.shared_tokens)
            events += [replace(due, conversation=each.conversation), Sent(sent_us, number)]
            if named and each.replica:
                events.append(Served(sent_us, number, each.replica, prefill_replica=each.prefill_replica))
            times_us = [_us(at_s) for at_s in deliver(number, each.token_times_s)]
            outputs += [(number, at_us, 4, 0, 0, 0) for at_us in times_us if at_us < self.end_us]
            if each.finished and times_us[-1] < self.end_us:
                usage = Usage(*lengths, each.cached_tokens if tells_cached else None)
                events.append(Ended(times_us[-1], number, OK, usage=usage))
            else:
                events.append(Ended(self.end_us, number, CANCELLED))
        events.append(Finished(self.end_us))
        return Batch(self.end_us, events, Outputs.of_rows(outputs)).split(self.end_us)[0]

    def summary(self, **how):
        return SnapshotBuilder(folded(self.info, [self.batch(**how)])).summary()

    def level(self, **how):
        return self.summary(**how).levels[0]


def _us(seconds):
    return round(seconds * 1e6)
