"""One of the application's requests and its reply, read from the relay's copy into the usual events.

A server's own words are never kept, since an error may quote the prompt or the key.
"""

import math
import re
import zlib
from http.client import responses as status_phrases
from typing import Any

from phasescope.analysis.fold.request import believable
from phasescope.analysis.fold.tokens import estimated_tokens, most_tokens
from phasescope.capture.conversations import Answer, Conversations, Row, Turn
from phasescope.capture.http_framing import Head
from phasescope.capture.prompts import PromptShape, answer_marks, mark, shape_of
from phasescope.capture.tap import MAX_BODY_BYTES
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.events import CANCELLED, HUNG_UP, NO_USER, OK, Due, Ended, Sent, Served, Usage
from phasescope.hints import PASSED_ON
from phasescope.profile.model import MAX_TOKENS
from phasescope.wire.api import Api
from phasescope.wire.faults import Fault
from phasescope.wire.reader import Output
from phasescope.wire.replicas import Named, ReplicaNames, named_in_head
from phasescope.wire.usage import without
from phasescope.wire.values import parsed_json
from phasescope.wire.whole_answers import as_stream

NOT_READ = "not_read"

_FAULTS = {
    "stream_error": "the server reported an error in its answer",
    "truncated": "the stream ended with neither a finish reason nor an end marker",
    "empty": "the answer held no output",
}
_NOT_READ = Fault(NOT_READ, "the reply is in a form or a compression that phasescope cannot read")
_RESPONSE_ID = re.compile(rb'"id": ?"([^"]{1,200})"')
_FAR_TOO_FEW = 50  # times under the estimate, which takes an image for a thousand tokens
_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


class _Content:
    """Undoes a body's Content-Encoding."""

    def __init__(self, head: Head) -> None:
        self._encoding = head.fields.get(b"content-encoding", b"identity").lower()
        self._inflater = zlib.decompressobj(_ANY_ZLIB_HEADER) if self._encoding != b"identity" else None

    def decoded(self, data: bytes) -> bytes | None:
        """None if it cannot be."""
        if self._inflater is None:
            return data
        try:
            data = self._inflater.decompress(data, MAX_BODY_BYTES)
        except zlib.error:
            return None
        return None if self._inflater.unconsumed_tail else data


