"""One request and its reply: stamps each output event, and ends with exactly one outcome."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence

from phasescope.engine.http.loop import LoopClock
from phasescope.engine.worker.outbox import Outbox
from phasescope.events import HUNG_UP, OK, Ended, Sent
from phasescope.wire.faults import Fault, refusal, retry_after_s
from phasescope.wire.reader import Output, Reader
from phasescope.workload.source import Prompt

# How late the worker may be before a time counts as doubtful. A kernel stamp is exact for the last
# packet of a read, so only the events that shared a read are in doubt. Without stamps, all are.
_DOUBT_STAMPED_US = 2500
_DOUBT_UNSTAMPED_US = 5000

_REFUSAL_BYTES = 64 * 1024
_REFUSAL_WAIT_S = 2
_BODY_END_WAIT_S = 0.05  # after the end marker, so that the connection can be used again


class Exchange:
    # Read for every token. A thousand streams' dictionaries do not stay in the processor's cache.
    __slots__ = ("__dict__", "_outbox", "_patience", "_streaming", "last_us", "reader", "request")

    def __init__(
        self, request: int, prompt: Prompt, reader: Reader, clock: LoopClock, outbox: Outbox, safe: Callable[[str], str]
    ) -> None:
        self.request, self.prompt, self.reader = request, prompt, reader
        self.ended: Ended | None = None
        self.headers: Mapping[str, str] = {}
        self.ready_us = clock.now_us()  # from when only this worker could delay it
        self.sent_us: int | None = None
        self.last_us = 0  # its latest event of any kind
        self.needs_new_connection = self.heard = self.reused_connection = False
        self.read_one_packet: Callable[[], bool] = lambda: False  # the connection's, once there is one
        self.on_end: Callable[[], object] | None = None
        self._clock, self._outbox, self._safe = clock, outbox, safe
        self._connect_us: int | None = None
        self._status = 0
        self._streaming = False
        self._refusal = bytearray()
        self._patience = prompt.hang_up_after or 2**29  # in output events; Python counts fastest below 2**30
        self._timer: asyncio.TimerHandle | None = None

    @property
    def retry_after_s(self) -> float | None:
        return retry_after_s(self.headers, time.time())

    def time_out_after(self, stall_s: float, suspended_before_us: int | None = None) -> None:
        """One timer that looks again when it fires, since resetting it for every token would cost too much.

        Time in which this process was suspended is not the server's silence, so it is waited for again.
        """
        now_us = self._clock.now_us()
        suspended_us = self._clock.suspended_us(now_us)
        left_s = stall_s - (now_us - max(self.last_us, self.ready_us)) / 1e6
        if suspended_before_us is not None and suspended_us > suspended_before_us:
            left_s = max(left_s, min(stall_s, (suspended_us - suspended_before_us) / 1e6))
        if left_s > 0:
            self._wait(left_s, lambda: self.time_out_after(stall_s, suspended_us))
        elif self.sent_us is None:
            self.fail(Fault("connect", f"no connection within {stall_s:g} s"))
        else:
            self.fail(Fault("timeout", f"no output for {stall_s:g} s"))

    def _wait(self, seconds: float, then: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, then)

    def connected(self, connect_us: int | None) -> None:
        self._connect_us, self.reused_connection = connect_us, connect_us is None

    def written(self, at_us: int) -> None:
        if not self.ended:
            self.sent_us = self.last_us = at_us = max(at_us, self.last_us, self._outbox.earliest_us)
            late_us = max(0, at_us - self.ready_us - (self._connect_us or 0))
            self._outbox.events.append(Sent(at_us, self.request, self._connect_us, late_us))

    def head(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self.headers = status, headers
        if self.ended:
            return
        self._streaming = status == 200
        if status != 200:
            self._wait(_REFUSAL_WAIT_S, self.body_ended)

    def body(self, data: bytes, arrived_us: int | None) -> None:
        if not self._streaming:
            self._refusal += data[: _REFUSAL_BYTES - len(self._refusal)]
            return
        reader = self.reader
        outputs = reader.feed(data)
        if len(outputs) == 1 and arrived_us is not None and not reader.trailed:  # nearly every read
            outbox = self._outbox
            if arrived_us > self.last_us:
                self.last_us = arrived_us
            if self.last_us < outbox.earliest_us:
                self.last_us = outbox.earliest_us
            chars, running, reasoning = outputs[0]
            outbox.outputs += (self.request, self.last_us, chars, running, 0, reasoning)
            self._patience -= 1
        elif outputs:
            self._stamp(outputs, arrived_us)
        if reader.fault:
            self.fail(reader.fault)
        elif reader.done:
            self._wait(_BODY_END_WAIT_S, self.body_ended)
            self._streaming = False
        elif self._patience <= 0:
            self.end(HUNG_UP)

    def _stamp(self, outputs: Sequence[Output], arrived_us: int | None) -> None:
        outbox, stamped = self._outbox, arrived_us is not None
        at_us = self._clock.now_us() if arrived_us is None else arrived_us
        late_us = at_us - max(self._clock.blind_from_us, self.last_us)
        doubt_us = late_us if late_us > (_DOUBT_STAMPED_US if stamped else _DOUBT_UNSTAMPED_US) else 0
        if stamped and self.read_one_packet():  # the server sent them together
            doubt_us = 0
        self.last_us = max(at_us, self.last_us, outbox.earliest_us)
        for chars, running, reasoning in outputs:
            outbox.outputs += (self.request, self.last_us, chars, running, doubt_us, reasoning)
        if stamped and not self.reader.trailed:
            outbox.outputs[-2] = 0
        outbox.clumps += len(outputs) > 1
        self._patience -= len(outputs)

    def body_ended(self) -> None:
        if self.ended:
            return
        if self._status != 200:
            self.fail(refusal(self._status, bytes(self._refusal), self.headers.get("Location")))
            return
        if outputs := self.reader.close():
            self._stamp(outputs, None)
        if self.reader.fault:
            self.fail(self.reader.fault)
        else:
            self.end(OK)

    def fail(self, fault: Fault) -> None:
        self.end(fault.kind, self._safe(fault.message))

    def end(self, outcome: str, message: str = "", at_us: int | None = None) -> None:
        if self.ended:
            return
        usage = self.reader.usage
        # Some servers call an answer complete although it ran into the cap.
        stopped = self.reader.stopped and not (usage and usage.output_tokens == self.prompt.output_tokens)
        at_us = max(self._clock.now_us() if at_us is None else at_us, self.last_us, self._outbox.earliest_us)
        self.ended = Ended(at_us, self.request, outcome, message, stopped, usage)
        self._outbox.events.append(self.ended)
        self._streaming = False
        if self._timer:
            self._timer.cancel()
        if self.on_end:
            self.on_end()
        self._timer = self.on_end = None  # no cycle is left for the garbage collector, whose pauses blur gaps
