"""Holds the figures that phasescope works out from a tool's token times against those that the tool stated.

The samples were made against the simulator by vLLM 0.32 (and the Rust client of 0.35), aiperf 0.13, and GuideLLM 0.8
and 0.3. Only the first of each list of GuideLLM's requests is kept.
"""

import json
from pathlib import Path

from phasescope.sources.results import read_results

SAMPLES = Path(__file__).with_name("samples")
WITH_TOKEN_TIMES = [SAMPLES / name for name in ("vllm-detailed.json", "vllm-rust.json", "aiperf-users")]

_VLLM_NAMES = {"ttft_ms": "ttft", "tpot_ms": "tpot", "itl_ms": "itl", "e2e_ms": "e2el"}
_AIPERF_NAMES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "inter_token_latency",
    "itl_ms": "inter_chunk_latency",
    "e2e_ms": "request_latency",
}


def stated_by_vllm(run):
    stated = {
        "throughput.output_tok_s": run.get("output_throughput"),
        "throughput.requests_s": run.get("request_throughput"),
        "tokens.output": run["total_output_tokens"],
        "tokens.input": run["total_input_tokens"],
        "requests.ok": run["completed"],
    }
    for ours, theirs in _VLLM_NAMES.items():
        for name, key in {"mean": "mean", "stddev": "std", "p50": "median", "p90": "p90", "p99": "p99"}.items():
            stated[f"{ours}.{name}"] = run.get(f"{key}_{theirs}_ms")
    return {name: value for name, value in stated.items() if value is not None}


def stated_by_aiperf(summary):
    stated = {
        "throughput.output_tok_s": summary["output_token_throughput"]["avg"],
        "throughput.input_tok_s": summary["input_token_throughput"]["avg"],
        "throughput.requests_s": summary["request_throughput"]["avg"],
        "tokens.output": summary["total_osl"]["avg"],
        "tokens.input": summary["total_isl"]["avg"],
        "requests.ok": summary["request_count"]["avg"],
    }
    for ours, theirs in _AIPERF_NAMES.items():
        for name in ("mean", "min", "p50", "p90", "p95", "p99", "max"):
            stated[f"{ours}.{name}"] = summary[theirs][name.replace("mean", "avg")]
    return stated


def figure(figures, name):
    group, member = name.split(".")
    return getattr(getattr(figures, group), member)


def differences(path):
    """Ours over theirs, less one, by figure. A folder is aiperf's."""
    if path.is_dir():
        stated = stated_by_aiperf(json.loads((path / "profile_export_aiperf.json").read_text()))
    else:
        stated = stated_by_vllm(json.loads(path.read_text()))
    summary = read_results(path).summary
    return {name: figure(summary, name) / value - 1 for name, value in stated.items()}
