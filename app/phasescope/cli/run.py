"""The commands that send load: `run`, `demo` and `search`."""

from typing import Any

import click

from phasescope.cli.arguments import sort_arguments
from phasescope.cli.click_flags import CommandWithHeadings, Decorator
from phasescope.cli.flags import LIKE, SEARCH, SEARCH_LIKE, flags_from, run_flags, under


def words_argument(metavar: str) -> Decorator:
    return click.argument("words", nargs=-1, metavar=metavar, shell_complete=_complete_profile)


def _complete_profile(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from phasescope.profile.bundled import bundled_names

    return [name for name in bundled_names() if typed and name.startswith(typed)] or [CompletionItem(typed, "file")]


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope run 127.0.0.1:8000
  phasescope run rag gpu1:8000 --html report.html
  phasescope run gpu1:8000 --concurrency 1,2,4,8 --duration 30s --slo ttft=500ms
  phasescope run before.db gpu1:8000 --baseline before.db
""",
)
@words_argument("[PROFILE] [URL]")
@run_flags
def run(words: tuple[str, ...], **parsed: Any) -> None:
    """Load a server, by hand or from a profile.

    PROFILE is a bundled name, a .toml file, or a recording whose load is sent again. Flags override it.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.specs import run_spec

    flags = flags_from(parsed)
    arguments = sort_arguments(words, flags)
    raise click.exceptions.Exit(launch(run_spec(arguments, flags), arguments, flags))


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope demo
  phasescope demo mixed
  phasescope demo --like last
  phasescope demo --headless --concurrency 2,8,32 --duration 10s
""",
)
@words_argument("[PROFILE]")
@under("Simulator", LIKE)
@run_flags
def demo(words: tuple[str, ...], **parsed: Any) -> None:
    """Try it on a simulated server. Start here.

    It takes the flags of `run`.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.specs import demo_spec

    flags = flags_from(parsed)
    arguments = sort_arguments(words, flags)
    raise click.exceptions.Exit(launch(demo_spec(arguments, flags), arguments, flags))


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope search gpu1:8000 --slo ttft=500ms,tpot=50ms
  phasescope search chat gpu1:8000 --by rate --max 50 --duration 60s
""",
)
@words_argument("[PROFILE] URL")
@under("Search", *SEARCH, SEARCH_LIKE)
@run_flags
def search(words: tuple[str, ...], **parsed: Any) -> None:
    """Find the highest load that meets the SLO.

    It starts from --concurrency or --rate, or else from 1. As soon as its levels carry a model, it goes to
    the predicted limit. A profile gives the workload and the SLO.
    """
    from phasescope.cli.launch import launch
    from phasescope.cli.specs import search_spec

    flags = flags_from(parsed)
    arguments = sort_arguments(words, flags)
    raise click.exceptions.Exit(launch(search_spec(arguments, flags), arguments, flags))
