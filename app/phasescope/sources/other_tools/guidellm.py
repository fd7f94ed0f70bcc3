"""GuideLLM's benchmarks.json, in which each benchmark is a level. It does not keep every token's time.

Its "inter token latency" is a request's time from first token to last over the tokens after the first, which is our
TPOT, though it weights each request by its tokens. Its "time per output token" includes the TTFT, and is not used.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from phasescope.analysis.figures.summary import Spread
from phasescope.profile.model import Setting
from phasescope.sources.other_tools.fields import Fields, checked
from phasescope.sources.other_tools.request_log import BadResult
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, load_of
from phasescope.workload.files.json_stream import JsonStream

LEVELS_KEY = "benchmarks"

_SET_UP_KEYS = ("config", "args", "scheduler", "worker", "benchmarker")  # by version
_USED_KEYS = (*_SET_UP_KEYS, "request_totals", "metrics", "duration", "start_time")
_RATE_DIGITS = 4  # a sweep's rates are computed, and have sixteen


def read_benchmarks(stream: JsonStream) -> ToolResult:
    """From the list under LEVELS_KEY. Nearly all of its size is in the requests, which are skipped."""
    result = ToolResult("GuideLLM", more_detail="GuideLLM does not save them.")
    for _ in stream.items():
        if stream.peek() != "{":
            raise BadResult("has a list of benchmarks that is not GuideLLM's")
        benchmark = {}
        for key in stream.names():
            if key in _USED_KEYS:
                benchmark[key] = stream.value()
            else:
                stream.skip()
        _add_benchmark(result, Fields(benchmark))
    if not result.levels:
        raise BadResult("has an empty list of benchmarks. Give the result of a run that finished")
    return result


def described(result: ToolResult, report: Fields) -> ToolResult:
    """With what the report says outside its benchmarks."""
    result.version = report.text("metadata.guidellm_version")
    result.model = result.model or report.text("args.model")
    result.url = result.url or report.text("args.target")
    return result


def _add_benchmark(result: ToolResult, benchmark: Fields) -> None:
    strategy = benchmark.at("config.strategy", "args.strategy", "scheduler.strategy")
    if not isinstance(strategy.value, dict) or not isinstance(benchmark.get("metrics"), dict):
        raise BadResult("has a list of benchmarks that is not that of GuideLLM 0.2 or later")
    if not result.levels:
        result.model = benchmark.text("config.backend.model", "worker.backend_model", "benchmarker.backend.model")
        result.url = benchmark.text("config.backend.target", "worker.backend_target", "benchmarker.backend.target")
        with suppress(TypeError, ValueError, OverflowError, OSError):
            result.started_at = datetime.fromtimestamp(benchmark.get("start_time"), UTC).isoformat("T", "seconds")
    level = ToolLevel(_load(strategy, benchmark.at("metrics")), _stated(benchmark), benchmark.amount("duration"))
    if strategy.get("type_") == "constant":
        level.arrival = "constant"
    result.add(level)


def _load(strategy: Fields, metrics: Fields) -> Setting:
    kind = strategy.get("type_")
    if kind == "synchronous":
        return load_of(1, None)
    if kind == "concurrent":
        return load_of(strategy.count("streams"), None)
    if kind == "throughput" and not strategy.amount("rate"):  # as many at once as it is allowed
        return load_of(strategy.count("max_concurrency") or metrics.count("request_concurrency.total.max"), None)
    rate = strategy.amount("rate") or metrics.amount("requests_per_second.total.mean")  # a replayed trace names none
    return load_of(None, rate and float(f"{rate:.{_RATE_DIGITS}g}"))


def _stated(benchmark: Fields) -> StatedFigures:
    metrics = benchmark.at("metrics")
    totals = benchmark.at("metrics.request_totals", "request_totals")
    # It prints the token rates of all requests, since those that were cut off at the end had tokens too. Before 0.4,
    # which moved the totals into the metrics, it printed those of the successful ones.
    counted = "total" if "request_totals" in metrics.value else "successful"
    return StatedFigures(
        ok=totals.count("successful"),
        failed=totals.count("errored"),
        cancelled=totals.count("incomplete"),
        input_tokens=metrics.count(f"prompt_token_count.{counted}.total_sum"),
        output_tokens=metrics.count(f"output_token_count.{counted}.total_sum"),
        input_tok_s=metrics.amount(f"prompt_tokens_per_second.{counted}.mean"),
        output_tok_s=metrics.amount(f"output_tokens_per_second.{counted}.mean"),
        requests_s=metrics.amount("requests_per_second.successful.mean"),
        ttft_ms=_spread(metrics, "time_to_first_token_ms"),
        tpot_ms=_spread(metrics, "inter_token_latency_ms", count=totals.count("successful")),
        e2e_ms=_spread(metrics, "request_latency", factor=1000),
        input_length=_spread(metrics, "prompt_token_count"),
        output_length=_spread(metrics, "output_token_count"),
    )


def _spread(metrics: Fields, name: str, factor: float = 1, count: int | None = None) -> Spread | None:
    """Of the successful requests."""
    distribution = metrics.at(f"{name}.successful")
    if not distribution.get("max"):  # with no sample, it writes zeros
        return None
    values = distribution.value | checked(distribution.get("percentiles") or {}, dict[str, Any])
    # Some versions write a negative time for a request with no first token, which spoils the mean too.
    if str(values.get("min")).startswith("-"):
        values = {key: value for key, value in values.items() if not str(value).startswith("-")}
        values |= {"mean": None, "std_dev": None}
    return Fields(values).spread(factor=factor, count=count)
