"""A worker: sends, stamps and parses, and nothing else."""

import asyncio
import contextlib
import gc
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from phasescope.client.http.client import Client
from phasescope.client.http.loop import LONGEST_NAP_US, LoopClock, clocked_loop
from phasescope.client.http.timestamps import has_kernel_timestamps
from phasescope.client.pool import messages
from phasescope.client.pool.messages import (
    Answer,
    CancelRequests,
    Command,
    DropLongPrompt,
    Failed,
    GivePlaces,
    PlacesGiven,
    Ready,
    Report,
    Setup,
    Start,
    Stop,
)
from phasescope.client.worker.driver import Driver
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.errors import PhasescopeError
from phasescope.events import Pulse
from phasescope.host import ask_for_short_slices, raise_file_limit
from phasescope.pacing.drive import Drive, Reshare, UserHandedOver

_REPORT_EVERY_S = 0.1
_TERM_GRACE_S = 0.5  # a SIGTERM to the whole group is the main process's to handle, and it stops the workers itself
_REPORT_AFTER_CHANGE_S = 0.01  # so that a change of load soon shows
_NAP_ABOVE_OUTPUTS_S = 3000  # with fewer, waking for each packet costs little
_POLLS_A_GAP = 5  # with fewer, a stream's next token would often be there before the last was read
_POLL_EVERY_US = (1000, LONGEST_NAP_US)  # an answer's end is noticed up to this late, which holds its user up
_MAX_CLUMPED_SHARE = 0.01  # above it the server sends faster than a nap is long, and napping would merge its chunks
_BUSY_OUTPUTS_S = 10_000  # the fold's cost goes by streams and reports, so a busy worker reports less often
_BUSY_REPORT_EVERY_S = 0.25
_UNWATCHED_REPORT_EVERY_S = 0.5  # as often as the recording commits


