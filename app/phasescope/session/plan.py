"""Everything that is settled before the load starts: the preflight's findings, the seed and a paid API's bound."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from phasescope.client.http.route import Route
from phasescope.client.metrics.addresses import exporters_of, pages_of
from phasescope.client.pool.messages import Setup
from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.events import RunInfo
from phasescope.preflight.findings import Findings
from phasescope.profile.model import Profile, SwitchValues, Target
from phasescope.servers.engines import engine_named
from phasescope.session.paid_api import Allowance, allowance_of
from phasescope.session.routes import find_routes
from phasescope.session.spec import RunSpec
from phasescope.session.target import Server, identified
from phasescope.version import __version__
from phasescope.wire.apis import APIS
from phasescope.wire.headers import checked
from phasescope.wire.secrets import class_secrets, public_body, with_public_classes
from phasescope.workload.validate import check_files, with_trace_user


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    setup: Setup  # for the workers. It holds the secrets.
    info: RunInfo  # for the recording. It holds none.
    server: Server  # as the preflight identified it
    switches: SwitchValues  # the server's, as they stand at the start
    allowance: Allowance | None  # only for a paid API
    balanced_metrics: bool = False


def make_plan(spec: RunSpec, progress: Callable[[str], None]) -> Plan:
    """The server must be running, at the address in the spec's profile."""
    routes = _with_class_secrets(find_routes(spec.profile.target, spec.api_key), spec.profile)
    route = routes[0]
    workload_notes = _check_workload(spec.profile, route.endpoint.api)
    allowance = allowance_of(spec, route.endpoint.vendor)
    profile = _with_defaults(spec.profile, route)
    found = spec.findings or _ask_server(spec, profile, routes, progress)
    server = identified(spec.server, found.server)
    switches = server.set_switches(route.endpoint, {})
    if not switches and any(stage.setting.simulator for stage in profile.stages):
        raise InputError(
            "A stage changes the simulator's switches, which this server does not have. "
            "Run it with `phasescope demo`, or take `simulator` out of the stages."
        )
    info = RunInfo(
        profile=replace(with_public_classes(profile), target=_public_target(profile.target, routes, found.model)),
        started_at=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=__version__,
        server=server.kind or found.server,
        context_tokens=found.context_tokens,
        config=found.config,
        idle=found.idle,
        notes=[*found.notes, *workload_notes],
        label=plain(spec.label),
    )
    sent = replace(profile, target=replace(info.profile.target, model=found.model))
    salts_cache = engine_named(info.server).takes_cache_salt
    setup = Setup(routes, sent, found.dialect, found.calibration, secrets.randbits(62), salts_cache)
    return Plan(spec, setup, info, server, switches, allowance, found.balanced_metrics)


def _with_class_secrets(routes: Sequence[Route], profile: Profile) -> tuple[Route, ...]:
    for kind in profile.classes:
        checked(kind.headers or {})
    return tuple(replace(route, secrets=(*route.secrets, *class_secrets(profile))) for route in routes)


def _check_workload(profile: Profile, api: str) -> list[str]:
    """How the workload's files were understood, and what of them the API cannot carry."""
    if api == "completions" and any(kind.images for kind in profile.classes):
        raise InputError("The completions API takes no images. Use the chat API, or send no images.")
    findings = check_files(profile)
    lost = sorted(findings.body_fields.intersection(APIS[api].missing_fields))
    if findings.has_images and api == "completions":
        lost.append("images")
    if findings.has_image_links and api == "ollama":
        lost.append("images given by http URL")
    if not lost:
        return findings.notes
    return [*findings.notes, f"The {api} API has no place for these, so they are not sent: {', '.join(lost)}."]


def _with_defaults(profile: Profile, route: Route) -> Profile:
    if profile.seed is None:
        profile = replace(profile, seed=0)  # two runs then send the same lengths, and differ only by the server
    model = profile.target.model or route.endpoint.model_hint
    if not model and all(kind.model for kind in profile.classes):  # the server's first model may be none of theirs
        model = profile.heaviest_class.model or None
    return with_trace_user(replace(profile, target=replace(profile.target, model=model)))


def _ask_server(spec: RunSpec, profile: Profile, routes: Sequence[Route], progress: Callable[[str], None]) -> Findings:
    replicas = pages_of(routes, spec.metrics_urls, os.environ)  # a wrong address is refused before any request
    exporters_of(routes, spec.gpu_metrics_urls, os.environ)
    if profile.target.model and not spec.preflight:
        return Findings(profile.target.model, routes[0].endpoint.vendor)

    # Only now, since they load aiohttp.
    from phasescope.client.http.single_request import SingleRequestClient, with_client
    from phasescope.preflight.checks import name_model, preflight

    async def ask(client: SingleRequestClient) -> Findings:
        if spec.preflight:
            return await preflight(client, profile, progress, replicas)
        return await name_model(client, progress)

    return with_client(routes, profile, ask)


def _public_target(target: Target, routes: Sequence[Route], model: str) -> Target:
    route = routes[0]
    return Target(
        model=plain(model),
        api=route.endpoint.api,
        extra_body=public_body(route.extra_body),
        ca_cert=route.ca_cert,
        insecure=route.insecure,
        replica_header=target.replica_header,
        session_header=target.session_header,
    ).at(*(each.endpoint.shown for each in routes))
