"""The `run` command."""

from typing import Any

import click

from phasescope.cli.options.arguments import with_arguments, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import flags_from, run_flags


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope run 127.0.0.1:8000
  phasescope run rag gpu1:8000 --html report.html
  phasescope run gpu1:8000 --concurrency 1,2,4,8 --duration 30s --slo ttft=500ms
  phasescope run gpu1:8000 gpu2:8000 --rate 20
  phasescope run before.db gpu1:8000 --baseline before.db
""",
)
@words_argument("[PROFILE] [URL...]")
@run_flags
def run(words: tuple[str, ...], **parsed: Any) -> None:
    """Load a server, by hand or from a profile.

    PROFILE is a bundled name, a .toml file, or a recording whose load is sent again. Flags override it.
    Several addresses are replicas, which get new conversations in turn.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.options.specs import run_spec

    flags = with_arguments(flags_from(parsed), words)
    raise click.exceptions.Exit(launch(run_spec(flags), flags))
