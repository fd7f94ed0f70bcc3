"""The simulator as a child process: it prints its URL, and serves until its standard input ends.

Its one argument is its settings and its step costs, as JSON. The first line of its input is its owner's key.
"""

import asyncio
import sys

import msgspec

from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.server import serving
from phasescope.steps.cost import StepCost


async def _serve_while_parent_lives(fleet: Fleet) -> None:
    async with serving(fleet, owner_key=sys.stdin.buffer.readline().decode().strip()) as url:
        print(url, flush=True)
        await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    asyncio.run(
        _serve_while_parent_lives(Fleet(*msgspec.json.decode(sys.argv[1], type=tuple[SchedulerConfig, StepCost])))
    )
