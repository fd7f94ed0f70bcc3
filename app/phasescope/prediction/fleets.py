"""What a fit takes from a measured fleet: its workers, and figures that a slow or overloaded one has no part in."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from phasescope.analysis.figures.summary import Figures, Level, Replica
from phasescope.analysis.fleet.whole_run import reported_config
from phasescope.analysis.live.snapshot import LevelView
from phasescope.prediction.observed import Layout, MeasuredLevel, Observations
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.sample import StepSample


class Healthy(NamedTuple):
    """A level as its healthy workers had it."""

    level: Level
    steps: StepSample | None
    layout: Layout
    replicas_counted: int = 1  # in the level's throughput
    load_share: float = 1


def outlier_of(level: Level) -> Replica | None:
    if level.fleet is None:
        return None
    return next((replica for replica in level.fleet.replicas if replica.name == level.fleet.outlier), None)


def healthy_part(level: Level, view: LevelView, think_time_s: float) -> Healthy:
    """Beside an outlier, the median worker of its pool stands for the others, since more may be odd."""
    if level.fleet is None:
        return Healthy(level, view.steps, Layout())
    serving = [replica for replica in level.fleet.replicas if replica.requests.sent]
    prefilling = [replica for replica in serving if replica.role == "prefill"]
    streaming = [replica for replica in serving if replica.role != "prefill"]
    layout = Layout(max(1, len(streaming)), len(prefilling))
    outlier = outlier_of(level)
    pool = prefilling if outlier and outlier.role == "prefill" else streaming
    others = [replica for replica in pool if replica is not outlier and replica.ttft_ms]
    if not (outlier and others):
        return Healthy(level, view.steps, layout, layout.replicas)
    typical = sorted(others, key=_slowness)[(len(others) - 1) // 2]
    if pool is prefilling:
        level = replace(level, ttft_ms=typical.ttft_ms, scheduled_ttft_ms=typical.scheduled_ttft_ms)
        return Healthy(level, view.steps, layout, layout.replicas)
    total_load = sum(_load_on(replica, level, think_time_s) for replica in streaming)
    load_share = min(1, len(others) * _load_on(typical, level, think_time_s) / total_load)
    own = {name: getattr(typical, name) for name in (*Figures.__struct_fields__, "steps", "diagnosis")}
    layout = replace(layout, replicas=len(others))
    return Healthy(replace(level, **own), view.replica_steps.get(typical.name), layout, 1, load_share)


def _slowness(replica: Replica) -> float:
    return replica.measured("tpot_ms.p50") or replica.measured("ttft_ms.p50") or 0


def _load_on(replica: Replica, level: Level, think_time_s: float) -> float:
    rate = (replica.requests.sent or 0) / (level.measured_s or 1)
    return rate if level.open_loop else replica.in_flight + rate * think_time_s


def with_workers(config: SchedulerConfig, levels: Sequence[Level]) -> SchedulerConfig:
    """The most that any level had. A router may have passed on one replica's settings as those of the whole."""
    layout = Layout.of(reported_config(SchedulerConfig(), levels))
    if layout.workers == 1:
        return config
    if config.workers < layout.workers and any(map(outlier_of, levels)):  # they may be the outlier's
        config = replace(config, batch_limit=None, chunk_tokens=None, cache_tokens=None)
    return layout.put_in(config)


def with_fleet_told(observations: Observations) -> list[MeasuredLevel]:
    """Where a fleet's replicas could not be told apart at some level, they all shared its load."""
    layout = Layout.of(observations.config)
    levels = list(observations.levels)
    for index, level in enumerate(levels):
        is_of_one = level.load_share < 1 or level.load.users == 1 or level.shows_steps
        if level.layout.workers == 1 and not is_of_one:
            timings = replace(level.timings, requests_s=level.timings.requests_s / layout.replicas)
            levels[index] = replace(level, layout=layout, timings=timings)
    return levels
