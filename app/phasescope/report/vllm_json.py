"""A summary in the form of `vllm bench serve --save-result`, for the scripts that read those files."""

import json
from datetime import datetime
from typing import Any

from phasescope.analysis.figures.intervals import PERCENTILES
from phasescope.analysis.figures.summary import Level, Spread, Summary
from phasescope.profile.model import Profile

_BACKENDS = {"chat": "openai-chat", "completions": "openai", "responses": "openai-responses"}
_STATISTICS = {"mean": "mean", "median": "p50", "std": "stddev"} | {name: name for name in PERCENTILES}


def vllm_json_text(summary: Summary, profile: Profile) -> str:
    """An object for each level, one on a line, as --append-result writes them. A figure that is missing is null."""
    return "".join(json.dumps(_run(summary, profile, level)) + "\n" for level in summary.levels)


def _run(summary: Summary, profile: Profile, level: Level) -> dict[str, Any]:
    backend = _BACKENDS.get(summary.target.api, summary.target.api)
    throughput = level.throughput
    return {
        "date": _date(summary.started_at),
        "endpoint_type": backend,
        "backend": backend,
        "label": level.label,
        "model_id": summary.target.model,
        "tokenizer_id": summary.target.model,  # the counts are the server's own
        "written_by": "phasescope",
        "simulated": summary.target.simulated,
        "num_prompts": _sum(level.requests.ok, level.requests.failed),
        "request_rate": _request_rate(level),
        "burstiness": _burstiness(profile),
        "max_concurrency": level.concurrency,
        "duration": level.measured_s,
        "completed": level.requests.ok,
        "failed": level.requests.failed,
        "total_input_tokens": level.tokens.input,
        "total_output_tokens": level.tokens.output,
        "request_throughput": throughput.requests_s,
        "request_goodput": level.slo and level.slo.goodput_requests_s,
        "output_throughput": throughput.output_tok_s,
        "total_token_throughput": _sum(throughput.input_tok_s, throughput.output_tok_s),
        **_latency("ttft", level.ttft_ms),
        **_latency("tpot", level.tpot_ms),
        **_latency("itl", level.itl_ms),
        **_latency("e2el", level.e2e_ms),
    }


def _date(started_at: str) -> str | None:
    try:
        return f"{datetime.fromisoformat(started_at):%Y%m%d-%H%M%S}"
    except ValueError:
        return None


def _sum(one: float | None, other: float | None) -> float | None:
    if one is None or other is None:
        return None
    return one + other


def _request_rate(level: Level) -> float | str | None:
    if not level.setting.open_loop:
        return "inf"
    return level.rate or level.throughput.requests_s  # a trace has no one rate


def _burstiness(profile: Profile) -> float | str:
    if profile.arrival == "constant":
        return "inf"
    return profile.burstiness if profile.arrival == "gamma" else 1.0


def _latency(metric: str, spread: Spread | None) -> dict[str, float | None]:
    return {f"{name}_{metric}_ms": getattr(spread, ours, None) for name, ours in _STATISTICS.items()}
