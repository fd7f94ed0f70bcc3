"""The `search` command."""

from typing import Any

import click

from phasescope.cli.options.arguments import with_arguments, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import SEARCH, SEARCH_LIKE, flags_from, run_flags, under


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope search gpu1:8000 --slo ttft=500ms,tpot=50ms
  phasescope search chat gpu1:8000 --by rate --max 50 --duration 60s
""",
)
@words_argument("[PROFILE] URL...")
@under("Search", *SEARCH, SEARCH_LIKE)
@run_flags
def search(words: tuple[str, ...], **parsed: Any) -> None:
    """Find the highest load that meets the SLO.

    It starts from --concurrency or --rate, or else from 1. As soon as its levels carry a model, it goes to
    the predicted limit. A profile gives the workload and the SLO.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.options.specs import as_search, run_spec

    flags = with_arguments(flags_from(parsed), words)
    raise click.exceptions.Exit(launch(as_search(run_spec(flags), flags), flags))
