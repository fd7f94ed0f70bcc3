"""A worker: sends, stamps and parses, and nothing else. `python -m phasescope.engine.worker.main` is one on pipes."""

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

from phasescope.engine.http.client import Client
from phasescope.engine.http.loop import LoopClock, clocked_loop
from phasescope.engine.http.timestamps import has_kernel_timestamps
from phasescope.engine.pool import messages
from phasescope.engine.pool.messages import (
    Answer,
    Command,
    Drive,
    DropLongPrompt,
    Failed,
    Ready,
    Report,
    Setup,
    Start,
    Stop,
)
from phasescope.engine.worker.driver import Driver
from phasescope.engine.worker.host import ask_for_short_slices, raise_file_limit
from phasescope.engine.worker.outbox import COLUMNS, Outbox
from phasescope.errors import PhasescopeError
from phasescope.events import Pulse

_REPORT_EVERY_S = 0.1
_TERM_GRACE_S = 0.5  # a SIGTERM to the whole group is the main process's to handle, and it stops the workers itself
_NAP_ABOVE_OUTPUTS, _BUSY_OUTPUTS = 300, 2000  # in one report


class Worker:
    """`tell` is safe from any thread. `answer` is called on the loop and must not block."""

    def __init__(self, answer: Callable[[bytes], None]) -> None:
        self._answer = answer
        self._clock, self._outbox = LoopClock(), Outbox()
        self._loop = clocked_loop(self._clock)
        self._loop.set_exception_handler(self._fail)
        self._driver: Driver | None = None
        self._number = 0
        self._timer: asyncio.TimerHandle | None = None
        self._pulse_us = self._cpu_us = 0
        self._over = False

    def run(self) -> None:
        raise_file_limit()
        ask_for_short_slices()
        self._loop.run_forever()

    def tell(self, command: Command) -> None:
        self._loop.call_soon_threadsafe(self._obey, command)

    def _obey(self, command: Command) -> None:
        match command:
            case Setup():
                self._set_up(command)
            case Start():
                self._clock.restart(command.origin_ns)
                self._cpu_us = time.process_time_ns() // 1000
                self._report_in(_REPORT_EVERY_S)
            case Drive() if self._driver:
                self._driver.apply(command)
                self._report_in(0.01)  # so that the move soon shows
            case DropLongPrompt() if self._driver:
                self._driver.drop_long_prompt(command.input_tokens)
            case Stop():
                at_us = max(self._clock.now_us(), self._outbox.earliest_us)
                if self._driver:
                    self._driver.stop(at_us)
                self._say(self._collect(self._clock.now_us(), last=True))
                self._end()

    def _set_up(self, setup: Setup) -> None:
        client = Client(setup.route, self._clock, self._outbox, setup.profile.stall_timeout_s)
        client.model, client.dialect = setup.profile.target.model or "", setup.dialect
        self._driver = Driver(setup, client, self._clock, self._outbox, lambda: self._report_in(0))
        self._number = setup.worker
        gc.freeze()
        _collect_garbage_rarely(0)
        self._say(Ready(has_kernel_timestamps()))

    def _report_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._report)

    def _report(self) -> None:
        assert self._driver
        outbox, clock, due_us = self._outbox, self._clock, self._driver.next_due_us
        # Napping would merge the events of a server that sends faster than the naps are long.
        outputs = len(outbox.outputs) // COLUMNS
        clock.naps = has_kernel_timestamps() and outputs > _NAP_ABOVE_OUTPUTS and outbox.clumps < outputs / 100
        _collect_garbage_rarely(self._driver.in_flight)
        self._say(self._collect(clock.read_up_to_us if due_us is None else min(clock.read_up_to_us, due_us - 1)))
        # The fold's cost goes by streams and reports, so many streams are reported less often.
        self._report_in(_REPORT_EVERY_S * (2 if outputs > _BUSY_OUTPUTS else 1))

    def _collect(self, watermark_us: int, last: bool = False) -> Report:
        clock, driver = self._clock, self._driver
        watermark_us = max(watermark_us, self._outbox.earliest_us - 1)
        if clock.lags_us:
            now_us, cpu_us = watermark_us if last else clock.now_us(), time.process_time_ns() // 1000
            pulse = Pulse(now_us, self._number, now_us - self._pulse_us, cpu_us - self._cpu_us, tuple(clock.lags_us))
            self._outbox.events.append(pulse)
            self._pulse_us, self._cpu_us, clock.lags_us = now_us, cpu_us, []
        drained, exhausted = (driver.drained, driver.exhausted) if driver else (None, False)
        return Report(watermark_us, *self._outbox.take(watermark_us), drained, exhausted, last)

    def _say(self, answer: Answer) -> None:
        if not self._over:
            self._answer(messages.encode(answer))

    def _fail(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A fault in the engine must end it: going on would measure a load that is not being sent."""
        fault = context.get("exception")
        if fault is None or isinstance(fault, OSError):  # a socket's own fault also reaches its request
            return
        self._say(Failed(str(fault) if isinstance(fault, PhasescopeError) else f"{type(fault).__name__}: {fault}"))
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


if __name__ == "__main__":
    main()
