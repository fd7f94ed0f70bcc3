"""The `demo` command."""

from typing import Any

import click

from phasescope.cli.options.arguments import with_arguments, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import FLEET, LIKE, flags_from, run_flags, under


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope demo
  phasescope demo mixed
  phasescope demo --replicas 4
  phasescope demo --like last
  phasescope demo --headless --concurrency 2,8,32 --duration 10s
""",
)
@words_argument("[PROFILE]")
@under("Simulator", *FLEET, LIKE)
@run_flags
def demo(words: tuple[str, ...], **parsed: Any) -> None:
    """Try it on a simulated server. Start here.

    It takes the flags of `run`.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.options.specs import demo_spec

    flags = with_arguments(flags_from(parsed), words)
    raise click.exceptions.Exit(launch(demo_spec(flags), flags))
