"""The `predict` command."""

from typing import Any

import click

from phasescope.cli.click_flags import CommandWithHeadings
from phasescope.cli.flags import flags_from, predict_flags
from phasescope.cli.run import words_argument


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope probe gpu1:8000 && phasescope predict last --concurrency 16,64,256
  phasescope predict last rag --slo ttft=1s,tpot=50ms --for 200users --price 3.5
  phasescope predict run.db --concurrency 64 --set batch_limit=128
  phasescope predict bench-*.json --save-model h100.toml
""",
)
@words_argument("SOURCE... [PROFILE]")
@predict_flags
def predict(words: tuple[str, ...], **parsed: Any) -> None:
    """Predict loads, workloads and flags that were never measured.

    A SOURCE is a recording, another tool's result, a table of levels or a saved model. Several are pooled. With an
    SLO and no load, it finds the highest load that meets the SLO. No server is needed.
    """
    from phasescope.cli.predicting import run_prediction

    raise click.exceptions.Exit(run_prediction(words, flags_from(parsed)))
