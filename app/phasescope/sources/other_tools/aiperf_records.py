"""aiperf's JSON Lines, with a record for each request. They do not name the load, the model or the address."""

from array import array
from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec import Struct, field

from phasescope.profile.model import Setting
from phasescope.sources.other_tools.aiperf_summary import MS_PER_UNIT, TOOL, warn_of_inferred_load
from phasescope.sources.other_tools.lengths import statistics_of
from phasescope.sources.other_tools.requests import (
    BadResult,
    Failure,
    GapFile,
    RequestLog,
    failure_of,
    microseconds,
    token_counts,
)
from phasescope.sources.other_tools.result import (
    Amount,
    Count,
    StatedFigures,
    ToolLevel,
    ToolResult,
    checked,
    divided,
    first_found,
    load_of,
)

_FOLLOWS_AN_END_US = 20_000  # a user's next request leaves this soon after the last one ended
_FOLLOWING_SHARE = 0.9  # of the requests of a closed loop, at least


def is_record(fields: dict[str, Any]) -> bool:
    return first_found(fields, "metadata.request_start_ns") is not None


class _RecordHead(Struct):
    request_start_ns: int | float  # a program that has only floats may have saved the file again
    request_end_ns: int | float | None = None
    turn_index: Count | None = None
    benchmark_phase: str = "profiling"


class _Measured(Struct):
    value: Amount
    unit: str = ""

    @property
    def ms(self) -> float:
        return self.value * MS_PER_UNIT.get(self.unit, 1)


class _MeasuredGaps(Struct):
    value: list[Any]
    unit: str = "ms"


class _RecordMetrics(Struct):
    time_to_first_token: _Measured | None = None
    request_latency: _Measured | None = None
    inter_chunk_latency: _MeasuredGaps | None = None
    input_sequence_length: _Measured | None = None
    output_sequence_length: _Measured | None = None
    usage_prompt_cache_read_tokens: _Measured | None = None


class _RequestRecord(Struct):
    metadata: _RecordHead
    metrics: _RecordMetrics = field(default_factory=_RecordMetrics)
    error: dict[str, Any] | None = None


