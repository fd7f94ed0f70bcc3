"""The way of nearly every token, from the bytes of a read to a row in the outbox.

Nearly every read is one HTTP chunk that holds one event, of the same form as the event before it. After it, the HTTP
parser, the framing and the reader would be where they were, but for a count and some text. Their objects would be most
of the cost, since those of a thousand streams do not stay in the processor's cache. So a stream in mid-answer is lent
to this path, with the form of its events. It is taken back when any other read comes, or when somebody needs it.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from phasescope.client.http.loop import LoopClock, Reads
from phasescope.client.http.reads import NO_TIMESTAMP
from phasescope.client.http.timestamps import KernelTimedSocket
from phasescope.client.worker.outbox import ROW, Outbox
from phasescope.wire.forms import Form
from phasescope.wire.framing import JsonLines
from phasescope.wire.reader import UNREADABLE, Skipped

_MOST_EVENTS = 256  # of one loan, which bounds the text that it holds
_MOST_LEADS = 10_000


class Loan(NamedTuple):
    request: int
    form: Form
    events: int  # how many more need nothing but counting
    last_us: int
    keeps_text: bool


class Stream:
    """All that is touched for a token, side by side."""

    __slots__ = (
        "count_of",
        "counted",
        "decode",
        "decrypt",
        "last_us",
        "left",
        "left_at_count",
        "loan",
        "parse",
        "reasoning",
        "request",
        "socket",
        "take_back",
        "text_of",
        "texts",
        "waiting",
    )

    def __init__(
        self,
        socket: KernelTimedSocket,
        decrypt: Callable[[bytes], bytes] | None,
        parse: Callable[[bytes, int, int], None],
        take_back: Callable[[], None],
    ) -> None:
        """`parse` gets a read that this path has no use for, with its timestamp. `take_back` ends any loan."""
        self.socket = socket
        self.decrypt = decrypt
        self.parse = parse
        self.take_back = take_back
        self.waiting = 0  # its reads in the backlog
        self.loan: Loan | None = None
        self.left = 0

    def lend(self, loan: Loan) -> None:
        if self.waiting:  # the next read would overtake them
            return
        self.loan = loan
        self.request = loan.request
        self.decode, self.text_of, self.count_of, self.reasoning, keep = loan.form
        self.left = self.left_at_count = min(loan.events, _MOST_EVENTS)
        self.last_us = loan.last_us
        self.texts: list[str] | None = [] if loan.keeps_text and keep else None
        self.counted = b""

    def count_reads(self) -> None:
        """Tells the socket of those that held one event each."""
        self.socket.reads += self.left_at_count - self.left
        self.left_at_count = self.left

    def give_back(self) -> Skipped | None:
        """None if nothing was taken. `last_us` is the time of the last that was."""
        loan = self.loan
        if loan is None:
            return None
        self.count_reads()
        events = min(loan.events, _MOST_EVENTS) - self.left
        text = "".join(self.texts or ())
        self.loan = self.texts = None
        self.left = 0
        return Skipped(loan.form, events, text, self.counted) if events else None


class QuickPath:
    def __init__(self, clock: LoopClock, outbox: Outbox, framing: type[JsonLines], has_tls: bool) -> None:
        self._clock = clock
        self._outbox = outbox
        self._has_tls = has_tls
        self._lead = re.compile(rb"(0{0,8}[0-9a-fA-F]{1,3})\r\n" + framing.lead)  # of a chunk too short to fill a read
        self._lengths: dict[bytes, int] = {}  # of whole chunks, by what precedes their JSON
        self._leads: dict[int, bytes] = {}  # what last preceded the JSON in a whole chunk of each length

    def take(self, reads: Reads) -> None:
        origin_ns = self._clock.wall_origin_ns
        datas = reads.datas
        if self._has_tls:  # in a pass of its own, so that OpenSSL's code stays in the processor's cache
            datas = [
                each.decrypt(data) if each.decrypt else data for each, data in zip(reads.streams, datas, strict=True)
            ]
        earliest_us = self._outbox.earliest_us
        outputs = self._outbox.outputs
        defer = self._defer
        lead_of = self._leads.get
        row = ROW.pack
        second = second_us = carry_ns = -1
        for stream, data, seconds, nanoseconds in zip(reads.streams, datas, *reads[2:], strict=True):
            if seconds != second:  # sums beyond 30 bits are slow, and few polls span two seconds
                if seconds == NO_TIMESTAMP or origin_ns is None:
                    defer(stream, data, seconds, nanoseconds)
                    continue
                second = seconds
                second_us, carry_ns = divmod(seconds * 1_000_000_000 - origin_ns, 1000)
            if not stream.left:
                defer(stream, data, seconds, nanoseconds)
                continue
            size = len(data)
            event = data.removeprefix(lead_of(size, b""))  # to JSON, the line ends after it are white space
            if len(event) == size and not (event := self._only_event_in(data)):
                if not self._take_clump(stream, data, seconds, nanoseconds):
                    defer(stream, data, seconds, nanoseconds)
                continue
            decode = stream.decode  # Python is slow to call what a slot holds, unless that is first put in a variable
            try:
                decoded = decode(event)
            except UNREADABLE:
                defer(stream, data, seconds, nanoseconds)
                continue
            text_of = stream.text_of
            text = text_of(decoded)
            if "<" in text:  # it may begin a tag around reasoning
                defer(stream, data, seconds, nanoseconds)
                continue
            at_us = second_us + (nanoseconds + carry_ns) // 1000
            if at_us < earliest_us or at_us < stream.last_us:
                at_us = max(earliest_us, stream.last_us)
            stream.last_us = at_us
            stream.left -= 1
            running = 0
            if (count_of := stream.count_of) is not None:
                running = count_of(decoded)
                stream.counted = event
            if stream.texts is not None:
                stream.texts.append(text)
            outputs += row(stream.request, at_us, len(text), running, 0, stream.reasoning)

    def _defer(self, stream: Stream, data: bytes, seconds: int, nanoseconds: int) -> None:
        stream.take_back()
        self._clock.backlog.add(stream, data, seconds, nanoseconds)

    def _only_event_in(self, data: bytes) -> bytes:
        """Its JSON, if the read is one whole chunk with an ordinary event. Else nothing."""
        lead = data.partition(b"{")[0]
        if self._length_after(lead) != len(data):
            return b""
        self._leads[len(data)] = lead
        return data[len(lead) :]

    def _length_after(self, lead: bytes) -> int | None:
        """Of the chunk that begins so, if an ordinary event's JSON comes next."""
        if lead not in self._lengths and (found := self._lead.fullmatch(lead)):
            if len(self._lengths) >= _MOST_LEADS:
                self._lengths.clear()
            self._lengths[lead] = len(found[1]) + int(found[1], 16) + 2 * len(b"\r\n")
        return self._lengths.get(lead)

    def _take_clump(self, stream: Stream, data: bytes, seconds: int, nanoseconds: int) -> bool:
        """Several events in one read. If these cost more than single ones, a worker that fell behind would stay so."""
        events: list[bytes] = []
        end = 0
        while end < len(data):
            start = data.find(b"{", end)
            length = self._length_after(data[end:start]) if start > 0 else None
            if length is None or end + length > len(data) or len(events) == stream.left:
                return False
            end += length
            events.append(data[start:end])
        try:
            decoded = list(map(stream.decode, events))
        except UNREADABLE:
            return False
        texts = list(map(stream.text_of, decoded))
        if not texts or "<" in "".join(texts):
            return False

        socket = stream.socket
        stream.count_reads()
        socket.note_read(seconds, nanoseconds)
        assert socket.arrived_us is not None
        outbox = self._outbox
        sent_together = socket.read_one_packet()
        doubt_us = 0 if sent_together else self._clock.doubt_us(socket.arrived_us, stream.last_us, kernel_timed=True)
        outbox.clumps += not sent_together and self._clock.was_prompt(socket.arrived_us)
        stream.last_us = max(socket.arrived_us, stream.last_us, outbox.earliest_us)
        stream.left_at_count = stream.left = stream.left - len(events)
        for each, text in zip(decoded, texts, strict=True):
            running = stream.count_of(each) if stream.count_of else 0
            own_doubt_us = 0 if each is decoded[-1] else doubt_us  # the timestamp belongs to the last
            outbox.outputs += ROW.pack(
                stream.request, stream.last_us, len(text), running, own_doubt_us, stream.reasoning
            )
        if stream.count_of:
            stream.counted = events[-1]
        if stream.texts is not None:
            stream.texts += texts
        return True
