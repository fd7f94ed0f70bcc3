"""aiperf's summary, as JSON or CSV.

Its "inter token latency" is one figure for each request, which is our TPOT. Its "inter chunk latency" is our ITL.
GenAI-Perf, which it replaced, wrote summaries of the same form.
"""

import csv
import re
from collections.abc import Iterable
from typing import Any

from phasescope.analysis.figures.summary import Spread
from phasescope.profile.model import API_NAMES, Setting
from phasescope.sources.other_tools.fields import Fields
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, divided, load_of
from phasescope.wire.values import dig

TOOL = "aiperf"
RECORDS_NAME = "profile_export.jsonl"
SUMMARY_NAME = "profile_export_aiperf.json"

MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}
_THOUSANDS_MARK = re.compile(r",(?=\d{3}[,.])")  # GenAI-Perf writes 1,234.56


def is_summary(fields: Fields) -> bool:
    return "aiperf_version" in fields.value or isinstance(
        fields.get("request_latency", "records.request_latency"), dict
    )


def read_summary(fields: Fields) -> ToolResult:
    config = fields.at("input_config")
    api = config.text("endpoint.type", "endpoint_type")
    result = ToolResult(
        TOOL,
        version=fields.text("aiperf_version"),
        model=config.text("models.items.name", "endpoint.model_names", "model_names", "model"),
        url=config.text("endpoint.urls", "endpoint.url"),
        api=api if api in API_NAMES else None,
        started_at=fields.text("start_time") or "",
        more_detail=f"They are in {RECORDS_NAME}, which aiperf writes beside its summary when it streams.",
    )
    if config.get("perf_analyzer", "service_kind") is not None:
        result.tool = "GenAI-Perf"
        result.more_detail = ""
    if fields.get("was_cancelled") is True:
        result.warnings["interrupted"] = "The run was interrupted, so it covers only a part of what was planned."
    metrics = Fields(fields.get("records") or fields.value)
    stated = _stated(metrics)
    duration_s = divided(stated.ok, stated.requests_s) or metrics.amount("benchmark_duration.avg")
    phase = _profiling_phase(config, result)
    level = ToolLevel(_load(phase, metrics, result), stated, duration_s)
    pattern = phase.text("arrival_pattern", "request_rate_mode", "type")
    if pattern == "constant":
        level.arrival = "constant"
    elif pattern == "gamma":
        level.arrival = "gamma"
        level.burstiness = phase.amount("smoothness", "arrival_smoothness") or 1
    result.add(level)
    return result


def read_csv(lines: Iterable[str], separator: str) -> ToolResult:
    """Its tables are put in the form of the JSON. A row begins with a name and a unit, as in "Request Latency (ms)"."""
    metrics: dict[str, Any] = {}
    columns: list[str] = []
    for row in csv.reader(lines, delimiter=separator):
        name, _, unit = "".join(row[:1]).strip().lower().removesuffix(")").partition(" (")
        cells = [_THOUSANDS_MARK.sub("", cell.strip()) for cell in row[1:]]
        if name == "metric":
            columns = [column.lower().replace("value", "avg") for column in cells]
        elif name:
            values = {column: cell for column, cell in zip(columns, cells, strict=False) if cell not in ("", "N/A")}
            metrics.setdefault(name.replace(" ", "_"), {"unit": unit, **values})
    return read_summary(Fields(metrics))


def _stated(metrics: Fields) -> StatedFigures:
    ok = metrics.count("request_count.avg")
    failed = metrics.count("error_request_count.avg")
    if ok is None and failed is None and metrics.get("request_latency") is None:
        raise BadResult("is a summary of aiperf's with no request in it. Look in aiperf's log for the cause")
    input_length = _spread(metrics.at("input_sequence_length", "isl"))
    output_length = _spread(metrics.at("output_sequence_length", "osl"))
    if ok is None and failed:
        ok = 0
    return StatedFigures(
        ok=ok,
        failed=failed or 0,  # it leaves the metric out when nothing failed
        input_tokens=_total(input_length, ok),
        output_tokens=_total(output_length, ok),
        output_tok_s=metrics.amount("output_token_throughput.avg"),
        requests_s=metrics.amount("request_throughput.avg"),
        ttft_ms=_spread(metrics.at("time_to_first_token", "ttft")),
        tpot_ms=_spread(metrics.at("inter_token_latency", "itl")),
        itl_ms=_spread(metrics.at("inter_chunk_latency")),
        e2e_ms=_spread(metrics.at("request_latency")),
        input_length=input_length,
        output_length=output_length,
    )


def _spread(metric: Fields) -> Spread | None:
    if not isinstance(metric.value, dict):
        return None
    return metric.spread(factor=MS_PER_UNIT.get(str(metric.get("unit")), 1))


def _total(lengths: Spread | None, requests: int | None) -> int | None:
    if lengths is None or lengths.mean is None or requests is None:
        return None
    return round(lengths.mean * requests)


def _profiling_phase(config: Fields, result: ToolResult) -> Fields:
    """The part of the configuration that names the load. It is empty if there is no one such part."""
    phases = dig(config.value, "phases")
    if not isinstance(phases, list):
        return Fields(config.get("loadgen", "perf_analyzer.stimulus") or config.value)
    counted = [each for each in map(Fields, phases) if not each.get("exclude_from_results")]
    counted = [each for each in counted if each.text("kind", "name") != "warmup"]
    if len(counted) == 1:
        return counted[0]
    result.warnings["several_phases"] = "The run had several phases, and they are shown as one level."
    return Fields(None)


def _load(phase: Fields, metrics: Fields, result: ToolResult) -> Setting:
    """As it was configured; or else by Little's law, which gives the mean number of requests in flight."""
    concurrency = phase.count("concurrency")
    rate = phase.amount("rate", "request_rate")
    if concurrency or rate:
        return load_of(concurrency, rate)
    latency = _spread(metrics.at("request_latency")) or Spread()
    in_flight = (metrics.amount("request_throughput.avg") or 0) * (latency.mean or 0) / 1000
    load = load_of(max(1, round(metrics.amount("effective_concurrency.p50") or in_flight)), None)
    warn_of_inferred_load(result, load, "the number of requests that were usually in flight")
    return load


def warn_of_inferred_load(result: ToolResult, load: Setting, evidence: str) -> None:
    result.warnings["load_inferred"] = (
        f"The file does not name its load, so it is shown as {load.label()}, from {evidence}. "
        f"aiperf names the load in {SUMMARY_NAME}."
    )
