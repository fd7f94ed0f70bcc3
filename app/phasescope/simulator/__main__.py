"""The simulator as a child process: it prints its URL, and serves until its standard input ends.

Its one argument is its settings and its step costs, as JSON.
"""

import asyncio
import sys

import msgspec

from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.scheduler import Scheduler
from phasescope.simulator.server import serving
from phasescope.steps.cost import StepCost


async def _serve_while_parent_lives(scheduler: Scheduler) -> None:
    async with serving(scheduler) as url:
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    asyncio.run(
        _serve_while_parent_lives(Scheduler(*msgspec.json.decode(sys.argv[1], type=tuple[SchedulerConfig, StepCost])))
    )
