"""llama.cpp's server."""

from collections.abc import Mapping
from typing import Any

from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import Engine, Flag, JsonObject, MetricNames, Settings, SettingsPage, series, size

_FOR_MODEL = "?model={model}"  # its router must be told which model a page is about. With one model it ignores that.
_ONE_CACHE_FOR_ALL_SLOTS = {"-kvu", "--kv-unified"}

_MOST_SLOTS = 256
_SLOTS = Flag(
    "--parallel",
    "-np",
    most=lambda _: _MOST_SLOTS,
    tradeoff="each stream gets slower; raise --ctx-size by the same factor, since the slots share it",
)
_CONTEXT = Flag("--ctx-size", "-c")


def _read_settings(props: JsonObject, _model: str) -> Settings:
    """Its context is a slot's, and it does not say whether the slots share one KV cache."""
    context_tokens = None
    match props:
        case {"default_generation_settings": {"n_ctx": tokens}}:
            context_tokens = size(tokens)
    return Settings(SchedulerConfig(batch_limit=size(props.get("total_slots"))), context_tokens)


def _with_context_for_each_slot(
    values: Mapping[str, Any], given: Mapping[str, str | None], slot_tokens: int | None
) -> Mapping[str, Any]:
    """It divides --ctx-size among its slots."""
    if _SLOTS.name not in values or _ONE_CACHE_FOR_ALL_SLOTS & given.keys():
        return values
    slot_tokens = slot_tokens or (size(given.get(_CONTEXT.name)) or 0) // (size(given.get(_SLOTS.name)) or 1)
    if not slot_tokens:  # more slots could cut each one's context
        return {}
    return {**values, _CONTEXT.name: values[_SLOTS.name] * slot_tokens}


_METRICS = MetricNames(
    prefix="llamacpp:",
    figures={
        "running": [series("requests_processing")],
        "waiting": [series("requests_deferred")],
        "kv_usage": [series("kv_cache_usage_ratio")],
        "cache_hits": [series("prompt_tokens_cached_total")],
        "cache_queries": [series("prompt_tokens_cached_total", "prompt_tokens_total")],  # the second omits the first
        "prefill_s": [series("prompt_seconds_total")],
    },
    paths=("/metrics", f"/metrics{_FOR_MODEL}"),
)

ENGINE = Engine(
    name="llama.cpp",
    title="llama.cpp",
    owner="llamacpp",
    server_header="llama.cpp",
    metrics=_METRICS,
    settings_page=SettingsPage((f"/props{_FOR_MODEL}",), _read_settings),
    serves_any_name=True,
    obeys_ignore_eos=True,
    running_usage=False,
    timings_per_token=True,
    flags={
        "batch_limit": _SLOTS,
        "chunk_tokens": Flag("--batch-size", "-b"),
        "prefix_cache": Flag("--no-cache-prompt", turns_off=True),
        "cache_tokens": _CONTEXT,
    },
    compute_flag="--threads-batch",
    key_variable="LLAMA_API_KEY",
    with_companions=_with_context_for_each_slot,
    tunes_itself=True,
    defaults=SchedulerConfig(block_tokens=1),
    default_limits=(SchedulerConfig(batch_limit=_MOST_SLOTS, chunk_tokens=2048),),  # it reports its real slots
)
