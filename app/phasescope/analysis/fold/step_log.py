"""Keeps the latest steps and prompts for the model, and books its accounts into the levels' counters.

The model needs hindsight: a step is known to have held a chunk only once that prompt has its first token. So steps and
prompts are collected in a window. A window is closed at the end of each level, and whenever it is found full at a
check. Its accounts are then added to the time slices, and it is forgotten. The open window is accounted afresh for each
reader, as if the run stopped now.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from phasescope.analysis.fold.counters import TimeSlice, merged
from phasescope.analysis.fold.levels import Levels, Span
from phasescope.analysis.fold.request import RequestState
from phasescope.batch import Batch
from phasescope.events import LevelBegan, RunInfo
from phasescope.profile.model import Setting
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import with_switches
from phasescope.steps.accounts import StepAccounts, WaitAccounts
from phasescope.steps.detection import LaterTokens, StepFinder, Steps, no_steps
from phasescope.steps.gaps import step_ledger, step_parts
from phasescope.steps.idle import IdleCurve
from phasescope.steps.prefill import idle_was_busy, prefill_of
from phasescope.steps.sample import MOST_LEVELS, NO_STEPS, ShownCosts, StepSample, sample_of, shown_costs
from phasescope.steps.timeline import timeline_of
from phasescope.steps.timings import StepGroup
from phasescope.steps.waits import wait_ledgers
from phasescope.steps.window import NOT_BOOKED, NOT_TOLD, Prompts, Window

# A full window has enough steps for a fit, and takes a few milliseconds to account.
_CHECK_EVERY_US = 10_000_000
_FULL_STEPS = 1000
_FULL_PROMPTS = 2000
_REFIT_EVERY_S = 2  # the costs of an open level, which would take a fifth of each snapshot

_WIDTH = len(Prompts._fields)


class Accounted:
    def __init__(self, window: Window) -> None:
        timeline = timeline_of(window)
        self.parts = parts = step_parts(window, timeline, prefill_of(window, timeline))
        self.shows_steps = timeline.shows_steps
        self.sample = sample_of(parts)
        self._steps = step_ledger(window, parts)
        self._waits, self._holds = wait_ledgers(window, parts)

    def add_to(self, time_slice: TimeSlice, from_us: float, to_us: float) -> None:
        steps = StepAccounts(**self._steps.between(from_us, to_us))
        waits = WaitAccounts(**self._waits.between(from_us, to_us), **self._holds.between(from_us, to_us))
        time_slice.steps = merged([time_slice.steps, steps])
        time_slice.waits = merged([time_slice.waits, waits])


def typical_sample(replicas: Sequence[Accounted]) -> StepSample:
    """The steps of the replica with the median pace."""
    shown = [each.sample for each in replicas if each.shows_steps and len(each.sample.end_s)]
    by_pace = sorted(shown, key=lambda sample: float(np.median(sample.duration_ms)))
    return by_pace[(len(by_pace) - 1) // 2] if by_pace else replicas[0].sample


class StepLog:
    def __init__(self, info: RunInfo) -> None:
        # Until the run shows that the server was not idle.
        self.idle = IdleCurve(info.idle) if info.idle and not info.idle.other_requests else None
        self.config = info.config
        self._finder = StepFinder()
        self._samples: dict[Span, StepSample] = {}
        self._groups: dict[Span, tuple[StepGroup, ...]] = {}  # of the levels that have ended and showed steps
        self._open_costs: tuple[object, ShownCosts | None] = (None, None)
        self._streaming = 0
        self.aligned = info.source is None or info.source.aligned  # or the requests' start times are made up
        self._open_window(0)

    def config_at(self, setting: Setting) -> SchedulerConfig:
        """The simulator's limits can be changed during a run."""
        return with_switches(self.config, setting.simulator)

    def _open_window(self, from_us: int) -> None:
        self.window_from_us = from_us
        self._steps = no_steps()
        self._prompts = array("d")  # rows of `Prompts`, one after the other
        self._row_starts: dict[int, int] = {}  # by request, until it ends
        self._streaming_before = self._streaming
        self._stream_ends_us = array("d")

    def add_tokens(self, tokens: LaterTokens) -> None:
        self._steps = np.concatenate([self._steps, self._finder.add(tokens)], axis=1)

    def saw_first_token(self, request: RequestState, at_us: int) -> None:
        if request.came_whole:  # its wait is no prefill
            return
        self._streaming += 1
        self._row_starts[request.due.request] = len(self._prompts)
        self._prompts.extend(_prompt_row(request, request.due.at_us, at_us))

    def saw_end(self, request: RequestState, at_us: int) -> None:
        if request.first_us is None:
            if not request.refused:
                self._prompts.extend(_prompt_row(request, request.due.at_us, at_us))
            return
        if request.came_whole:
            return
        self._streaming -= 1
        self._stream_ends_us.append(request.stream_end_us)
        start = self._row_starts.pop(request.due.request, None)
        if start is not None:  # the reply's usage has more to say of it
            self._prompts[start : start + _WIDTH] = array(
                "d", _prompt_row(request, request.due.at_us, request.first_us)
            )

    def closings(self, batch: Batch, after_us: int) -> Iterator[tuple[int, bool]]:
        """The moments in a batch at which a window may close, and whether each is the last of a level."""
        first_check_us = (after_us // _CHECK_EVERY_US + 1) * _CHECK_EVERY_US
        moments = dict.fromkeys(range(first_check_us, batch.watermark_us + 1, _CHECK_EVERY_US), False)
        moments |= {event.at_us - 1: True for event in batch.events if type(event) is LevelBegan and event.at_us}
        return iter(sorted(moments.items()))

    @property
    def full(self) -> bool:
        return self._steps.shape[1] >= _FULL_STEPS or len(self._prompts) >= _FULL_PROMPTS * _WIDTH

    def close(self, levels: Levels, window: Window, replicas: Sequence[Accounted], level_ends: bool) -> None:
        """`replicas` are the accounts of the window: of each replica, or else of the one server."""
        span = levels.spans[-1]
        self.idle = window.idle
        for from_us, to_us in levels.stretches_of(span, window.to_us):
            for accounted in replicas:
                accounted.add_to(levels.at(from_us), from_us, to_us)
        self._samples[span] = self.sample(span).followed_by(typical_sample(replicas))
        if level_ends and span.is_level and any(each.shows_steps for each in replicas):
            self._groups[span] = self._samples[span].groups()
        self._open_window(window.to_us)

    def sample(self, span: Span) -> StepSample:
        """Of the windows that have been closed."""
        return self._samples.get(span, NO_STEPS)

    def costs(self, span: Span, sample: StepSample) -> ShownCosts | None:
        """By all that was known of the server at the end of that level."""
        if span.end_us is not None or not len(sample.end_s):
            return self._fitted(span, sample)
        moment = (span, sample.end_s[-1] // _REFIT_EVERY_S)
        if self._open_costs[0] != moment:
            self._open_costs = (moment, self._fitted(span, sample))
        return self._open_costs[1]

    def _fitted(self, span: Span, sample: StepSample) -> ShownCosts | None:
        setting = span.stage.setting
        earlier = [each for each in self._groups if each.start_us < span.start_us]
        # With other switches, the simulator is another server.
        alike = [self._groups[each] for each in earlier if each.stage.setting.simulator == setting.simulator]
        groups = [group for groups in alike[1 - MOST_LEVELS :] for group in groups]
        return shown_costs(sample, groups, self.idle, self.config_at(setting))

    def read_open(
        self, span: Span, in_flight: Iterable[RequestState], from_us: int, now_us: int
    ) -> tuple[TimeSlice, StepSample]:
        """What the open window adds to its level from `from_us` on, and that level's latest steps."""
        accounted = Accounted(self.window(span, in_flight, now_us, book_waiting=True))
        time_slice = TimeSlice()
        accounted.add_to(time_slice, from_us, np.inf)
        return time_slice, self.sample(span).followed_by(accounted.sample)

    def window(self, span: Span, in_flight: Iterable[RequestState], now_us: int, book_waiting: bool) -> Window:
        """Requests that still wait are booked at their age with `book_waiting`, and else in a later window."""
        rows = self._prompts[:]
        for request in in_flight:
            if request.first_us is None:
                rows.extend(_prompt_row(request, request.due.at_us if book_waiting else NOT_BOOKED, now_us))
        config = self.config_at(span.stage.setting)
        prompts = _as_prompts(rows, config)
        idle = self.idle
        if idle and idle_was_busy(idle, prompts):
            idle = None
        ends_us = np.array(self._stream_ends_us)
        steps = Steps(*self._steps)
        return Window(self.window_from_us, now_us, steps, prompts, self._streaming_before, ends_us, idle, config)


def prompts_of(requests: Iterable[RequestState], window: Window, book_waiting: bool) -> Prompts:
    """Some of a window's prompts."""
    rows = array("d")
    for request in requests:
        until_us = request.wait_end_us
        due_us = request.due.at_us if book_waiting or until_us is not None else NOT_BOOKED
        rows.extend(_prompt_row(request, due_us, window.to_us if until_us is None else until_us))
    return _as_prompts(rows, window.config)


def _as_prompts(rows: "array[float]", config: SchedulerConfig) -> Prompts:
    prompts = Prompts(*np.frombuffer(rows).reshape(-1, _WIDTH).T.copy())
    whole_blocks = prompts.shared_tokens - prompts.shared_tokens % (config.block_tokens or 1)
    return prompts._replace(shared_tokens=whole_blocks)  # a cache shares no less than a block


def _prompt_row(request: RequestState, due_us: int, until_us: int) -> tuple[float, ...]:
    """In the order of the fields of `Prompts`."""
    usage = request.usage
    sent_us = until_us if request.sent_us is None else request.sent_us
    return (
        due_us,
        sent_us,
        (sent_us - request.due.at_us) * request.setting.open_loop,
        until_us,
        request.first_us is not None,
        request.ttft_blurred,
        request.alone,
        request.input_tokens,
        min(request.due.shared_tokens, request.input_tokens),
        _told(usage.cached_tokens),
        _told(usage.queue_ms, 1000),
        _told(usage.prefill_ms, 1000),
    )


def _told(value: float | None, unit: int = 1) -> float:
    return NOT_TOLD if value is None else value * unit
