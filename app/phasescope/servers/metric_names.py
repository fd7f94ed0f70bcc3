"""The names under which each server writes the figures of a reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Series:
    """The samples under these names, added up. If one of the names is missing, so is the figure."""

    names: tuple[str, ...]
    labels: Mapping[str, str]  # only samples with these; as in Prometheus, a missing label equals ""
    only_beside: str | None  # a name that must be on the page too


def series(*names: str, only_beside: str | None = None, **labels: str) -> Series:
    return Series(names, labels, only_beside)


@dataclass(frozen=True)
class MetricNames:
    server: str
    prefixes: tuple[str, ...]
    # By field of ServerReading. A page may carry several spellings of one figure, so only the first found is read.
    figures: Mapping[str, list[Series]]
    rank_labels: tuple[str, ...] = ()  # samples that differ only in these labels describe the same requests
    late_counters: frozenset[str] = field(default_factory=frozenset)  # figures that are not written while they are 0
    path: str = "/metrics"


# Version 0.9 writes both the present names and the older ones with `gpu_`.
VLLM = MetricNames(
    server="vllm",
    prefixes=("vllm:",),
    figures={
        "running": [series("num_requests_running")],
        "waiting": [series("num_requests_waiting")],
        "kv_usage": [series("kv_cache_usage_perc"), series("gpu_cache_usage_perc")],
        "preemptions": [series("num_preemptions_total")],
        # Only the first spelling includes what a KV connector fetched from outside the GPU.
        "cache_hits": [
            series("prompt_tokens_cached_total"),
            series("prefix_cache_hits_total"),
            series("gpu_prefix_cache_hits_total"),
        ],
        "cache_queries": [
            series("prompt_tokens_total", only_beside="prompt_tokens_cached_total"),
            series("prefix_cache_queries_total"),
            series("gpu_prefix_cache_queries_total"),
        ],
        "queue_s": [series("request_queue_time_seconds_sum")],
        "prefill_s": [series("request_prefill_time_seconds_sum")],
    },
)

SGLANG = MetricNames(
    server="sglang",
    prefixes=("sglang:", "sglang_"),  # the second is its router's
    figures={
        # These two gauges give the total with no priority, and then the same requests by priority.
        "running": [series("num_running_reqs", priority="")],
        "waiting": [series("num_queue_reqs", priority="")],
        "kv_usage": [series("token_usage")],
        "preemptions": [series("num_retracted_requests_total")],
        "cache_hits": [series("cached_tokens_total")],
        "cache_queries": [series("prompt_tokens_total")],
        "queue_s": [series("queue_time_seconds_sum")],
        "prefill_s": [series("per_stage_req_latency_seconds_sum", stage="prefill_forward")],
    },
    rank_labels=("tp_rank", "pp_rank", "moe_ep_rank"),  # only a dp_rank has requests of its own
    late_counters=frozenset(("preemptions", "cache_hits")),
)

LLAMA_CPP = MetricNames(
    server="llama.cpp",
    prefixes=("llamacpp:",),
    figures={
        "running": [series("requests_processing")],
        "waiting": [series("requests_deferred")],
        "kv_usage": [series("kv_cache_usage_ratio")],
        "cache_hits": [series("prompt_tokens_cached_total")],
        "cache_queries": [series("prompt_tokens_cached_total", "prompt_tokens_total")],  # the second omits the first
        "prefill_s": [series("prompt_seconds_total")],
    },
)

TGI = MetricNames(
    server="tgi",
    prefixes=("tgi_",),
    figures={
        "running": [series("batch_current_size")],
        "waiting": [series("queue_size")],
        "queue_s": [series("request_queue_duration_sum")],
        "prefill_s": [series("batch_inference_duration_sum", method="prefill")],
    },
)

# Its num_requests_waiting is not read: that is an inbox which every step empties, and is near 0 however long the queue.
TENSORRT_LLM = MetricNames(
    server="tensorrt-llm",
    prefixes=("trtllm_",),
    figures={
        "running": [series("num_requests_running")],
        "kv_usage": [series("kv_cache_utilization")],
        "cache_hits": [series("kv_cache_reused_blocks_total")],
        "cache_queries": [series("kv_cache_reused_blocks_total", "kv_cache_missed_blocks_total")],
        "queue_s": [series("request_queue_time_seconds_sum")],
        "prefill_s": [series("request_prefill_time_seconds_sum")],
    },
    path="/prometheus/metrics",  # its /metrics is JSON
)

SERVERS = (VLLM, SGLANG, LLAMA_CPP, TGI, TENSORRT_LLM)
USUAL_PATHS = tuple(dict.fromkeys(names.path for names in SERVERS))
