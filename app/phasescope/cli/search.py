"""The `search` command."""

from typing import TYPE_CHECKING, Any

import click

from phasescope.cli import flags
from phasescope.cli.run import RUN_FLAGS, words_argument
from phasescope.errors import InputError
from phasescope.profile import values

if TYPE_CHECKING:
    from phasescope.profile.model import Stage


@click.command(
    cls=flags.GroupedCommand,
    epilog="""\b
Examples:
  phasescope search gpu1:8000 --slo ttft=500ms,tpot=50ms
  phasescope search chat gpu1:8000 --by rate --max 50 --duration 60s
""",
)
@words_argument("[PROFILE] URL")
@flags.flag("Search", "--by", "WHAT", click.Choice(["concurrency", "rate"], False), "concurrency (default) or rate.")
@flags.flag("Search", "--max", "N", values.rate, "The highest load to try.")
@flags.with_flags(*RUN_FLAGS)
def search(words: tuple[str, ...], **given: Any) -> None:
    """Find the highest load that meets the SLO.

    It starts from --concurrency or --rate, or else from 1. A profile gives the workload and the SLO.
    """
    from phasescope.cli.workers import started_workers

    with started_workers(given) as links:
        from msgspec.structs import replace

        from phasescope.cli.launch import launch
        from phasescope.cli.overrides import resolved
        from phasescope.session import schedules
        from phasescope.session import search as searching
        from phasescope.session.controller import LoadController

        profile, source = resolved(words, given)
        first = _first_level(given)
        searching.check_searchable(profile, first.setting, "Give one, such as --slo ttft=500ms,tpot=50ms.")

        async def pilot(controller: LoadController) -> None:
            await schedules.warm_up(controller, first.setting)
            await searching.search(controller, first, given["max"])

        raise click.exceptions.Exit(launch(replace(profile, stages=(first,)), source, given, links, pilot=pilot))


def _first_level(given: dict[str, Any]) -> "Stage":
    from phasescope.profile.model import Setting, Stage

    users, rates, most = given["concurrency"] or [None], given["rate"] or [None], given["max"]
    by = given["by"] or ("rate" if rates[0] else "concurrency")
    if len(users) > 1 or len(rates) > 1:
        raise InputError("A search picks its own levels. Give --concurrency or --rate one number to start from.")
    if by == "concurrency" and rates[0]:
        raise InputError("--rate cannot start a search by concurrency. Use --by rate.")
    if by == "concurrency" and most and most != int(most):
        raise InputError("--max is a number of users here. Give a whole number, or use --by rate.")
    setting = Setting(users[0], rates[0] or 1.0) if by == "rate" else Setting(users[0] or 1)
    return Stage(setting, given["duration"], given["requests"])
