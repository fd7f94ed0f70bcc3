"""Executes a RunSpec for the command line: shows it, writes its results and gives the exit status."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from phasescope.cli.options.consent import confirm_sending
from phasescope.cli.options.flags import Flags
from phasescope.cli.options.overrides import bounded_for_headless
from phasescope.cli.output.progress import PROGRESS_EVERY_S, Progress, progress_line
from phasescope.cli.output.results import check_paths, deliver_run, write_text
from phasescope.cli.output.streams import path_of
from phasescope.cli.output.terminal import (
    Interruption,
    interruptions,
    pause_for_reading,
    show_dashboard,
    wants_dashboard,
)
from phasescope.errors import BAD_INPUT, RUN_FAILED, SLO_MISSED, PhasescopeError
from phasescope.session.routes import find_routes
from phasescope.session.run import Observer, execute
from phasescope.session.spec import RunSpec

if TYPE_CHECKING:
    from phasescope.analysis.figures.summary import Summary
    from phasescope.session.plan import Plan
    from phasescope.session.run_thread import RunThread
    from phasescope.sources.results import Results


def launch(spec: RunSpec, flags: Flags) -> int:
    """Returns the exit status."""
    check_paths(flags.outputs, [*flags.inputs(spec.profile), *filter(None, [spec.baseline])])
    routes = find_routes(spec.profile.target, spec.api_key) if spec.profile.target.url else ()
    confirm_sending(spec.profile, routes, flags)
    is_paid = any(route.endpoint.vendor for route in routes)  # then a missing bound is refused, not assumed
    ends_by_hand = wants_dashboard(flags) and spec.profile.repeat == 1
    if not (ends_by_hand or spec.search or is_paid):
        spec = dataclasses.replace(spec, profile=bounded_for_headless(spec.profile))
    return show_and_deliver(partial(execute, spec), flags, searched=spec.search is not None)


def show_and_deliver(measure: Callable[[Observer], "Results"], flags: Flags, searched: bool = False) -> int:
    """Returns the exit status."""
    with interruptions() as interruption, Progress() as progress:
        observer = _TerminalObserver(flags, progress, interruption)
        results = measure(observer)
        delivered = deliver_run(flags, results)
        if results.recording:
            progress.say(f"Recorded in {results.recording}")
        if flags.save_profile:
            _save_profile(results, path_of(flags.save_profile))
    if interruption.exit_status:
        return interruption.exit_status
    if observer.crash:
        raise observer.crash
    if results.failure:
        raise PhasescopeError(results.failure)
    if not delivered:
        return BAD_INPUT
    return exit_status(results.summary, searched)


def exit_status(summary: "Summary", searched: bool) -> int:
    requests = summary.requests
    # Users who were refused in the warm-up may wait out the whole run.
    if not requests.ok and (requests.failed or (summary.errors and not requests.sent)):
        return RUN_FAILED
    if searched:
        missed = summary.search is None or summary.search.best is None
    else:
        missed = any(level.slo and level.slo.met is False for level in summary.levels)
    return SLO_MISSED if missed else 0


class _TerminalObserver(Observer):
    """Shows the dashboard, or else progress on standard error."""

    def __init__(self, flags: Flags, progress: Progress, interruption: Interruption) -> None:
        self.draws_screen = wants_dashboard(flags)
        self.crash: Exception | None = None  # of the display. It ends the run, but must not cost the results.
        self._flags = flags
        self._progress = progress
        self._interruption = interruption

    def preflight_step(self, step: str) -> None:
        if self._progress.rewrites or "wait" in step:  # a log gets only what explains a delay
            self._progress.show(f"Preflight: {step}")

    def note(self, message: str) -> None:
        self._progress.say(message)

    def ready(self, plan: "Plan") -> None:
        from phasescope.session.paid_api import spending_notice

        self._progress.clear()
        vendor = plan.setup.route.endpoint.vendor
        if vendor:
            self._progress.say(spending_notice(plan.info, vendor, plan.spec.search))
            pause_for_reading(self._progress)

    def measuring(self) -> None:
        if self.draws_screen:
            import phasescope.tui.app  # noqa: F401 - loading it later would compete with the first requests
        self._interruption.defer()

    def watch(self, run: "RunThread") -> None:
        try:
            if self.draws_screen:
                run.give_way_to_workers()
                show_dashboard(run, self._flags, self._interruption)
            else:
                self._show_progress(run)
        except Exception as crash:
            self.crash = crash

    def _show_progress(self, run: "RunThread") -> None:
        while not (run.ended.wait(PROGRESS_EVERY_S) or self._interruption.signal_number):
            if self._progress.is_due:
                self._progress.show(progress_line(run.snapshot(), run.status()))
        self._progress.clear()


def _save_profile(results: "Results", path: Path) -> None:
    from phasescope.analysis.as_run import profile_as_run
    from phasescope.profile.write import profile_toml

    write_text(path, profile_toml(profile_as_run(results.fold), path.parent.resolve()))
