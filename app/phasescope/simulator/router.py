"""Which worker of a pool gets a request."""

import random
from collections.abc import Sequence

from phasescope.profile.model import Routing
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler

# Cache-aware routers follow a prefix only if it is a good part of the prompt, and its worker is not far busier.
_WORTH_FOLLOWING = 0.3
_BUSIER_TIMES = 1.5
_BUSIER_REQUESTS = 4


class Router:
    """For one pool. It knows each worker's load and cache exactly, where a real router estimates them."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._turn = -1

    def choose(self, routing: Routing, pool: Sequence[Scheduler], loads: Sequence[int], request: Request) -> int:
        """An index into the pool. `loads` are the requests that each worker has been given and not yet ended."""
        if routing == "random":
            return self._random.randrange(len(pool))
        first = (self._turn + 1) % len(pool)
        in_turn: list[int] = [*range(first, len(pool)), *range(first)]
        if routing != "round_robin":
            in_turn.sort(key=loads.__getitem__)
        if routing == "cache_aware" and request.block_keys:
            most_load = _BUSIER_TIMES * min(loads) + _BUSIER_REQUESTS
            in_turn = [index for index in in_turn if loads[index] <= most_load]
            in_turn.sort(key=lambda index: -_tokens_to_follow(pool[index], request))
        self._turn = in_turn[0]
        return self._turn


def _tokens_to_follow(worker: Scheduler, request: Request) -> int:
    tokens = worker.cache.hit_tokens(request.block_keys, request.prompt_tokens)
    return tokens if tokens >= _WORTH_FOLLOWING * request.prompt_tokens else 0
