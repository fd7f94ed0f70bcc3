"""GuideLLM's benchmarks.json, in which each benchmark is a level. It does not keep every token's time.

Its "inter token latency" is a request's time from first token to last over the tokens after the first, which is our
TPOT, though it weights each request by its tokens. Its "time per output token" includes the TTFT, and is not used.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from phasescope.profile.model import Setting
from phasescope.sources.other_tools.requests import BadResult
from phasescope.sources.other_tools.result import (
    MAX_LEVELS,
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
from phasescope.workload.files.json_stream import JsonStream

TOOL = "GuideLLM"
LEVELS_KEY = "benchmarks"

_USED_KEYS = (
    "config",
    "args",
    "scheduler",
    "worker",
    "benchmarker",
    "request_totals",
    "metrics",
    "duration",
    "start_time",
)
_RATE_DIGITS = 4  # a sweep's rates are computed, and have sixteen


def read_benchmarks(stream: JsonStream) -> ToolResult:
    """From the list under LEVELS_KEY. Nearly all of its size is in the requests, which are skipped."""
    result = ToolResult(TOOL, more_detail="GuideLLM does not save them.")
    for index in stream.items():
        if stream.peek() != "{" or index > MAX_LEVELS:
            raise BadResult("has a list of benchmarks that is not GuideLLM's")
        benchmark = {}
        for key in stream.names():
            if key in _USED_KEYS:
                benchmark[key] = stream.value()
            else:
                stream.skip()
        _add_benchmark(result, benchmark)
    if not result.levels:
        raise BadResult("has an empty list of benchmarks. Give the result of a run that finished")
    return result


def describe(result: ToolResult, fields: dict[str, Any]) -> None:
    """Adds what the report says outside its benchmarks."""
    result.version = text_at(fields, "metadata.guidellm_version")
    result.model = result.model or text_at(fields, "args.model")
    result.url = result.url or text_at(fields, "args.target")


def _add_benchmark(result: ToolResult, benchmark: dict[str, Any]) -> None:
    strategy = first_found(benchmark, "config.strategy", "args.strategy", "scheduler.strategy")
    if not isinstance(strategy, dict) or not isinstance(benchmark.get("metrics"), dict):
        raise BadResult("has a list of benchmarks that is not that of GuideLLM 0.2 or later")
    if not result.levels:
        result.model = text_at(benchmark, "config.backend.model", "worker.backend_model", "benchmarker.backend.model")
        result.url = text_at(benchmark, "config.backend.target", "worker.backend_target", "benchmarker.backend.target")
        with suppress(TypeError, ValueError, OverflowError, OSError):
            result.started_at = datetime.fromtimestamp(benchmark.get("start_time", ""), UTC).isoformat("T", "seconds")
    level = ToolLevel(_load(strategy, benchmark), _stated(benchmark), checked(benchmark.get("duration"), Amount | None))
    if strategy.get("type_") == "constant":
        level.arrival = "constant"
    result.add(level)


def _load(strategy: dict[str, Any], benchmark: dict[str, Any]) -> Setting:
    kind = strategy.get("type_")
    if kind == "synchronous":
        return load_of(1, None)
    if kind == "concurrent":
        return load_of(checked(strategy.get("streams"), Count), None)
    rate = checked(strategy.get("rate"), Amount | None)
    if rate:
        return load_of(None, float(f"{rate:.{_RATE_DIGITS}g}"))
    if kind == "throughput":  # as many at once as it is allowed
        most = first_found(benchmark, "metrics.request_concurrency.total.max")
        return load_of(round(checked(strategy.get("max_concurrency") or most, Amount)), None)
    rate = checked(first_found(benchmark, "metrics.requests_per_second.total.mean"), Amount)  # a replayed trace
    return load_of(None, float(f"{rate:.{_RATE_DIGITS}g}"))


def _stated(benchmark: dict[str, Any]) -> StatedFigures:
    metrics = benchmark["metrics"]
    totals = checked(first_found(benchmark, "metrics.request_totals", "request_totals") or {}, dict[str, Count | None])
    # It prints the token rates of all requests, since those that were cut off at the end had tokens too. Before 0.4,
    # which moved the totals into the metrics, it printed those of the successful ones.
    counted = "total" if "request_totals" in metrics else "successful"
    stated = StatedFigures(
        ok=totals.get("successful"),
        failed=totals.get("errored"),
        cancelled=totals.get("incomplete"),
        input_tokens=_sum(metrics, f"prompt_token_count.{counted}"),
        output_tokens=_sum(metrics, f"output_token_count.{counted}"),
        input_tok_s=_mean(metrics, f"prompt_tokens_per_second.{counted}"),
        output_tok_s=_mean(metrics, f"output_tokens_per_second.{counted}"),
        requests_s=_mean(metrics, "requests_per_second.successful"),
        ttft_ms=_statistics(metrics, "time_to_first_token_ms"),
        tpot_ms=_statistics(metrics, "inter_token_latency_ms", count=totals.get("successful")),
        e2e_ms=_statistics(metrics, "request_latency", factor=1000),
        input_length=_statistics(metrics, "prompt_token_count"),
        output_length=_statistics(metrics, "output_token_count"),
    )
    if stated.input_tok_s is None:
        stated.input_tok_s = divided(stated.input_tokens, checked(benchmark.get("duration"), Amount | None))
    return stated


def _mean(metrics: Any, path: str) -> float | None:
    mean: float | None = checked(first_found(metrics, f"{path}.mean"), Amount | None)
    return mean


def _sum(metrics: Any, path: str) -> int | None:
    total = checked(first_found(metrics, f"{path}.total_sum"), Amount | None)
    return None if total is None else round(total)


def _statistics(metrics: Any, name: str, factor: float = 1, count: int | None = None) -> Statistics | None:
    """Of the successful requests."""
    distribution = first_found(metrics, f"{name}.successful")
    if not isinstance(distribution, dict) or not distribution.get("max"):  # with no sample, it writes zeros
        return None
    values = {"p50": distribution.get("median")} | checked(distribution.get("percentiles") or {}, dict[str, Any])
    values |= {key: distribution.get(key) for key in ("mean", "min", "max")}
    # Some versions write a negative time for a request with no first token, which spoils the mean too.
    if isinstance(values["min"], int | float) and values["min"] < 0:
        values = {key: value for key, value in values.items() if key != "mean" and not str(value).startswith("-")}
    values["stddev"] = distribution.get("std_dev") if "mean" in values else None
    values["count"] = count or distribution.get("count")
    return scaled(checked(values, Statistics), factor)
