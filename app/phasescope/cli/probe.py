"""The `probe` command."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from phasescope.cli.click_flags import OUTPUT_HEADING, CommandWithHeadings
from phasescope.cli.flags import ASCII, HEADLESS, SERVER, Flags, flags_from, under
from phasescope.cli.outputs import check_paths, output_flag, publish
from phasescope.errors import BAD_INPUT, RUN_FAILED, InputError
from phasescope.profile.model import Profile, RequestClass, Target
from phasescope.profile.options import files_named

if TYPE_CHECKING:
    from phasescope.cli.terminal import Interruption
    from phasescope.report.probe import ProbeSummary


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope probe 127.0.0.1:8000
  phasescope probe gpu1:8000 --json probe.json
""",
)
@click.argument("address", required=False, metavar="URL")
@under("Server", *SERVER)
@under(OUTPUT_HEADING, output_flag("json", "the figures as JSON"), HEADLESS, ASCII)
def probe(address: str | None, **parsed: Any) -> None:
    """Measure each phase alone, in a minute or less.

    It gives the fixed overhead, prefill and decode speed by context length, whether a prefix cache works, and how
    long a long prompt stalls another stream. The server should be idle.
    """
    from phasescope.cli.terminal import interruptions
    from phasescope.report.exports import json_text
    from phasescope.report.probe import probe_table

    flags = flags_from(parsed)
    profile = _profile(address, flags)
    check_paths({"--json": flags.json}, [Path(path) for _, path in files_named(profile)])
    with interruptions() as interruption:
        summary = _measure(profile, flags.api_key, interruption)
        delivered = publish(partial(probe_table, summary), [(flags.json, lambda: [json_text(summary)])], flags.ascii)
    if interruption.exit_status:
        raise click.exceptions.Exit(interruption.exit_status)
    if not delivered:
        raise click.exceptions.Exit(BAD_INPUT)
    if summary.probe.overhead_ms is None:
        raise click.exceptions.Exit(RUN_FAILED)


def _profile(address: str | None, flags: Flags) -> Profile:
    from phasescope.cli.overrides import target_with_flags

    if bool(address) == ("url" in flags.target):
        raise InputError("Give one server address, such as 127.0.0.1:8000. With no server, try `phasescope simulate`.")
    return Profile(
        target=target_with_flags(Target(), address or flags.target["url"], flags),
        classes=(RequestClass(input_tokens=64, output_tokens=128),),  # so that the preflight fits any context
        **flags.top,
    )


def _measure(profile: Profile, api_key: str | None, interruption: "Interruption") -> "ProbeSummary":
    from msgspec.structs import replace

    from phasescope.analysis.figures.summary import TargetSummary
    from phasescope.cli.progress import Progress
    from phasescope.cli.terminal import pause_for_reading
    from phasescope.engine.http.single_request import SingleRequestClient, with_client
    from phasescope.preflight.checks import preflight
    from phasescope.preflight.probe import Experiment
    from phasescope.preflight.probe_figures import figures_of
    from phasescope.report.probe import ProbeSummary
    from phasescope.session.servers import SimulatedServer, find_route

    route = find_route(profile.target, api_key)
    progress = Progress()
    endpoint = route.endpoint
    profile = replace(profile, target=replace(profile.target, model=profile.target.model or endpoint.model_hint))

    async def measure(client: SingleRequestClient) -> ProbeSummary:
        found = await preflight(client, profile, lambda step: progress.show(f"Preflight: {step}"))
        for note in found.notes:
            progress.say(note)
        experiment = Experiment(client, found, lambda step: progress.show(f"Probe: {step}"))
        if endpoint.vendor:
            input_tokens, output_tokens = experiment.most_tokens()
            progress.say(
                f"This is {endpoint.vendor}'s paid API. The probe may use about {input_tokens:,} input "
                f"and {output_tokens:,} output tokens. Ctrl-C stops it."
            )
            pause_for_reading(progress)
        interruption.defer()
        await experiment.run(lambda: interruption.signal_number is not None)
        simulated = found.server == SimulatedServer.kind
        model = route.safe(found.model)
        target = TargetSummary(endpoint.shown, model, endpoint.api, simulated, found.server, found.context_tokens)
        return ProbeSummary(1, target, figures_of(experiment.measured))

    with progress:
        return with_client(route, profile.stall_timeout_s, measure)
