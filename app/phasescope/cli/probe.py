"""The `probe` command."""

from typing import Any

import click

from phasescope.cli.click_flags import OUTPUT_HEADING, CommandWithHeadings
from phasescope.cli.flags import ASCII, HEADLESS, IDLE_ONLY, RECORD, SERVER, flags_from, under
from phasescope.cli.outputs import output_flag


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope probe 127.0.0.1:8000
  phasescope probe gpu1:8000 --json probe.json
""",
)
@click.argument("address", required=False, metavar="URL")
@under("Load", IDLE_ONLY)
@under("Server", *SERVER)
@under(OUTPUT_HEADING, output_flag("json", "the figures as JSON"), *RECORD, HEADLESS, ASCII)
def probe(address: str | None, **parsed: Any) -> None:
    """Measure each phase alone, then load the batch. It takes at most three minutes.

    It gives the fixed overhead, prefill and decode speed by context length, whether a prefix cache works, and how
    long a long prompt stalls another stream. It then records a few short levels of up to 256 users, from which
    `phasescope predict last` predicts other loads. The server should be idle.
    """
    from phasescope.cli.probing import run_probe

    raise click.exceptions.Exit(run_probe(address, flags_from(parsed)))
