"""Where levels begin and end, and when each has settled.

A level is the time for which one setting is held. Its first moments are not typical of it: new users all send at once,
and requests of the setting before are still in flight. It has settled when every user has had a first token, every
request of an earlier setting has ended and, in an open loop, its own first request has ended. Its figures begin there.
That moment is its cut. If it has not settled by its half-way point, the cut is that point.

The half-way point moves while the level goes on, and counters cannot be split afterwards. So until a level settles,
time is sliced at offsets that grow geometrically, and the cut falls on the last slice boundary before half. Slices are
merged as soon as they can no longer hold the cut, which leaves two for each level.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from phasescope.analysis.fold.columns import Integers, groups
from phasescope.analysis.fold.counters import TimeSlice, merged, packed, unpacked
from phasescope.analysis.fold.request import Requests
from phasescope.events import LONG_PROMPT_USER, Due, LevelBegan
from phasescope.profile.model import Setting, Stage

# From a quarter of a second to months, each a quarter more than the last: the cut is at most a fifth early.
_SLICE_OFFSETS_US = [round(250_000 * 1.25**step) for step in range(80)]
_AFTERMATH_US = 5_000_000  # how long a timeout or a hang-up is held against the next level


@dataclass(eq=False)
class Span:
    """A level, or a stretch that is none: a warm-up, a cool-down, a pause, or a step inside a move of the dial."""

    stage: Stage
    start_us: int
    warmup: bool
    by_hand: bool
    repeat: int
    cool_down: bool = False
    suspended: bool = False
    passing: bool = False  # the dial moved on so soon that this belongs to the next span's move
    end_us: int | None = None
    settled_us: int | None = None
    disturbed: bool = False  # the server may have been working on requests that had been abandoned
    sent: int = 0  # without long prompts
    most_in_flight: int = 0
    long_prompts: list[tuple[int, int]] = field(default_factory=list)  # when, and how many tokens
    revision: int = 0  # rises whenever its counters change after its end, so that readers can keep what they made

    @property
    def is_level(self) -> bool:
        return not (self.warmup or self.cool_down or self.passing or self.stage.setting.paused)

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
        self._slices: list[TimeSlice | bytes] = [TimeSlice()]  # old ones are packed
        self._span_starts_us: list[int] = []
        self._offsets_us: list[int] = []  # the next slice boundaries of the open span, last first
        self._warm_users: set[int] = set()  # those who have had a first token
        self._cold_users = 0
        self._leaving: set[int] = set()  # requests of an earlier setting
        self._filling = False  # an open loop has not yet seen its first request end
        self._opener: int | None = None  # that request
        self._disturbed_us: int | None = None
        self._tidied_spans = 0
        self._packed_spans = 0

    def at(self, moment_us: int) -> TimeSlice:
        """The slice that holds a moment, to be added to."""
        if self.spans and moment_us < self._span_starts_us[-1]:
            self.span_at(moment_us).revision += 1
        index = bisect_right(self.starts_us, moment_us) - 1
        found = self._slices[index]
        if isinstance(found, bytes):
            found = self._slices[index] = unpacked(found)
        return found

    def grouped(self, moments_us: Integers) -> Iterator[tuple[TimeSlice, Integers]]:
        """The slices that hold these moments, each with the indexes of its own."""
        earliest_us = int(moments_us.min(initial=self.starts_us[-1]))
        cuts_us = np.array(self.starts_us[bisect_right(self.starts_us, earliest_us) :], np.int64)
        for _, rows in groups(cuts_us.searchsorted(moments_us, "right")):
            yield self.at(int(moments_us[rows[0]])), rows

    def span_at(self, moment_us: int) -> Span:
        return self.spans[bisect_right(self._span_starts_us, moment_us) - 1]

    def pooled(self) -> list[list[Span]]:
        """The levels, each with its repeats: the spans with its setting and its place among that setting's visits."""
        groups: list[list[Span]] = []
        for span in self.spans:
            if not span.is_level:
                continue
            group = next((each for each in groups if _repeats(span, each[-1])), None) if span.repeat else None
            if group:
                group.append(span)
            else:
                groups.append([span])
        return groups

    def cuts_within(self, from_us: int, to_us: int) -> list[int]:
        return self.starts_us[bisect_right(self.starts_us, from_us) : bisect_right(self.starts_us, to_us)]

    def stretches_of(self, span: Span, now_us: int) -> list[tuple[int, float]]:
        """From and to, of each slice of the open span."""
        starts_us = [span.start_us, *self.cuts_within(span.start_us, now_us)]
        return list(zip(starts_us, [*starts_us[1:], math.inf], strict=True))

    def between(self, from_us: int, to_us: int | None) -> list[TimeSlice]:
        return [_opened(each) for each in self._slices[self._indexes(from_us, to_us)]]

    def _indexes(self, from_us: int, to_us: int | None) -> slice:
        first = bisect_right(self.starts_us, from_us - 1)
        if to_us is None:
            return slice(first, None)
        return slice(first, bisect_right(self.starts_us, to_us - 1))

    def slices_of(self, span: Span, from_us: int) -> list[TimeSlice]:
        if span is self.spans[-1]:  # it includes the run's very last moment
            return self.between(from_us, None)
        return self.between(from_us, span.end_us)

    def cut_us(self, span: Span, now_us: int) -> tuple[int, bool]:
        """Where the level's figures begin, and whether it had settled by then."""
        if span.whole:
            return span.start_us, span.settled_us is not None
        half_us = (span.start_us + span.until(now_us)) // 2
        if span.settled_us is not None and span.settled_us <= half_us:
            return span.settled_us, True
        return self.starts_us[bisect_right(self.starts_us, half_us) - 1], False

    def begin(self, event: LevelBegan, in_flight: Sequence[Due]) -> None:
        previous = None
        if self.spans:
            previous = self.spans[-1]
            previous.end_us = event.at_us
            previous.passing = event.merges
        span = Span(
            event.stage, event.at_us, event.warmup, event.by_hand, event.repeat, event.cool_down, event.suspended
        )
        span.disturbed = self._disturbed_us is not None and event.at_us - self._disturbed_us < _AFTERMATH_US
        self.spans.append(span)
        self._span_starts_us.append(event.at_us)
        self._start_slice(event.at_us)
        self._offsets_us = list(_SLICE_OFFSETS_US)
        if event.stage.duration_s:
            self._offsets_us.append(int(event.stage.duration_s * 1e6 / 2))
        self._offsets_us.sort(reverse=True)
        self._await_settling(event.stage.setting, previous, in_flight)
        self._check_settled(event.at_us)

    def _await_settling(self, setting: Setting, previous: Span | None, in_flight: Sequence[Due]) -> None:
        users = users_of(setting)
        if previous and previous.sent == previous.stage.requests:  # its users ran out of requests, and start anew
            self._warm_users &= {due.user for due in in_flight}
        self._warm_users = {user for user in self._warm_users if user < users}
        self._cold_users = users - len(self._warm_users)
        self._leaving = {
            due.request for due in in_flight if _out_of_place(due, self.span_at(due.at_us).stage.setting, setting)
        }
        if previous is None or _load_of(previous.stage.setting) != _load_of(setting):
            self._filling = setting.open_loop and not setting.paused
            self._opener = None

    def advance(self, now_us: int) -> None:
        while self._offsets_us and self.spans[-1].start_us + self._offsets_us[-1] <= now_us:
            self._start_slice(self.spans[-1].start_us + self._offsets_us.pop())

    def saw_dues(self, requests: Requests, in_flight: Integers) -> None:
        """`in_flight` is how many there were with each."""
        span = self.spans[-1]
        is_long = requests.user == LONG_PROMPT_USER
        span.long_prompts += [(due.at_us, due.input_tokens) for due in requests.due[is_long]]
        if len(own := (~is_long).nonzero()[0]):
            span.sent += len(own)
            span.most_in_flight = max(span.most_in_flight, int(in_flight[own].max()))
            if self._opener is None:
                self._opener = int(requests.number[own[0]])

    def saw_answers(self, started: Requests, ended: Requests) -> None:
        """The requests that had their first output in a batch, and those that ended."""
        if ended and len(abandoned_us := ended.ended_us[ended.hung_up | ended.timed_out]):
            self.spans[-1].disturbed = True
            self._disturbed_us = int(abandoned_us[-1])
        if not (started or ended) or self.spans[-1].settled_us is not None:
            return
        # The end of a request with no output is its answer, unless phasescope cancelled it.
        in_vain = ~ended.answered & (ended.hung_up | ~ended.cancelled)
        answers_us = np.concatenate([started.first_us, ended.ended_us[in_vain]]).tolist()
        users = np.concatenate([started.user, ended.user[in_vain]]).tolist()
        steps_us = [at_us for at_us, user in sorted(zip(answers_us, users, strict=True)) if self._warms(user)]
        ends = zip(ended.ended_us.tolist(), ended.number.tolist(), strict=True)
        steps_us += [at_us for at_us, number in ends if self._was_awaited(number)]
        if steps_us:
            self.advance(max(steps_us))
            self._check_settled(max(steps_us) + 1)

    def _warms(self, user: int) -> bool:
        is_cold = 0 <= user < len(self._warm_users) + self._cold_users and user not in self._warm_users
        if is_cold:
            self._warm_users.add(user)
            self._cold_users -= 1
        return is_cold

    def _was_awaited(self, request: int) -> bool:
        """Notes its end."""
        awaited = request in self._leaving or (self._filling and request == self._opener)
        self._leaving.discard(request)
        self._filling &= request != self._opener
        return awaited

    def _check_settled(self, at_us: int) -> None:
        span = self.spans[-1]
        if span.settled_us is None and not (self._cold_users or self._leaving or self._filling):
            span.settled_us = at_us
            self._offsets_us = []
            self._start_slice(at_us)

    def _start_slice(self, at_us: int) -> None:
        if at_us > self.starts_us[-1]:
            self.starts_us.append(at_us)
            self._slices.append(TimeSlice())

    def tidy(self, now_us: int) -> None:
        """Merges the slices that can no longer hold a level's cut."""
        for index in range(self._tidied_spans, len(self.spans)):
            span = self.spans[index]
            cut_us, _ = self.cut_us(span, now_us)
            self._merge(span.start_us, cut_us)
            if span is not self.spans[-1]:
                self._merge(cut_us, span.end_us)
                self._tidied_spans = index + 1

    def pack_before(self, moment_us: int) -> None:
        """Shrinks the slices of the levels that ended before then, or a long run's memory would grow with each move."""
        for span in self.spans[self._packed_spans : self._tidied_spans]:
            if span.until(moment_us) >= moment_us:
                return
            indexes = self._indexes(span.start_us, span.end_us)
            self._slices[indexes] = [packed(each) for each in self.between(span.start_us, span.end_us)]
            self._packed_spans += 1

    def _merge(self, from_us: int, to_us: int | None) -> None:
        indexes = self._indexes(from_us, to_us)
        if len(self._slices[indexes]) > 1:
            self._slices[indexes] = [merged(self.between(from_us, to_us))]
            self.starts_us[indexes] = self.starts_us[indexes][:1]


def _repeats(span: Span, earlier: Span) -> bool:
    return 0 < earlier.repeat < span.repeat and earlier.stage.setting == span.stage.setting


def _opened(stored: TimeSlice | bytes) -> TimeSlice:
    return unpacked(stored) if isinstance(stored, bytes) else stored


def workload_of(setting: Setting) -> tuple[float, float, dict[str, float]]:
    return setting.input_scale, setting.output_scale, setting.mix


def users_of(setting: Setting) -> int:
    if setting.open_loop or setting.paused:
        return 0
    return setting.concurrency or 0


def same_work(setting: Setting, other: Setting) -> bool:
    return replace(setting, slo=None) == replace(other, slo=None)


def _load_of(setting: Setting) -> Setting:
    return replace(setting, slo=None, simulator={})


def _out_of_place(due: Due, its_setting: Setting, setting: Setting) -> bool:
    if due.user == LONG_PROMPT_USER:
        return False
    if setting.open_loop:
        return _load_of(its_setting) != _load_of(setting)
    return not 0 <= due.user < users_of(setting) or workload_of(its_setting) != workload_of(setting)
