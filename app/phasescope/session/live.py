"""A live run on a thread of its own, so that the screen never holds it up.

That thread's event loop owns the controller and the fold. Other threads read the latest snapshot, which is replaced
whole, and hand everything else to the loop.
"""

import asyncio
import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from phasescope.analysis.as_run import profile_as_run
from phasescope.analysis.fold.fold import Fold, RequestSink
from phasescope.analysis.live.builder import Baseline
from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.client.pool.autoscale import grow_with_the_load
from phasescope.client.pool.local import WorkerHandle
from phasescope.errors import EngineError, InputError, PhasescopeError, ServerError
from phasescope.profile.model import Setting
from phasescope.profile.write import profile_toml
from phasescope.session.control import Status
from phasescope.session.controller import LoadController, RunOver
from phasescope.session.forecaster import Forecaster
from phasescope.session.plan import Plan
from phasescope.session.schedules import Schedule, follow_stages, hand_over, sweep
from phasescope.session.search import search_and_end, search_and_stay
from phasescope.session.server_metrics import read_server_metrics
from phasescope.session.spec import check_searchable

T = TypeVar("T")

# The usual and the longest time between snapshots, and their share of a core. A snapshot judges every request in
# flight, so with thousands, fewer snapshots leave the core to the workers.
_SCREEN_SNAPSHOTS = (0.25, 1.5, 0.03)
_HEADLESS_SNAPSHOTS = (1, 5, 0.002)
_NICENESS = 8  # it leaves this process a seventh of a busy core, so that it still ends levels on time and answers keys
_BUSY_WORKER_CPU = 0.2  # a worker that uses less gets the core whenever it wakes
_TOO_SOON_TO_TELL_S = 10  # a user who quits before this has not shown that the server never answers
_LONG_PROMPT_TOKENS = 16384  # half of it where the context length is not known
_LONG_PROMPT_CONTEXT_SHARE = 0.9  # leaves room for the chat template and the answer
_LONG_PROMPT_MOST_S = 8  # of prefill on the idle server


def snapshot_interval_s(took_s: float, for_screen: bool) -> float:
    """How long to wait after a snapshot that took that much CPU time."""
    usual_s, longest_s, cpu_share = _SCREEN_SNAPSHOTS if for_screen else _HEADLESS_SNAPSHOTS
    return min(max(usual_s, took_s / cpu_share), longest_s)


class LiveRun:
    """Implements control.Dial. Leaving the `with` block stops the load; `fold` is whole after that."""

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
        self._new_worker = new_worker
        self.ended = threading.Event()
        self._plan = plan
        self._workers = workers
        self._recording = recording
        self._for_screen = for_screen
        self._baseline = baseline
        self._rows = rows
        self._next_snapshot_s = 0.0
        self._view_options = ViewOptions()
        self._turned: Setting | None = None  # until the run's own thread has taken it
        self._schedule: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self.server_at_fault = False  # for the failure
        self._started: Future[None] = Future()
        self._thread = threading.Thread(target=self._run_thread, daemon=True)

    def __enter__(self) -> "LiveRun":
        self._thread.start()
        self._started.result()
        return self

    def __exit__(self, *_: object) -> None:
        self._soon(self._over.set)
        self._thread.join()

    @property
    def fold(self) -> Fold:
        return self._controller.fold

    def give_way_to_workers(self) -> None:
        """Lowers the calling thread's priority if it must share a core: it can catch up later, and a worker cannot.

        Linux keeps a priority for each thread, so processes that other threads start later do not inherit this one.
        """
        if (
            sys.platform != "linux"
            or self._plan.spec.ray_address
            or len(os.sched_getaffinity(0)) > self._controller.pool.size
        ):
            return
        os.nice(max(0, _NICENESS - os.nice(0)))

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def status(self) -> Status:
        controller = self._controller
        recording = self._recording
        if controller.collector.recording_failure:
            recording = None
        if self.ended.is_set():
            return Status(recording, over=True, failure=self._failure)
        return Status(recording, controller.schedule_step, controller.remaining_s(), failure=self._failure)

    def look(self, view_options: ViewOptions) -> None:
        self._view_options = view_options
        if self.ended.is_set():
            self._snapshot = self._take_snapshot()
        else:
            self._soon(self._publish)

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

    def _run_thread(self) -> None:
        try:
            asyncio.run(self._run())
        except Exception as fault:
            if self._started.done():
                self._fail(fault)
            else:
                self._started.set_exception(fault)
        finally:
            self.ended.set()

    async def _run(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._over = asyncio.Event()
        self._loop.set_exception_handler(lambda _, context: self._fail(context.get("exception")))
        self._controller = LoadController(self._plan, self._workers, self._folded, self._fail, self._for_screen)
        await self._controller.set_up(self._recording, self._baseline, self._rows)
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
        waited_s = self._controller.collector.unanswered_s()
        if waited_s is None or (stopped_by_user and waited_s < _TOO_SOON_TO_TELL_S):
            return
        fix = "Check that it works, or give the run a longer --duration."
        self._fail(ServerError(f"The server sent no token in {waited_s:.1f} s, so nothing was measured. {fix}"))

    def _fail(self, fault: BaseException | None) -> None:
        if fault is None:
            return
        if not isinstance(fault, PhasescopeError):
            fault = EngineError(f"phasescope failed ({type(fault).__name__}: {fault}). What was measured is kept.")
        if self._failure is None:
            self._failure = self._plan.setup.route.safe(str(fault))
            self.server_at_fault = isinstance(fault, ServerError)
        self._over.set()

    def _folded(self, level_began: bool) -> None:
        if max(self._controller.pool.cpu_shares, default=0) > _BUSY_WORKER_CPU:
            self.give_way_to_workers()
        if level_began or self._loop.time() >= self._next_snapshot_s:
            self._publish()

    def _take_snapshot(self) -> Snapshot:
        return self._forecaster.added_to(self._controller.collector.snapshots.snapshot(self._view_options))

    def _publish(self) -> None:
        began_s = time.thread_time()
        self._snapshot = self._take_snapshot()
        took_s = time.thread_time() - began_s
        self._next_snapshot_s = self._loop.time() + snapshot_interval_s(took_s, self._for_screen)

    def _soon(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the run is over and its loop closed
            self._loop.call_soon_threadsafe(action)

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
