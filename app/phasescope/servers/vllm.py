"""vLLM."""

import math
from collections.abc import Mapping

from phasescope.servers.config import SchedulerConfig, combined
from phasescope.servers.engine import Engine, Flag, LabelsByMetric, MetricNames, amount, series, share, size, switch

_CONFIG_METRIC = "vllm:cache_config_info"  # a sample for each data-parallel engine, with its settings as labels
_DRAFT_METRIC = "vllm:spec_decode_num_draft_tokens_total"  # written only with speculative decoding
_SMALLEST_DEFAULT_CHUNK = 2048


def _read_config(metrics: LabelsByMetric) -> SchedulerConfig:
    engines = [labels for labels in metrics.get(_CONFIG_METRIC, ()) if labels]
    return combined([_config_of(labels, len(engines), _DRAFT_METRIC in metrics) for labels in engines])


def _cache_tokens(labels: Mapping[str, str], engines: int) -> int | None:
    """Unknown for sliding-window and Mamba models: their stated size holds only for requests of the full context."""
    block_tokens = size(labels.get("block_size"))
    blocks = size(labels.get("num_gpu_blocks"))
    stated = size(labels.get("kv_cache_size_tokens"))
    full_requests = amount(labels.get("kv_cache_max_concurrency"))
    if stated and blocks and block_tokens and full_requests:
        # In a plain model, a request takes just the blocks that its tokens fill. The count may be of all engines.
        filled = math.ceil(stated / full_requests / block_tokens)
        return stated if round(blocks / full_requests) in (filled, filled * engines) else None
    if size(labels.get("mamba_block_size")) or size(labels.get("sliding_window")):
        return None
    return stated or size((blocks or 0) * (block_tokens or 0))


def _config_of(labels: Mapping[str, str], engines: int, has_drafts: bool) -> SchedulerConfig:
    return SchedulerConfig(
        cache_tokens=_cache_tokens(labels, engines),
        block_tokens=size(labels.get("block_size")),
        prefix_cache=switch(labels.get("enable_prefix_caching")),
        cache_bytes=size(labels.get("kv_cache_memory_bytes")),
        memory_share=share(labels.get("gpu_memory_utilization")),
        speculative=has_drafts,
        replicas=1,
    )


# It does not start unless a step's budget holds a token for each stream.
_BATCH_LIMIT = Flag(
    "--max-num-seqs",
    most=lambda config: config.chunk_tokens or _SMALLEST_DEFAULT_CHUNK,
    caveat="--max-num-batched-tokens must be at least as large",
)
_CHUNK = Flag(
    "--max-num-batched-tokens",
    least=lambda config: config.batch_limit or 0,
    caveat="--max-num-seqs must be no larger",
)

# Version 0.9 writes both the present names and the older ones with `gpu_`.
_METRICS = MetricNames(
    prefix="vllm:",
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
        "drafts": [series("spec_decode_num_drafts_total")],
        "draft_tokens": [series("spec_decode_num_draft_tokens_total")],
        "accepted_tokens": [series("spec_decode_num_accepted_tokens_total")],
    },
    length_histograms={"prompts": "request_prompt_tokens", "answers": "request_generation_tokens"},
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
        "batch_limit": _BATCH_LIMIT,
        "chunk_tokens": _CHUNK,
        "prefix_cache": Flag("--enable-prefix-caching"),
        "memory_share": Flag("--gpu-memory-utilization", most=lambda _: 0.95),
        "cache_bytes": Flag("--kv-cache-memory-bytes"),
        "replicas": Flag("--data-parallel-size"),
        "separate_workers": Flag("--kv-transfer-config", needs_deployment=True),
    },
    compute_flag="--tensor-parallel-size",
    speculation_flag="--speculative-config",
    cache_report_flag="--enable-prompt-tokens-details",
    key_variable="VLLM_API_KEY",
    tunes_itself=True,
    defaults=SchedulerConfig(block_tokens=16),
    default_limits=(
        SchedulerConfig(batch_limit=256, chunk_tokens=_SMALLEST_DEFAULT_CHUNK),  # under 70 GB, and the A100
        SchedulerConfig(batch_limit=1024, chunk_tokens=8192),
        SchedulerConfig(batch_limit=1024, chunk_tokens=16384),  # from 160 GB
    ),
)
