"""vLLM."""

import math
from collections.abc import Mapping

from phasescope.servers.config import SchedulerConfig, combined
from phasescope.servers.engine import Engine, Flag, LabelsByMetric, MetricNames, series, share, size, switch

_CONFIG_METRIC = "vllm:cache_config_info"  # a sample for each data-parallel engine, with its settings as labels
_DRAFT_METRIC = "vllm:spec_decode_num_draft_tokens_total"  # written only with speculative decoding


def _read_config(metrics: LabelsByMetric) -> SchedulerConfig:
    has_drafts = _DRAFT_METRIC in metrics
    return combined([_config_of(labels, has_drafts) for labels in metrics.get(_CONFIG_METRIC, ()) if labels])


def _config_of(labels: Mapping[str, str], has_drafts: bool) -> SchedulerConfig:
    block_tokens = size(labels.get("block_size"))
    blocks = size(labels.get("num_gpu_blocks"))
    cache_tokens = size(labels.get("kv_cache_size_tokens"))
    if cache_tokens is None and blocks and block_tokens:
        cache_tokens = size(blocks * block_tokens)
    return SchedulerConfig(
        cache_tokens=cache_tokens,
        block_tokens=block_tokens,
        prefix_cache=switch(labels.get("enable_prefix_caching")),
        cache_bytes=size(labels.get("kv_cache_memory_bytes")),
        memory_share=share(labels.get("gpu_memory_utilization")),
        speculative=has_drafts,
        replicas=1,
    )


def _accepts(config: SchedulerConfig) -> bool:
    """A step's token budget must hold a token for each stream."""
    return (config.batch_limit or 0) <= (config.chunk_tokens or math.inf)


# Version 0.9 writes both the present names and the older ones with `gpu_`.
_METRICS = MetricNames(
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
    config_metrics=(_CONFIG_METRIC, _DRAFT_METRIC),
    read_config=_read_config,
)

ENGINE = Engine(
    name="vllm",
    title="vLLM",
    owner="vllm",
    metrics=_METRICS,
    obeys_ignore_eos=True,
    takes_cache_salt=True,
    special_tokens=True,
    flags={
        "batch_limit": Flag("--max-num-seqs"),
        "chunk_tokens": Flag("--max-num-batched-tokens"),
        "prefix_cache": Flag("--enable-prefix-caching"),
        "memory_share": Flag("--gpu-memory-utilization"),
        "cache_bytes": Flag("--kv-cache-memory-bytes"),
        "replicas": Flag("--data-parallel-size"),
        "separate_workers": Flag("--kv-transfer-config", needs_deployment=True),
    },
    compute_flag="--tensor-parallel-size",
    cache_report_flag="--enable-prompt-tokens-details",
    key_variable="VLLM_API_KEY",
    accepts=_accepts,
    tunes_itself=True,
)
