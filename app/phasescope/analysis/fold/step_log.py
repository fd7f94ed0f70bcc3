"""Keeps the latest steps and prompts for the model, and books its accounts into the levels' counters.

The model needs hindsight: a step is known to have held a chunk only once that prompt has its first token. So steps and
prompts are collected in a window. A window is closed at the end of each level, and whenever it is found full at a
check. Its accounts are then added to the time slices, and it is forgotten. The open window is accounted afresh for each
reader, as if the run stopped now.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from phasescope.analysis.fold.columns import NONE, Flags, Integers
from phasescope.analysis.fold.counters import TimeSlice, merged
from phasescope.analysis.fold.levels import Levels, Span
from phasescope.analysis.fold.request import Requests
from phasescope.batch import Batch
from phasescope.events import Due, LevelBegan, RunInfo
from phasescope.profile.model import Setting
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import with_switches
from phasescope.steps.accounts import StepAccounts, WaitAccounts
from phasescope.steps.detection import LaterTokens, StepFinder, Steps, distinct, no_steps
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
_FULL_REQUESTS = 50_000  # that have ended. Refusals make neither steps nor prompts, and must not pile up.
_REFIT_EVERY_S = 2  # the costs of an open level, which would take a fifth of each snapshot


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
        self.aligned = info.source is None or info.source.aligned  # or the requests' start times are made up
        self.window_from_us = 0
        self._closed_us = NONE
        self._steps = no_steps()

    def config_at(self, setting: Setting) -> SchedulerConfig:
        """The simulator's limits can be changed during a run."""
        return with_switches(self.config, setting.simulator)

    def add_tokens(self, tokens: LaterTokens) -> None:
        self._steps = np.concatenate([self._steps, self._finder.add(tokens)], axis=1)

    def closings(self, batch: Batch, after_us: int) -> Iterator[tuple[int, bool]]:
        """The moments in a batch at which a window may close, and whether each is the last of a level."""
        first_check_us = (after_us // _CHECK_EVERY_US + 1) * _CHECK_EVERY_US
        moments = dict.fromkeys(range(first_check_us, batch.watermark_us + 1, _CHECK_EVERY_US), False)
        moments |= {event.at_us - 1: True for event in batch.events if type(event) is LevelBegan and event.at_us}
        return iter(sorted(moments.items()))

    def earliest_full_us(self, batch: Batch, requests: int) -> int:
        """With that many `requests` in the open window. No step shares its time, and no request has two prompts."""
        steps = self._steps.shape[1] + self._finder.open_moments
        moments_us = distinct(batch.outputs.at_us)[:_FULL_STEPS].tolist()
        dues_us = sorted(event.at_us for event in batch.events if type(event) is Due)
        earliest_us = batch.watermark_us + 1
        most_requests = min(_FULL_PROMPTS, _FULL_REQUESTS)
        for times_us, room in ((moments_us, _FULL_STEPS - steps), (dues_us, most_requests - requests)):
            earliest_us = min([earliest_us, *times_us[room - 1 : room]]) if room > 0 else 0
        return earliest_us

    def is_full(self, requests: Requests) -> bool:
        """`requests` are those of the open window, here and below."""
        prompts = np.count_nonzero(self._wait_ended(requests))
        ended = np.count_nonzero(requests.has_ended)
        return bool(self._steps.shape[1] >= _FULL_STEPS or prompts >= _FULL_PROMPTS or ended >= _FULL_REQUESTS)

    def _wait_ended(self, requests: Requests) -> Flags:
        """In the open window. The wait for an answer that came whole is no prefill."""
        return (requests.wait_end_us > self._closed_us) & ~(requests.refused | requests.came_whole)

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
        self.window_from_us = self._closed_us = window.to_us
        self._steps = no_steps()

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

    def read_open(self, span: Span, requests: Requests, from_us: int, now_us: int) -> tuple[TimeSlice, StepSample]:
        """What the open window adds to its level from `from_us` on, and that level's latest steps."""
        accounted = Accounted(self.window(span, requests, now_us, book_waiting=True))
        time_slice = TimeSlice()
        accounted.add_to(time_slice, from_us, np.inf)
        return time_slice, self.sample(span).followed_by(accounted.sample)

    def window(self, span: Span, requests: Requests, now_us: int, book_waiting: bool) -> Window:
        """Requests that still wait are booked at their age with `book_waiting`, and else in a later window."""
        wait_end_us = requests.wait_end_us
        answered = requests.answered
        over = self._wait_ended(requests).nonzero()[0]
        over = over[np.lexsort(((requests.number * answered)[over], ~answered[over], wait_end_us[over]))]
        rows = np.concatenate([over, (wait_end_us == NONE).nonzero()[0]])
        config = self.config_at(span.stage.setting)
        prompts = prompts_of(requests, rows, now_us, book_waiting, config)
        idle = self.idle
        if idle and idle_was_busy(idle, prompts):
            idle = None
        streamed = answered & ~requests.came_whole
        streaming_before = int(np.count_nonzero(streamed & (requests.first_us <= self._closed_us)))
        ends_us = requests.stream_end_us[streamed & requests.has_ended].astype(float)
        steps = Steps(*self._steps)
        return Window(self.window_from_us, now_us, steps, prompts, streaming_before, ends_us, idle, config)


def prompts_of(requests: Requests, rows: Integers, now_us: int, book_waiting: bool, config: SchedulerConfig) -> Prompts:
    waits = requests.wait_end_us == NONE
    until_us = np.where(waits, now_us, requests.wait_end_us)
    sent_us = np.where(requests.sent_us == NONE, until_us, requests.sent_us)
    shared = np.minimum(requests.shared_tokens, requests.input_tokens)
    columns = {
        "due_us": np.where(waits & (not book_waiting), NOT_BOOKED, requests.due_us),
        "sent_us": sent_us,
        "capped_us": (sent_us - requests.due_us) * requests.open_loop,
        "until_us": until_us,
        "answered": requests.answered,
        "blurred": requests.ttft_blurred,
        "alone": requests.alone,
        "tokens": requests.input_tokens,
        "shared_tokens": shared - shared % (config.block_tokens or 1),  # a cache shares no less than a block
        "cached_tokens": np.maximum(requests.cached_tokens, NOT_TOLD),
        "told_queue_us": np.fmax(requests.queue_ms * 1000, NOT_TOLD),
        "told_prefill_us": np.fmax(requests.prefill_ms * 1000, NOT_TOLD),
    }
    return Prompts(**{name: column[rows].astype(float) for name, column in columns.items()})
