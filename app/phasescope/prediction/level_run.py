"""Runs levels of load on the model.

Levels with a bound are run as `run` would run them: one after another, from an empty server. A level with none is run
in its steady state. Its load first goes on until the batch has filled and the users are out of step, and only the time
after that is counted. How long each part lasts follows from a rough estimate of one request's time.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from phasescope.errors import InputError
from phasescope.events import LevelBegan
from phasescope.pacing.drive import cool_down_s_of, cools_down_before, ramp_s_of, settling_s_of
from phasescope.pacing.pacer import Arrivals, random_arrivals
from phasescope.prediction.observed import Layout, Lengths, Load, MeasuredLevel
from phasescope.prediction.readout import Readout, lengths_of, readout_of
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.traffic import Demand, VirtualWorkload
from phasescope.prediction.virtual_run import VirtualRun
from phasescope.profile.model import Profile, RequestClass, Setting, Stage
from phasescope.workload.lengths import typical_turns

# Past these, a level would take minutes and gigabytes.
_MOST_REQUESTS = 60_000
_MOST_TOKENS = 20_000_000

_SAMPLED_PROMPTS = 128
_FEWEST_REQUESTS = 32
_LONGEST_BURST = 1500  # requests
_BUSIEST = 0.9  # an open loop's share of the server's time, for the estimate alone
_OVERLOAD_BACKLOG = 4  # times the planned requests. An overload needs no more to show itself.
# In requests' times.
_CLOSED_WARM_UP = 1.25
_OPEN_WARM_UP = 2.5
_LONGEST_COOL_DOWN = 2


class TooLarge(InputError):
    """A level has more requests or tokens than can be run."""


@dataclass(frozen=True)
class Effort:
    """How much of a steady level to count: it ends with the first of these."""

    requests: int
    tokens: int
    steps: int
    cools_down: bool = True


@dataclass(frozen=True)
class RequestTime:
    """A rough estimate, from the mean request."""

    alone_s: float  # on the idle server
    work_s: float  # what it adds to the time of all others in its batch
    largest_batch: float
    replicas: int
    pool_s: float  # what it takes of the time of the whole prefill pool, if there is one

    @staticmethod
    def of(deployment: Deployment, lengths: Lengths) -> "RequestTime":
        cost = deployment.cost
        config = deployment.config
        prefill_s = cost.prefill_s([(int(min(lengths.cached_tokens, lengths.prompt)), int(lengths.prompt))])
        gap_s = cost.decode_s(1, lengths.context)
        gaps = lengths.answer - 1
        held_tokens = lengths.context + (config.state_tokens or 0)
        room = min(config.batch_limit or math.inf, (config.cache_tokens or math.inf) / held_tokens)
        prompt_work_s = prefill_s - cost.weights_s
        pool = config.prefill_pool
        return RequestTime(
            alone_s=cost.front_end_s(lengths.prompt) + prefill_s + gaps * gap_s,
            work_s=prompt_work_s * (not pool) + gaps * (gap_s - cost.weights_s) + 1e-6,
            largest_batch=max(1, room),
            replicas=config.replicas or 1,
            pool_s=prompt_work_s / pool if pool else 0,
        )

    def with_in_flight(self, in_flight: float) -> float:
        """`in_flight` is of all replicas together."""
        on_each = max(1, in_flight / self.replicas)
        batch = min(on_each, self.largest_batch)
        return max((self.alone_s + (batch - 1) * self.work_s) * on_each / batch, in_flight * self.pool_s)

    def busy_share(self, rate: float) -> float:
        """Of the pool that is busier."""
        return rate * max(self.work_s / self.replicas, self.pool_s)


@dataclass(frozen=True)
class _Parts:
    """Of a level in its steady state."""

    ramp_s: float
    warm_up_s: float
    counted_s: float
    cool_down_s: float
    requests_s: float  # about how many are sent


class LevelRun:
    """One level with no bound, or any number with one. It can be run again on a slower or a faster server."""

    def __init__(self, deployment: Deployment, demand: Demand, stages: Sequence[Stage], effort: Effort) -> None:
        self._demand = demand
        self._stages = stages
        self._is_steady = is_steady(stages[0])
        self._may_evict = deployment.config.caches_prefixes and deployment.config.cache_tokens is not None
        for stage in stages:
            self.lengths = _sampled_lengths(deployment, demand, stage.setting)
            self.request_time = RequestTime.of(deployment, self.lengths)
            if stage.setting.speed:
                self._check_size(stage.setting, _trace_requests(demand, stage))
            else:
                self._parts = self._plan(stage.setting, effort)
                self._check_size(stage.setting, self._expected_requests(stage))

    def on(self, deployment: Deployment) -> VirtualRun:
        run = VirtualRun(deployment, self._demand)
        if self._is_steady:
            self._run_steadily(run, self._stages[0])
            return run
        profile = self._demand.profile
        holds = [(stage, False) for stage in self._stages]
        if profile.warmup_s:
            holds.insert(0, (Stage(self._stages[0].setting, profile.warmup_s), True))
        request_s = self.request_time.alone_s
        for (stage, warmup), following in zip_longest(holds, [each.setting for each, _ in holds[1:]]):
            if profile.plays_as_users(stage.setting) and not warmup:
                run.prime(Stage(stage.setting))
                settling = Stage(stage.setting, settling_s_of(profile, request_s))
                run.begin(settling, 0, warmup=True)
                run.run_for(settling.duration_s)
            cools_down = cools_down_before(stage, following)
            first_trip = len(run.trips)
            run.begin(stage, ramp_s_of(stage, profile, request_s), warmup=warmup, cools_down=cools_down)
            run.run_for(stage.duration_s)
            if cools_down:
                took_s = [trip.token_times_s[-1] - trip.due_s for trip in run.trips[first_trip:] if trip.finished]
                run.cool_down(stage, cool_down_s_of(stage, took_s))
            request_s = self.request_time.with_in_flight(stage.setting.concurrency or 1)
        return run

    def readouts_on(self, deployment: Deployment) -> list[Readout]:
        return self.readouts_of(self.on(deployment))

    def readouts_of(self, run: VirtualRun) -> list[Readout]:
        if self._is_steady:
            from_s = next(began.at_us / 1e6 for began in run.levels if began.merges)
            return [readout_of(run, from_s, from_s + self._parts.counted_s)]
        spans_s = pairwise([*(began.at_us / 1e6 for began in run.levels), run.now_s])
        spans = zip(run.levels, spans_s, strict=True)
        return [readout_of(run, *span_s) for began, span_s in spans if not (began.warmup or began.cool_down)]

    def _run_steadily(self, run: VirtualRun, stage: Stage) -> None:
        parts = self._parts
        if self._demand.profile.plays_as_users(stage.setting):
            run.prime(stage)
        run.begin(stage, parts.ramp_s, arrivals=self._even_arrivals(stage.setting.rate or 0))
        run.run_for(parts.warm_up_s)
        run.levels.append(LevelBegan(run.now_us, stage, merges=True))
        run.run_for(parts.counted_s)
        if parts.cool_down_s:
            run.cool_down(stage, parts.cool_down_s)

    def _even_arrivals(self, rate: float) -> Arrivals:
        """Stretched so that each part gets just its rate. Near saturation, a few percent of chance would change all."""
        profile = self._demand.profile
        parts = self._parts
        first = round(rate * parts.warm_up_s)
        last = max(first + 1, round(rate * (parts.warm_up_s + parts.counted_s)))
        marks = [0, first, last, last + 1 + round(rate * parts.cool_down_s)]
        arrivals = random_arrivals(profile.arrival, profile.burstiness, str(profile.seed or 0))
        drawn = np.fromiter((position for position, _ in arrivals), float, marks[-1] + 1)
        return ((position, None) for position in np.interp(drawn[:-1], drawn[marks], marks).tolist())

    def _plan(self, setting: Setting, effort: Effort) -> _Parts:
        time = self.request_time
        replicas = time.replicas
        lengths = self.lengths
        profile = self._demand.profile
        if setting.rate:
            rate = setting.rate
            busy = min(_BUSIEST, time.busy_share(rate))
            request_s = time.with_in_flight(min(replicas * time.largest_batch, rate * time.alone_s / (1 - busy)))
            warm_up_s = _OPEN_WARM_UP * request_s
        else:
            users = setting.concurrency or 1
            request_s = max(time.with_in_flight(users), time.alone_s + lengths.think_time_s)
            rate = users / request_s
            warm_up_s = _CLOSED_WARM_UP * request_s
            if profile.trace_user and self._may_evict:
                warm_up_s = max(warm_up_s, profile.trace_user.long_pause_s)
        batch = min(max(1, rate * (request_s - lengths.think_time_s) / replicas), time.largest_batch)
        requests = min(effort.requests, effort.tokens / lengths.answer, effort.steps * batch / lengths.answer)
        counted_s = max(max(_FEWEST_REQUESTS, requests) / rate, request_s * typical_turns(profile))
        longest = min(_LONGEST_COOL_DOWN, 1.1 * lengths.answers[-1] / lengths.answer)
        cool_down_s = effort.cools_down * request_s * longest
        if setting.rate and time.busy_share(rate) > 1:
            whole_s = warm_up_s + counted_s
            shortened = max(min(1, _OVERLOAD_BACKLOG * effort.requests / (rate * whole_s)), 2 * time.alone_s / whole_s)
            return _Parts(0, shortened * warm_up_s, shortened * counted_s, 0, rate)
        ramp_s = 0 if begins_in_a_wave(profile, setting, lengths) else request_s
        return _Parts(ramp_s, max(warm_up_s, profile.warmup_s), counted_s, cool_down_s, rate)

    def _expected_requests(self, stage: Stage) -> float:
        parts = self._parts
        if self._is_steady:
            return parts.requests_s * (parts.warm_up_s + parts.counted_s + parts.cool_down_s)
        counted = min(stage.requests or math.inf, parts.requests_s * (stage.duration_s or math.inf))
        return counted + parts.requests_s * self._demand.profile.warmup_s

    def _check_size(self, setting: Setting, requests: float) -> None:
        if requests > _MOST_REQUESTS or requests * self.lengths.answer > _MOST_TOKENS:
            raise TooLarge(
                f"Predicting {setting.label()} takes over the limit of {_MOST_REQUESTS:,} requests or "
                f"{_MOST_TOKENS:,} tokens. Predict a lower or shorter load, or give an SLO and --for to get the "
                "number of replicas."
            )


def is_steady(stage: Stage) -> bool:
    return not (stage.bounded or stage.setting.speed)


def begins_in_a_wave(profile: Profile, setting: Setting, lengths: Lengths) -> bool:
    return profile.ramp_s == 0 and not setting.open_loop and setting.load > 1 and lengths.keep_waves


def rerun(deployment: Deployment, level: MeasuredLevel, effort: Effort) -> MeasuredLevel:
    """A measured level, as the model would have measured it."""
    deployment = Deployment(deployment.cost, level.layout.put_in(deployment.config))
    demand, stage = as_measured(level, Profile())
    users = level.load.users and max(1, round(level.load.users * level.load_share))
    stage = replace(stage, setting=Setting(users, level.load.rate and level.load.rate * level.load_share))
    (readout,) = LevelRun(deployment, demand, [stage], effort).readouts_on(deployment)
    return replace(level_of(readout, level.load, deployment), load_share=level.load_share)


def level_of(readout: Readout, load: Load, deployment: Deployment) -> MeasuredLevel:
    layout = Layout.of(deployment.config)
    timings = readout.timings()
    timings = replace(timings, requests_s=timings.requests_s / layout.replicas)
    return MeasuredLevel(load, readout.lengths, timings, layout=layout)


def as_measured(level: MeasuredLevel, base: Profile) -> tuple[Demand, Stage]:
    """The level's load, with the lengths and the start that it really had."""
    load = level.load
    lengths = level.lengths
    kind = RequestClass(think_time_s=lengths.think_time_s)
    profile = replace(base, classes=(kind,), trace=None, trace_user=UNSET, ramp_s=None)
    profile = replace(profile, arrival=load.arrival, burstiness=load.burstiness)
    demand = Demand(profile, None, lengths.prompts, lengths.answers, lengths.cached_share)
    stage = Stage(Setting(load.users, load.rate))
    if level.opens_at_once and level.requests:
        return opened_at_once(demand, stage, level.requests)
    return demand, stage


