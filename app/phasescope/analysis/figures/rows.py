"""One flat row for each request, with the figures that the fold counted for it."""

import math
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from phasescope.analysis.figures.level import counted_from_us
from phasescope.analysis.figures.measure import US_PER_MS
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.fold.per_second import SECOND_US
from phasescope.analysis.fold.request import RequestState
from phasescope.analysis.fold.slo import tpot_us
from phasescope.analysis.fold.tokens import Credit, finished_us
from phasescope.events import OK, Ended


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
_STORED = [name for name in _NAMES if name not in ("level", "settling")]  # those two are known only at the end
_TEXTS = ("outcome", "error", "counted_by", "replica", "prefill_replica")
_WHOLE = ("request", "turn", "user", "input_tokens", "output_tokens", "asked_output_tokens")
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
    """A fold's `on_request`. It keeps each request as a row of plain numbers, under 200 bytes."""

    def __init__(self) -> None:
        self._numbers = array("d")
        self._texts: dict[str | None, int] = {}
        self._unplaced: deque[tuple[int, RequestState]] = deque()  # each with where its replica is to be written

    def __call__(self, request: RequestState, ended: Ended, credit: Credit | None, broken: list[str] | None) -> None:
        due = request.due
        usage = request.usage
        written_us = request.written_us
        timed = not request.ttft_blurred
        first_us = request.first_us if timed else None
        counted_by = None
        if credit:
            counted_by = "usage" if credit.counted else "estimate"
        each_token_us = last_us = None
        if credit and ended.outcome == OK:
            each_token_us = tpot_us(request, credit)
            last_us = finished_us(request, credit)
        longest_gap_us = None
        if request.longest_gap_us > 0 or 0 in request.gaps_us():
            longest_gap_us = request.longest_gap_us
        row = (
            due.request,
            due.class_index,
            due.turn,
            due.user,
            due.at_us / SECOND_US,
            self._number_of(ended.outcome),
            self._number_of(ended.message),
            request.input_tokens,
            credit.total if credit else 0,
            due.output_tokens,
            usage.cached_tokens,
            self._number_of(counted_by),
            _ms(first_us, written_us),
            _ms(first_us, due.at_us),
            _ms(request.answer_us if timed else None, written_us),
            _ms(each_token_us),
            _ms(last_us, written_us),
            _ms(longest_gap_us),
            _ms(request.connect_us),
            None if broken is None else not broken,
            usage.queue_ms,
            usage.prefill_ms,
            usage.decode_ms,
            self._number_of(request.replica or None),
            self._number_of(request.prefill_replica or None),
        )
        self._write_replicas()
        if request.awaits_replica:
            self._unplaced.append((len(self._numbers) + _STORED.index("replica"), request))
        self._numbers.extend([math.nan if value is None else value for value in row])

    def _write_replicas(self) -> None:
        while self._unplaced and not self._unplaced[0][1].awaits_replica:
            place, request = self._unplaced.popleft()
            self._numbers[place] = self._number_of(request.replica or None)

    def _number_of(self, text: str | None) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def rows(self, fold: Fold) -> Rows:
        """The requests that have ended, in order of due time. A missing number is NaN."""
        self._write_replicas()
        table = np.frombuffer(self._numbers).reshape(-1, len(_STORED))
        order = np.lexsort((table[:, _STORED.index("request")], table[:, _STORED.index("due_s")]))
        found: dict[str, NDArray[Any]] = {name: table[order, index] for index, name in enumerate(_STORED)}
        found |= {name: found[name].astype(np.int64) for name in _WHOLE}
        texts = np.array(list(self._texts), object)
        found |= {name: texts[found[name].astype(np.intp)] for name in _TEXTS}
        class_names = np.array([each.name for each in fold.info.profile.classes], object)
        found["class"] = class_names[found["class"].astype(np.intp)]
        found["good"][np.isin(found["request"], fold.left_unjudged)] = math.nan
        found["level"], found["settling"] = _levels_of(fold, found["due_s"])
        if fold.info.source and not fold.info.source.aligned:  # the file has no start times
            found["due_s"][:] = math.nan
        return Rows({name: found[name] for name in _NAMES})


def _ms(at_us: float | None, since_us: int = 0) -> float | None:
    if at_us is None:
        return None
    return round((at_us - since_us) / US_PER_MS, 6)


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
    values: list[Any] = column.tolist()
    if column.dtype != np.float64:
        return values
    kind = _OPTIONAL_TYPES.get(name, float)
    return [None if math.isnan(value) else kind(value) for value in values]
