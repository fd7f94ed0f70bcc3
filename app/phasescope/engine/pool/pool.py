"""All workers under one dial: shares the load out, and gives back one stream of events."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from phasescope.batch import OUTPUT, Batch
from phasescope.engine.pool.local import Link
from phasescope.engine.pool.merger import Merger
from phasescope.engine.pool.messages import Answer, Drive, DropLongPrompt, Failed, Ready, Report, Setup, Start, Stop
from phasescope.errors import EngineError
from phasescope.events import CANCELLED, Due, Ended, Event, Finished

_READY_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 3
_SILENT_TIMEOUT_S = 20


class WorkerPool:
    """Lives on one event loop. `on_death` gets the worker, the cause, and the last moment that it vouched for."""

    def __init__(
        self, links: Sequence[Link], on_batch: Callable[[Batch], None], on_death: Callable[[int, str, int], None]
    ) -> None:
        self.requests_due = 0
        self._links = dict(enumerate(links))
        self._on_batch, self._on_death = on_batch, on_death
        self._merger = Merger(len(links))
        self._open: list[set[int]] = [set() for _ in links]  # each worker's requests, in case it dies
        self._latest: dict[int, Answer] = {}
        self._reports = [0] * len(links)
        self._changed = asyncio.Event()
        self._origin_ns: int | None = None
        self._last_us = 0  # of any event so far
        self._stopping = False

    @property
    def size(self) -> int:
        return len(self._links)

    @property
    def exhausted(self) -> bool:
        return all(isinstance(answer := self._latest[worker], Report) and answer.exhausted for worker in self._links)

    def now_us(self) -> int:
        assert self._origin_ns is not None
        return max((time.monotonic_ns() - self._origin_ns) // 1000, self._merger.released_us + 1)

    async def set_up(self, setup: Setup) -> bool:
        """Returns whether every worker has kernel stamps."""
        loop = asyncio.get_running_loop()
        for worker, link in self._links.items():
            link.listen(partial(_hand_over, loop, partial(self._heard, worker)))
            link.tell(replace(setup, worker=worker, workers=self.size))
        if not await self._until(lambda: len(self._latest) == self.size, _READY_TIMEOUT_S):
            raise EngineError(f"The engine did not start within {_READY_TIMEOUT_S} s. Try fewer --workers.")
        for answer in self._latest.values():
            if isinstance(answer, Failed):
                raise EngineError(f"The engine did not start: {answer.message}")
        return all(isinstance(answer, Ready) and answer.kernel_stamps for answer in self._latest.values())

    def start(self) -> None:
        offsets_ns = [link.clock_offset_ns() for link in self._links.values()]
        self._origin_ns = time.monotonic_ns()
        for link, offset_ns in zip(self._links.values(), offsets_ns, strict=True):
            link.tell(Start(self._origin_ns + offset_ns))
        self._check_for_silence(list(self._reports), 0)

    def drive(self, drive: Drive) -> None:
        for share, link in enumerate(self._links.values()):
            link.tell(replace(drive, share=share, shares=self.size))

    def drop_long_prompt(self, input_tokens: int) -> None:
        for link in list(self._links.values())[:1]:
            link.tell(DropLongPrompt(input_tokens))

    def insert(self, event: Event) -> None:
        self._last_us = max(self._last_us, event.at_us)
        self._merger.insert(event)

    async def drained(self, serial: int) -> None:
        def all_drained() -> bool:
            answers = (self._latest[worker] for worker in self._links)
            return all(isinstance(answer, Report) and answer.drained == serial for answer in answers)

        await self._until(all_drained, None)

    async def stop(self) -> None:
        """Cancels what is in flight, and lets out the last events and the Finished."""
        self._stopping = True
        for link in self._links.values():
            link.tell(Stop())
        await self._until(lambda: not self._links, _STOP_TIMEOUT_S)
        for worker in list(self._links):
            self._retire(worker)
        end_us = max(self._last_us, self._merger.released_us + 1)
        self.insert(Finished(end_us))
        self._release(end_us)

    async def _until(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        try:
            async with asyncio.timeout(timeout_s):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            return False
        return True

    def _heard(self, worker: int, answer: Answer) -> None:
        if worker not in self._links:
            return
        self._changed.set()
        if self._origin_ns is None:
            if not isinstance(self._latest.get(worker), Failed):  # the first cause is the real one
                self._latest[worker] = answer
        elif isinstance(answer, Report):
            self._take(worker, answer)
        elif isinstance(answer, Failed):
            self._lose(worker, answer.message)

    def _take(self, worker: int, report: Report) -> None:
        self._latest[worker] = report
        self._reports[worker] += 1
        outputs = np.frombuffer(report.outputs, OUTPUT)
        for event in report.events:
            if type(event) is Due:
                self._open[worker].add(event.request)
                self.requests_due += 1
            elif type(event) is Ended:
                self._open[worker].discard(event.request)
        latest_us = max([report.watermark_us, *(event.at_us for event in report.events)])
        self._last_us = max(self._last_us, latest_us, int(outputs["at_us"].max(initial=0)))
        self._merger.add(worker, Batch(report.watermark_us, report.events, outputs))
        if report.last:
            self._lose(worker, "it was told to stop")
        else:
            self._release()

    def _lose(self, worker: int, cause: str) -> None:
        vouched_us = self._retire(worker)
        if not self._stopping:
            self._on_death(worker, cause, vouched_us + 1)

    def _retire(self, worker: int) -> int:
        self._links.pop(worker).tell(Stop())
        vouched_us = self._merger.retire(worker)
        for request in sorted(self._open[worker]):
            self.insert(Ended(max(self._last_us, vouched_us + 1), request, CANCELLED))
        self._changed.set()
        return vouched_us

    def _check_for_silence(self, reports_before: list[int], rounds: int) -> None:
        """A worker that hangs would hold every other's events back for ever. Rounds are counted, not time, since
        this process may have been suspended along with it."""
        silent = [worker for worker in self._links if self._reports[worker] == reports_before[worker]]
        if silent and rounds >= _SILENT_TIMEOUT_S:
            for worker in silent:
                self._lose(worker, f"it was silent for {_SILENT_TIMEOUT_S} s")
        if not silent or rounds >= _SILENT_TIMEOUT_S:
            reports_before, rounds = list(self._reports), 0
        asyncio.get_running_loop().call_later(1, self._check_for_silence, reports_before, rounds + 1)

    def _release(self, up_to_us: int | None = None) -> None:
        if batch := self._merger.release(up_to_us):
            self._on_batch(batch)


def _hand_over(loop: asyncio.AbstractEventLoop, hear: Callable[[Answer], None], answer: Answer) -> None:
    with contextlib.suppress(RuntimeError):  # the run is over and its loop closed
        loop.call_soon_threadsafe(hear, answer)
