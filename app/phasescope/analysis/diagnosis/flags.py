"""What each server calls the settings that the advice is about. None means that it has no such setting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerFlags:
    batch_limit: str | None = None
    chunk_tokens: str | None = None
    chunking: str | None = None  # turns chunked prefill on, where it is off by default
    mixed_chunks: str | None = None  # lets streams advance between chunks, where they do not by default
    prefix_cache: str | None = None
    no_prefix_cache: str | None = None  # where the cache has only a flag that turns it off
    memory_share: str | None = None
    cache_bytes: str | None = None
    cache_tokens: str | None = None
    replicas: str | None = None
    separate_workers: str | None = None
    compute: str | None = None


_FLAGS = {
    "vllm": ServerFlags(
        batch_limit="--max-num-seqs",
        chunk_tokens="--max-num-batched-tokens",
        prefix_cache="--enable-prefix-caching",
        memory_share="--gpu-memory-utilization",
        cache_bytes="--kv-cache-memory-bytes",
        replicas="--data-parallel-size",
        separate_workers="--kv-transfer-config",
        compute="--tensor-parallel-size",
    ),
    "sglang": ServerFlags(
        batch_limit="--max-running-requests",
        chunk_tokens="--chunked-prefill-size",
        mixed_chunks="--enable-mixed-chunk",
        no_prefix_cache="--disable-radix-cache",
        memory_share="--mem-fraction-static",
        replicas="--dp-size",
        separate_workers="--disaggregation-mode",
        compute="--tp-size",
    ),
    "llama.cpp": ServerFlags(
        batch_limit="--parallel",
        chunk_tokens="--batch-size",
        no_prefix_cache="--no-cache-prompt",
        cache_tokens="--ctx-size",
        compute="--threads-batch",
    ),
    "ollama": ServerFlags(batch_limit="OLLAMA_NUM_PARALLEL", chunk_tokens="num_batch"),
    # TGI sizes its own cache, and ignores --max-batch-total-tokens for the models that use flash attention.
    "tgi": ServerFlags(
        batch_limit="--max-batch-size", chunk_tokens="--max-batch-prefill-tokens", compute="--num-shard"
    ),
    "tensorrt-llm": ServerFlags(
        batch_limit="--max_batch_size",
        chunking="--enable_chunked_prefill",
        memory_share="--free_gpu_memory_fraction",
        compute="--tp_size",
    ),
    "simulator": ServerFlags(
        batch_limit="--batch-limit",
        chunking="--chunked-prefill",
        cache_tokens="--cache-tokens",
        separate_workers="--separate-workers",
    ),
}


def flags_of(server: str | None) -> ServerFlags:
    return _FLAGS.get(server or "", ServerFlags())
