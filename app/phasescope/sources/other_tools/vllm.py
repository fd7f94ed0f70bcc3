"""The result of `vllm bench serve`, and of the scripts that it grew from or that copied it, such as SGLang's.

A run is one JSON object, and --append-result puts several in a file. Its TTFT, TPOT and ITL are defined as ours are.
--save-detailed adds lists with an entry for each request, among them every gap. Only newer versions give start times.
"""

import heapq
import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.fold.columns import Integers
from phasescope.display import counted, milliseconds
from phasescope.servers.engines import engine_named
from phasescope.sources.other_tools.fields import Amount, Count, Fields, checked
from phasescope.sources.other_tools.request_log import (
    BadResult,
    GapFile,
    RequestLog,
    check_request_count,
    failure_of,
    microseconds,
    spread_of,
    token_counts,
)
from phasescope.sources.other_tools.result import StatedFigures, ToolLevel, ToolResult, load_of
from phasescope.wire.faults import Fault
from phasescope.workload.files.json_stream import JsonStream

TOOL = "vllm bench serve"
LISTS = ("input_lens", "output_lens", "ttfts", "latencies", "start_times", "queue_times", "itls", "errors")

_US_PER_S = 1e6
_APIS = {"openai-chat": "chat", "openai": "completions", "vllm": "completions", "openai-responses": "responses"}
_NOTABLE_DIFFERENCE = 0.01  # between a figure that the file states and the same one from its gaps
_NOTABLE_QUEUE_US = 10_000  # the client's own wait is under this unless its cap held the request back


class _RunHead(Struct):
    duration: Amount
    completed: Count
    failed: Count | None = None
    num_prompts: Count | None = None
    date: str | None = None
    model_id: str | None = None
    backend: str | None = None
    endpoint_type: str | None = None
    request_rate: Annotated[float, Meta(ge=0)] | Literal["trace"] | None = None
    burstiness: Annotated[float, Meta(gt=0)] | None = None
    max_concurrency: Count | None = None
    ramp_up_start_rps: Amount | None = None
    ramp_up_end_rps: Amount | None = None
    total_input_tokens: Count | None = None
    total_output_tokens: Count | None = None
    request_throughput: Amount | None = None
    output_throughput: Amount | None = None


class RequestLists:
    """The lists of one run, taken from the stream as they come."""

    def __init__(self) -> None:
        self.numbers: dict[str, NDArray[np.float64]] = {}  # by the file's key
        self.gaps: GapFile | None = None
        self.failures: dict[int, Fault] = {}

    def read(self, key: str, stream: JsonStream) -> None:
        entries = _entries(stream)
        if key == "itls":
            self.gaps = GapFile()
            for gaps in entries:
                self.gaps.add(gaps, _US_PER_S)
        elif key == "errors":
            self.failures = {row: failure_of(str(error)) for row, error in enumerate(entries) if error}
        else:
            try:
                self.numbers[key] = np.frombuffer(array("d", (float(entry or 0) for entry in entries)))
            except (TypeError, ValueError, OverflowError):
                raise BadResult(f"has an entry in {key} that is not a number. Give it as it was saved") from None


def _entries(stream: JsonStream) -> Iterator[Any]:
    for row in stream.items():
        check_request_count(row + 1)
        yield stream.value()


def is_run(fields: dict[str, Any]) -> bool:
    return "duration" in fields and "completed" in fields


def read_run(fields: dict[str, Any], lists: RequestLists) -> ToolResult:
    head: _RunHead = checked(fields, _RunHead)
    backend = head.backend or head.endpoint_type or ""
    result = ToolResult(TOOL, model=head.model_id, api=_APIS.get(backend))
    with suppress(ValueError):
        result.started_at = datetime.strptime(head.date or "", "%Y%m%d-%H%M%S").isoformat()
    result.more_detail = "Add --save-detailed to `vllm bench serve` to get them."
    if "total_output_tokens_retokenized" in fields:
        result.tool = "SGLang bench_serving"
        result.more_detail = "Add --output-details to the benchmark to get them."
    if fields.get("written_by") == "phasescope":
        result.tool = "phasescope's --vllm-json"
        result.more_detail = "They are in the recording that it was written from."
    result.server = engine_named(backend).name or None
    result.add(_level(head, fields, lists, result))
    return result


