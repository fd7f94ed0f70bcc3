"""Where a command's results go: checked before any load, and written so that one failure costs nothing else."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from phasescope.cli.writing import STANDARD_OUTPUT, check_writable, path_of, send, write
from phasescope.errors import InputError

if TYPE_CHECKING:
    from phasescope.analysis.figures.rows import RequestRow
    from phasescope.analysis.figures.summary import Summary
    from phasescope.analysis.live.snapshot import Snapshot

Command = TypeVar("Command", bound=Callable[..., Any])
Pieces = Callable[[], Iterable[str]]

_PIPE_WIDTH = 100


@dataclass(frozen=True)
class Outputs:
    """Paths as they were typed. "-" is standard output."""

    json: str | None = None
    csv: str | None = None
    html: str | None = None

    def by_flag(self) -> dict[str, str | None]:
        return {"--json": self.json, "--csv": self.csv, "--html": self.html}


def output_option(name: str, what: str) -> Callable[[Command], Command]:
    return click.option(
        f"--{name}",
        f"{name}_path",
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help=f"Write {what}; - is standard output.",
    )


def output_options(command: Command) -> Command:
    command = output_option("html", "a self-contained page with charts")(command)
    command = output_option("csv", "a row for each request")(command)
    return output_option("json", "the summary as JSON")(command)


def check_paths(paths: Mapping[str, str | Path | None], protected: Iterable[Path]) -> None:
    """Refuses an output that could not be written or would destroy something, and makes missing folders."""
    reserved = {_identity(path) for path in protected}
    taken: dict[object, str] = {}
    files = {}
    for flag, typed in paths.items():
        if typed is None:
            continue
        if not str(typed):
            raise InputError(f"{flag} needs a file name.")
        path, to_stdout = path_of(typed), str(typed) in STANDARD_OUTPUT
        identity = "standard output" if to_stdout else _identity(path)
        if identity in reserved:
            raise InputError(f"{flag} {typed} would overwrite a file that this command reads. Choose another name.")
        if identity in taken and str(typed) != os.devnull:
            raise InputError(f"{taken[identity]} and {flag} both name {typed}. Give each a file of its own.")
        taken[identity] = flag
        if not to_stdout:
            files[flag] = typed
    for flag, typed in files.items():
        check_writable(flag, typed)


def write_text(path: Path, text: str) -> None:
    write(path, [text])


def deliver(
    outputs: Outputs,
    summary: "Summary",
    snapshot: "Snapshot",
    rows: "Iterable[RequestRow] | None",
    *,
    ascii_only: bool = False,
) -> bool:
    """Writes every output and prints the table. False if something could not be written. Only CSV needs `rows`."""
    from phasescope.report.exports import csv_pieces, json_text
    from phasescope.report.page.run import run_page
    from phasescope.report.table import summary_table

    assert rows is not None or outputs.csv is None, "the rows were not collected"
    documents: list[tuple[str | None, Pieces]] = [
        (outputs.json, lambda: [json_text(summary)]),
        (outputs.csv, lambda: csv_pieces(rows or ())),
        (outputs.html, lambda: [run_page(summary, snapshot)]),
    ]
    return publish(partial(summary_table, summary), documents, ascii_only)


def publish(
    table: Callable[[int, bool], str], documents: Iterable[tuple[str | None, Pieces]], ascii_only: bool
) -> bool:
    """`table` takes a width and whether to keep to ASCII. Files come first, since a terminal can block or vanish."""
    wanted = [(typed, pieces) for typed, pieces in documents if typed is not None]
    faults = []
    for typed, pieces in wanted:
        try:
            write(path_of(typed), pieces())
        except InputError as fault:
            faults.append(fault)
        except Exception as bug:  # not even a bug in one format may cost a run its other results
            faults.append(InputError(f"{typed} could not be made, which is a bug in phasescope: {bug!r}"))
    stream = sys.stderr if any(typed in STANDARD_OUTPUT for typed, _ in wanted) else sys.stdout
    if stream is not None:
        unicode = (stream.encoding or "").lower().startswith("utf")
        try:
            send(stream, [table(_width(stream), ascii_only or not unicode) + "\n"])
        except InputError as fault:
            faults.append(fault)
    with contextlib.suppress(InputError):
        send(sys.stderr, [f"Error: {fault}\n" for fault in faults])
    return not faults


def _identity(path: Path) -> object:
    """The same for every name of one file."""
    try:
        found = path.stat()
    except OSError:
        return os.path.realpath(path)
    return found.st_dev, found.st_ino


def _width(stream: TextIO) -> int:
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    try:
        return os.get_terminal_size(stream.fileno()).columns or _PIPE_WIDTH
    except OSError:
        return _PIPE_WIDTH
