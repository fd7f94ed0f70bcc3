"""Puts a server's figures for one request together, and leaves out those that cannot be true."""

import math
from typing import Any

from msgspec.structs import asdict, astuple, replace

from phasescope.events import Usage
from phasescope.wire.values import count, dig

_IMPOSSIBLE = -1  # stands for a number that no count or time can be, until `possible` takes it out
_MAX_MS = 10**9  # eleven days
# The server's clock is not ours, and it may round.
_CLOCK_FACTOR = 1.1
_CLOCK_SLACK_MS = 50


def stated(*values: Any) -> int | None:
    """The first count of tokens that the server gave."""
    for value in values:
        if count(value) is not None:
            return count(value)
        if type(value) in (int, float):
            return _IMPOSSIBLE
    return None


def stated_length(*values: Any) -> int | None:
    """Of a prompt or an answer. Servers that do not count send 0."""
    return next(filter(None, map(stated, values)), None)


def stated_sum(*values: Any) -> int | None:
    parts = [stated(value) or 0 for value in values]
    if _IMPOSSIBLE in parts:
        return _IMPOSSIBLE
    return stated_length(sum(parts))


def stated_ms(value: Any, units_per_ms: int = 1) -> float | None:
    if type(value) not in (int, float):
        return None
    if 0 <= value <= _MAX_MS * units_per_ms:
        return float(value / units_per_ms)
    return _IMPOSSIBLE


def openai_usage(counts: Any, llama_cpp_timings: Any, vllm_metrics: Any) -> Usage:
    """From the `usage` of chat, completions or Responses, and from what servers send beside it."""
    counts, timings, metrics = map(_object, (counts, llama_cpp_timings, vllm_metrics))
    timed_parts = timings.get("cache_n"), timings.get("prompt_n")
    timed_prompt = None
    if None not in timed_parts:  # without cache_n, prompt_n may be only part of the prompt
        timed_prompt = stated_sum(*timed_parts)
    cached = dig(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"), "cached_tokens")
    reasoning = dig(counts.get("completion_tokens_details") or counts.get("output_tokens_details"), "reasoning_tokens")
    usage = Usage(
        stated_length(counts.get("prompt_tokens"), counts.get("input_tokens"), timed_prompt),
        stated_length(counts.get("completion_tokens"), counts.get("output_tokens"), timings.get("predicted_n")),
        stated(cached, counts.get("prompt_cache_hit_tokens"), counts.get("cached_tokens"), timings.get("cache_n")),
        stated(reasoning, counts.get("reasoning_tokens")),
        queue_ms=stated_ms(metrics.get("queue_time_ms")),
        # vLLM's time to the first token starts after the queue, so it is the prefill.
        prefill_ms=stated_ms(timings.get("prompt_ms") or metrics.get("time_to_first_token_ms")),
        decode_ms=stated_ms(timings.get("predicted_ms") or metrics.get("generation_time_ms")),
    )
    return _with_reasoning(usage, counts.get("total_tokens"))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _with_reasoning(usage: Usage, total_tokens: Any) -> Usage:
    """Brings reasoning into the output count. xAI and Gemini count it beside that, which only the total shows."""
    prompt = count(usage.input_tokens)
    output = count(usage.output_tokens)
    whole = count(total_tokens)
    if not (prompt and output and whole):
        return usage
    beside = whole - prompt - output
    if beside > 0 and beside == usage.reasoning_tokens:
        return replace(usage, output_tokens=output + beside)
    # Gemini may name no reasoning count at all. Some gateways leave the cached tokens out of the prompt instead.
    if beside > 0 and beside == usage.cached_tokens:
        return replace(usage, input_tokens=prompt + beside)
    if beside > 0 and not usage.reasoning_tokens:
        return replace(usage, output_tokens=output + beside, reasoning_tokens=beside)
    return usage


def possible(usage: Usage, ttft_ms: float = math.inf, whole_ms: float = math.inf) -> Usage:
    """The times are the client's own for the request, which none of the server's can exceed."""
    for figure in astuple(usage):
        if figure and figure < 0:
            usage = without(usage, *(name for name, value in asdict(usage).items() if value == figure))
    if usage.input_tokens is not None and (usage.cached_tokens or 0) > usage.input_tokens:
        usage = without(usage, "cached_tokens")
    if usage.output_tokens is not None and (usage.reasoning_tokens or 0) > usage.output_tokens:
        usage = without(usage, "reasoning_tokens")
    if _outlasts((usage.queue_ms or 0) + (usage.prefill_ms or 0), ttft_ms):
        usage = without(usage, "queue_ms", "prefill_ms")
    if _outlasts(usage.decode_ms or 0, whole_ms):
        usage = without(usage, "decode_ms")
    return usage


def without(usage: Usage, *impossible: str) -> Usage:
    if not impossible:
        return usage
    return replace(usage, impossible=True, **dict.fromkeys(impossible))


def _outlasts(servers_ms: float, own_ms: float) -> bool:
    return servers_ms > _CLOCK_FACTOR * own_ms + _CLOCK_SLACK_MS
