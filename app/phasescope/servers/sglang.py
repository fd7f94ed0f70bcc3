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

_DEFAULT_CHUNKS = (2048, 4096, 8192, 16384)  # by the GPU's memory: under 20, 60 and 160 GB, and more

# What the memory share leaves must hold the activations, for which SGLang reckons 1.5 MB a token of the chunk.
# The GPU's size is unknown, so these are what 80 GB can bear.
_HIGHEST_SHARE = 0.9
_HIGHEST_SHARE_FOR_LARGE_CHUNKS = 0.85
_LARGE_CHUNK = 8192


def _highest_share(config: SchedulerConfig) -> float:
    """A smaller GPU has a lower share by default, so no more than a third of the present room is taken."""
    highest = _HIGHEST_SHARE
    if (config.chunk_tokens or 0) > _LARGE_CHUNK:
        highest = _HIGHEST_SHARE_FOR_LARGE_CHUNKS
    present = config.memory_share or highest
    return min(highest, round(present + (1 - present) / 3, 2))


def _largest_chunk(config: SchedulerConfig) -> int:
    if (config.memory_share or 0) > _HIGHEST_SHARE_FOR_LARGE_CHUNKS:
        return max(config.chunk_tokens or 0, _DEFAULT_CHUNKS[0])
    return _DEFAULT_CHUNKS[-1]


def _read_settings(info: JsonObject, _model: str) -> Settings:
    """The page holds the launch arguments and the state of each scheduler."""
    ranks = size(info.get("attn_dp_size")) or 1
    replicas = size(info.get("dp_size"))
    if ranks == 1 and info.get("enable_dp_attention") is True:  # older releases count the ranks in dp_size
        ranks, replicas = replicas or 1, 1
    batch_limit = (size(info.get("max_running_requests")) or 0) // ranks
    match info:  # without --max-running-requests, the scheduler works out a limit of its own
        case {"internal_states": [{"effective_max_running_requests_per_dp": limit}, *_]}:
            batch_limit = size(limit) or batch_limit
    speculative = None
    if "speculative_algorithm" in info:
        speculative = bool(info["speculative_algorithm"])
    cache_disabled = switch(info.get("disable_radix_cache"))
    cache_tokens = size(info.get("max_total_num_tokens"))
    block_tokens = size(info.get("page_size"))
    cache_cap = size(info.get("max_total_tokens"))
    if cache_cap and cache_tokens and cache_tokens + (block_tokens or 1) <= cache_cap:
        cache_cap = None  # the memory ran out first
    config = SchedulerConfig(
        batch_limit=batch_limit or None,
        chunk_tokens=size(info.get("chunked_prefill_size")),  # already that of one rank
        chunked_prefill=False if info.get("chunked_prefill_size") == -1 else None,
        cache_tokens=cache_tokens,
        cache_cap=cache_cap,
        block_tokens=block_tokens,
        prefix_cache=None if cache_disabled is None else not cache_disabled,
        memory_share=share(info.get("mem_fraction_static")),
        mixed_chunks=switch(info.get("enable_mixed_chunk")),
        speculative=speculative,
        replicas=replicas and replicas * ranks,
        attention_ranks=ranks if ranks > 1 else None,
    )
    return Settings(config, size(info.get("context_length")))


_METRICS = MetricNames(
    prefix="sglang:",
    figures={
        # These two gauges give the total with no priority, and then the same requests by priority.
        "running": [series("num_running_reqs", priority="")],
        # On a worker that only decodes, requests wait for room in the second queue.
        "waiting": [
            series("num_queue_reqs", "num_decode_prealloc_queue_reqs", priority=""),
            series("num_queue_reqs", priority=""),
        ],
        "kv_usage": [series("token_usage")],
        "preemptions": [series("num_retracted_requests_total")],
        "cache_hits": [series("cached_tokens_total")],
        "cache_queries": [series("prompt_tokens_total")],
        "queue_s": [series("queue_time_seconds_sum")],
        "prefill_s": [series("per_stage_req_latency_seconds_sum", stage="prefill_forward")],
        "acceptance_length": [series("spec_accept_length")],
        "acceptance_rate": [series("spec_accept_rate")],
    },
    length_histograms={"prompts": "prompt_tokens_histogram", "answers": "generation_tokens_histogram"},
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
        "batch_limit": Flag("--max-running-requests", is_divided=True),
        "chunk_tokens": Flag(
            "--chunked-prefill-size",
            least=lambda config: config.block_tokens or 1,
            most=_largest_chunk,
            is_divided=True,
        ),
        "mixed_chunks": Flag("--enable-mixed-chunk"),
        "prefix_cache": Flag("--disable-radix-cache", turns_off=True),
        "memory_share": Flag("--mem-fraction-static", most=_highest_share),
        "cache_cap": Flag("--max-total-tokens"),
        "replicas": Flag("--dp-size"),
        "separate_workers": Flag("--disaggregation-mode", needs_deployment=True),
    },
    compute_flag="--tp-size",
    speculation_flag="--speculative-algorithm",
    cache_report_flag="--enable-cache-report",
    tunes_itself=True,
    defaults=SchedulerConfig(mixed_chunks=False, reserves_answers=True, block_tokens=1),
    default_limits=tuple(SchedulerConfig(batch_limit=2048, chunk_tokens=tokens) for tokens in _DEFAULT_CHUNKS),
)
