"""The `probe` command."""

from functools import partial
from typing import Any

import click

from phasescope.cli.options.arguments import with_arguments
from phasescope.cli.options.click_options import OUTPUT_HEADING, CommandWithHeadings
from phasescope.cli.options.flags import ASCII, HEADLESS, IDLE_ONLY, RECORD, SERVER, flags_from, output_flag, under
from phasescope.cli.options.overrides import target_with_flags
from phasescope.cli.options.specs import recording_of
from phasescope.cli.output.progress import Progress
from phasescope.cli.output.results import check_paths, publish
from phasescope.cli.output.terminal import Interruption, interruptions, pause_for_reading
from phasescope.errors import BAD_INPUT, RUN_FAILED, InputError
from phasescope.probe.procedure import ProbeObserver, probe_server
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.report.exports import json_text
from phasescope.report.probe import probe_table
from phasescope.session.spec import RunSpec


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
    flags = flags_from(parsed)
    if address and with_arguments(flags, [address]).source:
        raise InputError(f"`probe` takes an address, and {address} is a profile or a recording. Give the address.")
    if bool(address) == bool(flags.urls):
        raise InputError("Give one server address, such as 127.0.0.1:8000. With no server, try `phasescope simulate`.")
    target = target_with_flags(Target(address), flags)
    profile = Profile(name="probe", target=target, stages=(Stage(Setting(1)),), **flags.top)
    spec = RunSpec(profile, api_key=flags.api_key, recording=recording_of(flags))
    check_paths(flags.outputs, flags.inputs(profile))
    with interruptions() as interruption, Progress() as progress:
        summary = probe_server(spec, _TerminalObserver(progress, interruption), flags.idle_only)
        progress.clear()
        delivered = publish(partial(probe_table, summary), [(flags.json, lambda: [json_text(summary)])], flags.ascii)
    if interruption.exit_status or not delivered:
        raise click.exceptions.Exit(interruption.exit_status or BAD_INPUT)
    if summary.probe.overhead_ms is None:
        raise click.exceptions.Exit(RUN_FAILED)


class _TerminalObserver(ProbeObserver):
    def __init__(self, progress: Progress, interruption: Interruption) -> None:
        self._progress = progress
        self._interruption = interruption

    def preflight_step(self, step: str) -> None:
        self._progress.show(f"Preflight: {step}")

    def probe_step(self, step: str) -> None:
        self._progress.show(f"Probe: {step}")

    def note(self, message: str) -> None:
        self._progress.say(message)

    def paid_api(self, notice: str) -> None:
        self._progress.say(notice)
        pause_for_reading(self._progress)

    def measuring(self) -> None:
        self._interruption.defer()

    def wants_to_stop(self) -> bool:
        return self._interruption.signal_number is not None
