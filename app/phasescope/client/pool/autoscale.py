"""--workers auto: adds workers while the load needs them and the machine has cores to spare."""

import asyncio
import math
from collections.abc import Callable, Sequence

from phasescope.client.pool.local import WorkerHandle
from phasescope.client.pool.pool import WorkerPool
from phasescope.host import IdleCores, usable_cores

_LOOK_EVERY_S = 0.5
# Gaps begin to blur at about three quarters of a core, and a new worker takes a second to start.
_BUSY_CPU = 0.5
_AIMED_CPU = 0.35
_FREE_ENOUGH = 0.5  # of a core, for one more worker
_BUSY_LOOKS = 2  # one may only have seen a burst of new connections


def workers_to_add(cpu_shares: Sequence[float], idle_cores: float, cores: int) -> int:
    """By the mean, since more workers do not help one that has a load which cannot move."""
    workers = len(cpu_shares)
    if sum(cpu_shares) <= _BUSY_CPU * workers:
        return 0
    wanted = math.ceil(sum(cpu_shares) / _AIMED_CPU) - workers
    free = idle_cores - sum(max(0, 1 - share) for share in cpu_shares)  # a worker's own core is not free
    return max(0, min(wanted, cores - workers, math.floor(free + 1 - _FREE_ENOUGH)))


async def grow_with_the_load(pool: WorkerPool, new_worker: Callable[[], WorkerHandle]) -> None:
    """Until it is cancelled, or a worker cannot be started."""
    idle = IdleCores()
    busy_looks = 0
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        count = workers_to_add(pool.cpu_shares, idle.since_last_asked(), usable_cores())
        busy_looks = busy_looks + 1 if count else 0
        if busy_looks < _BUSY_LOOKS or not pool.can_reshare:
            continue
        try:
            workers = [new_worker() for _ in range(count)]
        except OSError:
            return
        if not await pool.add(workers):
            return
        busy_looks = 0
        idle.since_last_asked()
