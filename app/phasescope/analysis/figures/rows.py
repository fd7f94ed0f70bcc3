"""One flat row for each request, with the figures that the fold counted for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from phasescope.analysis.figures.level import counted_from_us
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fold.columns import NONE, Flags, Floats, Integers, Objects, column_of
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import Requests
from phasescope.analysis.fold.slo import tpot_us


class RequestRow(Struct, frozen=True, gc=False):
    """None stands for a figure that the request does not have."""

    request: int
    level: int | None  # in which it was due; None in the warm-up, or between the steps of one move
    settling: bool  # due before its level had settled, so left out of that level's figures
    class_name: str = field(name="class")
    turn: int
    user: int
    due_s: float | None
    outcome: str
    error: str
    input_tokens: int
    output_tokens: int
    asked_output_tokens: int
    cached_tokens: int | None
    counted_by: str | None  # of the output tokens
    ttft_ms: float | None
    scheduled_ttft_ms: float | None
    first_answer_ms: float | None
    tpot_ms: float | None
    e2e_ms: float | None
    longest_gap_ms: float | None
    connect_ms: float | None
    good: bool | None  # None with no limits, or if it could not be judged
    server_queue_ms: float | None
    server_prefill_ms: float | None
    server_decode_ms: float | None
    replica: str | None
    prefill_replica: str | None  # where prefill has workers of its own


_NAMES = RequestRow.__struct_encode_fields__
_COUNTED_BY = np.array([None, "estimate", "usage"], object)
_OPTIONAL_TYPES: dict[str, type] = {"level": int, "cached_tokens": int, "good": bool}
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Rows:
    """Made anew from the columns for each reader, since all of them at once take many times the memory."""

    columns: dict[str, NDArray[Any]]

    def __iter__(self) -> Iterator[RequestRow]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            parts = (_cells(name, column[start : start + _ROWS_AT_ONCE]) for name, column in self.columns.items())
            yield from map(RequestRow, *parts)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["request"])

    def where(self, wanted: NDArray[np.bool_]) -> "Rows":
        return Rows({name: column[wanted] for name, column in self.columns.items()})

    def having(self, name: str) -> "Rows":
        """Those that count in their level's figures, and have a value in this column."""
        return self.where(~self["settling"] & (self[name] > 0))


class RowCollector:
    """A fold's `on_requests`. It keeps each request as a row of about 200 bytes."""

    def __init__(self) -> None:
        self._parts: list[dict[str, NDArray[Any]]] = []
        self._texts: dict[str, str] = {}  # so that each is kept once

    def __call__(self, requests: Requests) -> None:
        self._parts.append(self._columns_of(requests))

    def _columns_of(self, requests: Requests) -> dict[str, NDArray[Any]]:
        written_us = requests.written_us
        timed = requests.has_ttft
        succeeded = requests.ok & requests.answered
        ends = requests.ended.tolist()
        # Unlike numpy's, Python's rounding is exact.
        tpot_ms = np.array([round(each, 6) for each in (tpot_us(requests) / US_PER_MS).tolist()])
        columns = {
            "request": requests.number,
            "class": requests.class_index,
            "turn": requests.turn,
            "user": requests.user,
            "due_s": requests.due_us / SECOND_US,
            "outcome": self._shared(column_of(ends, "outcome", object)),
            "error": self._shared(column_of(ends, "message", object)),
            "input_tokens": requests.input_tokens,
            "output_tokens": requests.output_tokens,
            "asked_output_tokens": requests.asked_tokens,
            "cached_tokens": np.where(requests.cached_tokens == NONE, math.nan, requests.cached_tokens),
            "counted_by": _COUNTED_BY[requests.answered * (1 + requests.counted)],
            "ttft_ms": _ms(requests.ttft_us, timed),
            "scheduled_ttft_ms": _ms(requests.first_us - requests.due_us, timed),
            "first_answer_ms": _ms(requests.answer_us - written_us, timed & (requests.answer_us != NONE)),
            "tpot_ms": np.where(succeeded, tpot_ms, math.nan),
            "e2e_ms": _ms(requests.finished_us - written_us, succeeded),
            "longest_gap_ms": _ms(requests.longest_gap_us, requests.longest_gap_us >= 0),
            "connect_ms": _ms(requests.connect_us, requests.connect_us != NONE),
            "good": np.where(requests.broken == NONE, math.nan, requests.broken == 0),
            "server_queue_ms": requests.queue_ms,
            "server_prefill_ms": requests.prefill_ms,
            "server_decode_ms": requests.decode_ms,
            "replica": self._shared(requests.replica, empty=None),
            "prefill_replica": self._shared(requests.prefill_replica, empty=None),
        }
        return {name: column.copy() for name, column in columns.items()}  # a view would keep the whole table

    def _shared(self, texts: Objects, empty: str | None = "") -> Objects:
        return np.array([self._texts.setdefault(text, text) if text else empty for text in texts.tolist()], object)

    def rows(self, fold: Fold) -> Rows:
        """The requests that have ended, in order of due time. A missing number is NaN."""
        parts = [*self._parts, self._columns_of(fold.requests.ended_in_window())]

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([part[name] for part in parts])

        order = np.lexsort((joined("request"), joined("due_s")))
        found = {name: joined(name)[order] for name in parts[0]}
        class_names = np.array([each.name for each in fold.info.profile.classes], object)
        found["class"] = class_names[found["class"]]
        found["good"][np.isin(found["request"], fold.judgements.taken_back)] = math.nan
        found["level"], found["settling"] = _levels_of(fold, found["due_s"])
        if fold.info.source and not fold.info.source.aligned:  # the file has no start times
            found["due_s"][:] = math.nan
        return Rows({name: found[name] for name in _NAMES})


def _ms(times_us: Integers, where: Flags) -> Floats:
    return np.where(where, times_us / US_PER_MS, math.nan)


def _levels_of(fold: Fold, due_s: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    level = np.full(len(due_s), math.nan)
    settling = np.zeros(len(due_s), bool)
    for index, span in ((index, span) for index, spans in enumerate(fold.levels.pooled()) for span in spans):
        end_us = math.inf if span is fold.levels.spans[-1] else span.until(fold.now_us)
        moments_us = (span.start_us, counted_from_us(fold, span)[0], end_us)
        start, counted, end = np.searchsorted(due_s, [at_us / SECOND_US for at_us in moments_us])
        level[start:end] = index
        settling[start:counted] = True
    return level, settling


def _cells(name: str, column: NDArray[Any]) -> list[Any]:
    if column.dtype == np.float64:
        missing = np.isnan(column)
        column = np.where(missing, 0, column).astype(_OPTIONAL_TYPES.get(name, float)).astype(object)
        column[missing] = None
    values: list[Any] = column.tolist()
    return values
