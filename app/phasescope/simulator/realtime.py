"""Runs the fleet against the event loop's clock."""

import asyncio
import math
from collections.abc import Callable

from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.request import Request


class RealTime:
    """One timer serves all streams. Steps end at the model's own times, so a late timer delays no later step."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._loop = asyncio.get_running_loop()
        self._origin_s = self._loop.time()
        self._listeners: dict[Request, Callable[[], None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def submit(self, request: Request) -> None:
        self._catch_up()
        request.sent_s = self._fleet.now_s
        self._fleet.submit(request)
        self._set_timer()

    async def follow(self, request: Request, on_progress: Callable[[], None]) -> None:
        """Calls back from the timer, since waking a task for each token costs more, until the request ends."""
        ended = asyncio.Event()

        def listen() -> None:
            on_progress()
            if request.finished or request.error:
                del self._listeners[request]
                ended.set()

        self._listeners[request] = listen
        listen()
        await ended.wait()

    def forget(self, request: Request) -> None:
        """Cancels the request, unless it has ended."""
        self._listeners.pop(request, None)
        self._catch_up()
        self._fleet.cancel(request)
        self._set_timer()

    def configure(self, config: SchedulerConfig, slow_replica: int) -> None:
        self._catch_up()
        self._fleet.configure(config)
        self._fleet.slow_down(slow_replica)
        self._set_timer()

    def _catch_up(self) -> None:
        for request in self._fleet.advance(self._loop.time() - self._origin_s):
            listen = self._listeners.get(request)
            if listen:
                listen()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        due_s = self._fleet.next_event_s
        if due_s < math.inf:
            self._timer = self._loop.call_at(self._origin_s + due_s, self._on_timer)

    def _on_timer(self) -> None:
        self._catch_up()
        self._set_timer()
