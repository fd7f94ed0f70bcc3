"""Where levels begin and end, and when each has settled."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from phasescope.analysis.fold.counters import ByClass, by_class, merged_by_class, packed, unpacked
from phasescope.analysis.fold.request import RequestState
from phasescope.events import LONG_PROMPT_USER, LevelBegan
from phasescope.profile.model import Setting, Stage

# Until a level settles, its half-way point may become the cut, and that moves as the level goes on.
# So time is sliced at offsets that grow geometrically, and the cut falls on the last one before half.
_FIRST_SLICE_US = 250_000
_SLICE_GROWTH = 1.25
_AFTERMATH_US = 5_000_000  # how long a timeout or a hang-up is held against the next level


@dataclass(eq=False)
class Span:
    """A level, or a stretch that is none: the warm-up, a pause, or a step inside one move of the dial."""

    stage: Stage
    start_us: int
    warmup: bool
    by_hand: bool
    passing: bool = False
    end_us: int | None = None
    settled_us: int | None = None
    disturbed: bool = False
    sent: int = 0  # without long prompts
    most_in_flight: int = 0
    long_prompts: list[tuple[int, int]] = field(default_factory=list)  # when, and how many tokens

    @property
    def is_level(self) -> bool:
        return not (self.warmup or self.passing or self.stage.setting.paused)

    @property
    def whole(self) -> bool:
        """A number of requests, or a trace played to its end, is reported with its settling."""
        stage = self.stage
        return stage.requests is not None or (stage.setting.speed is not None and stage.duration_s is None)

    def until(self, now_us: int) -> int:
        return now_us if self.end_us is None else self.end_us


class Levels:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.starts_us = [0]  # of the slices, each of which runs up to the next
        self._slices: list[ByClass | bytes] = [by_class()]  # old ones are packed
        self._offsets_us: list[int] = []  # the next cuts to make in the open span, last first
        self._warm_users: set[int] = set()
        self._cold_users = 0
        self._leaving: set[int] = set()  # requests of an earlier setting
        self._filling = False  # an open loop has not yet seen its first request end
        self._opener: int | None = None
        self._disturbed_us: int | None = None
        self._tidied = self._packed = 0

    def at(self, moment_us: int) -> ByClass:
        """To be added to."""
        index = bisect_right(self.starts_us, moment_us) - 1
        if isinstance(found := self._slices[index], bytes):
            found = self._slices[index] = unpacked(found)
        return found

    def cuts_within(self, from_us: int, to_us: int) -> list[int]:
        return self.starts_us[bisect_right(self.starts_us, from_us) : bisect_right(self.starts_us, to_us)]

    def between(self, from_us: int, to_us: int | None) -> list[ByClass]:
        return [
            unpacked(each) if isinstance(each, bytes) else each for each in self._slices[self._indexes(from_us, to_us)]
        ]

    def _indexes(self, from_us: int, to_us: int | None) -> slice:
        end = None if to_us is None else bisect_right(self.starts_us, to_us - 1)
        return slice(bisect_right(self.starts_us, from_us - 1), end)

    def slices_of(self, span: Span, from_us: int) -> list[ByClass]:
        return self.between(from_us, None if span is self.spans[-1] else span.end_us)

    def cut_us(self, span: Span, now_us: int) -> tuple[int, bool]:
        """Where the level's figures begin, and whether it had settled by then."""
        if span.whole:
            return span.start_us, span.settled_us is not None
        half_us = (span.start_us + span.until(now_us)) // 2
        if span.settled_us is not None and span.settled_us <= half_us:
            return span.settled_us, True
        return self.starts_us[bisect_right(self.starts_us, half_us) - 1], False

    def begin(self, event: LevelBegan, flights: Sequence[RequestState]) -> None:
        setting = event.stage.setting
        previous = self.spans[-1] if self.spans else None
        if previous:
            previous.end_us, previous.passing = event.at_us, event.merges
        span = Span(event.stage, event.at_us, event.warmup, event.by_hand)
        span.disturbed = self._disturbed_us is not None and event.at_us - self._disturbed_us < _AFTERMATH_US
        self.spans.append(span)
        self._cut(event.at_us)
        self._offsets_us = [round(_FIRST_SLICE_US * _SLICE_GROWTH**step) for step in range(80)]
        if event.stage.duration_s:
            self._offsets_us.append(int(event.stage.duration_s * 500_000))
        self._offsets_us.sort(reverse=True)

        users = 0 if setting.open_loop or setting.paused else setting.concurrency or 0
        if previous and previous.sent == previous.stage.requests:  # its users ran out of requests, and start anew
            self._warm_users &= {flight.due.user for flight in flights}
        self._warm_users = {user for user in self._warm_users if user < users}
        self._cold_users = users - len(self._warm_users)
        self._leaving = {flight.due.request for flight in flights if _out_of_place(flight, setting, users)}
        if previous is None or _load_of(previous.stage.setting) != _load_of(setting):
            self._filling, self._opener = setting.open_loop and not setting.paused, None
        self._check(event.at_us)

    def advance(self, now_us: int) -> None:
        while self._offsets_us and (cut_us := self.spans[-1].start_us + self._offsets_us[-1]) <= now_us:
            self._offsets_us.pop()
            self._cut(cut_us)

    def saw_due(self, flight: RequestState, in_flight: int) -> None:
        span = self.spans[-1]
        if flight.due.user == LONG_PROMPT_USER:
            span.long_prompts.append((flight.due.at_us, flight.due.input_tokens))
            return
        span.sent, span.most_in_flight = span.sent + 1, max(span.most_in_flight, in_flight)
        if self._opener is None:
            self._opener = flight.due.request

    def saw_answer(self, flight: RequestState, at_us: int) -> None:
        """Its first output, or its end if it had none."""
        user = flight.due.user
        if self._cold_users and 0 <= user < len(self._warm_users) + self._cold_users and user not in self._warm_users:
            self._warm_users.add(user)
            self._cold_users -= 1
            self._check(at_us + 1)

    def saw_end(self, flight: RequestState, at_us: int, abandoned: bool) -> None:
        if abandoned:  # the server may still be working on it
            self.spans[-1].disturbed, self._disturbed_us = True, at_us
        self._leaving.discard(flight.due.request)
        self._filling &= flight.due.request != self._opener
        self._check(at_us + 1)

    def _check(self, at_us: int) -> None:
        span = self.spans[-1]
        if span.settled_us is None and not (self._cold_users or self._leaving or self._filling):
            span.settled_us, self._offsets_us = at_us, []
            self._cut(at_us)

    def _cut(self, at_us: int) -> None:
        if at_us > self.starts_us[-1]:
            self.starts_us.append(at_us)
            self._slices.append(by_class())

    def tidy(self, now_us: int) -> None:
        """Merges the slices that can no longer be a level's cut."""
        for index in range(self._tidied, len(self.spans)):
            span = self.spans[index]
            cut_us, _ = self.cut_us(span, now_us)
            self._merge(span.start_us, cut_us)
            if span is not self.spans[-1]:
                self._merge(cut_us, span.end_us)
                self._tidied = index + 1

    def pack_before(self, moment_us: int) -> None:
        """Shrinks the slices of the levels that ended before then, or a long run's memory would grow with each move."""
        while self._packed < self._tidied and (span := self.spans[self._packed]).until(moment_us) < moment_us:
            indexes = self._indexes(span.start_us, span.end_us)
            self._slices[indexes] = [packed(each) for each in self.between(span.start_us, span.end_us)]
            self._packed += 1

    def _merge(self, from_us: int, to_us: int | None) -> None:
        indexes = self._indexes(from_us, to_us)
        if len(self._slices[indexes]) > 1:
            self._slices[indexes] = [merged_by_class(self.between(from_us, to_us))]
            self.starts_us[indexes] = self.starts_us[indexes][:1]


def workload_of(setting: Setting) -> tuple[float, float, dict[str, float]]:
    return setting.input_scale, setting.output_scale, setting.mix


def _load_of(setting: Setting) -> Setting:
    return replace(setting, slo=None, simulator={})


def _out_of_place(flight: RequestState, setting: Setting, users: int) -> bool:
    if flight.due.user == LONG_PROMPT_USER:
        return False
    if setting.open_loop:
        return _load_of(flight.setting) != _load_of(setting)
    return not 0 <= flight.due.user < users or workload_of(flight.setting) != workload_of(setting)
