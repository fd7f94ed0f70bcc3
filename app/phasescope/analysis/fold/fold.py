"""The one fold from events to counters, behind the live screen, a replay and a report alike.

A batch is taken a kind of event at a time, as columns. First its events go into the table of requests. That shows when
the level settled, and so how time is sliced. Then what the requests add is worked out, and posted to the slices.

How the events were cut into batches changes nothing, and the state can be pickled.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from phasescope.analysis.fleet.log import ReplicaLog
from phasescope.analysis.fold.books import Books
from phasescope.analysis.fold.columns import NONE, Integers, column_of
from phasescope.analysis.fold.counters import Counters, ServerCounters
from phasescope.analysis.fold.entries import Entries
from phasescope.analysis.fold.gaps import take_in
from phasescope.analysis.fold.health import Health, ServerReadings
from phasescope.analysis.fold.judgements import Judgements
from phasescope.analysis.fold.levels import Levels, same_work
from phasescope.analysis.fold.moves import note_move
from phasescope.analysis.fold.other_traffic import Headcount, OtherTraffic
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.request_log import RequestLog
from phasescope.analysis.fold.step_log import Accounted, StepLog
from phasescope.analysis.fold.tokens import TokenRatio, credit
from phasescope.analysis.fold.turned_away import TurnedAway
from phasescope.analysis.live.snapshot import STREAMS_WINDOW_S
from phasescope.batch import Batch
from phasescope.events import (
    CANCELLED,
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

NEVER_READ_US = 2**62  # for `unread_until_us`, where nobody looks at the last seconds

RequestSink = Callable[[Requests], None]  # gets the requests that ended in each window of steps, when it closes

_NO_REQUESTS = Requests.blank(0)
_NO_ROWS = np.empty(0, np.int64)


class Fold:
    def __init__(self, info: RunInfo, on_requests: RequestSink | None = None) -> None:
        self.info = info
        self.server = info.server
        self.now_us = 0
        self.finished = False
        self.requests = RequestLog(info.profile)
        self.totals = Counters()  # only the outcomes, since the start and with the warm-up
        self.levels = Levels()
        self.turned_away = TurnedAway(self.levels)
        self.readings = ServerReadings()
        self.health = Health()
        self.ratio = TokenRatio(info.idle.tokens_per_event if info.idle else 1)
        self.steps = StepLog(info)
        self.replicas = ReplicaLog(info, self.levels, self.steps, self.ratio)
        self.curve = self.steps.idle  # as the preflight timed it, even if the run then disproves it
        self._books = Books(self.levels, info.context_tokens, self.curve)
        self.per_second = self._books.per_second
        self.recent = self._books.recent
        self.judgements = Judgements(self.levels)
        self.search: SearchResult | None = None
        self.all_waited_for = True  # phasescope has cancelled no request
        self._on_requests = on_requests
        self._others = OtherTraffic(info.profile)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_on_requests": None}

    @property
    def in_flight(self) -> int:
        return len(self.requests.in_flight)

    def add(self, batch: Batch, unread_until_us: int = 0) -> None:
        """A promise not to read the fold before `unread_until_us` spares it the last seconds' counters until then."""
        self._books.will_be_read_at(max(batch.watermark_us, unread_until_us))
        fills_us = None
        for at_us, level_ends in self.steps.closings(batch, self.now_us):
            if not level_ends:  # each split costs milliseconds, which is most of the work under a light load
                fills_us = fills_us or self.steps.earliest_full_us(batch, len(self.requests.window_rows()))
                if at_us < fills_us:
                    continue
            fills_us = None
            early, batch = batch.split(at_us)
            self._add_in_window(early)
            if not self.finished and (level_ends or self.steps.is_full(self.requests.of_window())):
                self._close_window(at_us, level_ends)
        self._add_in_window(batch)

    def _close_window(self, at_us: int, level_ends: bool) -> None:
        if not self.levels.spans:
            return
        requests = self.requests.of_window()
        window = self.steps.window(self.levels.spans[-1], requests, at_us, book_waiting=level_ends)
        whole = Accounted(window)
        split = self.replicas.close(window, whole, requests, level_ends)
        self.steps.close(self.levels, window, split.streaming or [whole], level_ends)
        self.requests.table.replica[self.requests.window_rows()] = requests.replica
        if self._on_requests:
            self._on_requests(self.requests.ended_in_window())
        self.requests.open_window()

    def _add_in_window(self, batch: Batch) -> None:
        """A level can begin only at the start of such a batch."""
        events = sorted(batch.events, key=attrgetter("at_us"))
        of_kind: defaultdict[type, list[Any]] = defaultdict(list)
        for event in events:
            of_kind[type(event)].append(event)
        for began in of_kind.pop(LevelBegan, ()):
            self._begin_level(began)
        finished = of_kind.pop(Finished, None)
        if not (finished or self.finished):
            self.now_us = batch.watermark_us
        until_us = max(self.now_us, events[-1].at_us) if events else self.now_us
        dues, sents, served, ends = (of_kind.pop(kind, []) for kind in (Due, Sent, Served, Ended))
        self._add_requests(dues, sents, served, ends, batch, until_us)
        for events_of_kind in of_kind.values():
            for event in events_of_kind:
                self._note(event)
        if finished:
            self._finish(finished[0].at_us)
        self._forget()

    def _add_requests(
        self, dues: list[Due], sents: list[Sent], served: list[Served], ends: list[Ended], batch: Batch, until_us: int
    ) -> None:
        log = self.requests
        in_flight = self.in_flight
        due = log.add_dues(dues) if dues else _NO_REQUESTS
        sent_rows, sents = log.add_sents(sents) if sents else (_NO_ROWS, [])
        self.replicas.saw_served(log, served)
        arrivals = take_in(batch.outputs, log) if len(batch.outputs) else None
        started = log.table[arrivals.started] if arrivals and len(arrivals.started) else _NO_REQUESTS
        ended = self._end(ends) if ends else _NO_REQUESTS

        if dues:
            self.levels.saw_dues(due, Headcount(in_flight, due.due_us, ended.ended_us).after_rises())
        self.levels.saw_answers(started, ended)
        self.levels.advance(until_us)

        self.turned_away.saw(due, ended)
        self._count_sent(sent_rows, sents, started, ended)
        if dues:
            self.totals.sent += len(dues)
            self._books.count_dues(due)
        if started:
            self._books.count_first_outputs(started)
        if arrivals:
            self.steps.add_tokens(arrivals.tokens())
            self._books.count_arrivals(arrivals)
        self._count_ended(started, ended)

    def slo_for(self, setting: Setting, class_index: int | None) -> Slo:
        profile = self.info.profile
        slo = setting.slo or profile.slo
        if class_index is None:
            return slo
        return slo.overlaid(profile.classes[class_index].slo)

    def _begin_level(self, event: LevelBegan) -> None:
        setting = event.stage.setting
        self.levels.advance(event.at_us)
        if self.in_flight and event.repeat > self.levels.spans[-1].repeat > 0:
            self.judgements.cut_short(event.at_us)
        if self.in_flight and event.by_hand and not same_work(self.levels.spans[-1].stage.setting, setting):
            note_move(self.requests, event.at_us)
        self.turned_away.before_level(setting, event.at_us)
        self.levels.begin(event, self.requests.unfinished().due.tolist())
        slos = [self.slo_for(setting, index) for index in range(len(self.info.profile.classes))]
        self.requests.begin_level(setting.open_loop, slos)

    def _note(self, event: Event) -> None:
        """The rare events, which are about no one request."""
        at_us = event.at_us
        match event:
            case Pulse():
                self.health.add_pulse(event, self.levels.at(at_us).client)
            case ServerReading(replica=""):
                self._read_server(event, self.levels.at(at_us).server)
            case ServerReading():
                self.replicas.pages.add(event, self.levels.at(at_us))
            case GpuReading():
                self.levels.at(at_us).gpus[event.exporter].add(event, self.levels.spans[-1].start_us)
            case Notice():
                self.health.notices[event.kind] = event.message
            case Identified():
                self.server = event.server
            case Searched():
                self.search = event.result

    def _read_server(self, reading: ServerReading, counters: ServerCounters) -> None:
        self.readings.add(reading, counters)
        self.replicas.saw_reading(reading, self._others.ours_at(reading.at_us))
        others = self._others.running(reading)
        if others is not None:
            counters.other_requests.add(others)

    def _count_sent(self, rows: Integers, sents: Sequence[Sent], started: Requests, ended: Requests) -> None:
        sent_us = column_of(sents, "at_us")
        written = self._others.saw(sent_us, ended.ended_us[ended.sent_us != NONE], started.first_us)
        if sents:
            self.requests.table.alone[rows] = written == 1
            late_us = column_of(sents, "late_us")
            for time_slice, its_rows in self.levels.grouped(sent_us):
                time_slice.client.send_late_us.add_many(late_us[its_rows])

    def _end(self, ends: Sequence[Ended]) -> Requests:
        rows = self.requests.add_ends(ends)
        ended = self.requests.table[rows]
        ended.end(ends)
        credit(ended, self.ratio)
        self.judgements.judge(ended)
        self.requests.table[rows] = ended
        return ended

    def _count_ended(self, started: Requests, ended: Requests) -> None:
        self.replicas.saw_answers(started, ended)
        if not ended:
            return
        self._books.count_ends(ended, self.steps.idle)
        Entries(ok=ended.ok, cancelled=ended.cancelled, failed=ended.failed).post(self.totals, np.arange(len(ended)))
        self.all_waited_for &= not (ended.cancelled & ~ended.hung_up).any()
        for event in ended.ended[ended.failed].tolist():
            self.health.add_error(event)

    def _finish(self, at_us: int) -> None:
        self._close_window(at_us, level_ends=True)
        if self.in_flight:  # only a recording that was cut off has any
            ended = self._end([Ended(at_us, number, CANCELLED) for number in self.requests.in_flight])
            self.levels.saw_answers(_NO_REQUESTS, ended)
            self._count_ended(_NO_REQUESTS, ended)
        if not self.all_waited_for:
            self.judgements.cut_short(at_us)
        if self.levels.spans:
            self.levels.spans[-1].end_us = at_us
        self.now_us = at_us
        self.finished = True

    def _forget(self) -> None:
        self.levels.tidy(self.now_us)
        self.judgements.forget_before(self.now_us)
        if not self.replicas.keeps_outputs:
            self.requests.forget_outputs()
        self.levels.pack_before(self.now_us - STREAMS_WINDOW_S * SECOND_US)
