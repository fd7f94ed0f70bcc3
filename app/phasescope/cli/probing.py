"""Runs the probe for the command line: the experiment on the idle server, and then the one under load."""

import dataclasses
import os
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from phasescope.analysis.figures.summary import TargetSummary
from phasescope.cli.flags import Flags
from phasescope.cli.outputs import check_paths, publish
from phasescope.cli.overrides import target_with_flags
from phasescope.cli.progress import Progress
from phasescope.cli.specs import recording_of
from phasescope.cli.terminal import Interruption, interruptions, pause_for_reading
from phasescope.client.http.route import Route
from phasescope.client.http.single_request import SingleRequestClient, with_client
from phasescope.client.metrics_urls import replicas_of
from phasescope.errors import BAD_INPUT, RUN_FAILED, InputError, PhasescopeError
from phasescope.preflight.checks import preflight
from phasescope.preflight.findings import Findings
from phasescope.probe.figures import Measured, figures_of, with_curve
from phasescope.probe.levels import load_the_batch
from phasescope.probe.phases import Experiment
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.profile.options import files_named
from phasescope.report.exports import json_text
from phasescope.report.probe import ProbeSummary, probe_table
from phasescope.session.live import LiveRun
from phasescope.session.run import Observer, execute
from phasescope.session.spec import RunSpec
from phasescope.session.target import SimulatedServer, find_route

_WHOLE_PROBE_S = 172  # with the start and the end of the program, three minutes
_MOST_LOADED_S = 110
_LEAST_LOADED_S = 20
_PROGRESS_EVERY_S = 0.1


def run_probe(address: str | None, flags: Flags) -> int:
    """Returns the exit status."""
    began_s = time.monotonic()
    profile = _profile(address, flags)
    spec = RunSpec(profile, api_key=flags.api_key, recording=recording_of(flags))
    check_paths({"--json": flags.json, "--record": flags.record}, [Path(path) for _, path in files_named(profile)])
    route = find_route(profile.target, flags.api_key)
    with interruptions() as interruption, Progress() as progress:
        found, measured = _measure_idle(profile, route, progress, interruption)
        summary = ProbeSummary(1, _target(route, found), figures_of(measured))
        left_s = min(_MOST_LOADED_S, _WHOLE_PROBE_S - (time.monotonic() - began_s))
        if measured.by_length and not (flags.idle_only or interruption.signal_number):
            if route.endpoint.vendor:
                summary.probe.notes.append("A hosted API cannot be predicted, so it was not put under load.")
            elif left_s < _LEAST_LOADED_S:
                summary.probe.notes.append("No time was left to load the batch. Probe again now that it is warm.")
            else:
                levels = partial(load_the_batch, budget_s=left_s)
                spec = dataclasses.replace(spec, findings=_with_probe(found, measured), schedule=levels)
                summary = _under_load(summary, spec, _ProgressObserver(progress, interruption))
        progress.clear()
        delivered = publish(partial(probe_table, summary), [(flags.json, lambda: [json_text(summary)])], flags.ascii)
    if interruption.exit_status:
        return interruption.exit_status
    if not delivered:
        return BAD_INPUT
    return RUN_FAILED if summary.probe.overhead_ms is None else 0


def _profile(address: str | None, flags: Flags) -> Profile:
    if bool(address) == ("url" in flags.target):
        raise InputError("Give one server address, such as 127.0.0.1:8000. With no server, try `phasescope simulate`.")
    target = target_with_flags(Target(), address or flags.target["url"], flags)
    return Profile(name="probe", target=target, stages=(Stage(Setting(1)),), **flags.top)


def _measure_idle(
    profile: Profile, route: Route, progress: Progress, interruption: Interruption
) -> tuple[Findings, Measured]:
    endpoint = route.endpoint
    profile = replace(
        profile,
        target=replace(profile.target, model=profile.target.model or endpoint.model_hint),
        classes=(RequestClass(input_tokens=64, output_tokens=128),),  # so that the preflight fits any context
    )
    replicas = replicas_of(route, None, os.environ)

    async def measure(client: SingleRequestClient) -> tuple[Findings, Measured]:
        found = await preflight(client, profile, lambda step: progress.show(f"Preflight: {step}"), replicas)
        for note in found.notes:
            progress.say(note)
        experiment = Experiment(client, found, lambda step: progress.show(f"Probe: {step}"))
        if endpoint.vendor:
            input_tokens, output_tokens = experiment.most_tokens()
            progress.say(
                f"This is {endpoint.vendor}'s paid API. The probe may use about {input_tokens:,} input "
                f"and {output_tokens:,} output tokens. Ctrl-C stops it."
            )
            pause_for_reading(progress)
        interruption.defer()
        await experiment.run(lambda: interruption.signal_number is not None)
        return found, experiment.measured

    return with_client(route, profile.stall_timeout_s, measure)


def _target(route: Route, found: Findings) -> TargetSummary:
    endpoint = route.endpoint
    simulated = found.server == SimulatedServer.kind
    model = route.safe(found.model)
    return TargetSummary(
        endpoint.shown, model, endpoint.api, simulated, found.server, found.context_tokens, found.config
    )


def _with_probe(found: Findings, measured: Measured) -> Findings:
    """The recording keeps what the idle experiment adds to the preflight."""
    config = found.config
    if config.prefix_cache is None and measured.cache:
        config = replace(config, prefix_cache=measured.cache.works)
    return dataclasses.replace(found, config=config, idle=with_curve(found.idle, measured), notes=[])


def _under_load(summary: ProbeSummary, spec: RunSpec, observer: Observer) -> ProbeSummary:
    """Whatever goes wrong here, the idle figures are kept."""
    notes = summary.probe.notes
    try:
        results = execute(spec, observer)
    except PhasescopeError as fault:
        notes.append(f"The batch could not be loaded: {fault}")
        return summary
    if results.failure:
        notes.append(f"The load ended early: {results.failure}")
    notes += [f"Under load, {error.count:,} × {error.kind}: {error.message}" for error in results.summary.errors]
    notes += [warning.message for warning in results.summary.warnings if warning.kind == "client_lag"]
    recording = str(results.recording) if results.recording else None
    return replace(summary, levels=results.summary.levels, recording=recording)


class _ProgressObserver(Observer):
    def __init__(self, progress: Progress, interruption: Interruption) -> None:
        self._progress = progress
        self._interruption = interruption

    def note(self, message: str) -> None:
        self._progress.say(message)

    def watch(self, run: LiveRun) -> None:
        while not (run.ended.wait(_PROGRESS_EVERY_S) or self._interruption.signal_number):
            self._progress.show(f"Probe: loading the batch, {run.status().schedule_step}")
