"""The `tune` command."""

from typing import Any

import click

from phasescope.cli.click_flags import CommandWithHeadings
from phasescope.cli.flags import flags_from, tune_flags
from phasescope.cli.run import words_argument


@click.command(
    cls=CommandWithHeadings,
    epilog="""\b
Examples:
  phasescope tune chat --serve 'vllm serve MODEL --port {port}' --budget 30m --html best.html
  phasescope tune rag --serve 'vllm serve MODEL --port {port} --max-num-seqs {batch}' --try batch=16,64,256
""",
)
@words_argument("[PROFILE] [URL]")
@tune_flags
def tune(words: tuple[str, ...], **parsed: Any) -> None:
    """Find the server flags that hold the most load.

    It starts the server with each set-up, and searches for the highest load that meets the SLO. The best ones then
    run in alternation, for as many rounds as --repeat says or else as it takes. Without --try, it chooses the flags
    itself on vLLM, SGLang and llama.cpp. The same command resumes an experiment that was interrupted.
    """
    from phasescope.cli.tuning import run_experiment

    raise click.exceptions.Exit(run_experiment(words, flags_from(parsed)))
