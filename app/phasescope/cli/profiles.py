"""The `profiles` command."""

import click


@click.command(short_help="List the bundled profiles, or print one.")
@click.argument("name", required=False)
def profiles(name: str | None) -> None:
    """List the bundled profiles, or print the one called NAME.

    \b
    To start a profile of your own from one:
      phasescope profiles mixed > mine.toml
    """
    from phasescope.errors import InputError
    from phasescope.profile.bundled import bundled_names, bundled_path
    from phasescope.profile.spelling import shown, suggestion

    if name is None:
        click.echo(_listing())
    elif path := bundled_path(name.lower().removesuffix(".toml")):
        click.echo(path.read_text(encoding="utf-8"), nl=False)
    else:
        raise InputError(f"No bundled profile is named {shown(name)}; {suggestion(name, bundled_names())}")


def _listing() -> str:
    from phasescope.profile.bundled import bundled_names, bundled_summary

    rows = [("NAME", "STRESSES", "WORKLOAD"), *((name, *bundled_summary(name)) for name in bundled_names())]
    name_width, phase_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    table = "\n".join(f"{name:{name_width}}  {phase:{phase_width}}  {workload}" for name, phase, workload in rows)
    return (
        f"{table}\n\n"
        "Try one:   phasescope demo mixed\n"
        "Run one:   phasescope run mixed URL\n"
        "Copy one:  phasescope profiles mixed > mine.toml"
    )
