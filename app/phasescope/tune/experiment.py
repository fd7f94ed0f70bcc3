"""Runs the tuner's trials on real servers, on a thread of its own, and shows them as one run after another."""

import dataclasses
import threading
import time
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import think_time_text
from phasescope.analysis.figures.slo import limits_text, slo_text
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import Snapshot, ViewOptions
from phasescope.display import clock, plain
from phasescope.errors import EngineError, InputError, ServerError
from phasescope.events import RunInfo
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, Target
from phasescope.session.control import Status, TuneStatus
from phasescope.session.plan import Plan
from phasescope.session.run import Observer, execute
from phasescope.session.run_thread import RunThread
from phasescope.session.spec import RunSpec
from phasescope.sources.models import observe_file
from phasescope.sources.results import Results
from phasescope.tune.candidates import leads_from
from phasescope.tune.command_server import CommandServer, refuse_used_port
from phasescope.tune.journal import open_journal
from phasescope.tune.outcome import Ending, Outcome, name_of, values_text, with_results
from phasescope.tune.spec import TuneSpec
from phasescope.tune.trial import FIRST_LOOK, Setup, Trial, failed_if_shortened, trial_of
from phasescope.tune.tuner import Aim, Stopped, Tuner
from phasescope.wire.secrets import redact
from phasescope.workload.validate import check_files

_LOOK_EVERY_S = 0.1
_LOG_LINES = 12  # in an error


