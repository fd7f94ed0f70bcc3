"""Where a command's results go: checked before any load, and written so that one failure costs nothing else."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from msgspec.structs import replace

from phasescope.analysis.figures.capacity import sized
from phasescope.cli.options.flags import Flags
from phasescope.cli.output.streams import (
    STANDARD_OUTPUT,
    check_writable,
    path_of,
    send,
    takes_unicode,
    tell_user,
    width_of,
    write,
)
from phasescope.errors import InputError

if TYPE_CHECKING:
    from phasescope.analysis.figures.rows import RequestRow
    from phasescope.analysis.figures.summary import Summary
    from phasescope.analysis.live.snapshot import Snapshot
    from phasescope.sources.results import Results

Pieces = Callable[[], Iterable[str]]


def check_paths(paths: Mapping[str, str | Path | None], protected: Iterable[Path]) -> None:
    """Refuses an output that could not be written or would destroy something."""
    reserved = {_identity(path) for path in protected}
    taken: dict[object, str] = {}
    files = {}
    for flag, typed in paths.items():
        if typed is None:
            continue
        to_stdout = str(typed) in STANDARD_OUTPUT
        identity = "standard output" if to_stdout else _identity(path_of(typed))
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


def deliver_run(flags: Flags, results: "Results") -> bool:
    """For what was measured. Its advice gets its predicted effects here, so every output has them."""
    from phasescope.sources.advice_effects import with_predicted_effects

    summary = with_predicted_effects(results.summary, results.fold)
    if summary.capacity:
        summary = replace(summary, capacity=sized(summary.capacity, flags.sizing))
    return deliver(flags, summary, results.snapshot, results.rows)


def deliver(flags: Flags, summary: "Summary", snapshot: "Snapshot", rows: "Iterable[RequestRow] | None") -> bool:
    """Writes every output and prints the table. False if something could not be written. Only CSV needs `rows`."""
    from phasescope.report.exports import csv_pieces, json_text
    from phasescope.report.page.run import run_page
    from phasescope.report.summary import summary_table
    from phasescope.report.vllm_json import vllm_json_text

    assert rows is not None or flags.csv is None, "the rows were not collected"
    documents: list[tuple[str | None, Pieces]] = [
        (flags.json, lambda: [json_text(summary)]),
        (flags.csv, lambda: csv_pieces(rows or ())),
        (flags.html, lambda: [run_page(summary, snapshot)]),
        (flags.vllm_json, lambda: [vllm_json_text(summary, snapshot.info.profile)]),
    ]
    return publish(partial(summary_table, summary), documents, flags.ascii)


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
    stream = sys.stdout
    if any(typed in STANDARD_OUTPUT for typed, _ in wanted):
        stream = sys.stderr
    if stream is not None:
        try:
            send(stream, [table(_width(stream), ascii_only or not takes_unicode(stream)) + "\n"])
        except InputError as fault:
            faults.append(fault)
    for each in faults:
        tell_user(f"Error: {each}\n")
    return not faults


def _identity(path: Path) -> object:
    """The same for every name of one file."""
    try:
        found = path.stat()
    except OSError:
        return os.path.realpath(path)
    return found.st_dev, found.st_ino


def _width(stream: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    if re.fullmatch("[1-9][0-9]{0,3}", columns):
        return int(columns)
    return width_of(stream)
