"""A server's settings, from the page on which it reports them. A value that makes no sense is left out."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from phasescope.events import ServerConfig

VLLM_CONFIG_METRIC = "vllm:cache_config_info"
VLLM_DRAFT_METRIC = "vllm:spec_decode_num_draft_tokens_total"  # written only with speculative decoding

_MAX_DIGITS = 15  # a petabyte; the recording's integers are not much larger
_SWITCHES = {"True": True, "False": False}


def vllm_config(engines: Sequence[Mapping[str, str]], has_drafts: bool) -> ServerConfig:
    """`engines` holds the labels of each sample of `cache_config_info`."""
    return combined([_vllm_engine(labels, has_drafts) for labels in engines])


def _vllm_engine(labels: Mapping[str, str], has_drafts: bool) -> ServerConfig:
    block_tokens = _size(labels.get("block_size"))
    blocks = _size(labels.get("num_gpu_blocks"))
    cache_tokens = _size(labels.get("kv_cache_size_tokens"))
    if cache_tokens is None and blocks and block_tokens:
        cache_tokens = _size(blocks * block_tokens)
    return ServerConfig(
        cache_tokens=cache_tokens,
        block_tokens=block_tokens,
        prefix_cache=_switch(labels.get("enable_prefix_caching")),
        cache_bytes=_size(labels.get("kv_cache_memory_bytes")),
        memory_share=_share(labels.get("gpu_memory_utilization")),
        speculative=has_drafts,
        replicas=1,
    )


def sglang_config(info: Mapping[str, Any]) -> ServerConfig:
    """From /server_info, which holds the launch arguments and the state of each scheduler."""
    # Without --max-running-requests, the scheduler works out a limit of its own.
    batch_limit = None
    match info:
        case {"internal_states": [{"effective_max_running_requests_per_dp": limit}, *_]}:
            batch_limit = _size(limit)
    speculative = None
    if "speculative_algorithm" in info:
        speculative = bool(info["speculative_algorithm"])
    cache_disabled = _switch(info.get("disable_radix_cache"))
    return ServerConfig(
        batch_limit=batch_limit or _size(info.get("max_running_requests")),
        chunk_tokens=_size(info.get("chunked_prefill_size")),
        cache_tokens=_size(info.get("max_total_num_tokens")),
        block_tokens=_size(info.get("page_size")),
        prefix_cache=None if cache_disabled is None else not cache_disabled,
        memory_share=_share(info.get("mem_fraction_static")),
        mixed_chunks=_switch(info.get("enable_mixed_chunk")),
        speculative=speculative,
        replicas=_size(info.get("dp_size")),
    )


def llama_cpp_config(props: Mapping[str, Any]) -> ServerConfig:
    """From /props. Its context is a slot's, and it does not say whether the slots share one KV cache."""
    return ServerConfig(batch_limit=_size(props.get("total_slots")))


def tgi_config(info: Mapping[str, Any]) -> ServerConfig:
    """From /info. Not every release reports its batching there."""
    drafted = info.get("speculate")
    return ServerConfig(
        batch_limit=_size(info.get("max_batch_size")),
        cache_tokens=_size(info.get("max_batch_total_tokens")),
        speculative=None if drafted is None else bool(drafted),
    )


def combined(replicas: Sequence[ServerConfig]) -> ServerConfig:
    """The settings that all replicas share."""
    shared = ServerConfig()
    for name in ServerConfig.__struct_fields__:
        values = {getattr(config, name) for config in replicas}
        if len(values) == 1:
            shared = replace(shared, **{name: values.pop()})
    cache_sizes = [config.cache_tokens or 0 for config in replicas]
    counts = [config.replicas or 0 for config in replicas]
    return replace(
        shared,
        cache_tokens=min(cache_sizes, default=0) or None,  # each replica measures its own free memory
        replicas=sum(counts) if counts and all(counts) else None,
    )


def _size(value: object) -> int | None:
    text = str(value)
    if text.isdecimal() and len(text) <= _MAX_DIGITS:
        return int(text) or None
    return None


def _share(value: object) -> float | None:
    try:
        share = float(str(value))
    except ValueError:
        return None
    return share if 0 < share <= 1 else None


def _switch(value: object) -> bool | None:
    return _SWITCHES.get(str(value))