def opened_at_once(demand: Demand, stage: Stage, requests: int) -> tuple[Demand, Stage]:
    """As other tools run a closed loop. More requests would take long, and change little."""
    requests = min(requests, max(_LONGEST_BURST, 2 * (stage.setting.concurrency or 1)))
    profile = replace(demand.profile, ramp_s=0, warmup_s=0)
    return dataclasses.replace(demand, profile=profile), Stage(stage.setting, requests=requests)


def load_of(setting: Setting, profile: Profile, readout: Readout) -> Load:
    """A trace counts as the rate that it came to."""
    rate = readout.timings().requests_s if setting.speed else setting.rate
    return Load(setting.concurrency, rate, profile.arrival, profile.burstiness)


def _sampled_lengths(deployment: Deployment, demand: Demand, setting: Setting) -> Lengths:
    prompts = VirtualWorkload(demand).sample(setting, _SAMPLED_PROMPTS)
    shared_tokens = sum(prompt.shared_tokens for prompt in prompts) / len(prompts)
    lengths = lengths_of(prompts, shared_tokens * (deployment.config.caches_prefixes))
    if demand.profile.trace_user:  # a sample would miss its rare long pauses
        return replace(lengths, think_time_s=demand.profile.trace_user.pause_s)
    return lengths


def _trace_requests(demand: Demand, stage: Stage) -> int:
    until_s = (stage.duration_s or math.inf) * stage.setting.load
    beyond = _MOST_REQUESTS + 1
    rows = islice(VirtualWorkload(demand).trace_rows(), min(stage.requests or beyond, beyond))
    return sum(row.at_s <= until_s for row in rows)
