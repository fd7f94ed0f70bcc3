"""What a prediction adds for someone who sizes a deployment: the levels around the limit, replicas and costs."""

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, Sizing, cost_per_million, sized
from phasescope.analysis.figures.summary import Summary
from phasescope.events import SearchResult
from phasescope.pacing.bracket import Bracket, By, setting_at
from phasescope.profile.model import Setting, Stage

_SHARES_OF_THE_LIMIT = (0.25, 0.5, 1)


def stages_around(limit: Bracket, base: Setting, capacity: Capacity) -> list[Stage]:
    by: By = capacity.by
    loads = [share * limit.passing for share in _SHARES_OF_THE_LIMIT if limit.passing]
    loads += filter(None, [limit.failing])
    loads = [float(f"{load * capacity.replicas_tested:.6g}") for load in loads]
    if by == "concurrency":
        loads = [max(1, round(load)) for load in loads]
    return [Stage(setting_at(base, by, load)) for load in sorted(set(loads))]


def with_sizing(summary: Summary, capacity: Capacity | None, sizing: Sizing) -> Summary:
    if sizing.price:
        price = sizing.price * (summary.target.config.replicas or 1)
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
