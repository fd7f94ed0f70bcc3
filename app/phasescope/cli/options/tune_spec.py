"""From a command line to the TuneSpec of `tune`."""

import dataclasses
import sys
from urllib.parse import urlsplit

from msgspec.structs import replace

from phasescope.cli.options.arguments import RUNS, load_profile
from phasescope.cli.options.consent import confirm_sending
from phasescope.cli.options.flags import Flags
from phasescope.cli.options.overrides import with_flags
from phasescope.cli.options.specs import as_search, spec_of
from phasescope.cli.output.streams import path_of
from phasescope.errors import InputError
from phasescope.profile.model import is_given
from phasescope.servers.engine import size
from phasescope.session.routes import find_routes
from phasescope.tune.command import PORT, ServerCommand
from phasescope.tune.command_server import LOOPBACK, refuse_used_port
from phasescope.tune.grid import grid_of
from phasescope.tune.spec import WARMUP_S, TuneSpec
from phasescope.workload.validate import check_files


def tune_spec(flags: Flags) -> TuneSpec:
    if sys.platform == "win32":
        raise InputError("`tune` needs Linux or macOS to end a server with all its children. Run it in WSL.")
    if flags.serve is None:
        raise InputError("Give the command that starts the server, as in --serve 'vllm serve MODEL --port {port}'.")
    command = ServerCommand.parse(flags.serve)
    grid = grid_of(flags.tries, command)
    command.launcher.refuse_unstoppable(command.words)
    if not (grid or command.takes_flags):
        raise InputError("No flag can be added inside `sh -c`. Give --try, or a script that passes its arguments on.")
    profile = load_profile(flags.source)
    # The address is the started server's, and never one that a file names.
    profile = replace(profile, target=profile.target.at())
    if len(flags.urls) > 1:
        raise InputError("`tune` starts one server. Give one address, or none.")
    if not flags.urls and (started_at := _url_in(command)):
        flags = dataclasses.replace(flags, urls=(started_at,))
    profile = with_flags(profile, flags)
    if not is_given(profile, "warmup_s") and "--warmup" not in flags.given:
        profile = replace(profile, warmup_s=WARMUP_S)
    check_files(profile)  # before a server has taken minutes to start
    origin = port = None
    if profile.target.url:
        (route,) = find_routes(profile.target, flags.api_key)
        confirm_sending(profile, [route], flags)
        url = urlsplit(route.endpoint.root)
        origin = f"{url.scheme}://{url.netloc}"
        port = url.port
        refuse_used_port(origin)
    search = spec_of(replace(profile, repeat=1), dataclasses.replace(flags, record=None))
    return TuneSpec(
        search=as_search(search, flags),
        command=command,
        grid=tuple(grid),
        origin=origin,
        port=port,
        budget_s=flags.budget,
        start_timeout_s=flags.start_timeout,
        start_timeout_given="--start-timeout" in flags.given,
        rounds=profile.repeat if profile.repeat > 1 or "--repeat" in flags.given else None,
        sizing=flags.sizing,
        runs=RUNS,
        folder=path_of(flags.record) if flags.record else None,
    )


def _url_in(command: ServerCommand) -> str | None:
    """None if phasescope is to pick the port."""
    if PORT in command.placeholders:
        return None
    port = size(command.launcher.host_port(command.flags.get("--port")))
    if port is None:
        raise InputError("--serve does not say where the server listens. Add --port {port}, or give its address.")
    return f"http://{LOOPBACK}:{port}"
