"""A live run: its schedule, what goes on beside that, and what the dial may do to it."""

import asyncio
import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from phasescope.analysis.as_run import profile_as_run
from phasescope.analysis.fold.fold import RequestSink
from phasescope.analysis.live.builder import Baseline
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.client.pool.autoscale import grow_with_the_load
from phasescope.client.pool.local import WorkerHandle
from phasescope.errors import EngineError, InputError, PhasescopeError, ServerError
from phasescope.profile.model import Setting
from phasescope.profile.write import profile_toml
from phasescope.session.control import Status
from phasescope.session.controller import LoadController, RunOver
from phasescope.session.forecaster import Forecaster
from phasescope.session.plan import Plan
from phasescope.session.run_thread import RunThread
from phasescope.session.schedules import Schedule, follow_stages, hand_over, sweep
from phasescope.session.search import search_and_end, search_and_stay
from phasescope.session.server_metrics import read_server_metrics
from phasescope.session.spec import check_searchable

T = TypeVar("T")

_BUSY_WORKER_CPU = 0.2  # a worker that uses less gets the core whenever it wakes
_TOO_SOON_TO_TELL_S = 10  # a user who quits before this has not shown that the server never answers
_LONG_PROMPT_TOKENS = 16384  # half of it where the context length is not known
_LONG_PROMPT_CONTEXT_SHARE = 0.9  # leaves room for the chat template and the answer
_LONG_PROMPT_MOST_S = 8  # of prefill on the idle server


