"""The `profiles` command."""

import click

from phasescope.errors import InputError
from phasescope.profile.bundled import bundled_names, bundled_path, bundled_summary
from phasescope.profile.spelling import shown, suggestion


@click.command()
@click.argument("name", required=False)
def profiles(name: str | None) -> None:
    """List the bundled profiles, or print the one called NAME.

    \b
    To start a profile of your own from one:
      phasescope profiles mixed > mine.toml
    """

    if name is None:
        click.echo(_listing())
    elif path := bundled_path(name.lower().removesuffix(".toml")):
        click.echo(path.read_text(encoding="utf-8"), nl=False)
    else:
        raise InputError(f"No bundled profile is named {shown(name)}; {suggestion(name, bundled_names())}")


def _listing() -> str:

    rows = [("NAME", "STRESSES", "WORKLOAD"), *((name, *bundled_summary(name)) for name in bundled_names())]
    name_width, phase_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    table = "\n".join(f"{name:{name_width}}  {phase:{phase_width}}  {workload}" for name, phase, workload in rows)
    return (
        f"{table}\n\n"
        "Try one:   phasescope demo mixed\n"
        "Run one:   phasescope run mixed URL\n"
        "Copy one:  phasescope profiles mixed > mine.toml"
    )
