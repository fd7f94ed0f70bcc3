"""Watches a server's metrics for `capture --save-profile`, and writes the profile."""

import math
import os
import sys
import textwrap

from phasescope.capture.from_metrics import UNKNOWNS, description_of, profile_text, watch_server
from phasescope.cli.options.flags import Flags
from phasescope.cli.options.overrides import target_with_flags
from phasescope.cli.output.progress import Progress
from phasescope.cli.output.results import check_paths, write_text
from phasescope.cli.output.streams import STANDARD_OUTPUT, path_of, width_of
from phasescope.cli.output.terminal import interruptions
from phasescope.client.metrics.served import ServedTraffic
from phasescope.display import clock, counted
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.session.routes import find_routes

_FLAGS = (
    "--save-profile",
    "--duration",
    "--metrics",
    "--ca-cert",
    "--insecure",
    "--headless",
    "--ascii",
    "--no-record",
)


def save_served_profile(typed_path: str, flags: Flags) -> int:
    """Gives the exit status. With no duration it watches until Ctrl-C."""
    if unused := [name for name in flags.given if name not in _FLAGS]:
        raise InputError(f"--save-profile only reads the server's metrics, so {unused[0]} has no use. Drop it.")
    path = path_of(typed_path)
    if typed_path not in STANDARD_OUTPUT and os.path.lexists(path):
        raise InputError(f"--save-profile {typed_path} exists, and a capture overwrites nothing. Choose another name.")
    check_paths(flags.outputs, [])
    (route,) = find_routes(target_with_flags(Target(), flags), None)
    duration_s = flags.load.duration_s or math.inf

    def on_round(served: ServedTraffic) -> bool:
        interruption.defer()
        if progress.is_due:
            seen = f"{clock(served.watched_s)}, {counted(served.prompts.count, 'request')}"
            progress.show(f"Watching the server's metrics: {seen}. Ctrl-C ends it and saves the profile.")
        return interruption.signal_number is None

    with interruptions() as interruption, Progress() as progress:
        served = watch_server(route, flags.metrics or None, duration_s, on_round)
        write_text(path, profile_text(served, path.parent.resolve()))
        for text in (description_of(served), UNKNOWNS, f"Saved {typed_path}. Give it to `run`, `search` or `predict`."):
            progress.say(textwrap.fill(text, width_of(sys.stderr)))
    return interruption.exit_status or 0
