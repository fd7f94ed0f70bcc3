"""How a measured fleet's router picks a worker, from where its latest requests went."""

import heapq
import math
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import NamedTuple

import numpy as np

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.request_log import LATEST_ENDED
from phasescope.events import Due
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
    ended_us: float
    worker: str
    prefixes: Sequence[object] = ()  # what it may share with other requests, the longest last


def routing_in(fold: Fold) -> Routing | None:
    """Of the workers that compute the prompts, or of the decode workers where only one does."""
    ended = fold.requests.latest_ended()
    requests = ended + fold.requests.unfinished()
    ended_us = np.where(requests.has_ended, requests.ended_us, math.inf)
    workers = requests.replica
    if len(set(requests.prefill_replica) - {""}) > 1:
        ended_us = np.where(requests.answered, requests.first_us, ended_us)
        workers = requests.prefill_replica
    routed = map(Routed, requests.written_us.tolist(), ended_us.tolist(), workers, map(_prefixes, requests.due))
    forgot_some = len(ended) == LATEST_ENDED
    routing = routing_of((each for each in routed if each.worker), int(ended.ended_us[0]) if forgot_some else 0)
    # Requests that timing could not place make any rule look like chance.
    return None if routing == "random" and fold.replicas.known_by == "timing" else routing


def _prefixes(due: Due) -> list[object]:
    prefixes: list[object] = [("opening", due.opening)] if due.opening else []
    if due.conversation is not None:
        prefixes.append(("conversation", due.conversation))
    return prefixes


def routing_of(requests: Iterable[Routed], from_us: int = 0) -> Routing | None:
    """The rule that best explains each choice, given those before it. None if neither a rule nor chance does.

    All requests that were in flight at `from_us` or later must be there.
    """
    ordered = sorted(requests, key=lambda request: request.sent_us)
    workers = {request.worker for request in ordered}
    last_turn = dict.fromkeys(workers, -1)
    loads = dict.fromkeys(workers, 0)
    holders: dict[object, set[str]] = {}
    in_flight: list[tuple[float, str]] = []  # a heap, by their ends
    # For each rule and each choice: whether it was followed, and how likely that was by chance.
    choices: dict[Routing, list[tuple[bool, float]]] = {"round_robin": [], "least_loaded": [], "cache_aware": []}
    for turn, request in enumerate(ordered):
        while in_flight and in_flight[0][0] <= request.sent_us:
            loads[heapq.heappop(in_flight)[1]] -= 1
        allowed: dict[Routing, set[str]] = {
            "round_robin": _lowest(last_turn),
            "least_loaded": _lowest(loads),
            "cache_aware": next((holders[each] for each in reversed(request.prefixes) if each in holders), workers),
        }
        for rule, candidates in allowed.items():
            if candidates != workers and request.sent_us >= from_us:
                choices[rule].append((request.worker in candidates, len(candidates) / len(workers)))
        last_turn[request.worker] = turn
        loads[request.worker] += 1
        heapq.heappush(in_flight, (request.ended_us, request.worker))
        for prefix in request.prefixes:
            holders.setdefault(prefix, set()).add(request.worker)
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
