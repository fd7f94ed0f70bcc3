"""The one fold from events to counters, behind the live screen, a replay and a report alike.

A batch's output events are taken in first, all at once, as columns. Then its other events and each request's first
output are handled one by one, in order of time. A measurement is counted twice: in the time slice of its level, and
in the second in which it was made, for the view of the last seconds.

How the events were cut into batches changes nothing, and the state can be pickled.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from phasescope.analysis.fleet.counting import Outcome, keys_of
from phasescope.analysis.fleet.log import ReplicaLog
from phasescope.analysis.fold import accounting
from phasescope.analysis.fold.counters import Counters, ReplicaKey, ServerCounters, TimeSlice
from phasescope.analysis.fold.gaps import Arrivals, take_in
from phasescope.analysis.fold.health import Health, ServerReadings
from phasescope.analysis.fold.levels import Levels
from phasescope.analysis.fold.other_traffic import OtherTraffic
from phasescope.analysis.fold.per_second import SECOND_US, PerSecond, in_logs
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import broken_limits
from phasescope.analysis.fold.step_log import Accounted, StepLog
from phasescope.analysis.fold.tokens import Credit, TokenRatio, credit_for, pieces_of
from phasescope.analysis.fold.turned_away import TurnedAway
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
    GpuReading,
    Identified,
    LevelBegan,
    Notice,
    Pulse,
    RunInfo,
    Searched,
    SearchResult,
    Sent,
    Served,
    ServerReading,
)
from phasescope.profile.model import Setting, Slo

# What comes first among things with the same time. A RequestState stands for its first output.
_RANKS: dict[type, int] = {LevelBegan: 0, Due: 1, Sent: 2, Served: 2, RequestState: 3, Ended: 4, Finished: 6}
_OTHER_RANK = 5
_ENDED_KEPT = 256  # for the streams view

NEVER_READ_US = 2**62  # for `unread_until_us`, where nobody looks at the last seconds

RequestSink = Callable[[RequestState, Ended, Credit | None, list[str] | None], None]


class _EarlyJudgement(NamedTuple):
    """A request that was judged before its end-to-end limit had run out."""

    deadline_us: int
    due: Due
    broken: list[str]
    replicas: list[ReplicaKey]


class Fold:
    def __init__(self, info: RunInfo, on_request: RequestSink | None = None) -> None:
        self.info = info
        self.server = info.server
        self.now_us = 0
        self.finished = False
        self.in_flight: dict[int, RequestState] = {}
        self.ended: deque[RequestState] = deque(maxlen=_ENDED_KEPT)
        self.totals = Counters()  # only the outcomes, since the start and with the warm-up
        self.levels = Levels()
        self.turned_away = TurnedAway(self.levels)
        self.per_second = PerSecond()
        self.recent: defaultdict[int, TimeSlice] = defaultdict(TimeSlice)  # by the second of the measurement
        self.readings = ServerReadings()
        self.health = Health()
        self.ratio = TokenRatio(info.idle.tokens_per_event if info.idle else 1)
        self.steps = StepLog(info)
        self.replicas = ReplicaLog(info, self.levels, self.steps, self.ratio)
        self.curve = self.steps.idle  # as the preflight timed it, even if the run then disproves it
        self.search: SearchResult | None = None
        self.all_waited_for = True  # phasescope has cancelled no request
        self.left_unjudged: list[int] = []  # requests whose judgement the end of the run took back
        self._on_request = on_request
        self._recent_from_us = 0
        self._written = 0
        self._others = OtherTraffic(info.profile)
        self._sharing = [kind.prefix_tokens > 0 or bool(info.profile.trace) for kind in info.profile.classes]
        self._slos: list[Slo | None] = []  # of the current level, by class
        self._judged_early: deque[_EarlyJudgement] = deque()
        self._cut_us = -1  # when the latest repeat was ended

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_on_request": None}

    def add(self, batch: Batch, unread_until_us: int = 0) -> None:
        """A promise not to read the fold before `unread_until_us` spares it the last seconds' counters until then."""
        self._recent_from_us = (max(batch.watermark_us, unread_until_us) // SECOND_US - RECENT_S) * SECOND_US
        for at_us, level_ends in self.steps.closings(batch, self.now_us):
            early, batch = batch.split(at_us)
            self._add_in_window(early)
            if not self.finished and (level_ends or self.steps.full):
                self._close_window(at_us, level_ends)
        self._add_in_window(batch)

    def _close_window(self, at_us: int, level_ends: bool) -> None:
        if not self.levels.spans:
            return
        window = self.steps.window(self.levels.spans[-1], self.in_flight.values(), at_us, book_waiting=level_ends)
        whole = Accounted(window)
        split = self.replicas.close(window, whole, self.in_flight.values(), level_ends)
        self.steps.close(self.levels, window, split.streaming or [whole], level_ends)

    def _add_in_window(self, batch: Batch) -> None:
        happenings: list[tuple[int, int, Event | RequestState]] = []
        for event in batch.events:
            happenings.append((event.at_us, _RANKS.get(type(event), _OTHER_RANK), event))
            if type(event) is Due:
                self.in_flight[event.request] = RequestState(event)
        arrivals = None
        if len(batch.outputs):
            arrivals = take_in(batch.outputs, self.in_flight)
            self.steps.add_tokens(arrivals.later_tokens())
            happenings += [(request.first_us or 0, _RANKS[RequestState], request) for request in arrivals.started]
        happenings.sort(key=itemgetter(0, 1))
        for at_us, _, what in happenings:
            self.levels.advance(at_us)
            if type(what) is Due:
                self._due(self.in_flight[what.request])
            elif type(what) is Sent:
                self._sent(self.in_flight[what.request], what)
            elif type(what) is Served:
                self.replicas.saw_served(self.in_flight[what.request], what)
            elif type(what) is RequestState:
                self._first_output(what, at_us)
            elif type(what) is Ended:
                self._end(self.in_flight.pop(what.request), what)
            else:
                self._note(what, at_us)
        if not self.finished:
            self.now_us = batch.watermark_us
            self.levels.advance(self.now_us)
        if arrivals:
            self._count_arrivals(arrivals)
        self._forget()

    def slo_for(self, setting: Setting, class_index: int | None) -> Slo:
        profile = self.info.profile
        slo = setting.slo or profile.slo
        if class_index is None:
            return slo
        return slo.overlaid(profile.classes[class_index].slo)

    def _note(self, event: Event | RequestState, at_us: int) -> None:
        """The rare events, which are about no one request."""
        match event:
            case Pulse():
                self.health.add_pulse(event, self.levels.at(at_us).client)
            case ServerReading(replica=""):
                self._read_server(event, self.levels.at(at_us).server)
            case ServerReading():
                self.replicas.pages.add(event, self.levels.at(at_us))
            case GpuReading():
                self.levels.at(at_us).gpus[event.exporter].add(event, self.levels.spans[-1].start_us)
            case LevelBegan():
                left_over = [each for each in self.in_flight.values() if each.due.at_us < at_us]
                if left_over and event.repeat > self.levels.spans[-1].repeat > 0:
                    self._cut_short(at_us)
                self.turned_away.before_level(event.stage.setting, at_us)
                self.levels.begin(event, left_over)
                slos = [self.slo_for(event.stage.setting, index) for index in range(len(self._sharing))]
                self._slos = [slo if slo.is_set else None for slo in slos]
            case Notice():
                self.health.notices[event.kind] = event.message
            case Identified():
                self.server = event.server
            case Searched():
                self.search = event.result
            case Finished():
                self._finish(at_us)

    def _read_server(self, reading: ServerReading, counters: ServerCounters) -> None:
        self.readings.add(reading, counters)
        others = self._others.running(reading, self._written)
        # Until the server has begun one of our requests, its gauges may still be those of an earlier run.
        if others is not None and (self.totals.ok or any(each.first_us for each in self.in_flight.values())):
            counters.other_requests.add(others)

    def _counters(self, home_us: int, now_us: int, class_index: int) -> tuple[Counters, ...]:
        """Where a measurement made now goes: to the level that it belongs to, and to the last seconds."""
        home = self.levels.at(home_us).classes[class_index]
        if now_us < self._recent_from_us:
            return (home,)
        return home, self.recent[now_us // SECOND_US].classes[class_index]

    def _due(self, request: RequestState) -> None:
        at_us = request.due.at_us
        class_index = request.due.class_index
        request.setting = self.levels.spans[-1].stage.setting
        request.slo = self._slos[class_index]
        request.may_hit = self._sharing[class_index] or request.due.shared_tokens > 0
        totals = self.totals
        for counters in (totals, *self._counters(at_us, at_us, class_index)):
            counters.sent += 1
        self.per_second.in_flight.change(class_index, at_us, 1)
        self.per_second.waiting.change(class_index, at_us, 1)
        self.levels.saw_due(request, in_flight=totals.sent - totals.ok - totals.failed - totals.cancelled)
        self.turned_away.saw_due(request.due.user, at_us)

    def _sent(self, request: RequestState, sent: Sent) -> None:
        if request.sent_us is None:
            request.alone = not self._written
            self._written += 1
            self._others.saw_sent(self._written)
            self.levels.at(sent.at_us).client.send_late_us.add(sent.late_us)
        request.sent_us = sent.at_us
        request.connect_us = sent.connect_us

    def _first_output(self, request: RequestState, at_us: int) -> None:
        due = request.due
        for counters in self._counters(due.at_us, at_us, due.class_index):
            accounting.count_first(counters, request, at_us)
        self._count_input(request, at_us, due.input_tokens)
        self.per_second.log_ttft.add(due.class_index, due.at_us // SECOND_US, in_logs(at_us - due.at_us))
        self.per_second.waiting.change(due.class_index, at_us, -1)
        self.steps.saw_first_token(request, at_us)
        self.replicas.saw_first_token(request, at_us)
        self.levels.saw_answer(request, at_us)

    def _count_input(self, request: RequestState, first_us: int, tokens: int) -> None:
        self.levels.at(first_us).classes[request.due.class_index].input_tokens += tokens
        self.per_second.input_tokens.add(request.due.class_index, first_us // SECOND_US, tokens)

    def _end(self, request: RequestState, ended: Ended) -> None:
        request.end(ended)
        due = request.due
        at_us = ended.at_us
        credit = None
        if request.first_us is None:
            self.per_second.waiting.change(due.class_index, at_us, -1)
            if ended.outcome != CANCELLED:
                self.levels.saw_answer(request, at_us)
        else:
            credit = credit_for(request, ended, self.ratio)
            self._make_credit_final(request, request.first_us, ended, credit)
        for counters in self._counters(due.at_us, at_us, due.class_index):
            accounting.count_end(counters, request, ended, credit, self.info.context_tokens)
            accounting.count_reuse(counters, request, self.curve)
        broken = self._judge(request, ended, credit)
        self.steps.saw_end(request, at_us)
        self.replicas.saw_end(Outcome(request, credit, broken))
        self._count_outcome(request, ended)
        self._written -= request.sent_us is not None
        self.per_second.in_flight.change(due.class_index, at_us, -1)
        self.levels.saw_end(request, at_us, abandoned=ended.outcome in (HUNG_UP, "timeout"))
        self.turned_away.saw_end(due.user, ended, request.cancelled)
        self.ended.append(request)
        if self._on_request:
            self._on_request(request, ended, credit, broken)

    def _judge(self, request: RequestState, ended: Ended, credit: Credit | None) -> list[str] | None:
        """Counts a request against its SLO, and returns the limits that it broke if it could be judged."""
        slo = request.slo
        if slo is None:
            return None
        broken = broken_limits(request, slo, credit, ended.outcome, ended.at_us)
        due = request.due
        if broken is None or (slo.e2e_ms and due.at_us < self._cut_us < due.at_us + round(slo.e2e_ms * 1000)):
            return None
        self.per_second.bad.add(due.class_index, due.at_us // SECOND_US, bool(broken))
        for counters in self._counters(due.at_us, ended.at_us, due.class_index):
            accounting.count_ended_judgement(counters, ended, broken)
        if broken:
            home = self.levels.at(due.at_us).classes[due.class_index]
            accounting.count_idle_misses(home, request, self.steps.idle)
        if slo.e2e_ms is not None:
            replicas = keys_of(request.replica, request) if request.replica else []
            self._judged_early.append(_EarlyJudgement(due.at_us + round(slo.e2e_ms * 1000), due, broken, replicas))
        return broken

    def _count_outcome(self, request: RequestState, ended: Ended) -> None:
        class_index = request.due.class_index
        accounting.count_outcome(self.totals, request, ended)
        self.all_waited_for &= ended.outcome != CANCELLED
        if ended.outcome == OK:
            for counters in self._counters(ended.at_us, ended.at_us, class_index):
                counters.finished += 1
        elif not request.cancelled:
            self.health.add_error(ended)
            self.per_second.errors.add(class_index, ended.at_us // SECOND_US, 1)

    def _make_credit_final(self, request: RequestState, first_us: int, ended: Ended, credit: Credit) -> None:
        """Replaces the request's pending events with its tokens, wherever in time they arrived."""
        class_index = request.due.class_index
        for piece in pieces_of(request, credit, self.levels.cuts_within(first_us, request.last_us)):
            counters = self.levels.at(piece.at_us).classes[class_index]
            counters.pending_events -= piece.events
            counters.output_tokens += piece.tokens
            counters.timed_tokens += piece.timed_tokens
            if not credit.counted:
                counters.estimated_tokens += piece.tokens
        whole_seconds_us = range((first_us // SECOND_US + 1) * SECOND_US, request.last_us + 1, SECOND_US)
        self.per_second.credit(class_index, pieces_of(request, credit, whole_seconds_us))
        self.levels.at(first_us).classes[class_index].pending_first_events -= 1
        self.per_second.pending_first_events.add(class_index, first_us // SECOND_US, -1)
        self._count_input(request, first_us, request.input_tokens - request.due.input_tokens)
        if credit.later:
            each_token = in_logs(request.span_us / credit.later)
            self.per_second.log_tpot.add(class_index, request.due.at_us // SECOND_US, each_token)
        for counters in self._counters(first_us, ended.at_us, class_index):
            accounting.count_streamed(counters, request, credit)
        if ended.outcome == OK:
            self.ratio.learn(request, credit)

    def _count_arrivals(self, arrivals: Arrivals) -> None:
        slice_index = np.searchsorted(self.levels.starts_us, arrivals.at_us, "right") - 1
        for group in arrivals.grouped(slice_index):
            counters = self.levels.at(self.levels.starts_us[group.cell]).classes[group.class_index]
            counters.pending_events += group.events
            counters.pending_first_events += group.first_events
            counters.stream_us += group.stream_us
            group.count_gaps(counters)
        for group in arrivals.grouped(arrivals.at_us // SECOND_US):
            second = group.cell
            self.per_second.pending_events.add(group.class_index, second, group.events)
            self.per_second.pending_first_events.add(group.class_index, second, group.first_events)
            self.per_second.stream_us.add(group.class_index, second, group.stream_us)
            if second * SECOND_US >= self._recent_from_us:
                group.count_gaps(self.recent[second].classes[group.class_index])

    def _finish(self, at_us: int) -> None:
        self._close_window(at_us, level_ends=True)
        for number in list(self.in_flight):  # only a recording that was cut off has any
            self._end(self.in_flight.pop(number), Ended(at_us, number, CANCELLED))
        if not self.all_waited_for:
            self._cut_short(at_us)
        if self.levels.spans:
            self.levels.spans[-1].end_us = at_us
        self.now_us = at_us
        self.finished = True

    def _cut_short(self, at_us: int) -> None:
        """Of the requests due just before a run or a repeat ends, only the quick ones could finish and be judged."""
        for deadline_us, due, broken, replicas in self._judged_early:
            if deadline_us > at_us:
                home = self.levels.at(due.at_us)
                for counters in (home.classes[due.class_index], *(home.replicas[key].requests for key in replicas)):
                    accounting.count_judgement(counters, broken, times=-1)
                self.left_unjudged.append(due.request)
        self._judged_early.clear()
        self._cut_us = at_us

    def _forget(self) -> None:
        self.levels.tidy(self.now_us)
        for second in [second for second in self.recent if second * SECOND_US < self._recent_from_us]:
            del self.recent[second]
        while self._judged_early and self._judged_early[0].deadline_us < self.now_us:
            self._judged_early.popleft()
        self.levels.pack_before(self.now_us - STREAMS_WINDOW_S * SECOND_US)
