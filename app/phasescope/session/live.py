"""A live run on a thread of its own, so that the screen never holds it up."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from phasescope.analysis.fold.fold import Fold, RequestSink
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.engine.pool.local import WorkerHandle
from phasescope.errors import EngineError, InputError, PhasescopeError
from phasescope.profile.model import Setting, Stage
from phasescope.profile.write import profile_toml
from phasescope.recording.writer import Recorder
from phasescope.session.control import Status
from phasescope.session.controller import LoadController, RunOver
from phasescope.session.plan import Plan
from phasescope.session.readings import take_readings
from phasescope.session.results import profile_as_run
from phasescope.session.schedules import Pilot, hand_over, sweep
from phasescope.session.search import check_searchable, search

T = TypeVar("T")

_LONG_PROMPT_TOKENS = 16384  # half of it where the context is not known
_LONG_PROMPT_MOST_S = 8  # of prefill on the idle server


class LiveRun:
    """Implements control.Dial. Leaving the `with` block stops the load; `fold` is whole after that."""

    def __init__(
        self,
        plan: Plan,
        links: Sequence[WorkerHandle],
        pilot: Pilot,
        *,
        recording: Path | None,
        snapshot_every_s: float,
        baseline: Baseline | None = None,
        on_request: RequestSink | None = None,
    ) -> None:
        self._plan, self._links, self._first_pilot = plan, links, pilot
        self._recording, self._baseline, self._on_request = recording, baseline, on_request
        self._snapshot_every_s, self._next_snapshot_s = snapshot_every_s, 0.0
        self._view_options = ViewOptions()
        self._turned: Setting | None = None  # until the run's own thread has taken it
        self._pilot: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._started: Future[None] = Future()
        self.ended = threading.Event()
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

    def _run_thread(self) -> None:
        try:
            asyncio.run(self._run())
        except Exception as fault:
            if not self._started.done():
                self._started.set_exception(fault)
            self._fail(fault)
        finally:
            self.ended.set()

    async def _run(self) -> None:
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        self._loop.set_exception_handler(lambda _, context: self._fail(context.get("exception")))
        self._controller = controller = LoadController(self._plan, self._links, self._folded, self._fail)
        stamped = await controller.pool.set_up(self._plan.setup)
        info = replace(self._plan.info, workers=len(self._links), clock="kernel" if stamped else "ordinary")
        controller.fold = Fold(info, self._on_request)
        controller.snapshots = SnapshotBuilder(controller.fold, self._baseline)
        controller.recorder = Recorder(self._recording, info) if self._recording else None
        self._publish()
        self._steer(self._first_pilot)
        await asyncio.sleep(0)
        readings = asyncio.create_task(take_readings(controller))
        self._started.set_result(None)
        try:
            await self._over.wait()
        finally:
            if self._pilot:
                self._pilot.cancel()
            readings.cancel()
            await asyncio.wait([readings], timeout=0.05)  # its last warning would be lost once the run has finished
            await controller.pool.stop()
            if controller.recorder:
                controller.recorder.close()
            self._publish()

    def _steer(self, pilot: Pilot) -> None:
        async def steer() -> None:
            try:
                await pilot(self._controller)
            except RunOver:
                pass
            except Exception as fault:
                self._fail(fault)
            self._over.set()

        if self._pilot:
            self._pilot.cancel()
            self._controller.following_plan = False
        if not self._over.is_set():
            self._pilot = asyncio.create_task(steer())

    def _fail(self, fault: BaseException | None) -> None:
        if fault is None:
            return
        if not isinstance(fault, PhasescopeError):
            fault = EngineError(f"phasescope failed ({type(fault).__name__}: {fault}). What was measured is kept.")
        self._failure = self._failure or self._plan.setup.route.safe(str(fault))
        self._over.set()

    def _folded(self, level_began: bool) -> None:
        if level_began or self._loop.time() >= self._next_snapshot_s:
            self._publish()

    def _publish(self) -> None:
        self._snapshot = self._controller.snapshots.snapshot(self._view_options)
        self._next_snapshot_s = self._loop.time() + self._snapshot_every_s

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

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def status(self) -> Status:
        controller, over = self._controller, self.ended.is_set()
        until_us, recorder = controller.until_us, controller.recorder
        remaining_s = None if over or until_us is None else max(0, (until_us - controller.pool.now_us()) / 1e6)
        recording = None if recorder and recorder.failure else self._recording
        return Status(recording, None if over else controller.pilot, remaining_s, over, self._failure)

    def look(self, view_options: ViewOptions) -> None:
        self._view_options = view_options
        if self.ended.is_set():
            self._snapshot = self._controller.snapshots.snapshot(view_options)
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
            self._soon(lambda: self._steer(take))

    def mark(self) -> None:
        self.turn(self.setting())

    def drop_long_prompt(self) -> int:
        info, curve = self.fold.info, self.fold.curve
        tokens = min(_LONG_PROMPT_TOKENS, int(0.9 * (info.context_tokens or 0)) or _LONG_PROMPT_TOKENS // 2)
        while curve and curve.cost_us(tokens) > _LONG_PROMPT_MOST_S * 1e6:
            tokens //= 2
        self._soon(lambda: self._controller.pool.drop_long_prompt(tokens))
        return tokens

    def sweep(self) -> None:
        setting = replace(self.setting(), paused=False)
        self._soon(lambda: self._steer(lambda controller: sweep(controller, setting)))

    def search(self) -> None:
        setting = self.setting()
        check_searchable(self._plan.setup.profile, setting, "Set one first, such as ttft=1s,tpot=50ms.")

        async def search_and_stay(controller: LoadController) -> None:
            await hand_over(controller, await search(controller, Stage(setting)))

        self._soon(lambda: self._steer(search_and_stay))

    def save_profile(self) -> Path:
        """Beside the recording, under a name that is not taken."""
        profile, stem = self._ask(lambda: profile_as_run(self.fold)), self._recording or Path("phasescope")
        for number in itertools.count(1):
            path = stem.with_name(f"{stem.stem}{'' if number == 1 else f'-{number}'}.toml")
            try:
                with path.open("x", encoding="utf-8") as file:
                    file.write(profile_toml(profile, path.parent.resolve()))
            except FileExistsError:
                continue
            except OSError as fault:
                raise InputError(
                    f"{path} cannot be written: {fault.strerror}. The recording holds the same stages."
                ) from None
            break
        return path
