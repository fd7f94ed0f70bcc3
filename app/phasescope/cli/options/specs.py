"""From a command line to the RunSpec of `run`, `demo` or `search`."""

import dataclasses
import os
from pathlib import Path

from msgspec.structs import replace

from phasescope.cli.options.arguments import RUNS, load_profile, recording_path, refuse_misspelt_profile
from phasescope.cli.options.flags import Flags
from phasescope.cli.options.overrides import with_flags
from phasescope.cli.output.streams import path_of
from phasescope.errors import InputError
from phasescope.pacing.bracket import By
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.servers.simulator import DEFAULTS, FLEET_SWITCHES, with_switches
from phasescope.session.spec import NewRecording, RunSpec, Search, check_searchable, users_to_start_with
from phasescope.session.target import Server, SimulatedServer
from phasescope.simulator.hardware import SERVED_COST
from phasescope.workload.validate import with_trace_user

_DEMO_USERS = 8  # for each replica: enough for the streams to slow one another visibly


def run_spec(flags: Flags) -> RunSpec:
    profile = load_profile(flags.source)
    if not (flags.urls or profile.target.url):
        raise InputError("Give the server's address, such as 127.0.0.1:8000. With no server, try `phasescope demo`.")
    return spec_of(with_flags(profile, flags), flags)


def demo_spec(flags: Flags) -> RunSpec:
    if flags.urls:
        refuse_misspelt_profile(flags.urls[0])
        raise InputError("`demo` starts its own simulated server. To load yours, use `phasescope run`.")
    profile = load_profile(flags.source)
    profile = replace(profile, target=Target(extra_body=profile.target.extra_body))
    config = DEFAULTS
    cost = SERVED_COST
    if flags.like:
        from phasescope.cli.options.like import simulator_like

        config, cost = simulator_like(flags.like)
    typed = {name: getattr(flags, name) for name in FLEET_SWITCHES if getattr(flags, name) is not None}
    config = with_switches(config, typed)
    profile = with_flags(profile, flags, _DEMO_USERS * (config.replicas or 1))
    return spec_of(profile, flags, SimulatedServer(config, cost))


def as_search(spec: RunSpec, flags: Flags) -> RunSpec:
    first = _first_search_level(flags)
    if spec.profile.trace and flags.load.concurrency:
        raise InputError("Beside a trace, --concurrency is a cap. Give the search's first load with --users.")
    check_searchable(spec.profile, first.setting, "Give one, such as --slo ttft=500ms,tpot=50ms.")
    if flags.load.speed:
        raise InputError("A search plays a trace as users, at their own pace. Drop --speed.")
    profile = with_trace_user(replace(spec.profile, stages=(first,)))
    if profile.trace_user and not flags.load.users:
        first = replace(first, setting=Setting(users_to_start_with(profile.trace_user)))
    search = Search(flags.max, _predicted_limit(profile, flags) if flags.like else None)
    return dataclasses.replace(spec, profile=replace(profile, stages=(first,)), search=search)


def _predicted_limit(profile: Profile, flags: Flags) -> float | None:
    from phasescope.cli.options.like import model_like
    from phasescope.prediction.capacity import find_limit
    from phasescope.prediction.traffic import Demand

    model = model_like(flags.like)
    return find_limit(model, Demand(profile, model.observations.identity.context_tokens), search_by(flags)).passing


def spec_of(profile: Profile, flags: Flags, server: Server | None = None) -> RunSpec:
    return RunSpec(
        profile,
        server or Server(),
        api_key=flags.api_key,
        preflight=not flags.no_preflight,
        metrics_urls=_metrics_urls(flags),
        gpu_metrics_urls=flags.gpu_metrics,
        workers=flags.workers,
        ray_address=flags.ray,
        recording=recording_of(flags),
        baseline=recording_path(flags.baseline) if flags.baseline else None,
        with_rows=flags.csv is not None,
        label=flags.label,
    )


def _metrics_urls(flags: Flags) -> tuple[str, ...] | None:
    if {url.strip().lower() for url in flags.metrics} == {"off"}:
        return ()
    return flags.metrics or None


def recording_of(flags: Flags) -> Path | NewRecording | None:
    if flags.record and flags.no_record:
        raise InputError("--record and --no-record contradict each other. Drop one of them.")
    if flags.no_record:
        return None
    if not flags.record:
        return NewRecording(RUNS)
    if flags.record == "-" or os.path.lexists(path_of(flags.record)):
        raise InputError(f"--record {flags.record} exists, and a recording overwrites nothing. Choose another name.")
    return path_of(flags.record)


def search_by(flags: Flags) -> By:
    """What a search varies. The load of --for is in the same unit."""
    implied: By | None = None
    if flags.wanted:
        implied = "rate" if flags.wanted.rate else "concurrency"
    if implied and flags.by and flags.by != implied:
        raise InputError(f"--for {flags.wanted and flags.wanted.label()} needs the limit by {implied}. Drop --by.")
    if (implied or flags.by) == "concurrency" and flags.load.rate:
        raise InputError("--rate cannot start a search by concurrency. Use --by rate, and a rate for --for.")
    return "rate" if flags.load.rate or "rate" in (flags.by, implied) else "concurrency"


def _first_search_level(flags: Flags) -> Stage:
    load = flags.load
    if len(load.concurrency or load.users) > 1 or len(load.rate) > 1:
        raise InputError("A search picks its own levels. Give --concurrency or --rate one number to start from.")
    users = next(iter(load.concurrency or load.users), None)
    rate = next(iter(load.rate), None)
    if search_by(flags) == "rate":
        return Stage(Setting(users, rate or 1.0), load.duration_s, load.requests)
    if flags.max and flags.max != int(flags.max):
        raise InputError("--max is a number of users here. Give a whole number, or use --by rate.")
    return Stage(Setting(users or 1), load.duration_s, load.requests)
