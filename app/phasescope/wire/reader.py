"""Turns a reply's body into output events, and at its end into an outcome. Each API supplies the meaning of an event.

An output event is an event that stands for at least one token. Text, reasoning and the pieces of a tool call plainly
do. A role, a ping and an ending do not. In between lies the blank event, whose text is there but empty: vLLM sends one
for each token that decodes to nothing. Where the stream has a running token count, that decides. Otherwise a blank
event is a token if it comes after the first output and within the answer's limit. Before the first output it may as
well be a gateway's ping, so it is only counted, and the usage at the end settles what it was.
A blank event is timed as a token, but it does not end TTFT.

A parser in the server may hold tokens back for good. So the time from the last output to a finish reason that came by
itself is kept, for the tokens that the usage counts and that were never streamed.
"""

import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from phasescope.events import Untimed, Usage
from phasescope.wire.answer import KeptAnswer
from phasescope.wire.faults import MAX_DOCUMENT_BYTES, Fault, body_message, bounded, document_fault, error_message
from phasescope.wire.forms import Form
from phasescope.wire.framing import BOM, MAX_EVENT_BYTES, JsonLines, ServerSentEvents
from phasescope.wire.replicas import Named
from phasescope.wire.think_tags import ThinkTags
from phasescope.wire.usage import possible
from phasescope.wire.values import chars

Output = tuple[int, int, int]  # characters; the server's running token count, or 0; 1 for reasoning

OTHER_MODEL = "other_model"
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_PINGS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
# Finish reasons by which the server, or a filter in front of it, broke an answer off. Each vendor has its own.
_FAILURE = re.compile(
    "abort|cancel|error|fail|time_?out|insufficient|overload|unavailable|interrupt|malformed|repetition"
    "|filter|safety|sensitive|refusal|guardrail|recitation",
    re.IGNORECASE,
)


class Skipped(NamedTuple):
    """Events of one form that a reader was not fed."""

    form: Form
    events: int
    text: str  # if the reader keeps it
    counted: bytes  # the last of them, if they have a running count


