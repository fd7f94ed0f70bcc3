"""aiperf's JSON Lines, with a record for each request. They do not name the load, the model or the address."""

import math
from array import array
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from phasescope.profile.model import Setting
from phasescope.sources.other_tools.aiperf_summary import MS_PER_UNIT, TOOL, warn_of_inferred_load
from phasescope.sources.other_tools.fields import Amount, Count, checked
from phasescope.sources.other_tools.request_log import (
    BadResult,
    GapFile,
    RequestLog,
    failure_of,
    microseconds,
    spread_of,
    token_counts,
)
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, load_of

_FOLLOWS_AN_END_US = 20_000  # a user's next request leaves this soon after the last one ended
_FOLLOWING_SHARE = 0.9  # of the requests of a closed loop, at least

# A program that has only floats may have saved the file again.
_UnixNs = Annotated[int, Meta(ge=0, le=2**63 - 1)] | Annotated[float, Meta(ge=0, lt=2**63)]


class _Head(Struct):
    request_start_ns: _UnixNs
    request_end_ns: _UnixNs | None = None
    turn_index: Count | None = None
    benchmark_phase: str = "profiling"


class _Measured(Struct):
    value: Amount
    unit: str = ""


class _MeasuredGaps(Struct):
    value: list[Any]
    unit: str = "ms"


class _Metrics(Struct, frozen=True):
    time_to_first_token: _Measured | None = None
    request_latency: _Measured | None = None
    inter_chunk_latency: _MeasuredGaps | None = None
    input_sequence_length: _Measured | None = None
    output_sequence_length: _Measured | None = None
    usage_prompt_cache_read_tokens: _Measured | None = None


class _Record(Struct):
    metadata: _Head
    metrics: _Metrics = _Metrics()
    error: dict[str, Any] | None = None


def read_records(records: Iterable[dict[str, Any]], summary: ToolResult | None) -> ToolResult:
    """`summary` is the one that lies beside them. The warm-up is left out, as aiperf leaves it out."""
    origin_ns = None  # any one start, since floats cannot hold Unix times in nanoseconds
    table = array("d")  # row after row, with NaN for what a record lacks
    gaps = GapFile()
    failures = {}
    for fields in records:
        record: _Record = checked(fields, _Record)
        if record.metadata.benchmark_phase == "warmup":
            continue
        if origin_ns is None:
            origin_ns = record.metadata.request_start_ns
        if record.error or not record.metrics.request_latency:
            error = record.error or {}
            failures[len(gaps)] = failure_of(str(error.get("message") or error.get("type") or ""), error.get("code"))
        table.extend(_row(record, origin_ns))
        chunks = record.metrics.inter_chunk_latency or _MeasuredGaps([])
        gaps.add(chunks.value, 1000 * MS_PER_UNIT.get(chunks.unit, 1))
    if origin_ns is None:
        raise BadResult("has only requests of aiperf's warm-up. Give the records of a run that went on")

    columns = np.frombuffer(table).reshape(len(gaps), -1).T
    start_ms, ttft_ms, latency_ms, inputs, outputs, cached, turns, has_gaps = columns
    log = RequestLog(
        sent_us=microseconds(start_ms - start_ms.min(), 1000, "request_start_ns"),
        ttft_us=microseconds(np.where(np.isnan(ttft_ms), latency_ms, ttft_ms), 1000, "time_to_first_token"),
        latency_us=microseconds(latency_ms, 1000, "request_latency"),
        input_tokens=token_counts(np.nan_to_num(inputs), "input_sequence_length"),
        output_tokens=token_counts(np.nan_to_num(outputs), "output_sequence_length"),
        gaps=gaps,
        failures=failures,
        cached_tokens=np.nan_to_num(cached, nan=-1).astype(np.int64),
        turns=turns.astype(np.int64),
    )
    ok = log.succeeded()
    is_counted = not np.isnan(outputs[ok]).all()
    is_streamed = not np.isnan(ttft_ms[ok]).any()
    lacks_gaps = (outputs[ok] > 1).any() and not has_gaps[ok].any()
    result = _result(log, _stated(log, is_counted, is_streamed), summary, origin_ns)
    if is_counted and is_streamed and not lacks_gaps:
        result.levels[0].requests = log
    return result


def _row(record: _Record, origin_ns: float) -> tuple[float, ...]:
    head = record.metadata
    metrics = record.metrics
    whole_ms = max(0, (head.request_end_ns or 0) - head.request_start_ns) / 1e6
    return (
        (head.request_start_ns - origin_ns) / 1e6,
        _value(metrics.time_to_first_token),
        _value(metrics.request_latency, whole_ms),
        _value(metrics.input_sequence_length),
        _value(metrics.output_sequence_length),
        _value(metrics.usage_prompt_cache_read_tokens),
        1 + (head.turn_index or 0),
        metrics.inter_chunk_latency is not None,
    )


def _value(measured: _Measured | None, default: float = math.nan) -> float:
    """A time is in milliseconds."""
    if measured is None:
        return default
    return measured.value * MS_PER_UNIT.get(measured.unit, 1)


def _stated(log: RequestLog, is_counted: bool, is_streamed: bool) -> StatedFigures:
    """The summary that aiperf would give for these records."""
    ok = log.succeeded()
    stated = StatedFigures(ok=int(ok.sum()), failed=len(log.failures), e2e_ms=spread_of(log.latency_us[ok] / 1000))
    if log.input_tokens.any():
        stated.input_length = spread_of(log.input_tokens[ok])
        stated.input_tokens = int(log.input_tokens[ok].sum())
    if is_counted:
        stated.output_length = spread_of(log.output_tokens[ok])
        stated.output_tokens = int(log.output_tokens[ok].sum())
    if is_streamed:
        stated.ttft_ms = spread_of(log.ttft_us[ok] / 1000)
        stated.tpot_ms = log.tpot_ms(np.maximum(log.latency_us - log.ttft_us, 0))
    return stated


def _result(log: RequestLog, stated: StatedFigures, summary: ToolResult | None, origin_ns: float) -> ToolResult:
    if summary and _is_same_run(summary.levels[0].stated, stated):
        result = summary
    else:
        started_at = datetime.fromtimestamp(origin_ns / 1e9, UTC).isoformat(timespec="seconds")
        level = ToolLevel(Setting(), stated, float(log.ended_us().max()) / 1e6)
        result = ToolResult(TOOL, [level], started_at=started_at)
    if result is not summary or "load_inferred" in result.warnings:
        result.levels[0].setting = _load_from_times(log)
        warn_of_inferred_load(result, result.levels[0].setting, "the times at which its requests were sent")
    result.more_detail = "Run a recent aiperf with --streaming to get them."
    return result


def _is_same_run(theirs: StatedFigures, ours: StatedFigures) -> bool:
    """A folder may hold the summary of an earlier run."""
    if theirs.ok != ours.ok:
        return False
    if not (theirs.e2e_ms and theirs.e2e_ms.mean and ours.e2e_ms and ours.e2e_ms.mean):
        return not ours.ok
    return abs(theirs.e2e_ms.mean - ours.e2e_ms.mean) < 0.01  # the records are rounded to the microsecond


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
