"""The `probe` command."""

from typing import TYPE_CHECKING, Any

import click

from phasescope.cli import flags
from phasescope.cli.outputs import check_paths, output_option, publish
from phasescope.errors import InputError, ServerError

if TYPE_CHECKING:
    from phasescope.cli.signals import Interruption
    from phasescope.profile.model import Profile
    from phasescope.report.probe import ProbeSummary


@click.command(
    cls=flags.GroupedCommand,
    epilog="""\b
Examples:
  phasescope probe 127.0.0.1:8000
  phasescope probe gpu1:8000 --json probe.json
""",
)
@click.argument("address", required=False, metavar="URL")
@flags.with_flags(*flags.SERVER, output_option("json", "the figures as JSON"), flags.HEADLESS, flags.ASCII)
def probe(address: str | None, **given: Any) -> None:
    """Measure each phase alone, in a minute or less.

    It gives the fixed overhead, prefill and decode speed by context length, whether a prefix cache works, and how
    long a long prompt stalls another stream. The server should be idle.
    """
    from functools import partial
    from pathlib import Path

    from phasescope.cli.signals import interruptions
    from phasescope.report.exports import json_text
    from phasescope.report.probe import probe_table

    profile = _profile(address, given)
    check_paths({"--json": given["json_path"]}, [Path(profile.target.ca_cert)] if profile.target.ca_cert else [])
    with interruptions() as interruption:
        summary = _measure(profile, given["api_key"], interruption)
        documents = [(given["json_path"], lambda: [json_text(summary)])]
        delivered = publish(partial(probe_table, summary), documents, given["ascii"])
    failed = ServerError.exit_status if summary.probe.overhead_ms is None else 0
    raise click.exceptions.Exit(interruption.exit_status or (failed if delivered else InputError.exit_status))


def _profile(address: str | None, given: dict[str, Any]) -> "Profile":
    from phasescope.cli.overrides import target_with_flags
    from phasescope.profile.model import Profile, RequestClass, Target

    if bool(address) == bool(given["url"]):
        raise InputError("Give one server address, such as 127.0.0.1:8000. With no server, try `phasescope simulate`.")
    return Profile(
        target=target_with_flags(Target(), address or given["url"], given),
        classes=(RequestClass(input_tokens=64, output_tokens=128),),  # so that the preflight fits any context
        stall_timeout_s=given["stall_timeout"] or Profile().stall_timeout_s,
    )


def _measure(profile: "Profile", api_key: str | None, interruption: "Interruption") -> "ProbeSummary":
    import asyncio

    from msgspec.structs import replace

    from phasescope.analysis.figures.summary import TargetSummary
    from phasescope.cli.progress import Progress
    from phasescope.engine.http.single_request import SingleRequestClient, with_client
    from phasescope.preflight.checks import preflight
    from phasescope.preflight.probe import Experiment
    from phasescope.preflight.probe_figures import figures_of
    from phasescope.report.probe import ProbeSummary
    from phasescope.session.plan import find_route
    from phasescope.session.spending import PAID_PAUSE_S

    route, progress = find_route(profile.target, api_key), Progress()
    endpoint = route.endpoint
    profile = replace(profile, target=replace(profile.target, model=profile.target.model or endpoint.model_hint))

    async def measure(caller: SingleRequestClient) -> ProbeSummary:
        found = await preflight(caller, profile, lambda step: progress.show(f"Preflight: {step}"))
        for note in found.notes:
            progress.say(note)
        experiment = Experiment(caller, found, lambda step: progress.show(f"Probe: {step}"))
        if endpoint.vendor:
            input_tokens, output_tokens = experiment.most_tokens()
            progress.say(
                f"This is {endpoint.vendor}'s paid API. The probe may use about {input_tokens:,} input "
                f"and {output_tokens:,} output tokens. Ctrl-C stops it."
            )
            await asyncio.sleep(PAID_PAUSE_S if progress.rewrites else 0)
        interruption.deferred = True
        await experiment.run(lambda: interruption.number is not None)
        simulated, model = found.server == "simulator", route.safe(found.model)
        target = TargetSummary(endpoint.shown, model, endpoint.api, simulated, found.server, found.context_tokens)
        return ProbeSummary(1, target, figures_of(experiment.measured))

    try:
        return with_client(route, profile.stall_timeout_s, measure)
    finally:
        progress.clear()
