"""Follows the relay's connections, and turns their copies into batches of events and rows of the trace."""

import itertools
from collections import Counter, deque

from phasescope.batch import Batch, Outputs
from phasescope.capture.conversations import Conversations
from phasescope.capture.exchange import NOT_READ, Exchange
from phasescope.capture.http_framing import Head, NotHttp, Part, Splitter, reply_length
from phasescope.capture.tap import Copies, Seen
from phasescope.capture.trace_file import TraceFile
from phasescope.client.worker.outbox import Outbox
from phasescope.display import counted, plain
from phasescope.events import CANCELLED, HUNG_UP, Identified, Notice
from phasescope.servers import simulator
from phasescope.wire.api import Api
from phasescope.wire.apis import APIS
from phasescope.wire.replicas import ReplicaNames

# Each follows a number of requests.
_WARNINGS = {
    "not_streamed": "got the answer whole, not streamed. TTFT, ITL, TPOT and the verdicts leave such requests out.",
    "estimated_lengths": (
        "got no token counts from the server, so the trace has estimates. They can be off by a tenth, and by more "
        "for a language that no answer was in. Have the application set stream_options.include_usage."
    ),
    "prompt_not_read": (
        "had a prompt that phasescope cannot read, being no JSON, over 32 MiB, or compressed with other than gzip. "
        "The trace does not know what such a prompt shares, and leaves it out unless the server counted it."
    ),
    "not_captured": "went through while phasescope was held up. The figures and the trace may lack any part of them.",
}


def api_of(method: bytes, target: bytes) -> Api | None:
    """None for a request that asks for no text to be generated."""
    path = target.partition(b"?")[0].rstrip(b"/").decode(errors="replace")
    if method != b"POST" or "/threads/" in path:
        return None
    return next((api for api in APIS.values() if path.endswith(api.path.removeprefix("/v1"))), None)


class _Connection:
    def __init__(self) -> None:
        self.unanswered: deque[tuple[bytes, Exchange | None]] = deque()  # with each one's method
        self.sending: Exchange | None = None
        self.replies = Splitter(self._reply_length)
        self.is_interim = False  # the reply is one such as 100 Continue

    def _reply_length(self, head: Head) -> float:
        return reply_length(head, self.unanswered[0][0] if self.unanswered else b"")


class Traffic:
    def __init__(self, trace: TraceFile) -> None:
        self.outbox = Outbox()
        self.conversations = Conversations()
        self.other_requests = 0
        self.trace = trace
        self._connections: dict[int, _Connection] = {}
        self._requests = itertools.count()
        self._replicas = ReplicaNames(plain)
        self._warned: Counter[str] = Counter()

    def read(self, copies: Copies) -> None:
        for seen, number, at_us, data in copies.records:
            if seen is Seen.REQUEST_HEAD:
                self._begin(number, Head(data))
            elif seen is Seen.LOST:
                self._warn("not_captured", at_us)
                self._close(number, at_us, CANCELLED)
            elif number in self._connections:
                self._follow(seen, number, at_us, data)

    def cancel_all(self, at_us: int) -> None:
        for number in list(self._connections):
            self._close(number, at_us, CANCELLED)

    def take(self, watermark_us: int) -> Batch:
        events, outputs = self.outbox.take(watermark_us)
        return Batch(watermark_us, events, Outputs.unpacked(outputs))

    def _begin(self, number: int, head: Head) -> None:
        connection = self._connections.setdefault(number, _Connection())
        method, target = head.method_and_target()
        api = api_of(method, target)
        connection.sending = None
        if api:
            connection.sending = Exchange(next(self._requests), api, head, self.outbox, self.conversations)
        connection.unanswered.append((method, connection.sending))
        self.other_requests += api is None

    def _follow(self, seen: Seen, number: int, at_us: int, data: bytes) -> None:
        connection = self._connections[number]
        sending = connection.sending
        match seen:
            case Seen.REPLY:
                try:
                    self._read_reply(connection, at_us, data)
                except NotHttp as reason:
                    self._close(number, at_us, NOT_READ, f"the reply is not HTTP: {reason}")
            case Seen.REQUEST_BODY if sending:
                sending.request_body(data)
            case Seen.REQUEST_END if sending:
                sending.sent(at_us)
            case Seen.CONNECTED if sending:
                sending.connected(at_us)
            case Seen.CLIENT_LEFT:
                self._close(number, at_us, HUNG_UP)
            case Seen.SERVER_LEFT:
                self._close(number, at_us)
            case Seen.UNREACHABLE:
                self._close(number, at_us, *data.decode().split(" ", 1))

    def _read_reply(self, connection: _Connection, at_us: int, data: bytes) -> None:
        for piece in connection.replies.feed(data):
            if not connection.unanswered:
                continue
            method, exchange = connection.unanswered[0]
            if isinstance(piece, Head):
                connection.is_interim = piece.status() < 200
                if exchange and not connection.is_interim:
                    exchange.reply_head(piece, at_us, self._replicas)
                if piece.fields.get(b"server") == simulator.SIGNATURE.encode():
                    self.outbox.events.append(Identified(at_us, simulator.ENGINE.name))
            elif piece[0] is Part.END and not connection.is_interim:
                connection.unanswered.popleft()
                self._end(exchange, at_us)
            elif piece[0] is Part.CONTENT and exchange:
                exchange.reply_body(piece[1], at_us)
                if exchange.is_complete:  # the application may send its next turn before this body has ended
                    connection.unanswered[0] = (method, None)
                    self._end(exchange, at_us)

    def _close(self, number: int, at_us: int, outcome: str = "", message: str = "") -> None:
        if connection := self._connections.pop(number, None):
            for _, exchange in connection.unanswered:
                self._end(exchange, at_us, outcome, message)

    def _end(self, exchange: Exchange | None, at_us: int, outcome: str = "", message: str = "") -> None:
        if exchange is None:
            return
        row = exchange.end(at_us, outcome, message)
        if row:
            self.trace.add(row)
        if row and row.estimated and not outcome:
            self._warn("estimated_lengths", at_us)
        if not exchange.was_streamed:
            self._warn("not_streamed", at_us)
        if not (exchange.prompt_was_read or outcome):
            self._warn("prompt_not_read", at_us)

    def _warn(self, kind: str, at_us: int) -> None:
        self._warned[kind] += 1
        self.outbox.events.append(Notice(at_us, kind, f"{counted(self._warned[kind], 'request')} {_WARNINGS[kind]}"))
