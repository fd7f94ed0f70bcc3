"""The serving pattern that addresses each problem, its price, and its flag on each server."""

from dataclasses import dataclass, field

from phasescope.analysis.figures.summary import Remedy


@dataclass(frozen=True)
class _Pattern:
    name: str
    price: str
    flags: dict[str, str] = field(default_factory=dict)  # by server
    anywhere: str | None = None  # a setting that does not depend on the server


_MORE_SLOTS = _Pattern(
    "more slots",
    "each stream slows, and more KV cache is needed",
    {
        "vllm": "--max-num-seqs",
        "sglang": "--max-running-requests",
        "llama.cpp": "--parallel",
        "ollama": "OLLAMA_NUM_PARALLEL",
        "tgi": "--max-batch-size",
        "tensorrt-llm": "--max_batch_size",
        "simulator": "--batch-limit",
    },
)
_FEWER_SLOTS = _Pattern("fewer slots", "less throughput, and a queue forms sooner", _MORE_SLOTS.flags)
_REPLICAS = _Pattern("more replicas", "more hardware", {"vllm": "--data-parallel-size", "sglang": "--dp-size"})
_CHUNKED_PREFILL = _Pattern(
    "chunked prefill, or smaller chunks",
    "long prompts start later, and on a CPU it can make things worse",
    {
        "vllm": "--max-num-batched-tokens",
        "sglang": "--chunked-prefill-size",
        "llama.cpp": "--batch-size",
        "ollama": "num_batch",
        "tgi": "--max-batch-prefill-tokens",
        "tensorrt-llm": "--enable_chunked_prefill",
        "simulator": "--chunked-prefill",
    },
)
_PREFIX_CACHE = _Pattern(
    "prefix caching",
    "takes KV cache, and helps only prompts that share a start",
    {"vllm": "--enable-prefix-caching", "sglang": "leave out --disable-radix-cache", "llama.cpp": "--cache-prompt"},
)
_MORE_COMPUTE = _Pattern(
    "more GPUs or cores for one model",
    "more hardware, and each added one buys less",
    {
        "vllm": "--tensor-parallel-size",
        "sglang": "--tp-size",
        "llama.cpp": "--threads-batch",
        "tgi": "--num-shard",
        "tensorrt-llm": "--tp_size",
    },
)
_SEPARATE_WORKERS = _Pattern(
    "separate prefill and decode workers",
    "more hardware, and the KV cache must cross between them",
    {"vllm": "--kv-transfer-config", "sglang": "--disaggregation-mode", "simulator": "--separate-workers"},
)
_LARGER_CACHE = _Pattern(
    "a larger KV cache",
    "less memory to spare",
    {
        "vllm": "--gpu-memory-utilization",
        "sglang": "--mem-fraction-static",
        "llama.cpp": "--ctx-size",
        "tgi": "--max-batch-total-tokens",
        "tensorrt-llm": "--free_gpu_memory_fraction",
        "simulator": "--cache-tokens",
    },
)
_NO_BUFFERING = _Pattern(
    "proxy buffering and compression off",
    "more, smaller packets",
    anywhere="proxy_buffering off; gzip off; in nginx",
)
_SHORTER_PATH = _Pattern(
    "test next to the server, without the gateway",
    "the figures then leave out the path that users take",
)
_HIGHER_CAP = _Pattern("a higher cap", "the queue moves into the server", anywhere="phasescope --concurrency")
_MORE_WORKERS = _Pattern("more phasescope workers", "a core for each", anywhere="phasescope --workers")

_PATTERNS = {
    "overhead": [_SHORTER_PATH],
    "prefill": [_PREFIX_CACHE, _MORE_COMPUTE],
    "slots": [_MORE_SLOTS, _REPLICAS],
    "slots_or_cache": [_MORE_SLOTS, _LARGER_CACHE, _REPLICAS],
    "slots_or_prefill": [_REPLICAS, _MORE_SLOTS],
    "prefill_queue": [_PREFIX_CACHE, _SEPARATE_WORKERS, _REPLICAS],
    "cap": [_HIGHER_CAP],
    "decode": [_FEWER_SLOTS, _REPLICAS],
    "interference": [_CHUNKED_PREFILL, _SEPARATE_WORKERS],
    "cache_pressure": [_LARGER_CACHE, _FEWER_SLOTS],
    "buffering": [_NO_BUFFERING],
    "client": [_MORE_WORKERS],
}


def remedies_for(problem: str, server: str | None, caches_prefixes: bool) -> list[Remedy]:
    patterns = [each for each in _PATTERNS.get(problem, []) if not (caches_prefixes and each is _PREFIX_CACHE)]
    return [Remedy(each.name, each.price, each.anywhere or each.flags.get(server or "")) for each in patterns]
