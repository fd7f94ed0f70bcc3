"""Another tool's result as our own events, so that the one fold makes its figures, verdicts and replay.

Its levels follow one another on one timeline. Each is counted whole, from its first request to its last, as the tools
count them. The times of chunks are kept to the microsecond.
"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phasescope.analysis.fold.columns import column_of
from phasescope.batch import NO_OUTPUTS, Batch, Integers, Outputs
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
from phasescope.profile.model import Profile, Setting, Target
from phasescope.servers import simulator
from phasescope.simulator.chat import MODEL as SIMULATED_MODEL
from phasescope.sources.other_tools.request_log import BadResult, RequestLog
from phasescope.sources.other_tools.result import ToolResult
from phasescope.sources.recording.vetting import DAY_US, MAX_LENGTH_DAYS, MAX_LENGTH_US
from phasescope.version import __version__
from phasescope.workload.messages import CHARS_PER_TOKEN

_BATCH_US = 2_000_000  # a few hundred thousand chunks of the busiest client
_UNKNOWN_LENGTH_US = 1_000_000  # only so that a level has a place on the timeline

_NO_START_TIMES = (
    "The file has no start times, so one stream cannot be placed against another. Latencies and throughput are as "
    "measured. The order of events in a replay is made up, and no verdict or timeline rests on it."
)


def info_of(result: ToolResult) -> RunInfo:
    first = result.levels[0]
    profile = Profile(
        target=Target(result.url, result.model, result.api),
        classes=result.classes,
        stages=tuple(level.stage for level in result.levels),
        arrival=first.arrival,
        burstiness=first.burstiness,
    )
    server = simulator.ENGINE.name if result.model == SIMULATED_MODEL else result.server
    source = ResultSource(result.tool, result.version, result.has_token_times, result.aligned)
    return RunInfo(profile, result.started_at, __version__, server, workers=0, source=source)


def batches_of(result: ToolResult) -> Iterator[Batch]:
    """Without every token's time, only the levels' beginnings and the warnings."""
    warnings = dict(result.warnings)
    if result.has_token_times:
        warnings |= result.token_time_warnings
    if result.has_token_times and not result.aligned:
        warnings["no_start_times"] = _NO_START_TIMES
    opening: list[Event] = [Notice(0, kind, message) for kind, message in warnings.items()]
    start_us = 0
    first_request = 0
    for level in result.levels:
        opening.insert(0, LevelBegan(start_us, level.stage))
        length_us = round((level.duration_s or 0) * 1e6) or _UNKNOWN_LENGTH_US
        if level.requests and result.has_token_times:
            length_us = max(round((level.duration_s or 0) * 1e6), int(level.requests.ended_us().max()) + 1)
            if start_us + length_us > MAX_LENGTH_US:
                raise BadResult(f"spans over the limit of {MAX_LENGTH_DAYS} days")
            player = _LevelPlayer(level.requests, level.setting, level.class_index, start_us, first_request)
            yield from player.batches(opening, start_us + length_us - 1)
            first_request += len(level.requests)
        else:
            length_us = min(length_us, DAY_US // len(result.levels))  # the fold has a cost for each second
            yield Batch(start_us, opening)
        opening = []
        start_us += length_us
    yield Batch(start_us, [Finished(start_us)])


class _Chunks(NamedTuple):
    """Those of one request that are still to come."""

    request: int
    chars: int  # of each
    at_us: Integers


class _LevelPlayer:
    """Goes through a level in order of time. Only the requests that are streaming have their chunks in memory."""

    def __init__(self, log: RequestLog, setting: Setting, class_index: int, start_us: int, first_request: int) -> None:
        self._log = log
        self._class_index = class_index
        self._start_us = start_us
        self._first_request = first_request
        self._open_loop = setting.open_loop
        self._ended_us = log.ended_us()
        self._events: list[Event] = []
        self._streaming: list[_Chunks] = []
        self._users = [(0, user) for user in range(setting.concurrency or 0)]  # a heap, by when each is free

    def batches(self, opening: list[Event], last_us: int) -> Iterator[Batch]:
        log = self._log
        self._events = opening
        moments = (self._due, self._sent, self._first_output, self._ended)
        times_us = np.concatenate([log.sent_us - log.queued_us, log.sent_us, log.sent_us + log.ttft_us, self._ended_us])
        until_us = self._start_us + _BATCH_US
        for place in map(int, np.argsort(times_us, kind="stable")):
            at_us = self._start_us + int(times_us[place])
            while at_us > until_us:
                yield self._batch(until_us)
                if not self._streaming:  # skip the time in which nothing happens
                    until_us = at_us
                until_us += _BATCH_US
            moment, row = divmod(place, len(log))
            moments[moment](row, at_us)
        yield self._batch(last_us)

    def _batch(self, until_us: int) -> Batch:
        arrived = []
        still_streaming = []
        for request, chars, at_us in self._streaming:
            count = at_us.searchsorted(until_us, "right")
            arrived.append(at_us[:count])
            if count < len(at_us):
                still_streaming.append(_Chunks(request, chars, at_us[count:]))
        counts = list(map(len, arrived))
        each_request, each_chars = (column_of(self._streaming, name).repeat(counts) for name in ("request", "chars"))
        outputs = Outputs(each_request, np.concatenate([NO_OUTPUTS.at_us, *arrived]), each_chars)
        batch = Batch(until_us, self._events, outputs)
        self._events = []
        self._streaming = still_streaming
        return batch

    def _due(self, row: int, at_us: int) -> None:
        log = self._log
        user = NO_USER
        if not self._open_loop:  # the files do not name users, so the one who has been free longest takes it
            user = self._users[0][1]
            heapq.heapreplace(self._users, (int(self._ended_us[row]), user))
        lengths = int(log.input_tokens[row]), int(log.output_tokens[row])
        due = Due(at_us, self._first_request + row, user, self._class_index, *lengths, synthetic=False)
        if log.turns is not None:
            due.turn = int(log.turns[row])
        self._events.append(due)

    def _sent(self, row: int, at_us: int) -> None:
        self._events.append(Sent(at_us, self._first_request + row))

    def _ended(self, row: int, at_us: int) -> None:
        log = self._log
        request = self._first_request + row
        if row in log.failures:
            self._events.append(Ended(at_us, request, log.failures[row].kind, log.failures[row].message))
            return
        usage = Usage(int(log.input_tokens[row]), int(log.output_tokens[row]))
        if log.cached_tokens is not None and log.cached_tokens[row] >= 0:
            usage.cached_tokens = int(log.cached_tokens[row])
        self._events.append(Ended(at_us, request, OK, usage=usage))

    def _first_output(self, row: int, first_us: int) -> None:
        if row in self._log.failures:
            return
        offsets_us = self._log.gaps.offsets_us(row)
        # The files do not say how much text each chunk had.
        chars = math.ceil(CHARS_PER_TOKEN * self._log.output_tokens[row] / len(offsets_us))
        self._streaming.append(_Chunks(self._first_request + row, chars, first_us + offsets_us))
