"""The `capture` command."""

import dataclasses
import os
import re
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import capture_flags, flags_from, output_path, under
from phasescope.cli.options.overrides import with_flags
from phasescope.cli.options.specs import spec_of
from phasescope.cli.output.results import check_paths
from phasescope.cli.output.streams import STANDARD_OUTPUT, path_of
from phasescope.errors import InputError
from phasescope.profile import parsers
from phasescope.profile.model import Profile, Setting, Stage
from phasescope.profile.options import Flag

_LOOPBACK = "127.0.0.1"


def _host_and_port(typed: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:http://)?(?:(\[[0-9a-f:.]+\]|[a-z0-9_.-]{0,253}):)?([0-9]{1,5})/?", typed.strip().lower())
    if not found or int(found[2]) >= 2**16:
        raise ValueError("write a port such as 9000, or an address and a port such as 0.0.0.0:9000")
    host = (found[1] or "").strip("[]")
    return _LOOPBACK if host in ("", "localhost") else host, int(found[2])


_LISTEN = Flag(
    "--listen", "[HOST:]PORT", f"Where the application connects. The host is {_LOOPBACK} unless given.", _host_and_port
)
_TRACE = Flag("--trace", "FILE", "The trace to write. It holds no text and no key.", output_path)

_SAVE_PROFILE = Flag("--save-profile", "FILE", "In place of those: write a profile from its metrics.", output_path)


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope capture gpu1:8000 --listen 9000 --trace day.jsonl
  phasescope capture https://api.anthropic.com --listen 9000 --trace day.jsonl --headless
  phasescope capture gpu1:8000 --duration 1h --save-profile live.toml
""",
)
@click.argument("address", metavar="URL")
@under("Capture", _LISTEN, _TRACE, _SAVE_PROFILE)
@capture_flags
def capture(address: str, listen: tuple[str, int] | None, trace: str | None, **parsed: Any) -> None:
    """Record your own traffic, to send it again as load.

    Point an application at the port, and work as usual. Its requests and their replies pass unchanged. The trace
    keeps their times, lengths, conversations and shared prefixes, for `run --trace` and `search --trace`.

    Where no proxy can be added, --save-profile reads only the metrics of vLLM or SGLang, and sends nothing.
    """
    from phasescope.capture.live import Listen, capture_traffic
    from phasescope.cli.launch import show_and_deliver

    flags = dataclasses.replace(flags_from(parsed), urls=(address,))
    if flags.save_profile:
        from phasescope.cli.watch import save_served_profile

        if listen or trace:
            raise InputError(
                "--save-profile reads the server's metrics, and needs no --listen or --trace. Give one way."
            )
        raise click.exceptions.Exit(save_served_profile(flags.save_profile, flags))
    if not (listen and trace):
        raise InputError(
            "Give a port for the application and a file to write: --listen 9000 --trace day.jsonl. "
            "To read only the server's metrics, give --duration 10m --save-profile live.toml."
        )
    if trace in STANDARD_OUTPUT or os.path.lexists(path_of(trace)):
        raise InputError(f"--trace {trace} exists, and a capture overwrites nothing. Choose another name.")
    if trace.lower().endswith((".gz", ".csv", ".parquet")):
        raise InputError(f"--trace {trace} would be plain JSON Lines, which its name denies. End it with .jsonl.")
    written = Profile(name="capture", trace=parsers.storable_path(os.path.realpath(path_of(trace))))
    profile = with_flags(written, flags)
    profile = replace(profile, stages=(Stage(Setting(speed=1, captured=True), flags.load.duration_s),))
    spec = spec_of(profile, flags)
    check_paths(flags.outputs | {"--trace": trace}, [])
    raise click.exceptions.Exit(show_and_deliver(partial(capture_traffic, spec, Listen(*listen)), flags))
