"""SGLang."""

from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import (
    Engine,
    Flag,
    JsonObject,
    MetricNames,
    Settings,
    SettingsPage,
    series,
    share,
    size,
    switch,
)


def _read_settings(info: JsonObject, _model: str) -> Settings:
    """The page holds the launch arguments and the state of each scheduler."""
    # Without --max-running-requests, the scheduler works out a limit of its own.
    batch_limit = None
    match info:
        case {"internal_states": [{"effective_max_running_requests_per_dp": limit}, *_]}:
            batch_limit = size(limit)
    speculative = None
    if "speculative_algorithm" in info:
        speculative = bool(info["speculative_algorithm"])
    cache_disabled = switch(info.get("disable_radix_cache"))
    config = SchedulerConfig(
        batch_limit=batch_limit or size(info.get("max_running_requests")),
        chunk_tokens=size(info.get("chunked_prefill_size")),
        cache_tokens=size(info.get("max_total_num_tokens")),
        block_tokens=size(info.get("page_size")),
        prefix_cache=None if cache_disabled is None else not cache_disabled,
        memory_share=share(info.get("mem_fraction_static")),
        mixed_chunks=switch(info.get("enable_mixed_chunk")),
        speculative=speculative,
        replicas=size(info.get("dp_size")),
    )
    return Settings(config, size(info.get("context_length")))


_METRICS = MetricNames(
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

ENGINE = Engine(
    name="sglang",
    title="SGLang",
    owner="sglang",
    metrics=_METRICS,
    settings_page=SettingsPage(("/server_info", "/get_server_info"), _read_settings),
    obeys_ignore_eos=True,
    takes_cache_salt=True,
    flags={
        "batch_limit": Flag("--max-running-requests"),
        "chunk_tokens": Flag("--chunked-prefill-size"),
        "mixed_chunks": Flag("--enable-mixed-chunk"),
        "prefix_cache": Flag("--disable-radix-cache", turns_off=True),
        "memory_share": Flag("--mem-fraction-static"),
        "replicas": Flag("--dp-size"),
        "separate_workers": Flag("--disaggregation-mode", needs_deployment=True),
    },
    compute_flag="--tp-size",
    cache_report_flag="--enable-cache-report",
    tunes_itself=True,
    defaults=SchedulerConfig(mixed_chunks=False),
)
