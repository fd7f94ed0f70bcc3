"""The `report` command."""

from pathlib import Path

import click

from phasescope.cli.options.arguments import recording_path
from phasescope.cli.options.flags import OTHER_SLO, under
from phasescope.cli.output.results import Outputs, check_paths, deliver_run, output_options
from phasescope.errors import BAD_INPUT
from phasescope.profile.model import Slo
from phasescope.sources.other_slo import OtherSlo
from phasescope.sources.results import read_results


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(readable=False),
    callback=lambda _, __, typed: [recording_path(each) for each in typed],
)
@under("SLO", *OTHER_SLO)
@output_options
@click.option("--ascii", "ascii_only", is_flag=True, help="Keep the table to ASCII.")
def report(
    files: list[Path],
    slo: Slo | None,
    attainment: float | None,
    json_path: str | None,
    csv_path: str | None,
    html_path: str | None,
    vllm_json_path: str | None,
    ascii_only: bool,
) -> None:
    """Print a recording's summary again, or export it. No server is needed.

    FILE may also be the result of `vllm bench serve`, aiperf or GuideLLM, or a CSV table of levels.
    Several results of one server become the levels of one run.
    The exit status is 0 whatever the run found.

    \b
    Examples:
      phasescope report run.db
      phasescope report run.db --html run.html
      phasescope report run.db --csv requests.csv
      phasescope report run.db --slo ttft=300ms,errors=1%
      phasescope report profile_export.jsonl --html aiperf.html
      phasescope report sweep/*.json
      phasescope report run.db --json - | jq .ttft_ms.p95
    """

    outputs = Outputs(json_path, csv_path, html_path, vllm_json_path)
    check_paths(outputs.by_flag(), files)
    other_slo = None if slo is None and attainment is None else OtherSlo(slo, attainment)
    results = read_results(files[0], with_rows=csv_path is not None, followed_by=files[1:], other_slo=other_slo)
    if not deliver_run(outputs, results, ascii_only=ascii_only):
        raise click.exceptions.Exit(BAD_INPUT)
