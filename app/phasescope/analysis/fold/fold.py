"""The one fold from events to tallies, behind the live screen, a replay and a report alike.

How the events were cut into batches changes nothing, and the state can be pickled.
"""

from collections import deque
from collections.abc import Callable
from operator import itemgetter

import numpy as np

from phasescope.analysis.figures.warnings import load_not_reached
from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.counters import NO_CLASS, ByClass, Counters, by_class
from phasescope.analysis.fold.gaps import Arrivals, groups, take_in
from phasescope.analysis.fold.health import Surroundings
from phasescope.analysis.fold.levels import Levels
from phasescope.analysis.fold.per_second import SECOND_US, PerSecond
from phasescope.analysis.fold.prefill import IdleCurve, PrefillLog
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import broken_limits
from phasescope.analysis.fold.stalls import count_stall, find_stalls
from phasescope.analysis.fold.tokens import Credit, TokenRatio, credit_for, shares
from phasescope.analysis.fold.waits import count_wait
from phasescope.analysis.live.snapshot import RECENT_S, STREAMS_WINDOW_S
from phasescope.batch import Batch
from phasescope.events import (
    CANCELLED,
    HUNG_UP,
    OK,
    Due,
    Ended,
    Event,
    Finished,
    Identified,
    LevelBegan,
    Notice,
    Pulse,
    RunInfo,
    Searched,
    SearchResult,
    Sent,
    ServerReading,
)
from phasescope.profile.model import Setting, Slo

# What comes first among things with the same time. A RequestState stands for its first output.
_RANKS: dict[type, int] = {LevelBegan: 0, Due: 1, Sent: 2, RequestState: 3, Ended: 4, Finished: 6}
_OTHER_RANK = 5
_ENDED_KEPT = 256  # for the streams view

RequestSink = Callable[[RequestState, Ended, Credit | None, list[str] | None], None]


