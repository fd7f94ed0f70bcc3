"""What `run`, `demo` and `search` share: checks, the preflight, the run itself, and its results."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.figures.summary import Summary
from phasescope.cli.outputs import Outputs, check_paths, deliver, write_text
from phasescope.cli.overrides import Flags, bounded_for_headless
from phasescope.cli.progress import Progress, progress_line
from phasescope.cli.recordings import new_recording_path
from phasescope.cli.screen import baseline_of, show_dashboard, wants_dashboard
from phasescope.cli.signals import Interruption, interruptions
from phasescope.cli.workers import give_way_to_workers
from phasescope.display import plain
from phasescope.engine.pool.local import WorkerHandle
from phasescope.errors import EngineError, InputError, ServerError
from phasescope.profile.model import Profile
from phasescope.session.bracket import server_lost
from phasescope.session.live import LiveRun
from phasescope.session.plan import find_route, make_plan
from phasescope.session.results import profile_as_run, results_of
from phasescope.session.schedules import Pilot, follow_stages
from phasescope.session.spending import PAID_PAUSE_S, spending_notice
from phasescope.workload.validate import check_files

SLO_MISSED = 1

_SCREEN_SNAPSHOT_S = 0.25
_LOG_LINE_S = 5


def launch(
    profile: Profile,
    source: Path | None,
    flags: Flags,
    links: Sequence[WorkerHandle],
    *,
    simulated: bool = False,
    pilot: Pilot = follow_stages,
) -> int:
    """Returns the exit status."""
    outputs = Outputs(flags["json_path"], flags["csv_path"], flags["html_path"])
    dashboard = wants_dashboard(flags)
    route, progress = find_route(profile.target, flags["api_key"]), Progress()
    if not dashboard and pilot is follow_stages and not route.endpoint.vendor:
        profile = bounded_for_headless(profile)
    if route.endpoint.vendor and pilot is not follow_stages and not flags["max"]:
        raise InputError(f"This is {route.endpoint.vendor}'s paid API, so the search needs a highest load. Give --max.")
    _check_outputs(profile, source, flags, outputs)
    check_files(profile)
    baseline, rows = baseline_of(flags), RowCollector() if outputs.csv else None

    with interruptions() as interruption:
        try:
            plan = make_plan(
                profile,
                route,
                with_preflight=not flags["no_preflight"],
                simulated=simulated,
                metrics_urls=_metrics_urls(flags["metrics"]),
                progress=lambda step: (
                    progress.show(f"Preflight: {step}") if progress.rewrites or "wait" in step else None
                ),
            )
        finally:
            progress.clear()
        for note in plan.info.notes:
            progress.say(note)
        if vendor := route.endpoint.vendor:
            progress.say(spending_notice(plan.info, vendor, search_up_to=flags.get("max")))
            time.sleep(PAID_PAUSE_S if progress.rewrites else 0)  # before the dashboard covers it
        if dashboard:
            import phasescope.tui.app  # noqa: F401 - loading it later would compete with the first requests

        recording = _where_to_record(flags, plan.info.profile, progress)
        every_s = _SCREEN_SNAPSHOT_S if dashboard else 1
        run = LiveRun(
            plan, links, pilot, recording=recording, snapshot_every_s=every_s, baseline=baseline, on_request=rows
        )
        interruption.deferred = True
        give_way_to_workers(0 if flags["ray"] else len(links), screen=dashboard)
        with run:
            if dashboard:
                show_dashboard(run, flags, interruption)
            else:
                _watch(run, progress, interruption)

        results = results_of(run.fold, baseline, rows)
        delivered = deliver(outputs, results.summary, results.snapshot, results.rows, ascii_only=flags["ascii"])
        if recording:
            progress.say(f"Recorded in {recording}")
        if flags["save_profile"]:
            _save_profile(profile_as_run(run.fold), Path(flags["save_profile"]).expanduser())
        if interruption.exit_status:
            return interruption.exit_status
        if failure := run.status().failure:
            raise EngineError(failure)
        return (
            _exit_status(results.summary, searched=pilot is not follow_stages) if delivered else InputError.exit_status
        )


def _check_outputs(profile: Profile, source: Path | None, flags: Flags, outputs: Outputs) -> None:
    if flags["record"] and flags["no_record"]:
        raise InputError("--record and --no-record contradict each other. Drop one of them.")
    if flags["record"] and (flags["record"] == "-" or os.path.lexists(os.path.expanduser(flags["record"]))):  # noqa: PTH111
        raise InputError(f"--record {flags['record']} exists, and a recording overwrites nothing. Choose another name.")
    read = [
        source,
        flags["baseline"],
        profile.trace,
        profile.target.ca_cert,
        *(kind.dataset for kind in profile.classes),
    ]
    written = outputs.by_flag() | {"--record": flags["record"], "--save-profile": flags["save_profile"]}
    check_paths(written, [Path(path) for path in read if path])


def _metrics_urls(typed: Sequence[str]) -> list[str] | None:
    return [] if {url.strip().lower() for url in typed} == {"off"} else list(typed) or None


def _where_to_record(flags: Flags, profile: Profile, progress: Progress) -> Path | None:
    if flags["record"] or flags["no_record"]:
        return Path(flags["record"]).expanduser() if flags["record"] else None
    path = new_recording_path(profile.name or (profile.target.model or "").rpartition("/")[2])
    try:
        check_paths({"The recording": path}, [])
    except InputError as fault:
        progress.say(f"Not recording. {plain(str(fault))}")
        return None
    return path


def _watch(run: LiveRun, progress: Progress, interruption: Interruption) -> None:
    logged_s = time.monotonic()
    while not (run.ended.wait(0.1) or interruption.number):
        if progress.rewrites or time.monotonic() - logged_s >= _LOG_LINE_S:
            progress.show(progress_line(run.snapshot(), run.status()))
            logged_s = time.monotonic()
    progress.clear()


def _save_profile(profile: Profile, path: Path) -> None:
    from phasescope.profile.write import profile_toml

    write_text(path, profile_toml(profile, path.parent.resolve()))


def _exit_status(summary: Summary, searched: bool) -> int:
    requests = summary.requests
    # Users who were refused in the warm-up may wait out the whole run.
    if not requests.ok and (requests.failed or (summary.errors and not requests.sent)):
        return ServerError.exit_status
    if searched and summary.levels and server_lost(summary.levels[-1]):
        return ServerError.exit_status
    if searched:
        return SLO_MISSED if summary.search is None or summary.search.best is None else 0
    return SLO_MISSED if any(level.slo and level.slo.met is False for level in summary.levels) else 0