class Reader(ABC):
    """Reads one reply. No input makes it raise: what is wrong ends up in `fault`."""

    decoder: ClassVar[msgspec.json.Decoder[Any]]  # gives the argument of `_read`
    framing: ClassVar[type[JsonLines]] = ServerSentEvents

    def __init__(self, keep_text: bool = False) -> None:
        self.max_tokens = 0  # the request's limit, if it is known
        self.fault: Fault | None = None
        self.finished = False  # a finish reason was seen
        self.finished_apart = False  # it came in an event that was no output
        self.done = False  # the end marker was seen
        self.stopped = False  # the model ended the answer itself
        self.trailed = False  # the last feed held more than output events after its last one
        self.events = 0  # output events so far
        self.reasoning_events = 0
        self.blanks_before = 0  # blank events before the first output
        self.other_events = 0  # left untimed, with `n` above 1
        self.has_tool_call = False
        self.model = ""  # as the reply names it
        self.accepts_model: Callable[[str], bool] = bool  # by default any
        self.on_replica: Callable[[Named], None] | None = None  # is told the first that an event names
        self._tags = ThinkTags()
        self._kept = KeptAnswer() if keep_text else None
        self._decode = self.decoder.decode
        self._frames = self.framing()
        self._opening: bytearray | None = bytearray()  # the body so far, until it proves to be a stream
        self._expects_data_line = False
        self._latest: tuple[Any, Output] | None = None  # the last event that was an output

    @abstractmethod
    def _read(self, event: Any) -> Output | None:
        """Takes note of one decoded event, and returns its output if it has any."""

    @abstractmethod
    def _usage(self) -> Usage: ...

    @abstractmethod
    def _form_of(self, event: Any, output: Output) -> Form | None:
        """That of the events which would carry this one on."""

    def _note_count(self, event: Any) -> None:  # noqa: B027 - most APIs have no running count
        """For the last of the events that were skipped."""

    @property
    def usage(self) -> Usage | None:
        """What the server has said of this request so far."""
        usage = possible(self._usage())
        return None if usage == Usage() else usage

    @property
    def text(self) -> str:
        """The answer without its reasoning, if it was to be kept."""
        return self._tags.answer_in(self._kept.text) if self._kept else ""

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The answer's tool calls in the form of OpenAI's chat API, if it was to be kept."""
        return self._kept.tool_calls if self._kept else []

    @property
    def reasoning(self) -> dict[str, Any]:
        """The fields that take the reasoning back to the server, which wants it only with a tool call."""
        if not (self._kept and self.has_tool_call):
            return {}
        if self.thought_events:
            return {"content": self._kept.text}
        return self._kept.reasoning

    @property
    def thought_events(self) -> int:
        """How many of the first output events were reasoning, by the tags in their text."""
        return self._tags.thought_events(self.events)

    @property
    def answer_events(self) -> int:
        return self.events - max(self.reasoning_events, self.thought_events)

    @property
    def keeps_text(self) -> bool:
        return self._kept is not None

    def untimed(self, until_finish_us: int) -> Untimed | None:
        """`until_finish_us` is the time from the last output to the finish reason."""
        tail_us = max(0, until_finish_us) if self.finished_apart and self.events else 0
        signs = self.blanks_before, tail_us, self.other_events, self.has_tool_call
        return Untimed(*signs) if any(signs) else None

    def form(self) -> Form | None:
        """Events of this form with no "<" in their text may bypass `feed`, if `skip` is told before anything else."""
        is_over = self.finished or self.done or self.fault
        if is_over or self._latest is None or self._tags.alert or not self._frames.between_events:
            return None
        return self._form_of(*self._latest)

    def skip(self, skipped: Skipped) -> None:
        form = skipped.form
        self.events += skipped.events
        self.reasoning_events += skipped.events * form.reasoning
        if self._kept and form.keep:
            form.keep(self._kept, skipped.text)
        if skipped.counted:
            with contextlib.suppress(*UNREADABLE):
                self._note_count(self._decode(skipped.counted))

    def feed(self, data: bytes) -> Sequence[Output]:
        """The output events that these bytes complete."""
        # Nearly every read is one whole event of one line, which needs no framing.
        if self._expects_data_line:
            line, _, rest = data.partition(b"\n")
            if rest == b"\n" and line[:5] == b"data:" and len(line) < MAX_EVENT_BYTES:
                try:
                    event = self._decode(line[5:])
                except UNREADABLE:
                    return self._feed_any(data)
                output = self._read(event)
                if output:
                    self.events += 1
                    self._latest = event, output
                    self.trailed = False
                    return (output,)
                self.trailed = True
                return ()
        return self._feed_any(data)

    def close(self) -> Sequence[Output]:
        """The body has ended. Returns the output of a last event that had no line end."""
        if self.fault:
            return ()
        if self._opening:
            self.fault = document_fault(bytes(self._opening))
            return ()
        outputs = self._feed_any(b"\n\n")
        if self.fault and self.fault.kind == "bad_event":  # it was cut off, not malformed
            self.fault = None
        if not self.fault and not (self.done or self.finished):
            self._fail("truncated", "the stream ended with neither a finish reason nor an end marker")
        elif not self.fault and not self.events:
            self._fail("empty", "the stream ended properly but held no output")
        return outputs

    def _feed_any(self, data: bytes) -> Sequence[Output]:
        if not data:
            return ()
        self.trailed = True
        if self.fault or self.done:
            return ()
        if self._opening is not None:
            data = self._past_opening(self._opening, data)
            if not data:
                return ()
        frames = self._frames
        outputs = []
        output = None
        for name, payload in frames.feed(data):
            output = self._read_frame(name, payload)
            if output:
                self.events += 1
                outputs.append(output)
            if self.fault or self.done:
                break
        else:
            if frames.too_large:
                self._fail("too_large", f"an event is larger than {MAX_EVENT_BYTES >> 20} MiB")
                self._frames = self.framing()  # frees what it held
            else:
                self._expects_data_line = self.framing is ServerSentEvents and frames.between_events
        self.trailed = not output or frames.trailed
        return outputs

    def _past_opening(self, opening: bytearray, data: bytes) -> bytes:
        """Holds the first bytes back until they look like a stream, whatever the content type said."""
        if not opening:
            data = data.lstrip()
        opening += data
        if self.framing.opening.match(opening):
            self._opening = None
            return bytes(opening).removeprefix(BOM)
        if len(opening) >= MAX_DOCUMENT_BYTES:
            self.fault = document_fault(bytes(opening))
            opening.clear()
        return b""

    def _read_frame(self, name: bytes, payload: bytes) -> Output | None:
        if name == b"error":
            self._fail("stream_error", body_message(payload) or "the server reported an error")
            return None
        try:
            event = self._decode(payload)
        except UNREADABLE:
            event = self._decode_leniently(name, payload.strip())
        if event is None:
            return None
        output = self._read(event)
        if output:
            self._latest = event, output
        return output

    def _decode_leniently(self, name: bytes, payload: bytes) -> Any:
        """For what is not strict JSON: end markers, pings, broken UTF-8, half a surrogate pair, NaN."""
        if payload == b"[DONE]":
            self._end()
        elif payload and name not in _PINGS:
            try:
                return msgspec.convert(json.loads(payload.decode(errors="replace"), strict=False), self.decoder.type)
            except UNREADABLE as error:
                # The event is not quoted, since it may hold part of an answer, which no recording may.
                self._fail("bad_event", f"an event of {len(payload):,} bytes does not parse: {error}")
        return None

    # What follows is for the APIs' own readers.

    def _text_output(self, text: str) -> Output | None:
        if not text:
            return self._blank_output()
        self._note_text(text)
        return len(text), 0, 0

    def _note_text(self, text: str) -> None:
        if self._tags.alert or "<" in text:
            self._tags.see(text, self.events)
        if self._kept:
            self._kept.add_text(text)

    def _note_model(self, name: Any) -> None:
        if name and name != self.model and isinstance(name, str):
            self.model = name
            if not self.accepts_model(name):
                self._fail(OTHER_MODEL, f"the reply came from the model {name}")

    def _note_replica(self, named: Named | None) -> None:
        if named and self.on_replica:
            self.on_replica(named)
            self.on_replica = None

    def _reasoning_output(self, size: int, running: int = 0) -> Output:
        if not self.reasoning_events:  # the server sets reasoning apart itself
            self._tags.end_at(self.events)
        self.reasoning_events += 1
        return size, running, 1

    def _blank_output(self, running: int = 0) -> Output | None:
        """With `running`, the count has shown it to be a token."""
        if not running and not self.events:
            self.blanks_before += 1
            return None
        if not running and 0 < self.max_tokens <= self.events:
            return None
        if 0 < self.reasoning_events == self.events:  # the answer itself has not begun
            return self._reasoning_output(0, running)
        return 0, running, 0

    def _tool_call_chars(self, place: Any, call_id: Any, name: Any, arguments: Any) -> int:
        """Takes note of a piece of a tool call."""
        self.has_tool_call = True
        self._tags.end_at(self.events)
        if self._kept:
            self._kept.add_to_call(place, call_id, name, arguments)
        return chars(name) + chars(arguments)

    def _finish(self, reason: Any, own_endings: tuple[str, ...]) -> None:
        self.finished = True
        self.stopped = reason in own_endings
        if isinstance(reason, str) and _FAILURE.search(reason):
            self._fail("stream_error", f'the server ended the answer with the finish reason "{reason}"')

    def _end(self) -> None:
        self.done = True
        self._expects_data_line = False

    def _fail(self, kind: str, message: str) -> None:
        self.fault = bounded(kind, message)
        self._expects_data_line = False

    def _report(self, error: object) -> None:
        self._fail("stream_error", error_message(error or "the server reported an error"))
