"""Takes figures out of JSON that a server may have filled with anything."""

import json
from typing import Any

from msgspec.structs import replace

from phasescope.events import Usage

MAX_COUNT = 2**31
_MAX_DIGITS = len(str(MAX_COUNT))
_MAX_MS = 10**9  # eleven days


def dig(value: Any, *keys: str) -> Any:
    """The value down a path of keys, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def count(value: Any) -> int | None:
    """A possible number of tokens. Some gateways write 3 as 3.0 or "3"."""
    if type(value) is str and len(value) <= _MAX_DIGITS and value.isdecimal():
        value = int(value)
    if type(value) in (int, float) and 0 <= value <= MAX_COUNT:
        return int(value)
    return None


def first_count(*values: Any) -> int | None:
    return next((found for found in map(count, values) if found is not None), None)


def total(value: Any) -> int | None:
    """The length of a prompt or an answer. Servers that do not count send 0."""
    return count(value) or None


def duration_ms(value: Any, units_per_ms: int = 1) -> float | None:
    if type(value) in (int, float) and 0 <= value <= _MAX_MS * units_per_ms:
        return float(value / units_per_ms)
    return None


def chars(value: Any) -> int:
    """The length of a piece of output, which in a tool call may be an object in place of its JSON."""
    if not value or isinstance(value, str):
        return len(value or "")
    try:
        return len(json.dumps(value, ensure_ascii=False))
    except (RecursionError, ValueError):
        return 1


def with_reasoning(usage: Usage, total_tokens: Any) -> Usage:
    """Brings reasoning into the output count. xAI and Gemini count it beside that, which only the total shows."""
    output = usage.output_tokens or 0
    reasoning = usage.reasoning_tokens or 0
    beside = 0
    if usage.input_tokens and output and total(total_tokens):
        beside = (total(total_tokens) or 0) - usage.input_tokens - output
    if reasoning and (beside == reasoning or reasoning > output):
        return replace(usage, output_tokens=total(output + reasoning))
    # Gemini may name no reasoning count at all. Some gateways leave the cached tokens out of the prompt instead.
    if not reasoning and beside > 0 and beside != usage.cached_tokens:
        return replace(usage, output_tokens=output + beside, reasoning_tokens=beside)
    return usage


def with_timings(usage: Usage, llama_cpp_timings: Any, vllm_metrics: Any) -> Usage:
    """Adds the server's own times. vLLM's time to the first token starts after the queue, so it is the prefill."""
    return replace(
        usage,
        queue_ms=duration_ms(dig(vllm_metrics, "queue_time_ms")),
        prefill_ms=duration_ms(dig(llama_cpp_timings, "prompt_ms") or dig(vllm_metrics, "time_to_first_token_ms")),
        decode_ms=duration_ms(dig(llama_cpp_timings, "predicted_ms") or dig(vllm_metrics, "generation_time_ms")),
    )