def _level(head: _RunHead, fields: dict[str, Any], lists: RequestLists, result: ToolResult) -> ToolLevel:
    stated = _stated(head, Fields(fields))
    rate = _rate(head, result)
    concurrency = head.max_concurrency
    if not rate and not concurrency:
        concurrency = head.completed + (stated.failed or 0)
        result.warnings["all_at_once"] = (
            "The run had neither a rate nor --max-concurrency, so all its requests were sent at once. It is shown as "
            "one user for each request, and its load fell as they ended."
        )
    level = ToolLevel(load_of(concurrency, rate), stated, head.duration)
    if head.burstiness == math.inf:
        level.arrival = "constant"
    elif head.burstiness not in (None, 1):
        level.arrival = "gamma"
        level.burstiness = head.burstiness or 1
    if lists.gaps and "ttfts" in lists.numbers:
        requests = _requests(head, lists, lists.gaps, level)
        level.requests = requests
        stated.input_length = spread_of(requests.input_tokens[requests.succeeded()])
        stated.output_length = spread_of(requests.output_tokens[requests.succeeded()])
        _warn_of_oddities(result, requests)
        _warn_if_tpot_differs(result, requests, stated.tpot_ms)
    return level


def _rate(head: _RunHead, result: ToolResult) -> float | None:
    if head.ramp_up_start_rps is not None and head.ramp_up_end_rps is not None:
        result.warnings["ramp"] = (
            f"The rate rose from {head.ramp_up_start_rps:g} to {head.ramp_up_end_rps:g} requests a second during the "
            "run. It is shown as one level, at the middle of that range."
        )
        return (head.ramp_up_start_rps + head.ramp_up_end_rps) / 2
    if head.request_rate == "trace":
        result.warnings["ramp"] = "The requests were sent at a trace's times. They are one level, at their mean rate."
        return (head.completed + (head.failed or 0)) / head.duration if head.duration else None
    if head.request_rate == math.inf:
        return None
    return head.request_rate


def _stated(head: _RunHead, fields: Fields) -> StatedFigures:
    failed = head.failed
    if failed is None and head.num_prompts is not None:
        failed = max(0, head.num_prompts - head.completed)
    return StatedFigures(
        ok=head.completed,
        failed=failed,
        cancelled=0,  # it waits for every request
        input_tokens=head.total_input_tokens,
        output_tokens=head.total_output_tokens,
        output_tok_s=head.output_throughput,
        requests_s=head.request_throughput,
        ttft_ms=_latency(fields, "ttft", head.completed),
        tpot_ms=_latency(fields, "tpot"),
        itl_ms=_latency(fields, "itl"),
        e2e_ms=_latency(fields, "e2el", head.completed) or _latency(fields, "e2e_latency", head.completed),
        input_length=_mean_length(head.total_input_tokens, head.completed),
        output_length=_mean_length(head.total_output_tokens, head.completed),
    )


def _latency(fields: Fields, metric: str, count: int | None = None) -> Spread | None:
    latency = fields.spread(f"{{}}_{metric}_ms", count=count)
    if not (latency.mean or latency.p50 or latency.p99):  # with no sample, the tool writes zeros
        return None
    return latency


def _mean_length(tokens: int | None, requests: int) -> Spread | None:
    if not tokens or not requests:
        return None
    return Spread(requests, mean=tokens / requests)


