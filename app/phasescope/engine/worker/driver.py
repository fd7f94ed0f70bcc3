"""Turns a setting into requests: users who send again when their answer ends, or arrivals on a schedule."""

from collections.abc import Callable

from msgspec.structs import replace

from phasescope.engine.http.client import Client
from phasescope.engine.http.exchange import Exchange
from phasescope.engine.http.loop import LoopClock
from phasescope.engine.pool.messages import Drive, Place, Reshare, Setup, UserHandedOver
from phasescope.engine.worker.closed_loop import ClosedLoop
from phasescope.engine.worker.open_loop import OpenLoop
from phasescope.engine.worker.outbox import Outbox
from phasescope.engine.worker.pacer import Arrivals, random_arrivals
from phasescope.engine.worker.sender import Sender
from phasescope.events import LONG_PROMPT_USER, NO_USER, Notice
from phasescope.profile.model import Setting
from phasescope.workload.sharing import own_numbers
from phasescope.workload.source import Workload
from phasescope.workload.trace import read_trace

_PAUSED = Drive(-1, 0, Setting(paused=True), 0, None, None)


class Driver:
    """Both loops get every setting, and the one that it is not meant for stands still."""

    def __init__(
        self,
        setup: Setup,
        client: Client,
        clock: LoopClock,
        outbox: Outbox,
        on_drained: Callable[[], None],
        hand_over: Callable[[UserHandedOver], None],
    ) -> None:
        self._clock = clock
        self._outbox = outbox
        self._on_drained = on_drained
        self._drive = _PAUSED
        profile = setup.profile
        workload = Workload(profile, setup.calibration, setup.nonce, setup.worker, setup.workers, self._notify)
        workload.skip_dataset_rows(setup.place.dataset_rows)
        self._workload = workload
        request_numbers = own_numbers(setup.worker, setup.workers)
        self._sender = Sender(client, clock, outbox, request_numbers, self._ended, self._notify)
        arrivals: Arrivals = random_arrivals(profile.arrival, profile.burstiness, profile.seed)
        if profile.trace:
            arrivals = ((row.at_s, row) for row in read_trace(profile, self._notify, workload.frame_tokens))
        self._closed = ClosedLoop(workload, self._sender, clock, _PAUSED, hand_over)
        self._open = OpenLoop(workload, self._sender, clock, setup, _PAUSED, arrivals, self._report_if_drained)

    @property
    def exhausted(self) -> bool:
        return self._open.exhausted

    @property
    def in_flight(self) -> int:
        return self._sender.in_flight

    @property
    def drained(self) -> int | None:
        """The serial of the drive, once all its requests have been sent and have ended."""
        loop = self._open if self._drive.setting.open_loop else self._closed
        if (loop.all_sent or self.exhausted) and not (self.in_flight or self.awaits_users):
            return self._drive.serial
        return None

    @property
    def next_due_us(self) -> int | None:
        return self._open.next_due_us

    @property
    def awaits_users(self) -> bool:
        return bool(self._closed.awaited)

    @property
    def place(self) -> Place:
        return replace(self._open.place, dataset_rows=self._workload.dataset_rows)

    def reshare(self, reshare: Reshare) -> None:
        drive = reshare.drive
        self._drive = drive
        self._workload.reshare_datasets(reshare.dataset_rows_from, drive.share, drive.shares)
        self._closed.reshare(drive)
        self._open.reshare(reshare)

    def take_over(self, handed: UserHandedOver) -> None:
        self._closed.take_over(handed)
        self._report_if_drained()

    def apply(self, drive: Drive) -> None:
        self._drive = drive
        setting = drive.setting
        self._sender.cap = None
        if setting.open_loop and setting.concurrency:
            self._sender.cap = max(1, len(range(drive.share, setting.concurrency, drive.shares)))
        self._sender.release()
        self._closed.apply(drive)
        self._open.apply(drive)

    def drop_long_prompt(self, input_tokens: int) -> None:
        self._sender.submit(LONG_PROMPT_USER, self._workload.long_prompt(input_tokens), self._clock.now_us())

    def stop(self, at_us: int) -> None:
        self._sender.cancel_all(at_us)
        self.apply(_PAUSED)

    def _notify(self, kind: str, message: str) -> None:
        self._outbox.events.append(Notice(max(self._clock.now_us(), self._outbox.earliest_us), kind, message))

    def _ended(self, user: int, exchange: Exchange) -> None:
        if user == NO_USER:
            self._open.ended(exchange)
        elif user != LONG_PROMPT_USER:
            self._closed.ended(user, exchange)
        self._report_if_drained()

    def _report_if_drained(self) -> None:
        if self.drained is not None:
            self._on_drained()
