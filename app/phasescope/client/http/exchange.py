"""One request and its reply: times each output event, and ends with exactly one outcome."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Protocol

from msgspec.structs import replace

from phasescope.client.http.loop import LoopClock
from phasescope.client.http.quick_path import Loan
from phasescope.client.http.route import Route
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.events import HUNG_UP, OK, Ended, Sent, Served, Usage
from phasescope.hints import UNDER_IGNORE_EOS
from phasescope.wire import ignore_eos
from phasescope.wire.api import Dialect
from phasescope.wire.faults import LONGEST_RETRY_AFTER_S, MAX_DOCUMENT_BYTES, Fault, refusal, retry_after_s
from phasescope.wire.precedent import MAX_NAME_CHARS, same_model
from phasescope.wire.quotes import without_quotes
from phasescope.wire.reader import Output, Reader, Skipped
from phasescope.workload.prompt import Prompt

ENDLESS = "endless"

_REFUSAL_WAIT_S = 2  # for the body of an error
_USAGE_WAIT_S = 2  # after the finish reason, for the usage and the end marker
_BODY_END_WAIT_S = 0.05  # after the end marker, so that the connection can be used again
_REASONING_FACTOR = 8  # reasoning may be this many times as long as an answer, since some servers do not limit it
_NEVER = 2**29  # output events; Python compares fastest below 2**30


def _nothing() -> None:
    pass


class Carrier(Protocol):
    """The connection of an exchange."""

    def read_one_packet(self) -> bool: ...

    def catch_up(self) -> None:
        """With the events that took the quick path."""

    def let_go(self) -> None: ...


class Exchange:
    def __init__(
        self, request: int, prompt: Prompt, route: Route, reader: Reader, clock: LoopClock, outbox: Outbox
    ) -> None:
        self.request = request
        self.prompt = prompt
        self.route = route
        self.reader = reader
        self.user: int | None = None  # None outside a run
        self.replica = ""
        self.on_head: Callable[[Exchange, int], None] | None = None  # with the status
        self.ended: Ended | None = None
        self.headers: Mapping[str, str] = {}
        self.ready_us = clock.now_us()  # from when only this worker could delay it
        self.sent_us: int | None = None
        self.last_us = 0  # its latest event of any kind
        self.dialect = Dialect()
        self.reused_connection = False
        self.heard = False  # any byte of a reply has come
        self.let_go: Callable[[], object] = _nothing  # of its connection, or of the wait for one
        self.on_end: Callable[[Exchange], object] | None = None
        self._carrier: Carrier | None = None
        self._clock = clock
        self._outbox = outbox
        self._safe = route.safe
        self._connect_us: int | None = None
        self._waited_to_connect_us = 0
        self._asked_model = ""
        self._ignores_eos = False
        self._length_is_forced = False
        self._status = 0
        self._streaming = False
        self._refusal = bytearray()
        self._finished_us = 0  # when the finish reason was seen
        self._last_late_us = 0  # how long after its read `last_us` may have been taken
        self._most_events = _NEVER
        self._check_at_events = _NEVER
        self._timer: asyncio.TimerHandle | None = None

    @property
    def retry_after_s(self) -> float | None:
        if self.ended and self.ended.outcome == OK:
            return None
        wait_s = retry_after_s(self.headers, time.time())
        return wait_s and min(wait_s, LONGEST_RETRY_AFTER_S)

    @property
    def history_tokens(self) -> int | None:
        """The prompt, and as much of the answer as goes back with the next turn, by the server's count."""
        reader = self.reader
        usage = self.ended and self.ended.usage
        if not (usage and usage.input_tokens and usage.output_tokens):
            return None
        dropped = 0
        if not reader.reasoning:
            streamed = round(usage.output_tokens * (reader.events - reader.answer_events) / max(1, reader.events))
            dropped = usage.reasoning_tokens or streamed
        return usage.input_tokens + usage.output_tokens - dropped

    def expect_reply_to(self, body: dict[str, Any], max_tokens: int, most_events: int) -> None:
        """`max_tokens` is what the body asks for. An answer that reaches `most_events` is ended as endless."""
        self._asked_model = str(body.get("model") or "")
        self._ignores_eos = bool(body.get("ignore_eos"))
        self._length_is_forced = ignore_eos.forces_length(body)
        self.reader.accepts_model = partial(self.dialect.precedent.accepts, self._asked_model)
        self.reader.max_tokens = max_tokens
        self._most_events = most_events
        self._check_at_events = min(most_events, self.prompt.hang_up_after or _NEVER)

    def time_out_after(self, stall_s: float) -> None:
        """One timer that looks again when it fires, since resetting it for every token would cost too much."""
        self._catch_up()
        heard_us = max(self.last_us, self.ready_us, self._finished_us, self._clock.resumed_us)
        silent_s = max(0, self._clock.polled_us - heard_us) / 1e6
        if silent_s < stall_s:
            self._wait(stall_s - silent_s, lambda: self.time_out_after(stall_s))
        elif self.sent_us is None:
            self.fail(Fault("connect", f"no connection within {stall_s:g} s"))
        elif self.reader.finished:  # the answer is whole, and only the connection was left open
            self.body_ended()
        else:
            self.fail(Fault("timeout", f"no output for {stall_s:g} s"))

    def _wait(self, seconds: float, then: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, then)

    def _catch_up(self) -> None:
        if self._carrier:
            self._carrier.catch_up()

    def disconnected(self) -> None:
        self._carrier = None
        self.let_go = _nothing

    def connected(self, carrier: Carrier, connect_us: int | None, was_open: bool) -> None:
        """`connect_us` is given to the first request on a connection, even if that was opened ahead of it."""
        self._carrier = carrier
        self.let_go = carrier.let_go
        self._connect_us = connect_us
        self._waited_to_connect_us = 0 if was_open else connect_us or 0
        self.reused_connection = was_open

    def served_by(self, replica: str, known_by: Literal["address", "reply"], prefill_replica: str = "") -> None:
        self.replica = replica
        at_us = max(self.last_us, self._outbox.earliest_us)
        self._outbox.events.append(Served(at_us, self.request, replica, known_by, prefill_replica))

    def written(self, at_us: int) -> None:
        if self.ended:
            return
        at_us = max(at_us, self.last_us, self._outbox.earliest_us)
        self.sent_us = at_us
        self.last_us = at_us
        late_us = max(0, at_us - self.ready_us - self._waited_to_connect_us)
        self._outbox.events.append(Sent(at_us, self.request, self._connect_us, late_us))

    def head(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self.headers = headers
        if self.ended:
            return
        if self.on_head:
            self.on_head(self, status)
        self._streaming = status == 200
        if status != 200:
            self._wait(_REFUSAL_WAIT_S, self.body_ended)

    def body(self, data: bytes, arrived_us: int | None, is_last: bool) -> None:
        """With `is_last`, `body_ended` follows at once."""
        if not self._streaming:
            self._refusal += data[: MAX_DOCUMENT_BYTES - len(self._refusal)]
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
            outbox.outputs += ROW.pack(self.request, self.last_us, chars, running, 0, reasoning)
        elif outputs:
            self._record_with_doubt(outputs, arrived_us)
        if reader.fault:
            self.fail(reader.fault)
        elif reader.done or reader.finished:
            self._wind_up(arrived_us, is_last)
        elif reader.events >= self._check_at_events:
            self._end_if_long_enough()

    def loan(self) -> Loan | None:
        """What the quick path may take of the events to come."""
        reader = self.reader
        events = self._check_at_events - reader.events - 1
        form = self._streaming and events > 0 and reader.form()
        return Loan(self.request, form, events, self.last_us, reader.keeps_text) if form else None

    def skip(self, skipped: Skipped, last_us: int) -> None:
        self.last_us = last_us
        self.reader.skip(skipped)

    def _record_with_doubt(self, outputs: Sequence[Output], arrived_us: int | None) -> None:
        """For events whose time the kernel has not given exactly: they shared a read, or there is no timestamp."""
        outbox = self._outbox
        kernel_timed = arrived_us is not None
        at_us = self._clock.now_us() if arrived_us is None else arrived_us
        sent_together = kernel_timed and self._carrier and self._carrier.read_one_packet()
        doubt_us = 0 if sent_together else self._clock.doubt_us(at_us, self.last_us - self._last_late_us, kernel_timed)
        self._last_late_us = 0 if kernel_timed else doubt_us
        self.last_us = max(at_us, self.last_us, outbox.earliest_us)
        doubts_us = [doubt_us] * len(outputs)
        if kernel_timed and not self.reader.trailed:
            doubts_us[-1] = 0  # the timestamp belongs to the last event
        for (chars, running, reasoning), own_doubt_us in zip(outputs, doubts_us, strict=True):
            outbox.outputs += ROW.pack(self.request, self.last_us, chars, running, own_doubt_us, reasoning)
        outbox.clumps += len(outputs) > 1 and not sent_together and self._clock.was_prompt(at_us)

    def _wind_up(self, arrived_us: int | None, is_last: bool) -> None:
        """The answer is whole. What may still come is its usage, the end marker and the end of the body."""
        first_time = not self._finished_us
        if first_time:
            self._finished_us = arrived_us or self._clock.now_us()
        if is_last:
            return
        if self.reader.done:
            self._wait(_BODY_END_WAIT_S, self.body_ended)
            self._streaming = False
        elif first_time:
            self.time_out_after(_USAGE_WAIT_S)
        elif self.reader.events >= self._check_at_events:  # it goes on after its finish reason
            self._end_if_long_enough()

    def _end_if_long_enough(self) -> None:
        reader = self.reader
        if reader.events >= (self.prompt.hang_up_after or _NEVER):
            self.end(HUNG_UP)
        elif reader.answer_events >= self._most_events or reader.events >= _REASONING_FACTOR * self._most_events:
            limit = f"max_tokens was {reader.max_tokens:,}" if reader.max_tokens else "no max_tokens was sent"
            self.fail(Fault(ENDLESS, f"the answer was still going after {reader.events:,} chunks, where {limit}"))

    def body_ended(self) -> None:
        """Properly or not."""
        if self.ended:
            return
        if self._status != 200:
            self.fail(refusal(self._status, bytes(self._refusal), self.headers.get("Location")))
            return
        if outputs := self.reader.close():
            self._record_with_doubt(outputs, None)
        fault = self.reader.fault
        if not fault and self._length_is_forced:
            fault = self.dialect.precedent.cut_short(self.reader)
        if fault:
            self.fail(fault)
        else:
            self.end(OK)

    def fail(self, fault: Fault) -> None:
        message = self._safe(fault.message)
        prompt = self.prompt
        from_server = fault.kind.startswith("http_") or fault.kind in ("stream_error", "not_a_stream")
        if from_server and (not prompt.synthetic or prompt.turn > 1):  # it holds a dataset's text, or real answers
            message = without_quotes(message, [prompt.messages, prompt.extras])
        if self._ignores_eos and ignore_eos.may_have_caused(fault, mid_answer=self.reader.events > 0):
            message += UNDER_IGNORE_EOS
        self.end(fault.kind, message)

    def end(self, outcome: str, message: str = "", at_us: int | None = None) -> None:
        if self.ended:
            return
        self._catch_up()
        if at_us is None:
            at_us = self._clock.now_us()
        at_us = max(at_us, self.last_us, self._outbox.earliest_us)
        usage = self._usage()
        # Some servers call an answer complete although it ran into the limit.
        at_limit = usage is not None and usage.output_tokens == self.prompt.output_tokens
        stopped = self.reader.stopped and not at_limit
        self.ended = Ended(
            at_us,
            self.request,
            outcome,
            message,
            stopped,
            usage,
            self.reader.untimed(self._finished_us - self.last_us),
            retry_after_us=0 if outcome == OK else round((self.retry_after_s or 0) * 1e6),
            thought_events=self.reader.thought_events,
            other_model=self._other_model(),
        )
        self._outbox.events.append(self.ended)
        self._streaming = False
        if self._timer:
            self._timer.cancel()
        self.let_go()
        if self.on_end:
            self.on_end(self)
        # No cycle is left for the garbage collector, whose pauses blur gaps.
        self._timer = None
        self.on_end = None
        self.reader.on_replica = None
        self.disconnected()

    def _other_model(self) -> str:
        named = self.reader.model
        if not named or same_model(self._asked_model, named):
            return ""
        return self._safe(named[-MAX_NAME_CHARS:].encode(errors="replace").decode())

    def _usage(self) -> Usage | None:
        usage = self.reader.usage
        if usage and usage.cached_tokens == 0 and not self.dialect.counts_cached:
            return replace(usage, cached_tokens=None)
        return usage
