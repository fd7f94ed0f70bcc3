"""Runs load levels on the workers, and marks where each begins and ends among their events.

A level is begun in two places at once: the workers get a Drive, and the event stream gets a LevelBegan with the same
time. It normally ends where the next one begins. A timed level's Drive also carries its end, so the workers stop
sending then even if this process is held up. When that happens, the stream gets a pause at the same moment, or the
level's tokens would be divided by time in which nothing was sent. The time of a suspension is left out alike.

A level that cools down has no end in its Drive. Only the stream is told of it, and the load goes on uncounted.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.fold.fold import Fold, RequestSink
from phasescope.analysis.live.builder import Baseline
from phasescope.batch import Batch
from phasescope.client.pool.local import WorkerHandle
from phasescope.client.pool.pool import WorkerPool
from phasescope.display import counted
from phasescope.errors import EngineError
from phasescope.events import LONG_PROMPT_USER, Due, Event, LevelBegan, Notice
from phasescope.pacing.drive import Drive, Drives, ramp_s_of
from phasescope.profile.model import Setting, Stage
from phasescope.session.collector import Collector
from phasescope.session.plan import Plan

_ONE_MOVE_US = 1_000_000  # key presses closer than this make one level
_SHORTEST_LEVEL_S = 0.001
# A level that runs over by this much gets its end put right. Timers on a busy machine are late by less.
_OVERDUE_US = 100_000
LONGEST_COOL_DOWN_S = 180


class RunOver(Exception):
    """The trace or the run's allowance has been used up."""