def _requests(head: _RunHead, lists: RequestLists, gaps: GapFile, level: ToolLevel) -> RequestLog:
    numbers = lists.numbers
    for key in ("input_lens", "output_lens", *numbers):
        entries = len(numbers.get(key, ()))
        if entries != len(gaps):
            raise BadResult(f"has {entries:,} entries in {key} and {len(gaps):,} in itls. Give it as it was saved")
    zeros = np.zeros(len(gaps))
    requests = RequestLog(
        sent_us=zeros.astype(np.int64),
        ttft_us=microseconds(numbers["ttfts"], _US_PER_S, "ttfts"),
        latency_us=microseconds(numbers.get("latencies", zeros), _US_PER_S, "latencies"),
        input_tokens=token_counts(numbers["input_lens"], "input_lens"),
        output_tokens=token_counts(numbers["output_lens"], "output_lens"),
        gaps=gaps,
        failures={row: failure for row, failure in lists.failures.items() if row < len(gaps)},
    )
    # A request can fail with no message, and then only the count of the completed ones tells.
    unexplained = max(0, len(requests) - len(requests.failures) - head.completed)
    for row in np.flatnonzero(requests.succeeded() & (requests.output_tokens == 0))[:unexplained].tolist():
        requests.failures[row] = failure_of("")

    starts_s = numbers.get("start_times", zeros)
    if not starts_s.any() and len(requests) > 1:
        requests.aligned = False
        requests.sent_us = _made_up_starts_us(requests.ended_us(), level)
        return requests
    # A request that failed before it was sent has a start time of 0.
    was_sent = requests.succeeded() | (starts_s > 0)
    origin_s = starts_s[was_sent].min(initial=starts_s.max())
    requests.sent_us = microseconds(np.maximum(starts_s - origin_s, 0), _US_PER_S, "start_times")
    if level.setting.open_loop:
        queued_us = microseconds(np.maximum(numbers.get("queue_times", zeros), 0), _US_PER_S, "queue_times")
        requests.queued_us = np.minimum(queued_us, requests.sent_us)
    return requests


def _made_up_starts_us(durations_us: Integers, level: ToolLevel) -> Integers:
    """Evenly spaced arrivals that wait for the cap, and that all end within the run."""
    spacing_us = _US_PER_S / level.setting.rate if level.setting.rate else 1
    length_us = (level.duration_s or 0) * _US_PER_S
    free_us = [0.0] * (level.setting.concurrency or len(durations_us))
    starts_us = np.zeros(len(durations_us))
    for row, duration_us in enumerate(map(int, durations_us)):
        start_us = max(row * spacing_us, free_us[0])
        heapq.heapreplace(free_us, start_us + duration_us)
        starts_us[row] = max(0, min(start_us, length_us - duration_us - 1))
    return microseconds(starts_us, 1, "duration")


def _warn_of_oddities(result: ToolResult, requests: RequestLog) -> None:
    succeeded = requests.succeeded()
    empty = succeeded & (requests.ttft_us == 0) & (requests.output_tokens == 0)
    answered = succeeded & ~empty
    if empty.any() and answered.any():
        median_ms = float(np.median(requests.ttft_us[answered])) / 1000
        result.warnings["empty_answers"] = (
            f"{counted(int(empty.sum()), 'request')} ended with no token. {result.tool} counts them as successes with "
            f"a TTFT of 0, and so do these figures. The median TTFT of the others is {milliseconds(median_ms)}."
        )
    if np.max(requests.queued_us) > _NOTABLE_QUEUE_US:
        result.token_time_warnings["client_queue"] = (
            f"Requests waited in the client before they were sent, and {result.tool} leaves that wait out of its TTFT. "
            "Here TTFT includes it, as a user would feel it. The tool's own figure is ttft_ms in the JSON."
        )


def _warn_if_tpot_differs(result: ToolResult, requests: RequestLog, stated: Spread | None) -> None:
    """Older versions timed an answer to the end of the reply, and did not save that time."""
    measured = requests.tpot_ms(np.frombuffer(requests.gaps.spans_us, np.int64))
    differences = []
    for name in ("mean", "p50", "p99"):
        theirs = getattr(stated, name, None)
        ours = getattr(measured, name, None)
        if theirs and ours and abs(ours / theirs - 1) > _NOTABLE_DIFFERENCE:
            differences.append(f"{name} {milliseconds(theirs)}, not {milliseconds(ours)}")
    if differences:
        result.token_time_warnings["tpot_differs"] = (
            f"The file states another TPOT than its own gaps give ({'; '.join(differences)}). Here an answer is timed "
            "to its last token. Older versions of the tool timed it to the end of the reply."
        )