class Worker:
    """`tell` is safe from any thread. `answer` is called on the loop and must not block."""

    def __init__(self, answer: Callable[[bytes], None]) -> None:
        self._answer = answer
        self._clock = LoopClock()
        self._outbox = Outbox()
        self._loop = clocked_loop(self._clock)
        self._loop.set_exception_handler(self._fail)
        self._driver: Driver | None = None
        self._number = 0
        self._timer: asyncio.TimerHandle | None = None
        self._pulse_us = 0  # when the last pulse was taken
        self._cpu_us = 0  # this process's CPU time by then
        self._reported_us = 0
        self._busy_report_every_s = _BUSY_REPORT_EVERY_S
        self._reshares = 0
        self._over = False

    def run(self) -> None:
        raise_file_limit()
        ask_for_short_slices()
        self._loop.run_forever()

    def tell(self, command: Command) -> None:
        self._loop.call_soon_threadsafe(self._obey, command)

    def _obey(self, command: Command) -> None:
        self._clock.backlog.parse_all()  # an answer that has come is not to be cancelled
        match command:
            case Setup():
                self._set_up(command)
            case Start():
                self._clock.restart(command.origin_ns)
                self._outbox.earliest_us = command.joined_us
                self._pulse_us = command.joined_us
                self._cpu_us = time.process_time_ns() // 1000
                self._report_in(_REPORT_EVERY_S)
            case Drive() if self._driver:
                self._driver.apply(command)
                self._report_in(_REPORT_AFTER_CHANGE_S)
            case Reshare() if self._driver:
                self._reshares = command.number
                self._driver.reshare(command)
            case UserHandedOver() if self._driver:
                self._driver.take_over(command)
            case GivePlaces() if self._driver:
                self._driver.give_places(command)
            case PlacesGiven() if self._driver:
                self._driver.receive_places(command)
            case DropLongPrompt() if self._driver:
                self._driver.drop_long_prompt(command.input_tokens)
            case CancelRequests() if self._driver:
                self._driver.stop(max(self._clock.now_us(), self._outbox.earliest_us))
            case Stop():
                at_us = max(self._clock.now_us(), self._outbox.earliest_us)
                if self._driver:
                    self._driver.stop(at_us)
                self._send(self._collect(self._clock.now_us(), last=True))
                self._end()

    def _set_up(self, setup: Setup) -> None:
        client = Client(setup.routes, setup.profile, setup.nonce, self._clock, self._outbox, setup.worker)
        client.dialect = setup.dialect
        self._driver = Driver(setup, client, self._clock, self._outbox, lambda: self._report_in(0), self._send)
        if not setup.is_watched:
            self._busy_report_every_s = _UNWATCHED_REPORT_EVERY_S
        self._number = setup.worker
        gc.freeze()
        _collect_garbage_rarely(0)
        self._send(Ready(has_kernel_timestamps()))

    def _report_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._report)

    def _report(self) -> None:
        assert self._driver
        outputs = len(self._outbox.outputs) // ROW.size
        now_us = self._clock.now_us()
        outputs_s = 1e6 * outputs / max(now_us - self._reported_us, _REPORT_AFTER_CHANGE_S * 1e6)
        self._reported_us = now_us
        self._clock.poll_every_us = self._poll_every_us(outputs, outputs_s)
        _collect_garbage_rarely(self._driver.sender.in_flight)

        watermark_us = self._clock.backlog.parsed_up_to_us
        due_us = self._driver.policy.open.next_due_us
        if due_us is not None:  # a request that is overdue will still be dated when it was due
            watermark_us = min(watermark_us, due_us - 1)
        self._send(self._collect(watermark_us))

        self._report_in(self._busy_report_every_s if outputs_s > _BUSY_OUTPUTS_S else _REPORT_EVERY_S)

    def _poll_every_us(self, outputs: int, outputs_s: float) -> int:
        assert self._driver
        rarely_clumped = self._outbox.clumps < outputs * _MAX_CLUMPED_SHARE
        if not (has_kernel_timestamps() and outputs_s > _NAP_ABOVE_OUTPUTS_S and rarely_clumped):
            return 0
        gap_us = 1e6 * self._driver.sender.cap.running / outputs_s
        shortest_us, longest_us = _POLL_EVERY_US
        return round(min(max(gap_us / _POLLS_A_GAP, shortest_us), longest_us))

    def _collect(self, watermark_us: int, last: bool = False) -> Report:
        watermark_us = max(watermark_us, self._outbox.earliest_us - 1)
        if self._clock.lags_us:
            self._add_pulse(watermark_us if last else self._clock.now_us())
        events, outputs = self._outbox.take(watermark_us)
        report = Report(watermark_us, events, outputs, last=last, reshares=self._reshares)
        if self._driver:
            report.drained = self._driver.drained
            policy = self._driver.policy
            report.exhausted = policy.open.exhausted
            report.place = policy.place
            report.awaits_users = bool(policy.closed.awaited)
            report.spare_places = self._driver.sender.cap.spare
        return report

    def _add_pulse(self, at_us: int) -> None:
        cpu_us = time.process_time_ns() // 1000
        lags_us = tuple(self._clock.lags_us)
        self._outbox.events.append(Pulse(at_us, self._number, at_us - self._pulse_us, cpu_us - self._cpu_us, lags_us))
        self._pulse_us = at_us
        self._cpu_us = cpu_us
        self._clock.lags_us = []

    def _send(self, answer: Answer) -> None:
        if not self._over:
            self._answer(messages.encode(answer))

    def _fail(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A fault in the engine must end it: going on would measure a load that is not being sent."""
        fault = context.get("exception")
        if fault is None or isinstance(fault, OSError):  # a socket's own fault also reaches its request
            return
        if isinstance(fault, PhasescopeError):
            self._send(Failed(str(fault)))
        else:
            self._send(Failed(f"{type(fault).__name__}: {fault}"))
        self._end()

    def _end(self) -> None:
        self._over = True
        self._loop.stop()


def _collect_garbage_rarely(in_flight: int) -> None:
    """A collection walks every stream's objects, for longer than a gap. So wait until there are far more objects
    than the streams account for, which takes real garbage."""
    gc.set_threshold(20_000 + 250 * in_flight, 2, 2)


def main() -> None:
    # Threads do the pipes, so that a main process that is slow to read never blocks the loop.
    answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    worker = Worker(answers.put)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # and so is a terminal that closes
    signal.signal(signal.SIGTERM, lambda *_: threading.Timer(_TERM_GRACE_S, worker.tell, [Stop()]).start())

    def listen() -> None:
        for frame in messages.read_frames(sys.stdin.buffer):
            worker.tell(messages.decode_command(frame))
        os._exit(0)  # the main process is gone, and no load may outlive it

    def speak() -> None:
        with contextlib.suppress(OSError):
            while frame := answers.get():
                messages.write_frame(sys.stdout.buffer, frame)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    threading.Thread(target=speak).start()
    try:
        worker.run()
    finally:
        answers.put(None)
