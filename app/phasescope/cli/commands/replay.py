"""The `replay` command."""

from pathlib import Path
from typing import Any

import click

from phasescope.cli.commands.run import run
from phasescope.cli.options.arguments import recording_path, words_argument
from phasescope.cli.options.click_options import CommandWithHeadings
from phasescope.cli.options.flags import SCREEN, Flags, flags_from, run_flags
from phasescope.cli.output.results import check_paths, deliver_run
from phasescope.cli.output.terminal import interruptions, show_dashboard, wants_dashboard
from phasescope.errors import BAD_INPUT, InputError
from phasescope.profile.bundled import bundled_path
from phasescope.session.replay import Replay
from phasescope.sources.results import read_baseline, read_results

_FOR_A_RECORDING = ("--speed", "--json", "--csv", "--html", *(flag.name for flag in SCREEN))


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope replay vllm             a bundled recording of real vLLM
  phasescope replay llama-cpp        and one of llama.cpp
  phasescope replay runs/tuning.db --speed 4
  phasescope replay tuning.toml gpu1:8000
""",
)
@words_argument("FILE [URL]")
@run_flags
@click.pass_context
def replay(context: click.Context, /, words: tuple[str, ...], **parsed: Any) -> None:
    """Play a recording back in the dashboard, with no server.

    Only --speed and the flags for output and screen apply to a recording. Given a profile, it does what `run` does.
    """
    if not words:
        raise InputError("Give a recording, such as one in runs/. The bundled ones are `vllm` and `llama-cpp`.")
    if words[0].lower().endswith(".toml") or bundled_path(words[0]):
        context.invoke(run, words=words, **parsed)
    flags = flags_from(parsed)
    for_sending = [name for name in flags.given if name not in _FOR_A_RECORDING]
    if len(words) > 1:
        for_sending.append("an address")
    if for_sending:
        fix = "To send its load again, use `phasescope run`."
        raise InputError(f"A replay sends nothing, so {for_sending[0]} cannot apply. {fix}")
    raise click.exceptions.Exit(_play(recording_path(words[0]), flags))


def _play(path: Path, flags: Flags) -> int:
    check_paths(flags.outputs, [path])
    with interruptions() as interruption:
        baseline = None
        if flags.baseline:
            baseline = read_baseline(recording_path(flags.baseline))
        if wants_dashboard(flags):
            with Replay(path, baseline) as player:
                player.play(paused=False, speed=flags.load.speed or 1)
                interruption.defer()
                show_dashboard(player, flags, interruption)
        results = read_results(path, baseline, with_rows=flags.csv is not None)
        delivered = deliver_run(flags, results)
    if interruption.exit_status:
        return interruption.exit_status
    return 0 if delivered else BAD_INPUT
