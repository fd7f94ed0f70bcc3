"""TensorRT-LLM."""

from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import Engine, Flag, MetricNames, series

# Its num_requests_waiting is not read: that is an inbox which every step empties, and is near 0 however long the queue.
_METRICS = MetricNames(
    prefix="trtllm_",
    figures={
        "running": [series("num_requests_running")],
        "kv_usage": [series("kv_cache_utilization")],
        "cache_hits": [series("kv_cache_reused_blocks_total")],
        "cache_queries": [series("kv_cache_reused_blocks_total", "kv_cache_missed_blocks_total")],
        "queue_s": [series("request_queue_time_seconds_sum")],
        "prefill_s": [series("request_prefill_time_seconds_sum")],
    },
    paths=("/prometheus/metrics",),  # its /metrics is JSON
)

ENGINE = Engine(
    name="tensorrt-llm",
    title="TensorRT-LLM",
    owner="tensorrt_llm",
    metrics=_METRICS,
    obeys_ignore_eos=True,
    flags={
        "batch_limit": Flag("--max_batch_size"),
        "chunked_prefill": Flag("--enable_chunked_prefill"),
        "chunk_tokens": Flag("--max_num_tokens", least=lambda config: config.batch_limit or 0),
        "memory_share": Flag("--free_gpu_memory_fraction", most=lambda _: 0.95),
    },
    compute_flag="--tp_size",
    defaults=SchedulerConfig(reserves_answers=True, block_tokens=32),  # its policy is GUARANTEED_NO_EVICT
    default_limits=(SchedulerConfig(batch_limit=2048),),  # and prompts are computed whole
)
