"""aiperf's summary, as JSON or CSV.

Its "inter token latency" is one figure for each request, which is our TPOT. Its "inter chunk latency" is our ITL.
GenAI-Perf, which it replaced, wrote summaries of the same form.
"""

import csv
import re
from collections.abc import Iterable
from typing import Any

from phasescope.profile.model import API_NAMES, Setting
from phasescope.sources.other_tools.requests import (
    BadResult,
)
from phasescope.sources.other_tools.result import (
    Amount,
    Count,
    StatedFigures,
    Statistics,
    ToolLevel,
    ToolResult,
    checked,
    divided,
    first_found,
    load_of,
    scaled,
    text_at,
)

TOOL = "aiperf"
RECORDS_NAME = "profile_export.jsonl"
SUMMARY_NAME = "profile_export_aiperf.json"

MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}
_MORE_DETAIL = f"They are in {RECORDS_NAME}, which aiperf writes beside its summary when it streams."


def is_summary(fields: dict[str, Any]) -> bool:
    return "aiperf_version" in fields or isinstance(
        first_found(fields, "request_latency", "records.request_latency"), dict
    )


def read_summary(fields: dict[str, Any]) -> ToolResult:
    config = fields.get("input_config")
    api = text_at(config, "endpoint.type", "endpoint_type")
    result = ToolResult(
        TOOL,
        version=text_at(fields, "aiperf_version"),
        model=text_at(config, "models.items.name", "endpoint.model_names", "model_names", "model"),
        url=text_at(config, "endpoint.urls", "endpoint.url"),
        api=api if api in API_NAMES else None,
        started_at=text_at(fields, "start_time") or "",
        more_detail=_MORE_DETAIL,
    )
    if first_found(config, "perf_analyzer", "service_kind") is not None:
        result.tool = "GenAI-Perf"
        result.more_detail = ""
    if fields.get("was_cancelled") is True:
        result.warnings["interrupted"] = "The run was interrupted, so it covers only a part of what was planned."
    metrics = first_found(fields, "records") or fields
    stated = _stated(metrics)
    duration_s = divided(stated.ok, stated.requests_s) or _average(metrics, "benchmark_duration")
    stated.input_tok_s = divided(stated.input_tokens, duration_s)
    phase = _profiling_phase(config, result)
    level = ToolLevel(_configured_load(phase) or _likely_load(metrics, stated, result), stated, duration_s)
    pattern = text_at(phase, "arrival_pattern", "request_rate_mode", "type")
    if pattern == "constant":
        level.arrival = "constant"
    elif pattern == "gamma":
        level.arrival = "gamma"
        level.burstiness = checked(first_found(phase, "smoothness", "arrival_smoothness") or 1, Amount)
    result.add(level)
    return result


def summary_from_csv(lines: Iterable[str], separator: str) -> dict[str, Any]:
    """The CSV's tables in the form of the JSON. A row begins with a name and a unit, as in "Request Latency (ms)"."""
    metrics: dict[str, Any] = {}
    columns: list[str] = []
    for row in csv.reader(lines, delimiter=separator):
        name, _, unit = "".join(row[:1]).strip().lower().removesuffix(")").partition(" (")
        if name == "metric":
            columns = [column.strip().lower().replace("value", "avg") for column in row[1:]]
        elif name:
            cells = zip(columns, row[1:], strict=False)
            values = {column: _without_grouping(cell) for column, cell in cells if cell.strip() not in ("", "N/A")}
            metrics.setdefault(name.replace(" ", "_"), {"unit": unit, **values})
    return metrics


def _without_grouping(cell: str) -> str:
    """GenAI-Perf writes 1,234.56."""
    return re.sub(r",(?=\d{3}[,.])", "", cell.strip())


def _stated(metrics: Any) -> StatedFigures:
    ok = _whole(metrics, "request_count")
    failed = _whole(metrics, "error_request_count")
    if ok is None and failed is None and first_found(metrics, "request_latency") is None:
        raise BadResult("is a summary of aiperf's with no request in it. Look in aiperf's log for the cause")
    input_length = _statistics(metrics, "input_sequence_length", "isl")
    output_length = _statistics(metrics, "output_sequence_length", "osl")
    if ok is None and failed:
        ok = 0
    return StatedFigures(
        ok=ok,
        failed=failed or 0,  # it leaves the metric out when nothing failed
        input_tokens=_total(input_length, ok),
        output_tokens=_total(output_length, ok),
        output_tok_s=_average(metrics, "output_token_throughput"),
        requests_s=_average(metrics, "request_throughput"),
        ttft_ms=_statistics(metrics, "time_to_first_token", "ttft"),
        tpot_ms=_statistics(metrics, "inter_token_latency", "itl"),
        itl_ms=_statistics(metrics, "inter_chunk_latency"),
        e2e_ms=_statistics(metrics, "request_latency"),
        input_length=input_length,
        output_length=output_length,
    )


def _statistics(metrics: Any, *names: str) -> Statistics | None:
    metric = first_found(metrics, *names)
    if not isinstance(metric, dict):
        return None
    statistics = checked(metric | {"mean": metric.get("avg"), "stddev": metric.get("std")}, Statistics)
    return scaled(statistics, MS_PER_UNIT.get(str(metric.get("unit")), 1))


def _average(metrics: Any, name: str) -> float | None:
    average: float | None = checked(first_found(metrics, f"{name}.avg"), Amount | None)
    return average


def _whole(metrics: Any, name: str) -> int | None:
    average = _average(metrics, name)
    return None if average is None else round(average)


def _total(lengths: Statistics | None, requests: int | None) -> int | None:
    if lengths is None or lengths.mean is None or requests is None:
        return None
    return round(lengths.mean * requests)


def _profiling_phase(config: Any, result: ToolResult) -> Any:
    """The part of the configuration that names the load, or None if there is no one such part."""
    phases = config.get("phases") if isinstance(config, dict) else None
    if not isinstance(phases, list):
        return first_found(config, "loadgen", "perf_analyzer.stimulus") or config
    counted = [each for each in phases if not first_found(each, "exclude_from_results")]
    counted = [each for each in counted if text_at(each, "kind", "name") != "warmup"]
    if len(counted) == 1:
        return counted[0]
    result.warnings["several_phases"] = "The run had several phases, and they are shown as one level."
    return None


def _configured_load(phase: Any) -> Setting | None:
    concurrency = checked(first_found(phase, "concurrency"), Count | None)
    rate = checked(first_found(phase, "rate", "request_rate"), Amount | None)
    if not concurrency and not rate:
        return None
    return load_of(concurrency, rate)


def _likely_load(metrics: Any, stated: StatedFigures, result: ToolResult) -> Setting:
    """By Little's law, which gives the mean number of requests in flight."""
    latency_ms = (stated.e2e_ms and stated.e2e_ms.mean) or 0
    in_flight = (stated.requests_s or 0) * latency_ms / 1000
    usual = checked(first_found(metrics, "effective_concurrency.p50"), Amount | None)
    load = load_of(max(1, round(usual or in_flight)), None)
    warn_of_inferred_load(result, load, "the number of requests that were usually in flight")
    return load


def warn_of_inferred_load(result: ToolResult, load: Setting, evidence: str) -> None:
    result.warnings["load_inferred"] = (
        f"The file does not name its load, so it is shown as {load.label()}, from {evidence}. "
        f"aiperf names the load in {SUMMARY_NAME}."
    )
