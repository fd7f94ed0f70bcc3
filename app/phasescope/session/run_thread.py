"""The thread on which a live run or a capture is measured, so that the screen never holds it up.

That thread's event loop owns the fold and the recording. Other threads read the latest snapshot, which is replaced
whole, and hand everything else to the loop.
"""

import asyncio
import contextlib
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Self

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.errors import PhasescopeError
from phasescope.session.collector import Collector
from phasescope.session.control import Status

# The usual and the longest time between snapshots, and their share of a core. A snapshot judges every request in
# flight, so with thousands, fewer snapshots leave the core to the workers.
_SCREEN_SNAPSHOTS = (0.25, 1.5, 0.03)
_HEADLESS_SNAPSHOTS = (1, 5, 0.002)
_NICENESS = 8  # it leaves this process a seventh of a busy core, so that it still ends levels on time and answers keys


def snapshot_interval_s(took_s: float, for_screen: bool) -> float:
    """How long to wait after a snapshot that took that much CPU time."""
    usual_s, longest_s, cpu_share = _SCREEN_SNAPSHOTS if for_screen else _HEADLESS_SNAPSHOTS
    return min(max(usual_s, took_s / cpu_share), longest_s)


class RunThread(ABC):
    """Implements control.Viewer. Leaving the `with` block ends the run; `fold` is whole after that."""

    _collector: Collector

    def __init__(self, for_screen: bool) -> None:
        self.ended = threading.Event()
        self.failure: PhasescopeError | None = None
        self._for_screen = for_screen
        self._view_options = ViewOptions()
        self._next_snapshot_s = 0.0
        self._started: Future[None] = Future()
        self._thread = threading.Thread(target=self._run_thread, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._thread.join()

    @property
    def fold(self) -> Fold:
        return self._collector.fold

    def give_way_to_workers(self) -> None:
        """Lowers the calling thread's priority: it can catch up later, and whatever carries the traffic cannot.

        Linux keeps a priority for each thread, so processes that other threads start later do not inherit this one.
        """
        if sys.platform == "linux":
            os.nice(max(0, _NICENESS - os.nice(0)))

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def status(self) -> Status:
        over = self.ended.is_set()
        return Status(self._collector.recording, over=over, failure=str(self.failure) if self.failure else None)

    def look(self, view_options: ViewOptions) -> None:
        self._view_options = view_options
        if self.ended.is_set():
            self._publish()
        else:
            self._soon(self._publish)

    @abstractmethod
    async def _run(self) -> None:
        """Sets `_started` once it has a collector and a snapshot."""

    @abstractmethod
    def _stop(self) -> None:
        """From any thread."""

    @abstractmethod
    def _fail(self, fault: BaseException) -> None:
        """After the start, so what was measured is kept."""

    def _run_thread(self) -> None:
        try:
            with asyncio.Runner() as runner:
                self._loop = runner.get_loop()
                runner.run(self._run())
        except Exception as fault:
            if self._started.done():
                self._fail(fault)
            else:
                self._started.set_exception(fault)
        finally:
            self.ended.set()

    def _take_snapshot(self) -> Snapshot:
        return self._collector.snapshots.snapshot(self._view_options)

    def _publish(self) -> None:
        began_s = time.thread_time()
        self._snapshot = self._take_snapshot()
        took_s = time.thread_time() - began_s
        self._next_snapshot_s = time.monotonic() + snapshot_interval_s(took_s, self._for_screen)

    @property
    def _is_snapshot_due(self) -> bool:
        return time.monotonic() >= self._next_snapshot_s

    def _soon(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the run is over and its loop closed
            self._loop.call_soon_threadsafe(action)
