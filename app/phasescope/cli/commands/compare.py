"""The `compare` command."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.cli.options.arguments import recording_path
from phasescope.cli.options.click_options import click_option
from phasescope.cli.options.flags import ASCII_TABLE, flags_from, output_flag
from phasescope.cli.output.results import Pieces, check_paths, publish
from phasescope.errors import BAD_INPUT, SLO_MISSED, InputError
from phasescope.report.comparison import comparison_table
from phasescope.report.exports import json_text
from phasescope.report.gate import LETTERS
from phasescope.report.page.comparison import comparison_page
from phasescope.sources.results import read_for_comparison


def _limit(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """A bare number under 1 is a fraction."""
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+) ?(%?)", text.strip())
    if not found:
        raise click.BadParameter(f"{text!r} is not a percentage; write it as 10%.")
    amount = float(found[1])
    if found[2] or amount >= 1:
        return amount / 100
    return amount


@click.command()
@click.argument(
    "recordings",
    metavar="A.db B.db ...",
    nargs=-1,
    type=click.Path(readable=False),
    callback=lambda _, __, typed: tuple(map(recording_path, typed)),
)
@click_option(output_flag("json", "the comparison as JSON"))
@click_option(output_flag("html", "a self-contained page with the curves overlaid"))
@click.option("--class", "class_name", metavar="NAME", help="Compare one class of the mix alone.")
@click.option("--max-regression", metavar="10%", callback=_limit, help="Fail if a run is this much worse than A.")
@click_option(ASCII_TABLE)
def compare(recordings: Sequence[Path], class_name: str | None, max_regression: float | None, **parsed: Any) -> None:
    """Set recordings side by side, level by level. The first is the baseline.

    Any of them may be the result of `vllm bench serve`, aiperf or GuideLLM, or a CSV table of levels.

    With --max-regression, the exit status is 1 if more requests failed, or if throughput, TTFT, TPOT, goodput, SLO
    attainment or a search's result is worse than the baseline's by more than the limit. It is 2 if such a loss is not
    proven, or a level could not be compared. Record both runs with --repeat 3, so that the noise includes the
    server's drift.

    \b
    Examples:
      phasescope run before.db URL --record after.db
      phasescope compare before.db after.db --html change.html
      phasescope compare main.db branch.db --max-regression 10%
    """
    flags = flags_from(parsed)
    if not 2 <= len(recordings) <= len(LETTERS):
        raise InputError(
            f"compare takes 2 to {len(LETTERS)} recordings and was given {len(recordings)}. "
            "Try: phasescope compare before.db after.db"
        )
    check_paths(flags.outputs, recordings)
    runs = [read_for_comparison(path, class_name, with_requests=max_regression is not None) for path in recordings]
    comparison = compare_runs(runs, max_regression, class_name)
    documents: list[tuple[str | None, Pieces]] = [
        (flags.json, lambda: [json_text(comparison)]),
        (flags.html, lambda: [comparison_page(comparison, runs)]),
    ]
    written = publish(partial(comparison_table, comparison, runs), documents, flags.ascii)
    if comparison.gate and comparison.gate.regressions:
        raise click.exceptions.Exit(SLO_MISSED)
    if not written or (comparison.gate and not comparison.gate.passed):
        raise click.exceptions.Exit(BAD_INPUT)
