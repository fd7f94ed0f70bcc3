"""Another tool's result as our own events, so that the one fold makes its figures, verdicts and replay.

Its levels follow one another on one timeline. Each is counted whole, from its first request to its last, as the tools
count them. The times of chunks are kept to the microsecond.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from phasescope.batch import OUTPUT, Batch, Outputs, no_outputs
from phasescope.events import (
    NO_USER,
    OK,
    Due,
    Ended,
    Event,
    Finished,
    LevelBegan,
    Notice,
    ResultSource,
    RunInfo,
    Sent,
    Usage,
)
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.simulator.chat import MODEL as SIMULATED_MODEL
from phasescope.sources.other_tools.lengths import Shapes
from phasescope.sources.other_tools.requests import BadResult, Integers, RequestLog
from phasescope.sources.other_tools.result import ToolLevel, ToolResult
from phasescope.sources.recording.vetting import DAY_US, MAX_LENGTH_DAYS, MAX_LENGTH_US
from phasescope.version import __version__

_BATCH_US = 2_000_000  # a few hundred thousand chunks of the busiest client
_CHARS_PER_TOKEN = 4  # the files do not say how much text each chunk had
_UNKNOWN_LENGTH_US = 1_000_000  # only so that a level has a place on the timeline

_NO_START_TIMES = (
    "The file has no start times, so one stream cannot be placed against another. Latencies and throughput are as "
    "measured. The order of events in a replay is made up, and no verdict or timeline rests on it."
)


def info_of(result: ToolResult, shapes: Shapes) -> RunInfo:
    first = result.levels[0]
    profile = Profile(
        target=Target(result.url, result.model, result.api),
        classes=tuple(shapes.classes),
        stages=tuple(map(_stage, result.levels, shapes.settings)),
        arrival=first.arrival,
        burstiness=first.burstiness,
    )
    server = "simulator" if result.model == SIMULATED_MODEL else result.server
    source = ResultSource(result.tool, result.version, result.has_token_times, result.aligned)
    return RunInfo(profile, result.started_at, __version__, server, workers=0, source=source)


def batches_of(result: ToolResult, shapes: Shapes) -> Iterator[Batch]:
    """Without every token's time, only the levels' beginnings and the warnings."""
    warnings = dict(result.warnings)
    if result.has_token_times:
        warnings |= result.token_time_warnings
    if result.has_token_times and not result.aligned:
        warnings["no_start_times"] = _NO_START_TIMES
    opening: list[Event] = [Notice(0, kind, message) for kind, message in warnings.items()]
    start_us = 0
    first_request = 0
    for level, setting, class_index in zip(result.levels, shapes.settings, shapes.class_indexes, strict=True):
        opening.insert(0, LevelBegan(start_us, _stage(level, setting)))
        length_us = round((level.duration_s or 0) * 1e6) or _UNKNOWN_LENGTH_US
        if level.requests and result.has_token_times:
            length_us = max(round((level.duration_s or 0) * 1e6), int(level.requests.ended_us().max()) + 1)
            if start_us + length_us > MAX_LENGTH_US:
                raise BadResult(f"spans over the limit of {MAX_LENGTH_DAYS} days")
            player = _LevelPlayer(level.requests, setting, class_index, start_us, first_request)
            yield from player.batches(opening, start_us + length_us - 1)
            first_request += len(level.requests)
        else:
            length_us = min(length_us, DAY_US // len(result.levels))  # the fold has a cost for each second
            yield Batch(start_us, opening, no_outputs())
        opening = []
        start_us += length_us
    yield Batch(start_us, [Finished(start_us)], no_outputs())


def _stage(level: ToolLevel, setting: Setting) -> Stage:
    if level.requests:
        return Stage(setting, requests=len(level.requests))
    return Stage(setting, level.duration_s)


class _InOrder:
    """Hands out the rows of a column by their times."""

    def __init__(self, times_us: Integers) -> None:
        self._rows = np.argsort(times_us, kind="stable").astype(np.int32)
        self._times_us = times_us[self._rows]
        self._taken = 0

    def take(self, until_us: int) -> Iterator[tuple[int, int]]:
        """Each row not yet taken, with its time."""
        taking = slice(self._taken, int(np.searchsorted(self._times_us, until_us, "right")))
        self._taken = taking.stop
        return zip(self._rows[taking].tolist(), self._times_us[taking].tolist(), strict=True)

    def next_us(self) -> int:
        if self._taken == len(self._rows):
            return MAX_LENGTH_US
        return int(self._times_us[self._taken])


class _LevelPlayer:
    """Goes through a level in order of time. Only the requests that are streaming have their chunks in memory."""

    def __init__(self, log: RequestLog, setting: Setting, class_index: int, start_us: int, first_request: int) -> None:
        self._log = log
        self._class_index = class_index
        self._start_us = start_us
        self._first_request = first_request
        self._open_loop = setting.open_loop
        self._ended_us = start_us + log.ended_us()
        self._due = _InOrder(start_us + log.due_us)
        self._sent = _InOrder(start_us + log.sent_us)
        self._first = _InOrder(start_us + log.sent_us + log.ttft_us)
        self._ended = _InOrder(self._ended_us)
        self._streaming: list[Outputs] = []  # the chunks still to come of each request
        self._users = [(0, user) for user in range(setting.concurrency or 0)]  # a heap, by when each is free

    def batches(self, opening: list[Event], last_us: int) -> Iterator[Batch]:
        until_us = self._start_us - 1
        while until_us < last_us:
            if not self._streaming:  # skip the time in which nothing happens
                next_us = min(column.next_us() for column in (self._due, self._sent, self._first, self._ended))
                until_us = max(until_us, next_us - 1)
            until_us = min(until_us + _BATCH_US, last_us)
            events = opening + self._events(until_us)
            events.sort(key=lambda event: event.at_us)
            yield Batch(until_us, events, self._outputs(until_us))
            opening = []

    def _events(self, until_us: int) -> list[Event]:
        events: list[Event] = [self._due_event(row, at_us) for row, at_us in self._due.take(until_us)]
        events += [Sent(at_us, self._first_request + row) for row, at_us in self._sent.take(until_us)]
        events += [self._ended_event(row, at_us) for row, at_us in self._ended.take(until_us)]
        return events

    def _due_event(self, row: int, at_us: int) -> Due:
        log = self._log
        user = NO_USER
        if not self._open_loop:  # the files do not name users, so the one who has been free longest takes it
            user = self._users[0][1]
            heapq.heapreplace(self._users, (int(self._ended_us[row]), user))
        return Due(
            at_us,
            self._first_request + row,
            user,
            self._class_index,
            int(log.input_tokens[row]),
            int(log.output_tokens[row]),
            turn=1 if log.turns is None else int(log.turns[row]),
            synthetic=False,
        )

    def _ended_event(self, row: int, at_us: int) -> Ended:
        log = self._log
        request = self._first_request + row
        if row in log.failures:
            return Ended(at_us, request, log.failures[row].kind, log.failures[row].message)
        usage = Usage(int(log.input_tokens[row]), int(log.output_tokens[row]))
        if log.cached_tokens is not None and log.cached_tokens[row] >= 0:
            usage.cached_tokens = int(log.cached_tokens[row])
        return Ended(at_us, request, OK, usage=usage)

    def _outputs(self, until_us: int) -> Outputs:
        for row, first_us in self._first.take(until_us):
            if row not in self._log.failures:
                self._streaming.append(self._chunks(row, first_us))
        arrived = [no_outputs()]
        still_streaming = []
        for chunks in self._streaming:
            count = chunks["at_us"].searchsorted(until_us, "right")
            arrived.append(chunks[:count])
            if count < len(chunks):
                still_streaming.append(chunks[count:])
        self._streaming = still_streaming
        return np.concatenate([piece.view(np.int64) for piece in arrived]).view(OUTPUT)

    def _chunks(self, row: int, first_us: int) -> Outputs:
        offsets_us = self._log.gaps.offsets_us(row)
        chunks = np.zeros(len(offsets_us), OUTPUT)
        chunks["request"] = self._first_request + row
        chunks["at_us"] = first_us + offsets_us
        chunks["chars"] = -(-_CHARS_PER_TOKEN * self._log.output_tokens[row] // len(chunks))  # rounded up
        return chunks
