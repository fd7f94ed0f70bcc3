"""What a fit takes from a measured fleet: its workers, its routing, and the replicas that stand for a healthy one."""

from collections.abc import Iterable, Sequence
from statistics import mean
from typing import NamedTuple

from msgspec.structs import replace

from phasescope.analysis.figures.summary import Fleet, Level, Replica
from phasescope.prediction.observed import Layout, MeasuredLevel, Observations
from phasescope.profile.model import Routing

_FEWEST_CHOICES = 12
# A rule holds if the router followed it this much of the way from chance to always. Requests that leave together may
# reach it in another order, and it counts a request as ended a moment before the client does.
_FOLLOWS = 0.6
_AS_BY_CHANCE = 0.25
_AS_GOOD = 0.1


class Routed(NamedTuple):
    """One request, as a pool's router saw it."""

    sent_us: int
    ended_us: int
    worker: str
    prefix: object  # equal for requests that share one; None if it shares none


def layout_of(fleet: Fleet, routing: Routing | None) -> Layout:
    """Of the workers that served a level."""
    serving = [replica for replica in fleet.replicas if replica.requests.sent or replica.in_flight]
    prefill_workers = sum(replica.role == "prefill" for replica in serving)
    return Layout(max(1, len(serving) - prefill_workers), prefill_workers, routing)


def odd_one(level: Level) -> Replica | None:
    fleet = level.fleet
    if fleet is None or fleet.problem not in ("slow_replica", "uneven_load"):
        return None
    return next((replica for replica in fleet.replicas if replica.name == fleet.outlier), None)


def with_fleet_told(observations: Observations) -> list[MeasuredLevel]:
    """Where a fleet's replicas could not be told apart at some level, they all shared its load."""
    layout = Layout.of(observations.config)
    levels = list(observations.levels)
    for index, level in enumerate(levels):
        if level.layout.workers == 1 and level.load_share == 1 and level.load.users != 1 and not level.shows_steps:
            timings = replace(level.timings, requests_s=level.timings.requests_s / layout.replicas)
            levels[index] = replace(level, layout=layout, timings=timings)
    return levels


def routing_of(requests: Iterable[Routed], from_us: int = 0) -> Routing | None:
    """The rule that best explains each choice, given those before it. None if neither a rule nor chance does.

    All requests that were in flight at `from_us` or later must be there.
    """
    ordered = sorted(requests, key=lambda request: request.sent_us)
    workers = {request.worker for request in ordered}
    if len(workers) < 2:
        return None
    last_turn: dict[str, int] = {}
    holders: dict[object, set[str]] = {}
    in_flight: list[Routed] = []
    # For each rule and each choice: whether it was followed, and how likely that was by chance.
    choices: dict[Routing, list[tuple[bool, float]]] = {"round_robin": [], "least_loaded": [], "cache_aware": []}
    for turn, request in enumerate(ordered):
        in_flight = [other for other in in_flight if other.ended_us > request.sent_us]
        loads = dict.fromkeys(workers, 0)
        for other in in_flight:
            loads[other.worker] += 1
        allowed: dict[Routing, set[str]] = {
            "cache_aware": holders.get(request.prefix, workers),
            "round_robin": _lowest({worker: last_turn.get(worker, -1) for worker in workers}),
            "least_loaded": _lowest(loads),
        }
        for rule, candidates in allowed.items():
            if candidates != workers and request.sent_us >= from_us:
                choices[rule].append((request.worker in candidates, len(candidates) / len(workers)))
        last_turn[request.worker] = turn
        in_flight.append(request)
        if request.prefix is not None:
            holders.setdefault(request.prefix, set()).add(request.worker)
    return _best_rule({rule: _agreement(each) for rule, each in choices.items() if len(each) >= _FEWEST_CHOICES})


def _lowest(amounts: dict[str, int]) -> set[str]:
    least = min(amounts.values())
    return {worker for worker, amount in amounts.items() if amount == least}


def _agreement(choices: Sequence[tuple[bool, float]]) -> float:
    """Cohen's kappa: 0 by chance, and 1 if the rule was always followed."""
    followed, by_chance = map(mean, zip(*choices, strict=True))
    return float((followed - by_chance) / (1 - by_chance))


def _best_rule(agreements: dict[Routing, float]) -> Routing | None:
    """A steady closed loop can follow several at once. The first is then taken, since it promises least."""
    if not agreements:
        return None
    best = max(agreements.values())
    if best >= _FOLLOWS:
        return next(rule for rule, agreement in agreements.items() if agreement >= best - _AS_GOOD)
    return "random" if best < _AS_BY_CHANCE else None
