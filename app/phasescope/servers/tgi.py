"""Hugging Face's Text Generation Inference."""

from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import Engine, Flag, JsonObject, MetricNames, Settings, SettingsPage, series, size


def _read_settings(info: JsonObject, _model: str) -> Settings | None:
    """Not every release reports its batching."""
    context_tokens = size(info.get("max_total_tokens"))
    if context_tokens is None:
        return None
    drafted = info.get("speculate")
    config = SchedulerConfig(
        batch_limit=size(info.get("max_batch_size")),
        cache_tokens=size(info.get("max_batch_total_tokens")),
        speculative=None if drafted is None else bool(drafted),
    )
    return Settings(config, context_tokens, size(info.get("max_input_tokens") or info.get("max_input_length")))


_METRICS = MetricNames(
    prefix="tgi_",
    figures={
        "running": [series("batch_current_size")],
        "waiting": [series("queue_size")],
        "queue_s": [series("request_queue_duration_sum")],
        "prefill_s": [series("batch_inference_duration_sum", method="prefill")],
    },
)

ENGINE = Engine(
    name="tgi",
    title="TGI",
    metrics=_METRICS,
    settings_page=SettingsPage(("/info",), _read_settings, identifies=True),
    obeys_ignore_eos=False,  # although it takes the field
    # It sizes its own cache, and ignores --max-batch-total-tokens for the models that use flash attention.
    flags={"batch_limit": Flag("--max-batch-size"), "chunk_tokens": Flag("--max-batch-prefill-tokens")},
    compute_flag="--num-shard",
)