class Exchange:
    def __init__(self, request: int, api: Api, head: Head, outbox: Outbox, conversations: Conversations) -> None:
        self.was_streamed = True
        self.prompt_was_read = False
        self._request = request
        self._api = api
        self._outbox = outbox
        self._conversations = conversations
        self._content = _Content(head)  # the request's, and then the reply's
        self._held = bytearray()  # the request's body, and then a reply that is one document
        self._shape = PromptShape()
        self._turn: Turn | None = None
        self._reader = api.reader(True)
        self._asks_for_document = False
        self._status = 0
        self._has_content = False
        self._is_unreadable = False
        self._response_mark = b""
        self._chars = 0
        self._sent_us = 0
        self._read_us = 0  # of the reply's latest bytes
        self._last_us = 0  # of its latest output
        self._finished_us = 0

    @property
    def is_complete(self) -> bool:
        """The answer has ended, whether or not the body has."""
        return self._reader.done

    def request_body(self, data: bytes) -> None:
        if not self._turn:
            self._held += data

    def sent(self, at_us: int) -> Turn:
        """The request is whole, or else it will get no further. Only the first call counts."""
        if self._turn:
            return self._turn
        body = _document(self._content.decoded(bytes(self._held)))
        self._held = bytearray()
        self._asks_for_document = body.get("stream") is False
        try:
            self._shape = shape_of(body)
        except (RecursionError, TypeError):
            self._shape = PromptShape()
        self.prompt_was_read = bool(self._shape.size)
        self._turn = turn = self._conversations.begin(self._shape, at_us)
        due = Due(at_us, self._request, NO_USER, 0, turn.input_tokens, 0, turn.number, turn.shared_tokens)
        due.synthetic = False
        self._outbox.events += [due, Sent(at_us, self._request)]
        self._sent_us = at_us
        return turn

    def connected(self, at_us: int) -> None:
        if self._turn:
            self._outbox.events.append(Sent(at_us, self._request, at_us - self._sent_us))
            self._sent_us = at_us

    def reply_head(self, head: Head, at_us: int, replicas: ReplicaNames) -> None:
        self.sent(at_us)
        self._status = head.status()
        self._content = _Content(head)

        def served_by(named: Named) -> None:
            if replica := replicas.shown(named.replica):
                served = Served(self._read_us, self._request, replica, "reply", replicas.shown(named.prefill_replica))
                self._outbox.events.append(served)

        self._read_us = at_us
        self._reader.on_replica = served_by
        headers = {name.decode(): value.decode(errors="replace") for name, value in head.fields.items()}
        if named := named_in_head(self._status, headers, None):
            served_by(named)

    def reply_body(self, encoded: bytes, at_us: int) -> None:
        if self._status != 200 or self._is_unreadable:
            return
        self._read_us = at_us
        data = self._content.decoded(encoded)
        if data is None or len(self._held) > MAX_BODY_BYTES:
            self._is_unreadable = True
            return
        if not self._has_content and data.strip():
            self._has_content = True
            is_json = data.lstrip().startswith(b"{")
            self.was_streamed = not (is_json and (self._api.name != "ollama" or self._asks_for_document))
        if self._api.name == "responses" and not self._response_mark and (found := _RESPONSE_ID.search(data)):
            self._response_mark = mark(found[1].decode(errors="replace"))
        if not self.was_streamed:
            self._held += data
            return
        for output in self._reader.feed(data):
            self._note(output, at_us)
        if self._reader.finished and not self._finished_us:
            self._finished_us = at_us

    def end(self, at_us: int, outcome: str = "", message: str = "") -> Row | None:
        """With no `outcome`, the reply is over. Returns its row, if the server may have worked on it."""
        turn = self.sent(at_us)
        reader = self._reader
        if not outcome or reader.finished or reader.fault or self._status not in (0, 200):
            fault = self._closing_fault(at_us)
            outcome = fault.kind if fault else OK
            message = _message_of(fault)
        reader.on_replica = None
        usage = reader.usage
        untimed = reader.untimed(self._finished_us - self._last_us)
        thought_events = reader.thought_events if self.was_streamed else 0
        self._outbox.events.append(
            Ended(at_us, self._request, outcome, message, reader.stopped, usage, untimed, 0, thought_events)
        )
        usage = usage and self._believable(usage, turn)
        was_served = reader.events or usage or outcome in (HUNG_UP, CANCELLED, NOT_READ)
        if was_served and (self.prompt_was_read or (usage and usage.input_tokens)):
            return self._conversations.end(turn, self._shape, self._answer(at_us, outcome, usage or Usage()))
        return None

    def _believable(self, usage: Usage, turn: Turn) -> Usage:
        """For the trace, by the fold's rules. One wrong count would also spoil the later estimates."""
        is_known = self.prompt_was_read and not self._shape.stored_response
        expected = turn.input_tokens if is_known else MAX_TOKENS
        usage = believable(usage, expected, math.inf, math.inf)
        prompt, answer = usage.input_tokens or 0, usage.output_tokens or 0
        if prompt > MAX_TOKENS or (is_known and 0 < _FAR_TOO_FEW * prompt < expected):
            usage = without(usage, "input_tokens", "cached_tokens")
        most = most_tokens(self._reader.events, self._chars, (self._read_us - self._sent_us) / 1e6)
        if answer > min(float(most), MAX_TOKENS) or 0 < 2 * answer < self._reader.events:
            usage = without(usage, "output_tokens")
        return usage

    def _closing_fault(self, at_us: int) -> Fault | None:
        if not self._status:
            return Fault("truncated", "the server closed the connection without a reply")
        if self._status != 200:
            return Fault(f"http_{self._status}", status_phrases.get(self._status, "the server refused the request"))
        if self._is_unreadable or not (self.was_streamed or self._read_document(at_us)):
            return _NOT_READ
        for output in self._reader.close():
            self._note(output, at_us)
        fault = self._reader.fault
        if fault is None:
            return None
        return Fault(fault.kind, _FAULTS[fault.kind]) if fault.kind in _FAULTS else _NOT_READ

    def _read_document(self, at_us: int) -> bool:
        """It is one output whose first token may have been made at any time, which leaves it out of TTFT."""
        answer = _document(bytes(self._held))
        try:
            outputs = self._reader.feed(as_stream(self._api.name, answer))
        except RecursionError:
            return False
        if outputs:
            self._note((sum(chars for chars, _, _ in outputs), 0, 0), at_us, doubt_us=at_us - self._sent_us + 1)
        return bool(outputs or self._reader.usage or answer.get("error"))

    def _note(self, output: Output, at_us: int, doubt_us: int = 0) -> None:
        chars, running, reasoning = output
        self._outbox.outputs += ROW.pack(self._request, at_us, chars, running, doubt_us, reasoning)
        self._chars += chars
        self._last_us = at_us

    def _answer(self, at_us: int, outcome: str, usage: Usage) -> Answer:
        reader = self._reader
        output_tokens = usage.output_tokens
        if not output_tokens and outcome != NOT_READ:
            output_tokens = max(1, int(estimated_tokens(reader.events, self._chars)))
        marks = answer_marks(reader.text, [call["id"] for call in reader.tool_calls])
        return Answer(
            at_us,
            usage.input_tokens,
            usage.cached_tokens,
            output_tokens,
            is_counted=bool(usage.output_tokens),
            can_be_kept=outcome == OK and reader.answer_events == reader.events and not usage.reasoning_tokens,
            marks=[*marks, self._response_mark] if self._response_mark else marks,
            text=reader.text if self.was_streamed and not reader.has_tool_call else "",
            chunks=reader.answer_events,
        )


def _message_of(fault: Fault | None) -> str:
    if fault is None:
        return ""
    has_servers_words = fault.kind == "stream_error" or fault.kind.startswith("http_")
    return fault.message + PASSED_ON if has_servers_words else fault.message


def _document(data: bytes | None) -> dict[str, Any]:
    document = parsed_json((data or b"").decode("utf-8-sig", "replace"))
    return document if isinstance(document, dict) else {}
