"""The `phasescope` command and its subcommands."""

import contextlib
import difflib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from phasescope.cli.output.streams import discard_output, tell_user
from phasescope.display import plain
from phasescope.errors import BAD_INPUT, RUN_FAILED, PhasescopeError
from phasescope.version import __version__

COMMANDS = {
    "demo": "Try it on a simulated server.",
    "run": "Load a server, by hand or from a profile.",
    "search": "Find the highest load that meets the SLO.",
    "tune": "Find the server flags that hold the most load.",
    "probe": "Measure each phase alone, then load the batch.",
    "predict": "Predict loads, workloads and flags that were never measured.",
    "capture": "Record your own traffic, to send it again as load.",
    "replay": "Play a recording back in the dashboard, with no server.",
    "report": "Print or export a recording, or another tool's result.",
    "compare": "Set recordings side by side, level by level.",
    "profiles": "List the bundled profiles, or print one.",
    "simulate": "Serve the simulator alone, on loopback.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"phasescope.cli.commands.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`phasescope URL` is short for `phasescope run URL`."""
        if args and args[0] not in (*COMMANDS, "-h", "--help", "--version") and not ctx.resilient_parsing:
            if args[0].isalpha() and args[0] != "localhost":
                raise click.UsageError(self._no_such_command(args[0]), ctx)
            args = ["run", *args]
        with _ignoring_closed_pipe():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _ignoring_closed_pipe():
            return super().invoke(ctx)

    def _no_such_command(self, word: str) -> str:
        nearest = difflib.get_close_matches(word, COMMANDS, n=1)
        if nearest:
            return f"There is no command {word!r}. Did you mean {nearest[0]}?"
        return f"There is no command {word!r}. To load a server, use `phasescope run {word}`."


@contextlib.contextmanager
def _ignoring_closed_pipe() -> Iterator[None]:
    """For help or a listing that is piped to `head`. click would exit with 1, which means a missed SLO."""
    try:
        yield
    except BrokenPipeError as fault:
        try:
            sys.stdout.flush()
        except BrokenPipeError:
            discard_output(sys.stdout)
            raise click.exceptions.Exit(0) from None
        raise PhasescopeError(_describe_unforeseen(fault)) from fault  # it was some other pipe


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""\b
Examples:
  phasescope demo                    try it on a simulated server
  phasescope 127.0.0.1:8000          load your own server, and change the load by hand
  phasescope run chat gpu1:8000      send a bundled profile
  phasescope replay vllm             watch a recording of a real server (or llama-cpp)
""",
)
@click.version_option(__version__, prog_name="phasescope")
@click.pass_context
def phasescope(context: click.Context) -> None:
    """Load a streaming LLM server, and watch prefill, decode and throughput trade against each other.

    New here? Start with `phasescope demo`.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def run_command_line(words: list[str] | None = None) -> int:
    """Turns every way of ending but Ctrl-C into an exit status, with one message for an error."""
    try:
        return int(phasescope.main(words, prog_name="phasescope", standalone_mode=False) or 0)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as fault:
        with contextlib.suppress(OSError):
            fault.show()
        return BAD_INPUT
    except PhasescopeError as fault:
        tell_user(f"Error: {fault}\n")
        return fault.exit_status
    except Exception as fault:
        if isinstance(fault.__context__, KeyboardInterrupt):  # a library's import turned it into an error of its own
            raise KeyboardInterrupt from None
        if os.environ.get("PHASESCOPE_TRACEBACK"):
            sys.excepthook(type(fault), fault, fault.__traceback__)
        tell_user(f"Error: {_describe_unforeseen(fault)}\n")
        return RUN_FAILED


def _describe_unforeseen(fault: Exception) -> str:
    if isinstance(fault, MemoryError):
        return "phasescope ran out of memory. Lower the load or the prompt lengths, or use a larger machine."
    if isinstance(fault, OSError) and fault.strerror:
        cause = plain(f"{fault.filename or 'The operating system says'}: {fault.strerror}")
        return f"{cause}. Check the current folder, TMPDIR, the free disk space and `ulimit -a`."
    return (
        f"phasescope failed unexpectedly ({type(fault).__name__}: {plain(str(fault))}). This is a bug. "
        "Run it again with PHASESCOPE_TRACEBACK=1 to get the details for a report."
    )
