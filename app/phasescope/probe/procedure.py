"""The whole probe: the experiment on the idle server, and then the one under load."""

import dataclasses
import os
import time
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from phasescope.analysis.figures.summary import Level, TargetSummary
from phasescope.client.http.route import Route
from phasescope.client.http.single_request import SingleRequestClient, with_client
from phasescope.client.metrics.addresses import pages_of
from phasescope.errors import PhasescopeError
from phasescope.preflight.checks import preflight
from phasescope.preflight.findings import Findings
from phasescope.probe.figures import Measured, Probe, probe_of, with_curve
from phasescope.probe.levels import load_the_batch
from phasescope.probe.phases import IdleExperiment
from phasescope.profile.model import Profile, RequestClass
from phasescope.session.routes import find_routes
from phasescope.session.run import Observer, execute
from phasescope.session.run_thread import RunThread
from phasescope.session.spec import RunSpec
from phasescope.session.target import SimulatedServer

_WHOLE_PROBE_S = 172  # with the start and the end of the program, three minutes
_MOST_LOADED_S = 110
_LEAST_LOADED_S = 20
_LOOK_EVERY_S = 0.1


class ProbeSummary(Struct, frozen=True):
    schema: int
    target: TargetSummary
    probe: Probe
    levels: list[Level] = field(default_factory=list)  # of the experiment under load
    recording: str | None = None  # of those levels


class ProbeObserver(Observer):
    def probe_step(self, step: str) -> None:
        """What the probe is doing now."""

    def paid_api(self, notice: str) -> None:
        """What the probe may cost. It goes on when this returns."""

    def wants_to_stop(self) -> bool:
        return False

    def watch(self, run: RunThread) -> None:
        while not (run.ended.wait(_LOOK_EVERY_S) or self.wants_to_stop()):
            self.probe_step(f"loading the batch, {run.status().schedule_step}")


def probe_server(spec: RunSpec, observer: ProbeObserver, idle_only: bool) -> ProbeSummary:
    began_s = time.monotonic()
    (route,) = find_routes(spec.profile.target, spec.api_key)
    found, measured = _measure_idle(spec.profile, route, observer)
    summary = ProbeSummary(1, _target(route, found), probe_of(measured))
    left_s = min(_MOST_LOADED_S, _WHOLE_PROBE_S - (time.monotonic() - began_s))
    if idle_only or observer.wants_to_stop() or not measured.by_length:
        return summary
    if route.endpoint.vendor:
        summary.probe.notes.append("A hosted API cannot be predicted, so it was not put under load.")
        return summary
    if left_s < _LEAST_LOADED_S:
        summary.probe.notes.append("No time was left to load the batch. Probe again now that it is warm.")
        return summary
    levels = partial(load_the_batch, budget_s=left_s)
    spec = dataclasses.replace(spec, findings=_with_probe(found, measured), schedule=levels)
    return _under_load(summary, spec, observer)


def _measure_idle(profile: Profile, route: Route, observer: ProbeObserver) -> tuple[Findings, Measured]:
    endpoint = route.endpoint
    profile = replace(
        profile,
        target=replace(profile.target, model=profile.target.model or endpoint.model_hint),
        classes=(RequestClass(input_tokens=64, output_tokens=128),),  # so that the preflight fits any context
    )
    replicas = pages_of([route], None, os.environ)

    async def measure(client: SingleRequestClient) -> tuple[Findings, Measured]:
        found = await preflight(client, profile, observer.preflight_step, replicas)
        for note in found.notes:
            observer.note(note)
        experiment = IdleExperiment(client, found, observer.probe_step)
        if endpoint.vendor:
            input_tokens, output_tokens = experiment.most_tokens()
            observer.paid_api(
                f"This is {endpoint.vendor}'s paid API. The probe may use about {input_tokens:,} input "
                f"and {output_tokens:,} output tokens. Ctrl-C stops it."
            )
        observer.measuring()
        await experiment.run(observer.wants_to_stop)
        return found, experiment.measured

    return with_client([route], profile, measure)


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
