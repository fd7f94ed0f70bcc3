"""Everything that is settled before the first request."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from phasescope.display import plain
from phasescope.engine.http.route import Route, route_to
from phasescope.engine.http.single_request import SingleRequestClient, with_client
from phasescope.engine.pool.messages import Setup
from phasescope.engine.replicas import replicas_of
from phasescope.errors import InputError
from phasescope.events import RunInfo
from phasescope.preflight.checks import Findings, name_model, preflight
from phasescope.profile.model import Profile, Switches, Target
from phasescope.session.spending import Allowance, allowance_of
from phasescope.simulator.client import flip
from phasescope.version import __version__
from phasescope.wire.address import resolve
from phasescope.wire.secrets import public_body


@dataclass(frozen=True)
class Plan:
    setup: Setup  # it holds the secrets
    info: RunInfo  # it holds none
    switches: Switches = field(default_factory=dict)  # the simulator's, as they stand
    allowance: Allowance | None = None  # only for a paid API
    metrics_urls: Sequence[str] | None = None  # None to try the usual page


def find_route(target: Target, api_key: str | None) -> Route:
    endpoint = resolve(target.url or "", api=target.api, api_key=api_key, headers=target.headers, environ=os.environ)
    return route_to(endpoint, target, os.environ)


def make_plan(
    profile: Profile,
    route: Route,
    *,
    with_preflight: bool,
    simulated: bool,
    metrics_urls: Sequence[str] | None,
    progress: Callable[[str], None],
) -> Plan:
    endpoint = route.endpoint
    replicas = replicas_of(route, metrics_urls, os.environ)  # a wrong address is refused before any request
    allowance = allowance_of(profile, endpoint.vendor) if endpoint.vendor else None
    model = profile.target.model or endpoint.model_hint
    seed = secrets.randbelow(1_000_000) if profile.seed is None else profile.seed
    profile = replace(profile, seed=seed, target=replace(profile.target, model=model))

    async def find(caller: SingleRequestClient) -> Findings:
        return await (
            preflight(caller, profile, progress, replicas) if with_preflight else name_model(caller, progress)
        )

    if with_preflight or not model:
        found = with_client(route, profile.stall_timeout_s, find)
    else:
        found = Findings(model, endpoint.vendor)
    server = "simulator" if simulated else found.server
    if server != "simulator" and any(stage.setting.simulator for stage in profile.stages):
        raise InputError(
            "A stage flips the simulator's switches, which this server does not have. "
            "Run it with `phasescope demo`, or take `simulator` out of the stages."
        )
    shown = Target(
        endpoint.shown,
        plain(found.model),
        endpoint.api,
        {},
        public_body(route.extra_body),
        route.ca_cert,
        route.insecure,
    )
    info = RunInfo(
        profile=replace(profile, target=shown),
        started_at=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=__version__,
        server=server,
        context_tokens=found.context_tokens,
        slots=found.config.batch_limit,
        config=found.config,
        idle=found.idle,
        notes=found.notes,
    )
    sent = replace(profile, target=Target(model=found.model))
    setup = Setup(route, sent, found.dialect, found.calibration, secrets.randbits(63))
    return Plan(setup, info, flip(endpoint, {}) if server == "simulator" else {}, allowance, metrics_urls)