class Experiment(Observer):
    """Implements control.Viewer and the tuner's Lab. Leaving the `with` block ends it, and its server."""

    def __init__(self, spec: TuneSpec, for_screen: bool) -> None:
        self.journal = open_journal(spec)
        self._spec = spec = self.journal.spec
        profile = spec.search.profile
        self.draws_screen = for_screen
        self.ended = threading.Event()
        self.fault: Exception | None = None  # what ended it, if it was not the server
        self._began_s = time.monotonic()
        self._tuner = Tuner(self, spec.grid, spec.rounds)
        self.outcome = Outcome(
            started_at=datetime.now().astimezone().isoformat(timespec="seconds"),
            workload=profile.name,
            think_time=think_time_text(profile) or None,
            slo=_slo_text(profile),
            by=spec.by,
            folder=plain(str(self.journal.folder)),
            budget_s=spec.budget_s,
        )
        self._step = "starting"
        self._detail = ""
        self._current: str | None = None
        self._run: RunThread | None = None
        self._server: CommandServer | None = None
        self._slowest_start_s: float | None = None
        self._preflight_step_began_s: float | None = None  # None outside the preflight
        self._load_began = False
        self._own_fault: Exception | None = None  # of the current trial's load
        self._view_options = ViewOptions()
        self._between_runs = SnapshotBuilder(Fold(RunInfo(replace(profile, target=Target())))).snapshot()
        self._stopping: Ending | None = None
        self._thread = threading.Thread(target=self._run_thread)
        self._publish()

    def __enter__(self) -> "Experiment":
        self.journal.save("running")
        self._thread.start()
        threading.Thread(target=self._keep_time, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._thread.join()
        self.journal.close()

    def stop(self, ending: Ending = "interrupted") -> None:
        """Returns at once. A search ends before its server does, so that its recording has no false errors."""
        self._stopping = self._stopping or ending
        if self._server and not self._run:
            self._server.abort()

    def hurry(self) -> None:
        """After `stop`, kills a server that takes long to shut down."""
        if self._server:
            self._server.hurry()

    def snapshot(self) -> Snapshot:
        run = self._run
        return run.snapshot() if run else self._between_runs

    def status(self) -> Status:
        run = self._run
        status = run.status() if run else Status()
        step = " · ".join(filter(None, [self._step, status.schedule_step]))
        tuning = TuneStatus(self.outcome, self._current, self._detail, int(max(0, self.left_s)))
        return Status(status.recording, step, status.remaining_s, over=self.ended.is_set(), tuning=tuning)

    def look(self, view_options: ViewOptions) -> None:
        self._view_options = view_options
        run = self._run
        if run:
            run.look(view_options)

    @property
    def left_s(self) -> float:
        return self._spec.budget_s - (time.monotonic() - self._began_s)

    def measure(self, setup: Setup, round_number: int, aim: Aim) -> Trial:
        self._publish()
        name = name_of(self._tuner.setups.index(setup))
        key = self._spec.digest(name, self._spec.shown(setup.values)[1], round_number)
        trial = self.journal.get(key)
        if trial and not trial.never_started:
            self._began_s -= trial.seconds
            return trial
        self._current = name
        self._step = f"set-up {name}" if round_number == FIRST_LOOK else f"finals, round {round_number}, set-up {name}"
        trial = self._try(setup, name, round_number, aim)
        trial = failed_if_shortened(trial, (earlier for each in self._tuner.setups for earlier in each.trials))
        self.journal.add(key, trial)
        return trial

    def leads(self, setup: Setup) -> list[Setup]:
        self._publish()
        self._current = None
        self._step = "choosing the next set-up"
        self._detail = "fitting a model to the leader, and predicting each change"
        if self._stopping:
            raise Stopped
        observations = observe_file(self.journal.folder / Path(setup.trials[0].recording or "").name)
        demand = Demand(
            replace(self._spec.search.profile, seed=self.journal.seed), observations.identity.context_tokens
        )
        return leads_from(setup, self._spec.command.with_values(setup.values), observations, demand, self._spec.by)

    def preflight_step(self, step: str) -> None:
        detail = f"preflight: {step}"
        if detail != self._detail:
            self._preflight_step_began_s = time.monotonic()
        self._detail = detail

    def ready(self, plan: Plan) -> None:
        self._preflight_step_began_s = None
        self._load_began = True

    def watch(self, run: RunThread) -> None:
        assert self._server
        run.look(self._view_options)
        self._run = run
        self._detail = ""
        while not (run.ended.wait(_LOOK_EVERY_S) or self._stopping or self._server.has_ended):
            if run.status().recording is None:
                break
        self._detail = "stopping the server"
        status = run.status()
        if status.recording is None:
            fix = "Free some space, and give the same command to go on."
            self._own_fault = InputError(f"A recording in {self.journal.folder}/ could not be written. {fix}")
        elif status.failure and not isinstance(run.failure, ServerError):
            self._own_fault = EngineError(status.failure)

    def _try(self, setup: Setup, name: str, round_number: int, aim: Aim) -> Trial:
        spec = self._spec
        command = spec.command.with_values(setup.values)
        if spec.origin:
            refuse_used_port(spec.origin)
        began_s = time.monotonic()
        self._detail = "starting the server"
        self.journal.refuse_full_disk()
        patience_s = spec.patience_s(self.left_s, self._slowest_start_s)
        server = CommandServer(command, spec.origin, patience_s, self.journal.folder, spec.secrets, self._show_log_line)
        self._server = server
        if self._stopping:
            raise Stopped
        recording = self.journal.unused_path(
            name if round_number == FIRST_LOOK else f"{name}-round{round_number}", ".db"
        )
        run_spec = dataclasses.replace(
            self._search_from(aim, round_number),
            server=server,
            recording=recording,
            api_key=spec.search.api_key or command.api_key,
            label=f"{name} {values_text(spec.shown(setup.values)[0])}",
        )
        results, failure = self._execute(run_spec)
        if server.start_s is not None:
            self._slowest_start_s = max(server.start_s, self._slowest_start_s or 0)
        seconds = time.monotonic() - began_s
        search = results and results.summary.search
        if results and search and search.done and not (failure or server.ending):
            return trial_of(results.summary, round_number, seconds, str(recording), aim.floor)
        if self._stopping:
            raise Stopped
        return self._failed(server, failure, Trial(round=round_number, seconds=round(seconds, 1)), recording)

    def _execute(self, run_spec: RunSpec) -> tuple[Results | None, str | None]:
        """The results, and how the set-up failed. A fault that is not the set-up's is raised."""
        self._load_began = False
        try:
            results = execute(run_spec, self)
        except ServerError as fault:
            return None, str(fault)
        except InputError as fault:
            if self._load_began:
                raise
            check_files(run_spec.profile)
            return None, str(fault)  # the workload does not fit this set-up's context
        except OSError as fault:
            raise EngineError(f"No trial can be run: {fault}. Mend that, and give the same command to go on.") from None
        finally:
            self._run = None
            self._preflight_step_began_s = None
        if self._own_fault:
            raise self._own_fault
        return results, results.failure

    def _search_from(self, aim: Aim, round_number: int) -> RunSpec:
        """Within a round, every set-up gets the same lengths and arrivals."""
        spec = self._spec.search
        assert spec.search
        search = dataclasses.replace(spec.search, predicted_limit=aim.expected, floor=aim.floor)
        profile = replace(spec.profile, seed=(self.journal.seed + round_number) % 2**63)
        return dataclasses.replace(spec, search=search, profile=profile)

    def _failed(self, server: CommandServer, failure: str | None, trial: Trial, recording: Path) -> Trial:
        self.journal.refuse_full_disk()  # the server could not write its log
        failure = server.hang or failure
        lines = [f"The server {server.ending}." if server.ending else redact(failure or "", self._spec.secrets)]
        if server.log:
            lines[0] += " Its log ends:"
            lines += [plain(line) for line in server.log.splitlines()[-_LOG_LINES:]]
            log = recording.with_suffix(".log")
            self.journal.write_log(log, server.log)
            trial = replace(trial, log=str(log))
        return replace(trial, error="\n".join(lines), recording=str(recording) if recording.exists() else None)

    def _show_log_line(self, line: str) -> None:
        self._detail = f"starting the server: {line}".rstrip(": ")

    def _publish(self, ending: Ending = "running") -> None:
        outcome = replace(self.outcome, ending=ending, elapsed_s=round(self._spec.budget_s - self.left_s, 1))
        self.outcome = with_results(outcome, self._tuner, self._spec.sizing, self._spec.shown)

    def _run_thread(self) -> None:
        ending: Ending = "interrupted"
        try:
            try:
                self._tuner.run()
                ending = "budget" if self._tuner.out_of_time else "complete"
            except Stopped:
                ending = self._stopping or "budget"
            self.journal.save(ending)
        except Exception as fault:
            self.fault = fault
        finally:
            self._publish(ending)
            self.ended.set()

    def _keep_time(self) -> None:
        while not self.ended.wait(_LOOK_EVERY_S):
            if self.left_s <= 0:
                self.stop("budget")
            server = self._server
            began_s = self._preflight_step_began_s
            if server and began_s and not server.hang and time.monotonic() - began_s > server.patience_s:
                server.give_up(f"The server was ready, but then gave no answer for {clock(server.patience_s)}.")


def _slo_text(profile: Profile) -> str:
    parts = [slo_text(profile.slo.limits(), profile.slo.attainment, profile.slo.errors)]
    parts += [f"for {plain(kind.name)}, {limits_text(own)}" for kind in profile.classes if (own := kind.slo.limits())]
    return "; ".join(parts)
