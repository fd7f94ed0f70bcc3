"""What a prediction adds for someone who sizes a deployment: the levels around the limit, replicas and costs."""

import math

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, Sizing, cost_per_million, sized
from phasescope.analysis.figures.summary import Summary
from phasescope.events import SearchResult
from phasescope.pacing.bracket import Bracket, By, setting_at
from phasescope.prediction.capacity import PART_WORKERS, LimitSearch
from phasescope.prediction.server_model import ServerModel
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Setting, Stage
from phasescope.servers.config import SchedulerConfig

_SHARES_OF_THE_LIMIT = (0.25, 0.5, 1)


def search_for(wanted: Setting | None, model: ServerModel, demand: Demand, by: By, base: Setting) -> LimitSearch:
    """A routing that was set for one replica is tried on about as many as the wanted load takes."""
    search = LimitSearch(model, demand, by, base)
    one_holds = search.limit.passing
    if not (wanted and one_holds and model.changes.routing and model.deployment.config.workers == 1):
        return search
    replicas = min(math.ceil(wanted.load / one_holds), PART_WORKERS)
    return LimitSearch(model.changed(SchedulerConfig(replicas=replicas)), demand, by, base, replicas * one_holds)


def stages_around(limit: Bracket, base: Setting, capacity: Capacity) -> list[Stage]:
    by: By = capacity.by
    loads = [share * limit.passing for share in _SHARES_OF_THE_LIMIT if limit.passing]
    loads += filter(None, [limit.failing])
    loads = [float(f"{load:.6g}") for load in loads]
    if by == "concurrency":
        loads = [max(1, round(load)) for load in loads]
    return [Stage(setting_at(base, by, load)) for load in sorted(set(loads))]


def with_sizing(summary: Summary, capacity: Capacity | None, sizing: Sizing) -> Summary:
    if sizing.price:
        price = sizing.price * summary.target.config.workers
        levels = [
            replace(level, cost_per_million_output_tokens=cost_per_million(price, level.throughput.output_tok_s))
            for level in summary.levels
        ]
        summary = replace(summary, levels=levels)
    if capacity is None:
        return summary
    heaviest = summary.levels[-1].setting.load
    failing = heaviest if heaviest != capacity.best else None
    search = SearchResult(capacity.by, capacity.best, failing, done=True, message=capacity.message)
    return replace(summary, capacity=sized(capacity, sizing), search=search)
