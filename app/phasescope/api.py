"""Recordings for notebooks and scripts: `phasescope.load(path)`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.fold.gaps import blur, gaps_between
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.batch import Outputs
from phasescope.sources.advice_effects import with_predicted_effects
from phasescope.sources.source import open_source, reading

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Run:
    """`summary` is what `--json` writes. `requests` has the CSV's columns as arrays, with NaN for a missing number."""

    path: Path
    summary: dict[str, Any] = field(repr=False)
    requests: Columns = field(repr=False)

    def outputs(self) -> Columns:
        """Reads every output event, by request and then by time: `request`, `at_s`, `gap_ms`, `chars`, `reasoning`.

        `gap_ms` is NaN for a request's first event, and for a gap that the client's own lateness blurred.
        """
        with open_source(self.path).events("outputs()") as recording:
            outputs = Outputs.joined([batch.outputs for batch in recording.batches()])
        outputs = outputs[np.argsort(outputs.request, kind="stable")]
        request = outputs.request
        at_us = outputs.at_us
        doubt_us = outputs.column("doubt_us")
        is_first = np.diff(request, prepend=-1) != 0
        before_us = np.where(is_first, -1, np.roll(at_us, 1))
        _, gap_us = gaps_between(before_us, at_us)
        blur(gap_us, doubt_us, np.roll(doubt_us, 1))
        return {
            "request": request,
            "at_s": at_us / SECOND_US,
            "gap_ms": np.where(gap_us < 0, np.nan, gap_us / US_PER_MS),
            "chars": outputs.chars,
            "reasoning": outputs.column("reasoning") != 0,
        }


def load(path: str | os.PathLike[str]) -> Run:
    """Raises phasescope.errors.InputError for a file that is neither a recording nor another tool's result."""
    path = Path(path).expanduser().absolute()
    collector = RowCollector()
    with reading(path) as source:
        fold = source.fold(collector)
        summary = with_predicted_effects(source.builder(fold).summary(), fold)
        return Run(path, msgspec.json.decode(msgspec.json.encode(summary)), collector.rows(fold).columns)
