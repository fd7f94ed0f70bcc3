"""The workers of a run, from their start to their end, and their events as one stream in order of time.

The pool sets its workers up and waits until all are ready. The run's clock starts with the first `drive`, so no
report can come before the first level has begun. From then on each worker reports several times a second with a
watermark, a time up to which it has told everything. The merger releases events up to the lowest watermark. A worker
that dies or hangs is retired: its open requests are cancelled, and the merger stops waiting for it. Workers can also
join during the run, and then take their part of the load as it stands.

This process is the first limit to scale, since it counts every token. To go further, workers would have to count their
own tokens, send histograms, and each keep a part of the recording.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from phasescope.batch import Batch, Outputs
from phasescope.client.pool.local import WorkerHandle
from phasescope.client.pool.member import Member
from phasescope.client.pool.merger import Merger
from phasescope.client.pool.messages import (
    Answer,
    CancelRequests,
    DropLongPrompt,
    Failed,
    PlacesGiven,
    Ready,
    Report,
    Setup,
    Start,
    Stop,
)
from phasescope.client.pool.shares import Shares
from phasescope.errors import EngineError
from phasescope.events import CANCELLED, SUSPENDED_US, Due, Ended, Event, Finished, Pulse
from phasescope.pacing.drive import Drive, UserHandedOver

_READY_TIMEOUT_S = 60  # a worker reads the whole dataset or trace first
_STOP_TIMEOUT_S = 3  # cancelling thousands of streams takes under a second
_SILENT_TIMEOUT_S = 20  # long enough for a busy machine, and short enough to hold the others' events in memory


class WorkerPool:
    """Lives on one event loop. `on_death` gets the worker, the cause, and the first moment that it did not report.

    `on_suspension` gets that moment for a worker that did not run for a while, as after Ctrl-Z.
    """

    def __init__(
        self,
        workers: Sequence[WorkerHandle],
        on_batch: Callable[[Batch], None],
        on_death: Callable[[int, str, int], None],
        on_suspension: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.requests_due = 0
        self._members = {number: Member(handle) for number, handle in enumerate(workers)}
        self._on_batch = on_batch
        self._on_death = on_death
        self._on_suspension = on_suspension
        self._shares = Shares(self._members)
        self._merger = Merger(len(workers))
        self._changed = asyncio.Event()
        self._origin_ns: int | None = None
        self._last_us = 0  # of any event so far
        self._stopping = False
        self._setup: Setup | None = None
        self._numbers = itertools.count(len(workers))
        self._joining: dict[int, Member] = {}

    @property
    def size(self) -> int:
        return len(self._members)

    @property
    def exhausted(self) -> bool:
        """Whether every worker has reached the end of the trace."""
        return all(member.report and member.report.exhausted for member in self._members.values())

    def now_us(self) -> int:
        """The run's clock, which stands at 0 until the first `drive`."""
        elapsed_us = 0
        if self._origin_ns is not None:
            elapsed_us = (time.monotonic_ns() - self._origin_ns) // 1000
        return max(elapsed_us, self._merger.released_us + 1)

    async def set_up(self, setup: Setup) -> bool:
        """Returns whether every worker has kernel timestamps."""
        self._setup = replace(setup, workers=self.size)
        for number, member in self._members.items():
            self._set_up(number, member, self._setup)
        members = self._members.values()
        if not await self._until(lambda: all(each.ready or each.early_failure for each in members), _READY_TIMEOUT_S):
            raise EngineError(f"The workers did not start within {_READY_TIMEOUT_S} s. Try fewer --workers.")
        for member in members:
            if member.early_failure:
                raise EngineError(f"A worker did not start: {member.early_failure.message}")
        return all(member.ready and member.ready.kernel_stamps for member in members)

    def _set_up(self, number: int, member: Member, setup: Setup) -> None:
        member.handle.listen(partial(_hand_over, asyncio.get_running_loop(), partial(self._heard, number)))
        member.handle.tell(replace(setup, worker=number))

    @property
    def cpu_shares(self) -> list[float]:
        """Of a core, lately, for each worker."""
        return [member.cpu for member in self._members.values()]

    @property
    def can_reshare(self) -> bool:
        return not self._stopping and self._shares.can_reshare

    async def add(self, workers: Sequence[WorkerHandle]) -> bool:
        """Gives them their part of the load as it stands. False if they did not start, and the run goes on without."""
        first = next(iter(self._members.values())).report
        assert self._setup and first
        self._joining = {next(self._numbers): Member(handle) for handle in workers}
        joining = self._joining.values()
        for number, member in self._joining.items():
            self._set_up(number, member, replace(self._setup, place=first.place))
        await self._until(lambda: all(each.ready or each.early_failure for each in joining), _READY_TIMEOUT_S)
        await self._until(lambda: self.can_reshare, None)
        started = all(each.ready and not each.early_failure for each in joining)
        if started:
            self._admit_the_joining()
        self._joining = {}
        return started

    def _admit_the_joining(self) -> None:
        assert self._origin_ns
        now_us = self.now_us()
        for number, member in self._joining.items():
            member.handle.tell(Start(self._origin_ns + member.handle.clock_offset_ns(), now_us))
            self._merger.join(number)
        self._shares.admit(self._joining, now_us)

    def drive(self, drive: Drive) -> None:
        if self._origin_ns is None:
            self._start_clock()
        self._shares.drive(drive)

    def drop_long_prompt(self, input_tokens: int) -> None:
        first = next(iter(self._members.values()), None)
        if first:
            first.handle.tell(DropLongPrompt(input_tokens))

    def cancel_requests(self) -> None:
        for member in self._members.values():
            member.handle.tell(CancelRequests())

    def insert(self, event: Event) -> None:
        """Adds one of the main process's own events."""
        self._last_us = max(self._last_us, event.at_us)
        self._merger.insert(event)

    async def drained(self, serial: int) -> None:
        """Returns when all the requests of that `Drive` have been sent and have ended."""
        await self._until(lambda: self._shares.all_drained(serial), None)

    async def stop(self) -> None:
        """Cancels the requests in flight, and releases the last events and the `Finished`."""
        self._stopping = True
        if self._origin_ns is not None:
            for member in self._members.values():
                member.handle.tell(Stop())
            await self._until(lambda: not self._members, _STOP_TIMEOUT_S)
        for number in list(self._members):
            self._retire(number)
        end_us = max(self._last_us, self._merger.released_us + 1)
        self.insert(Finished(end_us))
        self._release(end_us)

    def _start_clock(self) -> None:
        self._origin_ns = time.monotonic_ns()
        loop = asyncio.get_running_loop()
        for number, member in self._members.items():
            member.handle.tell(Start(self._origin_ns + member.handle.clock_offset_ns()))
            if member.early_failure:
                loop.call_soon(self._heard, number, member.early_failure)
        loop.call_later(1, self._check_for_silence)

    async def _until(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        try:
            async with asyncio.timeout(timeout_s):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            return False
        return True

    def _heard(self, number: int, answer: Answer) -> None:
        member = self._members.get(number) or self._joining.get(number)
        if member is None:
            return
        self._changed.set()
        match answer:
            case Ready():
                member.ready = answer
            case UserHandedOver():
                list(self._members.values())[answer.user % self.size].handle.tell(answer)
            case PlacesGiven() if answer.to_worker in self._members:
                self._members[answer.to_worker].handle.tell(answer)
            case Failed() if self._origin_ns is None or number not in self._members:
                member.early_failure = member.early_failure or answer  # the first cause is the real one
            case Failed():
                self._lose(number, answer.message)
            case Report() if self._origin_ns is not None:
                self._take(number, answer)

    def _take(self, number: int, report: Report) -> None:
        member = self._members[number]
        reported_us = max(member.report.watermark_us if member.report else -1, self._merger.released_us)
        member.report = report
        member.silent_s = 0
        if report.spare_places < 0 and report.place.drive.share < report.place.drive.senders:
            self._shares.pass_places_to(number, -report.spare_places)
        due_before = self.requests_due
        for event in report.events:
            if type(event) is Pulse and event.span_us > 0:
                member.cpu = event.cpu_us / event.span_us
                member.requests_s = 1e6 * (self.requests_due - due_before) / event.span_us
                if max(event.lags_us, default=0) - event.cpu_us > SUSPENDED_US:
                    self._on_suspension(reported_us + 1)
            elif type(event) is Due:
                member.open_requests.add(event.request)
                self.requests_due += 1
            elif type(event) is Ended:
                member.open_requests.discard(event.request)
        outputs = Outputs.unpacked(report.outputs)
        last_event_us = max((event.at_us for event in report.events), default=0)
        last_output_us = int(outputs.at_us.max(initial=0))
        self._last_us = max(self._last_us, report.watermark_us, last_event_us, last_output_us)
        self._merger.add(number, Batch(report.watermark_us, report.events, outputs))
        if report.last:
            self._lose(number, "it was told to stop")
        else:
            self._release()

    def _lose(self, number: int, cause: str) -> None:
        reported_us = self._retire(number)
        if not self._stopping:
            self._on_death(number, cause, reported_us + 1)

    def _retire(self, number: int) -> int:
        """Returns the worker's last watermark."""
        member = self._members.pop(number)
        member.handle.tell(Stop())
        reported_us = self._merger.retire(number)
        for request in sorted(member.open_requests):
            self.insert(Ended(max(self._last_us, reported_us + 1), request, CANCELLED))
        self._changed.set()
        return reported_us

    def _check_for_silence(self) -> None:
        """A worker that hangs would hold back the events of all the others for ever.

        Calls are counted instead of time, since this process may have been suspended along with the worker.
        """
        for number, member in list(self._members.items()):
            member.silent_s += 1
            if member.silent_s > _SILENT_TIMEOUT_S:
                self._lose(number, f"it was silent for {_SILENT_TIMEOUT_S} s")
        if self._members:
            asyncio.get_running_loop().call_later(1, self._check_for_silence)

    def _release(self, up_to_us: int | None = None) -> None:
        batch = self._merger.release(up_to_us)
        if batch:
            self._on_batch(batch)


def _hand_over(loop: asyncio.AbstractEventLoop, hear: Callable[[Answer], None], answer: Answer) -> None:
    with contextlib.suppress(RuntimeError):  # the run is over and its loop is closed
        loop.call_soon_threadsafe(hear, answer)