class RecordCollector:
    """Gathers the records of one file. Those of the warm-up are left out, as aiperf leaves them out."""

    def __init__(self) -> None:
        self._origin_ns: float | None = None  # any one start, since floats cannot hold Unix times in nanoseconds
        self._start_ms = array("d")
        self._ttft_ms = array("d")
        self._latency_ms = array("d")
        self._input_tokens = array("d")
        self._output_tokens = array("d")
        self._cached_tokens = array("d")
        self._turns = array("q")
        self._gaps = GapFile()
        self._failures: dict[int, Failure] = {}
        self._unstreamed = 0  # answers with no TTFT
        self._without_gaps = 0  # answers of several tokens with no gaps
        self._with_gaps = 0
        self._counted = False

    def add(self, fields: dict[str, Any]) -> None:
        record = checked(fields, _RequestRecord)
        head = record.metadata
        metrics = record.metrics
        if head.benchmark_phase == "warmup":
            return
        if self._origin_ns is None:
            self._origin_ns = head.request_start_ns
        if not 0 <= head.request_start_ns < 2**63 or not 0 <= (head.request_end_ns or 0) < 2**63:
            raise BadResult("has a request whose start or end is no time. Give it as it was saved")
        latency_ms = max(0, (head.request_end_ns or 0) - head.request_start_ns) / 1e6
        if metrics.request_latency:
            latency_ms = metrics.request_latency.ms
        if record.error or not metrics.request_latency:
            self._failures[len(self._gaps)] = _failure(record.error or {})
        else:
            self._note_what_it_lacks(metrics)
        self._start_ms.append((head.request_start_ns - self._origin_ns) / 1e6)
        self._latency_ms.append(latency_ms)
        self._ttft_ms.append(metrics.time_to_first_token.ms if metrics.time_to_first_token else latency_ms)
        self._input_tokens.append(_value(metrics.input_sequence_length, 0))
        self._output_tokens.append(_value(metrics.output_sequence_length, 0))
        self._cached_tokens.append(_value(metrics.usage_prompt_cache_read_tokens, -1))
        self._turns.append(1 + (head.turn_index or 0))
        gaps = metrics.inter_chunk_latency or _MeasuredGaps([])
        self._gaps.add(gaps.value, 1000 * MS_PER_UNIT.get(gaps.unit, 1))

    def _note_what_it_lacks(self, metrics: _RecordMetrics) -> None:
        self._unstreamed += metrics.time_to_first_token is None
        self._counted |= metrics.output_sequence_length is not None
        if metrics.inter_chunk_latency:
            self._with_gaps += 1
        elif _value(metrics.output_sequence_length, 0) > 1:
            self._without_gaps += 1

    def result(self, summary: ToolResult | None) -> ToolResult:
        """`summary` is the one that lies beside the records, if any."""
        if self._origin_ns is None:
            raise BadResult("has only requests of aiperf's warm-up. Give the records of a run that went on")
        log = self._log()
        has_token_times = self._counted and not self._unstreamed and (self._with_gaps or not self._without_gaps)
        stated = self._stated(log)
        if summary and _is_same_run(summary, stated):
            result = summary
        else:
            started_at = datetime.fromtimestamp(self._origin_ns / 1e9, UTC).isoformat(timespec="seconds")
            result = ToolResult(TOOL, started_at=started_at)
            result.add(ToolLevel(Setting(), stated, float(log.ended_us().max()) / 1e6))
        level = result.levels[0]
        if result is not summary or "load_inferred" in result.warnings:
            level.setting = _load_from_times(log)
            warn_of_inferred_load(result, level.setting, "the times at which its requests were sent")
        result.more_detail = "Run a recent aiperf with --streaming to get them."
        if has_token_times:
            level.requests = log
        return result

    def _log(self) -> RequestLog:
        start_ms = np.frombuffer(self._start_ms)
        sent_us = microseconds(start_ms - start_ms.min(), 1000, "request_start_ns")
        return RequestLog(
            due_us=sent_us,
            sent_us=sent_us,
            ttft_us=microseconds(np.frombuffer(self._ttft_ms), 1000, "time_to_first_token"),
            latency_us=microseconds(np.frombuffer(self._latency_ms), 1000, "request_latency"),
            input_tokens=token_counts(np.frombuffer(self._input_tokens), "input_sequence_length"),
            output_tokens=token_counts(np.frombuffer(self._output_tokens), "output_sequence_length"),
            gaps=self._gaps,
            failures=self._failures,
            cached_tokens=np.frombuffer(self._cached_tokens).astype(np.int64),
            turns=np.frombuffer(self._turns, np.int64),
        )

    def _stated(self, log: RequestLog) -> StatedFigures:
        """The summary that aiperf would give for these records."""
        ok = log.succeeded()
        duration_s = float(log.ended_us().max()) / 1e6
        stated = StatedFigures(ok=int(ok.sum()), failed=len(log.failures))
        stated.requests_s = divided(stated.ok, duration_s)
        stated.e2e_ms = statistics_of(log.latency_us[ok] / 1000)
        if log.input_tokens.any():
            stated.input_length = statistics_of(log.input_tokens[ok])
            stated.input_tokens = int(log.input_tokens[ok].sum())
            stated.input_tok_s = divided(stated.input_tokens, duration_s)
        if self._counted:
            stated.output_length = statistics_of(log.output_tokens[ok])
            stated.output_tokens = int(log.output_tokens[ok].sum())
            stated.output_tok_s = divided(stated.output_tokens, duration_s)
        if not self._unstreamed:
            several = ok & (log.output_tokens > 1)
            decode_ms = np.maximum(log.latency_us - log.ttft_us, 0)[several] / 1000
            stated.ttft_ms = statistics_of(log.ttft_us[ok] / 1000)
            stated.tpot_ms = statistics_of(decode_ms / (log.output_tokens[several] - 1))
        return stated


def _value(measured: _Measured | None, default: float) -> float:
    return default if measured is None else measured.value


def _failure(error: dict[str, Any]) -> Failure:
    status = error.get("code")
    if not isinstance(status, int):
        status = None
    return failure_of(str(error.get("message") or error.get("type") or ""), status)


def _is_same_run(summary: ToolResult, stated: StatedFigures) -> bool:
    """A folder may hold the summary of an earlier run."""
    theirs = summary.levels[0].stated
    if theirs.ok != stated.ok:
        return False
    if not (theirs.e2e_ms and theirs.e2e_ms.mean and stated.e2e_ms and stated.e2e_ms.mean):
        return not stated.ok
    return abs(theirs.e2e_ms.mean - stated.e2e_ms.mean) < 0.01  # the records are rounded to the microsecond


def _load_from_times(log: RequestLog) -> Setting:
    """With N users, the Nth request after any one leaves as that one's place is freed. Else the load is a rate."""
    sent_us = np.sort(log.sent_us)
    ended_us = np.sort(log.ended_us())
    in_flight = np.arange(1, len(log) + 1) - ended_us.searchsorted(sent_us, "right")
    users = max(1, int(in_flight.max()))
    waits_us = sent_us[users:] - ended_us[: len(log) - users]
    if not len(waits_us) or np.mean(waits_us < _FOLLOWS_AN_END_US) >= _FOLLOWING_SHARE:
        return load_of(users, None)
    rate = (len(log) - 1) / max(1, int(sent_us[-1])) * 1e6
    return load_of(None, float(f"{rate:.3g}"))