class Fold:
    def __init__(self, info: RunInfo, on_request: RequestSink | None = None) -> None:
        self.info, self.server = info, info.server
        self.now_us = 0
        self.finished = False
        self.flights: dict[int, RequestState] = {}
        self.ended: deque[RequestState] = deque(maxlen=_ENDED_KEPT)
        self.outcomes = {"sent": 0, "ok": 0, "failed": 0, "cancelled": 0}
        self.levels, self.seconds, self.surroundings = Levels(), PerSecond(), Surroundings()
        self.recent: dict[int, ByClass] = {}  # by the second in which each measurement was made
        self.ratio = TokenRatio(info.idle.tokens_per_event if info.idle else 1)
        self.curve = IdleCurve(info.idle) if info.idle else None
        self.prefills = PrefillLog(self.curve)
        self.search: SearchResult | None = None
        self.all_waited_for = True
        self.left_unjudged: list[int] = []  # requests whose judgement the end of the run took back
        self._on_request = on_request
        self._recent_from_us = 0
        self._written = 0
        self._sharing = [kind.prefix_tokens > 0 or bool(info.profile.trace) for kind in info.profile.classes]
        self._slos: list[Slo | None] = []
        self._near_the_end: deque[tuple[int, Due, list[str]]] = deque()

    def add(self, batch: Batch, unread_until_us: int = 0) -> None:
        """A promise not to read the fold before `unread_until_us` spares it the last seconds' tallies until then."""
        self._recent_from_us = (max(batch.watermark_us, unread_until_us) // SECOND_US - RECENT_S) * SECOND_US
        steps: list[tuple[int, int, Event | RequestState]] = []
        for event in batch.events:
            steps.append((event.at_us, _RANKS.get(type(event), _OTHER_RANK), event))
            if type(event) is Due:
                self.flights[event.request] = RequestState(event)
        arrivals = take_in(batch.outputs, self.flights) if len(batch.outputs) else None
        if arrivals:
            steps += [(flight.first_us or 0, _RANKS[RequestState], flight) for flight in arrivals.started]
        steps.sort(key=itemgetter(0, 1))
        for at_us, _, step in steps:
            self.levels.advance(at_us)
            if type(step) is Due:
                self._due(self.flights[step.request])
            elif type(step) is Sent:
                self._sent(self.flights[step.request], step)
            elif type(step) is RequestState:
                self._first_output(step, at_us)
            elif type(step) is Ended:
                self._end(self.flights.pop(step.request), step)
            else:
                self._note(step, at_us)
        if not self.finished:
            self.now_us = batch.watermark_us
            self.levels.advance(self.now_us)
        if arrivals:
            self._count_arrivals(arrivals)
        self._forget()

    def slo_for(self, setting: Setting, class_index: int | None) -> Slo:
        profile = self.info.profile
        slo = profile.slo if setting.slo is None else setting.slo
        return slo if class_index is None else slo.overlaid(profile.classes[class_index].slo)

    def _note(self, step: Event | RequestState, at_us: int) -> None:
        """The rare events, which are about no one request."""
        match step:
            case Pulse():
                self.surroundings.add_pulse(step, self.levels.at(at_us)[NO_CLASS])
            case ServerReading():
                self.surroundings.add_reading(step, self.levels.at(at_us)[NO_CLASS])
            case LevelBegan():
                self.levels.begin(step, [flight for flight in self.flights.values() if flight.due.at_us < at_us])
                slos = (self.slo_for(step.stage.setting, index) for index in range(len(self.info.profile.classes)))
                self._slos = [slo if slo.limits() else None for slo in slos]
            case Notice():
                self.surroundings.notices[step.kind] = step.message
            case Identified():
                self.server = step.server
            case Searched():
                self.search = step.result
            case Finished():
                self._finish(at_us)

    def _tallies(self, home_us: int, now_us: int, class_index: int) -> tuple[Counters, ...]:
        """Where a measurement made now goes: to the level that it belongs to, and to the last seconds."""
        home = self.levels.at(home_us)[class_index]
        return (home,) if now_us < self._recent_from_us else (home, self._second(now_us // SECOND_US)[class_index])

    def _second(self, second: int) -> ByClass:
        if second not in self.recent:
            self.recent[second] = by_class()
        return self.recent[second]

    def _due(self, flight: RequestState) -> None:
        at_us, class_index = flight.due.at_us, flight.due.class_index
        flight.setting, flight.slo = self.levels.spans[-1].stage.setting, self._slos[class_index]
        flight.may_hit = self._sharing[class_index] or flight.due.shared_tokens > 0
        self.outcomes["sent"] += 1
        for tally in self._tallies(at_us, at_us, class_index):
            tally.counts["sent"] += 1
        self.seconds.step("in_flight", class_index, at_us, 1)
        self.seconds.step("waiting", class_index, at_us, 1)
        sent, *ended = self.outcomes.values()
        self.levels.saw_due(flight, in_flight=sent - sum(ended))
        if warning := load_not_reached(self.levels.spans[-1], self.info.profile):
            self.surroundings.notices[warning.kind] = warning.message

    def _sent(self, flight: RequestState, sent: Sent) -> None:
        if flight.sent_us is None:
            flight.others_in_flight = self._written
            self._written += 1
            self.levels.at(sent.at_us)[NO_CLASS].samples["send_late"].add(sent.late_us)
        flight.sent_us, flight.connect_us = sent.at_us, sent.connect_us
        flight.prefill_mark_us = self.prefills.delay_us

    def _first_output(self, flight: RequestState, at_us: int) -> None:
        due = flight.due
        for tally in self._tallies(due.at_us, at_us, due.class_index):
            accounting.count_first(tally, flight, at_us)
        self._count_input(flight, at_us, due.input_tokens)
        self.seconds.step("waiting", due.class_index, at_us, -1)
        self.prefills.add(flight, at_us)
        self.levels.saw_answer(flight, at_us)

    def _count_input(self, flight: RequestState, first_us: int, tokens: int) -> None:
        self.levels.at(first_us)[flight.due.class_index].counts["input"] += tokens
        self.seconds.add("input", flight.due.class_index, first_us // SECOND_US, tokens)

    def _end(self, flight: RequestState, ended: Ended) -> None:
        flight.ended = ended
        due, at_us, class_index, outcome = flight.due, ended.at_us, flight.due.class_index, ended.outcome
        cancelled = outcome in (CANCELLED, HUNG_UP)
        credit = None
        if flight.first_us is None:
            self.seconds.step("waiting", class_index, at_us, -1)
        else:
            credit = credit_for(flight, ended, self.ratio)
            self._make_credit_final(flight, flight.first_us, ended, credit)
            self.prefills.learn(flight)
            if self.curve:
                self.curve.check_against(flight)
            for stall in find_stalls(flight, self.prefills):
                count_stall(self.levels.at(stall.to_us)[class_index], stall)
        broken = broken_limits(flight, flight.slo, credit, outcome, at_us) if flight.slo else None
        tallies = self._tallies(due.at_us, at_us, class_index)
        for tally in tallies:
            accounting.count_end(tally, flight, ended, credit, self.info.context_tokens)
            if broken is not None:
                accounting.count_judgement(tally, broken)
                tally.counts["ok_good"] += outcome == OK and not broken
        if credit or cancelled or outcome == "timeout":
            count_wait(tallies[0], flight, at_us, self.curve, self.info.slots)
        if broken is not None and flight.slo and flight.slo.e2e_ms is not None:
            self._near_the_end.append((due.at_us + round(flight.slo.e2e_ms * 1000), due, broken))

        if outcome == OK:
            for tally in self._tallies(at_us, at_us, class_index):  # rates go by when a request finished
                tally.counts["finished"] += 1
        elif not cancelled:
            self.surroundings.add_error(ended)
            self.seconds.add("errors", class_index, at_us // SECOND_US, 1)
        self.outcomes["ok" if outcome == OK else "cancelled" if cancelled else "failed"] += 1
        self.all_waited_for &= outcome != CANCELLED
        self._written -= flight.sent_us is not None
        self.seconds.step("in_flight", class_index, at_us, -1)
        if credit is None and outcome != CANCELLED:
            self.levels.saw_answer(flight, at_us)
        self.levels.saw_end(flight, at_us, abandoned=outcome in (HUNG_UP, "timeout"))
        self.ended.append(flight)
        if self._on_request:
            self._on_request(flight, ended, credit, broken)

    def _make_credit_final(self, flight: RequestState, first_us: int, ended: Ended, credit: Credit) -> None:
        """Replaces the request's pending events with its tokens, wherever in time they arrived."""
        class_index, usage, seconds = flight.due.class_index, ended.usage, self.seconds
        for at_us, events, tokens, later in shares(flight, credit, self.levels.cuts_within(first_us, flight.last_us)):
            counts = self.levels.at(at_us)[class_index].counts
            counts["pending"] -= events
            counts["output"] += tokens
            counts["later"] += later
            counts["estimated"] += 0 if credit.counted else tokens
        whole_seconds_us = range((first_us // SECOND_US + 1) * SECOND_US, flight.last_us + 1, SECOND_US)
        seconds.credit(class_index, shares(flight, credit, whole_seconds_us))
        self.levels.at(first_us)[class_index].counts["pending_first"] -= 1
        seconds.add("pending_first", class_index, first_us // SECOND_US, -1)
        length = accounting.input_tokens(flight)
        self._count_input(flight, first_us, length - flight.due.input_tokens)
        for tally in self._tallies(first_us, ended.at_us, class_index):
            tally.counts["streamed"] += credit.first + credit.later
            tally.counts["streamed_events"] += flight.events
            if usage and usage.cached_tokens is not None:
                tally.counts["cached"] += usage.cached_tokens
                tally.counts["cacheable"] += length
        if ended.outcome == OK:
            self.ratio.learn(flight, credit)

    def _count_arrivals(self, arrivals: Arrivals) -> None:
        def sums(rows: np.ndarray | slice) -> dict[str, int]:
            since_us = arrivals.since_us[rows]
            firsts = int(np.count_nonzero(arrivals.first[rows]))
            return {"pending": len(since_us), "pending_first": firsts, "stream_us": int(since_us.sum())}

        def count_gaps(tally: Counters, rows: np.ndarray | slice, firsts: int) -> None:
            gaps_us = arrivals.gap_us[rows]
            true_gaps_us = gaps_us[gaps_us >= 0]
            tally.samples["itl"].add_many(true_gaps_us)
            tally.counts["blurred_gaps"] += len(gaps_us) - len(true_gaps_us) - firsts

        slice_index = np.searchsorted(self.levels.starts_us, arrivals.at_us, "right") - 1
        for index, class_index, rows in groups(slice_index, arrivals.class_index):
            tally, amounts = self.levels.at(self.levels.starts_us[index])[class_index], sums(rows)
            for name, amount in amounts.items():
                tally.counts[name] += amount
            count_gaps(tally, rows, amounts["pending_first"])
        for second, class_index, rows in groups(arrivals.at_us // SECOND_US, arrivals.class_index):
            amounts = sums(rows)
            for name, amount in amounts.items():
                self.seconds.add(name, class_index, second, amount)
            if second * SECOND_US >= self._recent_from_us:
                count_gaps(self._second(second)[class_index], rows, amounts["pending_first"])

    def _finish(self, at_us: int) -> None:
        for request in list(self.flights):  # only a recording that was cut off has any
            self._end(self.flights.pop(request), Ended(at_us, request, CANCELLED))
        # Of the requests due just before the end, only the quick ones could finish and be judged.
        for deadline_us, due, broken in self._near_the_end:
            if deadline_us > at_us and not self.all_waited_for:
                accounting.count_judgement(self.levels.at(due.at_us)[due.class_index], broken, times=-1)
                self.left_unjudged.append(due.request)
        if self.levels.spans:
            self.levels.spans[-1].end_us = at_us
        self.now_us, self.finished = at_us, True

    def _forget(self) -> None:
        self.levels.tidy(self.now_us)
        self.recent = {
            second: found for second, found in self.recent.items() if second * SECOND_US >= self._recent_from_us
        }
        while self._near_the_end and self._near_the_end[0][0] < self.now_us:
            self._near_the_end.popleft()
        window_us = STREAMS_WINDOW_S * SECOND_US
        oldest_us = next((flight.due.at_us for flight in self.flights.values()), self.now_us)
        self.levels.pack_before(min(oldest_us, self.now_us - window_us))
        self.prefills.forget_before(min(oldest_us, self.now_us - window_us) - window_us)
