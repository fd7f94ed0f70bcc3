"""Runs levels on the engine, and feeds what comes back to the fold and the recording."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from phasescope.analysis.figures.summary import Level
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.batch import Batch
from phasescope.display import counted
from phasescope.engine.pool.local import WorkerHandle
from phasescope.engine.pool.messages import Drive
from phasescope.engine.pool.pool import WorkerPool
from phasescope.errors import EngineError
from phasescope.events import Event, LevelBegan, Notice
from phasescope.profile.model import Setting, Stage
from phasescope.recording.writer import Recorder
from phasescope.session.plan import Plan
from phasescope.simulator.client import flip
from phasescope.workload.lengths import typical

_DEFAULT_RAMP_S = 1
_ONE_MOVE_US = 1_000_000


class RunOver(Exception):
    """The trace or the run's allowance has been used up."""


class LoadController:
    """Lives on one event loop. Stages, a sweep, the search and the operator all drive it through `hold`."""

    fold: Fold
    snapshots: SnapshotBuilder

    def __init__(
        self,
        plan: Plan,
        links: Sequence[WorkerHandle],
        on_change: Callable[[bool], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.plan, self.pool = plan, WorkerPool(links, self._fold_in, self._carry_on_without)
        self.recorder: Recorder | None = None
        self.stage = Stage(Setting(paused=True, simulator=plan.switches))
        self.pilot: str | None = None
        self.following_plan = True  # until the operator takes the dial
        self.until_us: int | None = None
        self._on_failure = on_failure
        self._on_change = on_change  # true when a level has just begun
        self._serials = itertools.count()
        self._drive: Drive | None = None
        self._began: LevelBegan | None = None
        self._folded = asyncio.Event()
        self._due_before_level = 0
        self._recorder_failed = False

    async def hold(self, stage: Stage, *, warmup: bool = False, by_hand: bool = False) -> None:
        """Begins a level, and returns at its bound."""
        stage, last = self._within_allowance(stage)
        self._begin(stage, warmup, by_hand)
        loop, drive = asyncio.get_running_loop(), self._drive
        assert drive
        timers = [
            loop.call_later(each.after_s, self.pool.drop_long_prompt, each.input_tokens) for each in stage.long_prompts
        ]
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    None if drive.until_us is None else (drive.until_us - self.pool.now_us()) / 1e6
                ):
                    await self.pool.drained(drive.serial)
        finally:
            for timer in timers:
                timer.cancel()
        if last or self.pool.exhausted:
            raise RunOver

    def _within_allowance(self, stage: Stage) -> tuple[Stage, bool]:
        """Whoever turns the dial, a paid API gets no more than the plan's time or requests."""
        allowance, last = self.plan.allowance, False
        if allowance is None or self.following_plan:
            return stage, last
        if allowance.duration_s is not None:
            left_s = max(0.001, allowance.duration_s - self.pool.now_us() / 1e6)
            if stage.duration_s is None or stage.duration_s >= left_s:
                stage, last = replace(stage, duration_s=left_s), True
        if allowance.requests is not None and not stage.setting.paused:
            if (left := allowance.requests - self.pool.requests_due) <= 0:
                raise RunOver
            stage, last = replace(stage, requests=left), last or stage.duration_s is None
        return stage, last

    def _begin(self, stage: Stage, warmup: bool, by_hand: bool) -> None:
        switches = self.stage.setting.simulator | stage.setting.simulator if self.plan.switches else {}
        if switches != self.stage.setting.simulator:
            flip(self.plan.setup.route.endpoint, switches)
        self.stage = stage = replace(stage, setting=replace(stage.setting, simulator=switches))
        at_us, previous = (self.pool.now_us() if self._began else 0), self._began
        merges = by_hand and previous is not None and at_us - previous.at_us < _ONE_MOVE_US
        merges &= previous is not None and (previous.by_hand or previous.at_us == 0) and not previous.warmup
        self._began = LevelBegan(at_us, stage, warmup, merges, by_hand)
        self._due_before_level = self.pool.requests_due
        self.pool.insert(self._began)
        self.until_us = None if stage.duration_s is None else at_us + round(stage.duration_s * 1e6)
        ramp_us = round(self._ramp_s(stage) * 1e6)
        self._drive = Drive(next(self._serials), at_us, stage.setting, ramp_us, self.until_us, stage.requests)
        self.pool.drive(self._drive)

    @property
    def level_began_us(self) -> int:
        return self._began.at_us if self._began else 0

    def _ramp_s(self, stage: Stage) -> float:
        if (ramp_s := self.plan.setup.profile.ramp_s) is not None:
            return ramp_s
        if stage.duration_s is None:
            return _DEFAULT_RAMP_S
        return min(self.typical_request_s() or _DEFAULT_RAMP_S, stage.duration_s / 4)

    def typical_request_s(self) -> float | None:
        """As last measured; before that, as the idle timings imply."""
        for level, _ in reversed(self.snapshots.levels()):
            if level.e2e_ms:
                return level.e2e_ms.p50 / 1000
        idle, curve = self.fold.info.idle, self.fold.curve
        if not (idle and idle.token_ms and curve):
            return None
        kind = max(self.plan.setup.profile.classes, key=lambda kind: kind.weight)
        start_us = curve.floor_us + curve.cost_us(typical(kind.input_tokens))
        return start_us / 1e6 + typical(kind.output_tokens) * idle.token_ms / 1000

    async def caught_up(self) -> None:
        """Returns when everything up to now has been folded."""
        now_us = self.pool.now_us()
        while self.fold.now_us < now_us:
            self._folded.clear()
            await self._folded.wait()

    async def latest_level(self) -> Level:
        await self.caught_up()
        return self.snapshots.levels()[-1][0]

    async def drain(self) -> None:
        """Sends nothing until every request has ended."""
        self._begin(Stage(replace(self.stage.setting, paused=True)), warmup=False, by_hand=False)
        await self.caught_up()
        while self.fold.in_flight:
            await self.caught_up()

    def tell(self, event: Callable[[int], Event]) -> None:
        """Adds one of the main process's own events, dated now."""
        if not self.fold.finished:
            self.pool.insert(event(self.pool.now_us()))

    def warn(self, kind: str, message: str) -> None:
        self.tell(lambda at_us: Notice(at_us, kind, message))

    def _fold_in(self, batch: Batch) -> None:
        if self.recorder:
            self.recorder.add(batch)
        spans = len(self.fold.levels.spans)
        self.fold.add(batch)
        if self.recorder and self.recorder.failure and not self._recorder_failed:
            self._recorder_failed = True
            self.warn("recording", self.recorder.failure)
        self._folded.set()
        self._on_change(len(self.fold.levels.spans) > spans)

    def _carry_on_without(self, worker: int, cause: str, from_us: int) -> None:
        """The level ends where the worker last vouched for its load, and the others take its share in a new one."""
        began, drive = self._began, self._drive
        assert began and drive
        self.pool.insert(LevelBegan(from_us, Stage(replace(self.stage.setting, paused=True))))
        if not self.pool.size:
            message = f"The engine stopped: {cause.rstrip('.')}. The figures cover what was measured until then."
            self.warn("worker_died", message)
            self._on_failure(EngineError(message))
            return
        rest = f"The level was ended there, and its load moved to the {counted(self.pool.size, 'worker')} left."
        self.warn("worker_died", f"Worker {worker + 1} stopped at {from_us / 1e6:.1f} s: {cause.rstrip('.')}. {rest}")
        at_us, requests = self.pool.now_us(), self.stage.requests
        if requests is not None:
            requests = max(0, requests - (self.pool.requests_due - self._due_before_level))
        duration_s = None if drive.until_us is None else max(0.001, (drive.until_us - at_us) / 1e6)
        self.pool.insert(LevelBegan(at_us, Stage(self.stage.setting, duration_s, requests), began.warmup))
        self.pool.drive(replace(drive, at_us=at_us, requests=requests))