class LoadController:
    """Lives on one event loop. Stages, a sweep, the search and the user's keys all set the load through `hold`."""

    collector: Collector

    def __init__(
        self,
        plan: Plan,
        workers: Sequence[WorkerHandle],
        on_change: Callable[[bool], None],
        on_failure: Callable[[Exception], None],
        for_screen: bool,
    ) -> None:
        self._for_screen = for_screen
        self.plan = plan
        self.pool = WorkerPool(workers, self._fold_in, self._carry_on_without, self._leave_out_suspension)
        self.stage = Stage(Setting(paused=True, simulator=plan.switches))
        self.schedule_step: str | None = None  # such as "stage 2 of 5"; None while the user sets the load
        self.following_plan = True  # until the user takes the dial
        self.repeat = 0  # the number of the repeat that the plan is at, if it has repeats
        self.until_us: int | None = None  # the end of a timed level
        self._on_failure = on_failure
        self._on_change = on_change  # gets true when a level has just begun
        self.suspensions = 0
        self._resumed_us = 0
        self._drives = Drives()
        self._cools_down = False
        self._counted_left: int | None = None  # the requests before a cool-down
        self._all_counted = asyncio.Event()
        self._drive: Drive | None = None
        self._began: LevelBegan | None = None
        self._overdue_ends: list[LevelBegan] = []  # pauses that the stream has yet to reach
        self._due_before_level = 0

    @property
    def fold(self) -> Fold:
        return self.collector.fold

    async def set_up(self, recording: Path | None, baseline: Baseline | None, rows: RequestSink | None) -> None:
        """Waits for the workers. No load is sent before the first `hold`."""
        kernel_stamps = await self.pool.set_up(replace(self.plan.setup, is_watched=self._for_screen))
        info = replace(self.plan.info, workers=self.pool.size, clock="kernel" if kernel_stamps else "ordinary")
        self.collector = Collector(info, recording, baseline, rows, self._for_screen)

    async def stop(self) -> None:
        self._end_overdue_level()
        self.until_us = None
        await self.pool.stop()
        self.collector.close()

    async def hold(
        self,
        stage: Stage,
        *,
        warmup: bool = False,
        by_hand: bool = False,
        cools_down: bool = False,
        primes: bool = False,
    ) -> None:
        """Begins a level, and returns at its bound. With `cools_down`, the load then goes on: see `cool_down`.

        With `primes`, it returns when each user of a trace has sent its history.
        """
        stage, is_last = self._within_allowance(stage)
        drive = self._begin(stage, warmup, by_hand, cools_down, primes)
        self.collector.begin_level()
        loop = asyncio.get_running_loop()
        timers = [
            loop.call_later(each.after_s, self.pool.drop_long_prompt, each.input_tokens) for each in stage.long_prompts
        ]
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.remaining_s()):
                    await (self._all_counted.wait() if cools_down else self.pool.drained(drive.serial))
        finally:
            for timer in timers:
                timer.cancel()
        if is_last or self.pool.exhausted:
            raise RunOver

    def cool_down(self) -> int:
        """Ends a level that was held with `cools_down`, and returns when that was. Its load goes on uncounted."""
        if not self._all_counted.is_set():
            self.pool.insert(self._begin_cool_down(self.pool.now_us()))
        return self.level_began_us

    def pause(self) -> None:
        """Ends the level. Requests in flight go on, and no new one is sent."""
        self._begin(self._paused_stage(), warmup=False, by_hand=False)

    def remaining_s(self) -> float | None:
        """Of a timed level."""
        until_us = self.until_us  # read once, since the screen's thread asks too
        if until_us is None:
            return None
        return max(0, (until_us - self.pool.now_us()) / 1e6)

    @property
    def level_began_us(self) -> int:
        return self._began.at_us if self._began else 0

    def has_requests_from_before(self, moment_us: int) -> bool:
        return bool((self.fold.requests.unfinished().due_us < moment_us).any())

    async def caught_up(self) -> None:
        """Returns when everything up to now has been folded."""
        await self.collector.reached(self.pool.now_us())

    def tell(self, event: Callable[[int], Event]) -> None:
        """Adds one of the main process's own events, dated now."""
        if not self.fold.finished:
            self.pool.insert(event(self.pool.now_us()))

    def warn(self, kind: str, message: str) -> None:
        self.tell(lambda at_us: Notice(at_us, kind, message))

    def _within_allowance(self, stage: Stage) -> tuple[Stage, bool]:
        """The stage, cut to what a paid API's allowance leaves, and whether it uses that up."""
        allowance = self.plan.allowance
        if allowance is None or self.following_plan:
            return stage, False
        is_last = False
        if allowance.duration_s is not None:
            left_s = max(_SHORTEST_LEVEL_S, allowance.duration_s - self.pool.now_us() / 1e6)
            if stage.duration_s is None or stage.duration_s >= left_s:
                stage = replace(stage, duration_s=left_s)
                is_last = True
        if allowance.requests is not None and not stage.setting.paused:
            requests_left = allowance.requests - self.pool.requests_due
            if requests_left <= 0:
                raise RunOver
            stage = replace(stage, requests=requests_left)
            is_last = is_last or stage.duration_s is None
        return stage, is_last

    def _begin(
        self, stage: Stage, warmup: bool, by_hand: bool, cools_down: bool = False, primes: bool = False
    ) -> Drive:
        stage = replace(stage, setting=self._with_switches_set(stage.setting))
        ramp_s = ramp_s_of(stage, self.plan.setup.profile, stage.duration_s and self.collector.typical_request_s())
        self._end_overdue_level()
        at_us = self.pool.now_us() if self._began else 0
        merges = by_hand and self._continues_move(at_us)
        self.stage = stage
        self._began = LevelBegan(at_us, stage, warmup, merges, by_hand, self.repeat)
        self._due_before_level = self.pool.requests_due
        self.pool.insert(self._began)
        drive = replace(self._drives.begin(stage, at_us, ramp_s, self.repeat), primes=primes)
        until_us = drive.until_us
        self._cools_down = cools_down
        self._counted_left = None
        self._all_counted.clear()
        if cools_down:
            self._counted_left = stage.requests
            drive = replace(drive, until_us=until_us and until_us + LONGEST_COOL_DOWN_S * 10**6, requests=None)
        self._drive = drive
        self.pool.drive(drive)
        self.until_us = until_us
        return drive

    def _begin_cool_down(self, at_us: int) -> LevelBegan:
        self.stage = Stage(self.stage.setting)
        self.until_us = None
        self._counted_left = None
        self._all_counted.set()
        self._began = LevelBegan(at_us, self.stage, repeat=self.repeat, cool_down=True)
        return self._began

    def _cool_down_in(self, batch: Batch) -> LevelBegan | None:
        """It begins with the first request beyond the level's number."""
        for event in batch.events:
            if self._counted_left is None:
                break
            if type(event) is Due and event.user != LONG_PROMPT_USER and event.at_us >= self.level_began_us:
                if not self._counted_left:
                    return self._begin_cool_down(event.at_us)
                self._counted_left -= 1
        return None

    def _with_switches_set(self, setting: Setting) -> Setting:
        """Sets those of the server's switches that the setting names, and returns it with all of them."""
        current = self.stage.setting.simulator
        wanted = current | setting.simulator
        if wanted != current:
            for route in self.plan.setup.routes:
                current = self.plan.server.set_switches(route.endpoint, wanted)
        return replace(setting, simulator=current)

    def _continues_move(self, at_us: int) -> bool:
        previous = self._began
        if previous is None or previous.warmup or at_us - previous.at_us >= _ONE_MOVE_US:
            return False
        return previous.by_hand or previous.at_us == 0

    def _paused_stage(self) -> Stage:
        return Stage(replace(self.stage.setting, paused=True))

    def _end_overdue_level(self) -> None:
        if self.until_us is None or self.stage.setting.paused or self.pool.now_us() < self.until_us + _OVERDUE_US:
            return
        if self._cools_down:
            return
        ended_us = max(self.until_us, self.fold.now_us + 1)
        end = LevelBegan(ended_us, self._paused_stage(), repeat=self.repeat, suspended=True)
        late_s = (self.pool.now_us() - self.until_us) / 1e6
        self.until_us = None
        self._overdue_ends.append(end)
        # The users leave, so that the next level ramps them up again and they do not return in step.
        self.pool.drive(self._drives.begin(end.stage, end.at_us))
        self.warn(
            "held_up",
            f"phasescope was held up at the end of a load level, and sent nothing for {late_s:.1f} s. "
            "The level's figures leave that time out, but the server was idle before whatever came next.",
        )

    def _fold_in(self, batch: Batch) -> None:
        self._end_overdue_level()
        # The pool has released this batch already, so an end that falls inside it can only be added here.
        cool_down = self._cool_down_in(batch)
        if cool_down:
            self._overdue_ends.append(cool_down)
        while self._overdue_ends and self._overdue_ends[0].at_us <= batch.watermark_us:
            events = sorted([self._overdue_ends.pop(0), *batch.events], key=lambda event: event.at_us)
            batch = Batch(batch.watermark_us, events, batch.outputs)
        spans_before = len(self.fold.levels.spans)
        self.collector.add(batch)
        self._on_change(len(self.fold.levels.spans) > spans_before)

    def _carry_on_without(self, worker: int, cause: str, from_us: int) -> None:
        """The level ends at the worker's last report, and the other workers take its share in a new one."""
        assert self._began and self._drive
        cause = cause.rstrip(".")
        self.pool.insert(LevelBegan(from_us, self._paused_stage(), repeat=self.repeat))
        if not self.pool.size:
            message = f"The engine stopped: {cause}. The figures cover what was measured until then."
            self.until_us = None
            self.warn("worker_died", message)
            self._on_failure(EngineError(message))
            return
        self.warn(
            "worker_died",
            f"Worker {worker + 1} stopped at {from_us / 1e6:.1f} s: {cause}. "
            f"The level was ended there, and its load moved to the {counted(self.pool.size, 'worker')} left.",
        )
        rest = self._begin_rest_of_level()
        requests = None if self._cools_down else rest.stage.requests
        self.pool.drive(replace(self._drive, at_us=rest.at_us, requests=requests))

    def _leave_out_suspension(self, from_us: int) -> None:
        """The workers go on by themselves. Only the stream is told, and has the rest as a level of its own."""
        if from_us <= self._resumed_us:  # another worker has told of it
            return
        if self.stage.requests is not None and self._requests_left() == 0:
            return
        self.suspensions += 1
        self._resumed_us = self.pool.now_us()
        self.pool.insert(LevelBegan(from_us, self._paused_stage(), repeat=self.repeat, suspended=True))
        self.warn(
            "held_up",
            f"phasescope was suspended or held up for {(self._resumed_us - from_us) / 1e6:.1f} s, and sent nothing. "
            "The figures leave that time out, and what came after it is a level of its own.",
        )
        is_overdue = self.until_us is not None and self.until_us < self._resumed_us
        if not (is_overdue or self._overdue_ends or self.level_began_us > from_us):
            self._begin_rest_of_level()

    def _requests_left(self) -> int | None:
        if self.stage.requests is None:
            return None
        return max(0, self.stage.requests - (self.pool.requests_due - self._due_before_level))

    def _begin_rest_of_level(self) -> LevelBegan:
        assert self._began
        at_us = self.pool.now_us()
        rest = Stage(self.stage.setting, requests=self._requests_left())
        if self.until_us is not None:
            rest = replace(rest, duration_s=max(_SHORTEST_LEVEL_S, (self.until_us - at_us) / 1e6))
        began = replace(self._began, at_us=at_us, stage=rest, merges=False)
        self.pool.insert(began)
        return began
