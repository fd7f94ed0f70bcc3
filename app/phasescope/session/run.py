"""Executes a RunSpec. A process may do so any number of times: each call ends all that it started.

The modules that load numpy and aiohttp are imported only once the workers have been started, so that the workers'
imports and this process's overlap.
"""

import itertools
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from phasescope.client.pool.local import LocalWorker, WorkerHandle
from phasescope.errors import EngineError, InputError
from phasescope.host import raise_file_limit, usable_cores
from phasescope.profile.model import Profile, Setting
from phasescope.session.spec import NewRecording, RunSpec

if TYPE_CHECKING:
    from phasescope.session.plan import Plan
    from phasescope.session.run_thread import RunThread
    from phasescope.sources.results import Results

_MAX_NAME_CHARS = 40
_MOST_USERS_A_WORKER = 500  # on a slow core. A worker that is added later takes a second to start.


class Observer:
    """Follows a run, on the caller's thread. This one shows nothing and lets the run go on to its end."""

    draws_screen = False  # if so, it gets snapshots more often, and more of a core that it shares with a worker

    def preflight_step(self, step: str) -> None:
        """What the preflight is doing now."""

    def note(self, message: str) -> None:
        """A finding or a warning from before the load."""

    def ready(self, plan: "Plan") -> None:
        """The preflight is over."""

    def measuring(self) -> None:
        """From now on there are results to keep."""

    def watch(self, run: "RunThread") -> None:
        """The load stops when this returns."""
        run.ended.wait()


def execute(spec: RunSpec, observer: Observer | None = None) -> "Results":
    """Raises a PhasescopeError if no load could be sent. A later failure is in the results, with what was measured."""
    with ExitStack() as stack:
        workers = stack.enter_context(_started_workers(spec))
        target = stack.enter_context(spec.server.running(spec.profile.target))
        profile = msgspec.structs.replace(spec.profile, target=target)

        def new_worker() -> WorkerHandle:
            return stack.enter_context(closing(LocalWorker()))

        grows = spec.workers is None and spec.ray_address is None
        return _measure(replace(spec, profile=profile), workers, new_worker if grows else None, observer or Observer())


def _measure(
    spec: RunSpec, workers: Sequence[WorkerHandle], new_worker: Callable[[], WorkerHandle] | None, observer: Observer
) -> "Results":
    from phasescope.analysis.figures.rows import RowCollector
    from phasescope.session.live import LiveRun
    from phasescope.session.plan import make_plan
    from phasescope.sources.results import read_baseline, results_of

    baseline = read_baseline(spec.baseline) if spec.baseline else None
    rows = RowCollector() if spec.with_rows else None
    plan = make_plan(spec, observer.preflight_step)
    for note in plan.info.notes:
        observer.note(note)
    observer.ready(plan)
    observer.measuring()
    recording = recording_path(spec, plan.info.profile, observer.note)
    run = LiveRun(
        plan,
        workers,
        recording=recording,
        for_screen=observer.draws_screen,
        baseline=baseline,
        rows=rows,
        new_worker=new_worker,
    )
    with run:
        observer.watch(run)
    results = results_of(run.fold, baseline, rows)
    return replace(results, recording=recording, failure=run.status().failure)


@contextmanager
def _started_workers(spec: RunSpec) -> Iterator[Sequence[WorkerHandle]]:
    if spec.ray_address is not None:
        from phasescope.client.pool.ray.cluster import RayCluster

        with closing(RayCluster(spec.ray_address, spec.workers)) as cluster:
            yield cluster.workers()
        return
    raise_file_limit()  # each worker takes three descriptors here
    count = spec.workers or workers_at_start(spec.profile.stages[0].setting, usable_cores())
    with ExitStack() as stack:
        workers: list[WorkerHandle] = []
        try:
            while len(workers) < count:
                workers.append(stack.enter_context(closing(LocalWorker())))
        except OSError as fault:
            raise _not_started(fault, len(workers), count) from None
        yield workers


def workers_at_start(first: Setting, cores: int) -> int:
    """One core is left to the main process."""
    users = 0 if first.open_loop else first.load
    return max(1, min(math.ceil(users / _MOST_USERS_A_WORKER), cores - 1))


def _not_started(fault: OSError, started: int, count: int) -> EngineError:
    if started:
        fix = "Use fewer --workers, or raise the limit on open files (`ulimit -n`) or processes (`ulimit -u`)."
        return EngineError(f"Only {started} of {count} workers could be started: {fault.strerror}. {fix}")
    fix = "Check that TMPDIR names a writable folder, and the limits on open files and processes (`ulimit -a`)."
    return EngineError(f"No worker could be started: {fault.strerror}. {fix}")


def recording_path(spec: RunSpec, profile: Profile, note: Callable[[str], None]) -> Path | None:
    """Makes its folder too."""
    wanted = spec.recording
    if wanted is None:
        return None
    if isinstance(wanted, NewRecording):
        try:
            _make_writable_folder(wanted.folder)
        except InputError as fault:
            note(f"Not recording. {fault}")
            return None
        return _unused_name(wanted.folder, profile)
    _make_writable_folder(wanted.parent)
    return wanted


def _make_writable_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as fault:
        raise InputError(f"{folder}/ cannot be written: {fault.strerror}. Give --record another path.") from None


def _unused_name(folder: Path, profile: Profile) -> Path:
    subject = profile.name or (profile.target.model or "").rpartition("/")[2]
    subject = re.sub(r"[^\w.-]+", "-", subject, flags=re.ASCII).strip("-.")[:_MAX_NAME_CHARS]
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{subject}".rstrip("-")
    # Counting from the process id keeps runs that start in the same second apart.
    paths = (folder / f"{stem}-{number:03}.db" for number in itertools.count(os.getpid() % 1000))
    return next(path for path in paths if not path.exists())
