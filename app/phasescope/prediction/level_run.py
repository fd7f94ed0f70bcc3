"""One setting of a workload, ready to run on the model, or on a slower or faster one."""

import dataclasses
from itertools import islice

from phasescope.prediction.observed import Load
from phasescope.prediction.server_model import Engine
from phasescope.prediction.traffic import Demand, ProfileTraffic, Trip
from phasescope.prediction.trial import (
    MOST_REQUESTS,
    Effort,
    Pace,
    Replica,
    Schedule,
    VirtualLevel,
    check_size,
    lengths_of,
    run_level,
    sampled_lengths,
    schedule_for,
)
from phasescope.profile.model import Stage

_LONGEST_RAMP_SHARE = 0.25  # of a timed level, as in a real run
_LONGEST_SETTLING_SHARE = 0.5


class LevelRun:
    """A stage with no bound is predicted in its steady state. One with a bound starts on an empty server."""

    def __init__(self, engine: Engine, demand: Demand, stage: Stage, effort: Effort) -> None:
        self._demand = demand
        self._setting = stage.setting
        self._seed = demand.profile.seed or 0
        self._trace_rows = 0
        if stage.setting.speed:
            self._plan_trace(engine, stage)
            return
        self.load = Load(
            stage.setting.concurrency, stage.setting.rate, demand.profile.arrival, demand.profile.burstiness
        )
        self.lengths = sampled_lengths(self._traffic(), engine)
        self.schedule = schedule_for(engine, self.load, self.lengths, effort)
        if stage.bounded:
            self.schedule = self._bounded(self.schedule, stage)

    def on(self, engine: Engine) -> VirtualLevel:
        if self._setting.speed:
            return self._play_trace(engine)
        return run_level(engine, self.load, self._traffic(), self.schedule, self._seed)

    def _traffic(self) -> ProfileTraffic:
        return ProfileTraffic(self._demand, self._setting)

    def _bounded(self, steady: Schedule, stage: Stage) -> Schedule:
        ends_s = [stage.duration_s, stage.requests and stage.requests / steady.requests_s]
        end_s = min(filter(None, ends_s))
        check_size(self.load, steady.requests_s * end_s, self.lengths)
        return Schedule(
            ramp_s=min(steady.ramp_s, _LONGEST_RAMP_SHARE * end_s),
            counted_from_s=min(steady.counted_from_s, _LONGEST_SETTLING_SHARE * end_s),
            end_s=end_s,
            requests_s=steady.requests_s,
        )

    def _plan_trace(self, engine: Engine, stage: Stage) -> None:
        """It is played whole, and for one more request's time."""
        rows = []
        last_s = 1.0
        for at_s, prompt in islice(
            self._traffic().trace(), min(stage.requests or MOST_REQUESTS + 1, MOST_REQUESTS + 1)
        ):
            if stage.duration_s and at_s > stage.duration_s:
                break
            rows.append(dataclasses.replace(prompt, messages=[]))
            last_s = max(last_s, at_s)
        self._trace_rows = len(rows)
        self.load = Load(stage.setting.concurrency, len(rows) / last_s)
        self.lengths = lengths_of(rows, 0)
        check_size(self.load, len(rows), self.lengths)
        end_s = stage.duration_s or last_s + Pace.of(engine, self.lengths).alone_s
        self.schedule = Schedule(0, 0, end_s, len(rows) / last_s)

    def _play_trace(self, engine: Engine) -> VirtualLevel:
        replicas = engine.limits.replicas or 1
        trips: list[Trip] = []
        for index in range(replicas):
            traffic = self._traffic()
            replica = Replica(engine, self.load, traffic, self._seed + index)
            rows = islice(traffic.trace(), index, self._trace_rows, replicas)
            trips += replica.run((replica.trip(at_s, prompt) for at_s, prompt in rows), self.schedule.end_s)
        return VirtualLevel(self.schedule, trips, replica.readings if replicas == 1 else [])