class LiveRun(RunThread):
    """Implements control.Dial."""

    def __init__(
        self,
        plan: Plan,
        workers: Sequence[WorkerHandle],
        *,
        recording: Path | None = None,
        for_screen: bool = False,
        baseline: Baseline | None = None,
        rows: RequestSink | None = None,
        new_worker: Callable[[], WorkerHandle] | None = None,
    ) -> None:
        """With `new_worker`, it adds workers as the load needs them."""
        super().__init__(for_screen)
        self._new_worker = new_worker
        self._plan = plan
        self._workers = workers
        self._recording = recording
        self._baseline = baseline
        self._rows = rows
        self._turned: Setting | None = None  # until the run's own thread has taken it
        self._schedule: asyncio.Task[None] | None = None
        self._over = asyncio.Event()

    def give_way_to_workers(self) -> None:
        """Only if it must share a core with one."""
        is_local = sys.platform == "linux" and not self._plan.spec.ray_address
        if is_local and len(os.sched_getaffinity(0)) <= self._controller.pool.size:
            super().give_way_to_workers()

    def status(self) -> Status:
        status = super().status()
        if status.over:
            return status
        controller = self._controller
        return Status(status.recording, controller.schedule_step, controller.remaining_s(), failure=status.failure)

    def setting(self) -> Setting:
        return self._turned or self._controller.stage.setting

    def turn(self, setting: Setting) -> None:
        async def take(controller: LoadController) -> None:
            self._loop.call_soon(forget)
            await hand_over(controller, setting)

        def forget() -> None:
            if self._turned is setting:
                self._turned = None

        if not self.ended.is_set():
            self._turned = setting
            self._soon(lambda: self._follow(take))

    def mark(self) -> None:
        self.turn(self.setting())

    def drop_long_prompt(self) -> int:
        context_tokens = self.fold.info.context_tokens
        tokens = _LONG_PROMPT_TOKENS // 2
        if context_tokens:
            tokens = min(_LONG_PROMPT_TOKENS, int(_LONG_PROMPT_CONTEXT_SHARE * context_tokens))
        curve = self.fold.curve
        while curve and curve.cost_us(tokens) > _LONG_PROMPT_MOST_S * 1e6:
            tokens //= 2
        self._soon(lambda: self._controller.pool.drop_long_prompt(tokens))
        return tokens

    def sweep(self) -> None:
        setting = replace(self.setting(), paused=False)
        self._soon(lambda: self._follow(lambda controller: sweep(controller, setting)))

    def search(self) -> None:
        setting = self.setting()
        check_searchable(self._plan.setup.profile, setting, "Set one first, such as ttft=1s,tpot=50ms.")
        self._soon(lambda: self._follow(lambda controller: search_and_stay(controller, setting)))

    def save_profile(self) -> Path:
        """Beside the recording, under a name that is not taken."""
        profile = self._ask(lambda: profile_as_run(self.fold))
        path = first = (self._recording or Path("phasescope")).with_suffix(".toml")
        for number in itertools.count(2):
            try:
                with path.open("x", encoding="utf-8") as file:
                    file.write(profile_toml(profile, path.parent.resolve()))
                break
            except FileExistsError:
                path = first.with_stem(f"{first.stem}-{number}")
            except OSError as fault:
                fix = "The recording holds the same stages."
                raise InputError(f"{path} cannot be written: {fault.strerror}. {fix}") from None
        return path

    def _stop(self) -> None:
        self._soon(self._over.set)

    async def _run(self) -> None:
        self._loop.set_exception_handler(lambda _, context: self._fail(context.get("exception")))
        self._controller = LoadController(self._plan, self._workers, self._folded, self._fail, self._for_screen)
        await self._controller.set_up(self._recording, self._baseline, self._rows)
        self._collector = self._controller.collector
        self._forecaster = Forecaster(self._controller)
        self._publish()
        self._follow(_planned_schedule)
        await asyncio.sleep(0)  # lets the first level begin
        plan = self._plan
        tell = self._controller.tell
        metrics = read_server_metrics(plan.spec, plan.setup.routes, self.fold, tell, balanced=plan.balanced_metrics)
        helpers = [asyncio.create_task(metrics)]
        if self._new_worker:
            helpers.append(asyncio.create_task(grow_with_the_load(self._controller.pool, self._new_worker)))
        if self._for_screen:
            helpers.append(asyncio.create_task(self._forecaster.keep_forecasting()))
        self._started.set_result(None)
        try:
            await self._over.wait()
        finally:
            stopped_by_user = self._schedule is not None and not self._schedule.done()
            if self._schedule:
                self._schedule.cancel()
            for task in helpers:
                task.cancel()
            await asyncio.wait(helpers, timeout=0.05)  # a last warning would be lost once the run has finished
            was_waiting = bool(self.fold.in_flight)
            await self._controller.stop()
            if was_waiting:
                self._fail_if_never_answered(stopped_by_user)
            self._publish()

    def _follow(self, schedule: Schedule) -> None:
        """Replaces the schedule. The run is over when the last one returns."""

        async def follow() -> None:
            try:
                await schedule(self._controller)
            except RunOver:
                pass
            except Exception as fault:
                self._fail(fault)
            self._over.set()

        if self._schedule:
            self._schedule.cancel()
            self._controller.following_plan = False
            self._controller.repeat = 0
        if not self._over.is_set():
            self._schedule = asyncio.create_task(follow())

    def _fail_if_never_answered(self, stopped_by_user: bool) -> None:
        waited_s = self._collector.unanswered_s()
        if waited_s is None or (stopped_by_user and waited_s < _TOO_SOON_TO_TELL_S):
            return
        fix = "Check that it works, or give the run a longer --duration."
        self._fail(ServerError(f"The server sent no token in {waited_s:.1f} s, so nothing was measured. {fix}"))

    def _fail(self, fault: BaseException | None) -> None:
        if fault is None:
            return
        if not isinstance(fault, PhasescopeError):
            fault = EngineError(f"phasescope failed ({type(fault).__name__}: {fault}). What was measured is kept.")
        self.failure = self.failure or type(fault)(self._plan.setup.route.safe(str(fault)))
        self._over.set()

    def _folded(self, level_began: bool) -> None:
        if max(self._controller.pool.cpu_shares, default=0) > _BUSY_WORKER_CPU:
            self.give_way_to_workers()
        if level_began or self._is_snapshot_due:
            self._publish()

    def _take_snapshot(self) -> Snapshot:
        return self._forecaster.added_to(super()._take_snapshot())

    def _ask(self, question: Callable[[], T]) -> T:
        """Reads the fold on the thread that writes it."""
        answer: Future[T] = Future()
        self._soon(lambda: answer.set_result(question()))
        while not self.ended.is_set():
            with contextlib.suppress(TimeoutError):
                return answer.result(0.05)
        return question()


async def _planned_schedule(controller: LoadController) -> None:
    spec = controller.plan.spec
    if spec.search:
        await search_and_end(controller, spec.search)
    elif spec.schedule:
        await spec.schedule(controller)
    else:
        await follow_stages(controller)
