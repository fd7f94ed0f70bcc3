"""The `report` command."""

from pathlib import Path
from typing import Any

import click

from phasescope.cli.options.arguments import recording_path
from phasescope.cli.options.click_options import OUTPUT_HEADING
from phasescope.cli.options.flags import ASCII_TABLE, CSV, HTML, JSON, OTHER_SLO, flags_from, output_flag, under
from phasescope.cli.output.results import check_paths, deliver_run
from phasescope.errors import BAD_INPUT
from phasescope.sources.other_slo import OtherSlo
from phasescope.sources.results import read_results

_VLLM_JSON = output_flag("vllm-json", "each level in the JSON format of `vllm bench serve`")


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
@under(OUTPUT_HEADING, JSON, CSV, HTML, _VLLM_JSON, ASCII_TABLE)
def report(files: list[Path], **parsed: Any) -> None:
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
    flags = flags_from(parsed)
    check_paths(flags.outputs, files)
    other_slo = None if flags.slo is None and flags.attainment is None else OtherSlo(flags.slo, flags.attainment)
    results = read_results(files[0], with_rows=flags.csv is not None, followed_by=files[1:], other_slo=other_slo)
    if not deliver_run(flags, results):
        raise click.exceptions.Exit(BAD_INPUT)
