"""Ollama."""

from phasescope.servers.engine import Engine, Flag, JsonObject, Settings, SettingsPage, size


def _read_settings(page: JsonObject, model: str) -> Settings | None:
    """The page lists the loaded models, so it has the context only once the model has answered."""
    loaded = page.get("models")
    if not isinstance(loaded, list):
        return None
    for entry in loaded:
        if isinstance(entry, dict) and entry.get("name") in (model, f"{model}:latest"):
            return Settings(context_tokens=size(entry.get("context_length")))
    return Settings()


ENGINE = Engine(
    name="ollama",
    title="Ollama",
    settings_page=SettingsPage(("/api/ps",), _read_settings, identifies=True),
    obeys_ignore_eos=False,  # although it takes the field
    counts_cached=False,
    flags={"batch_limit": Flag("OLLAMA_NUM_PARALLEL"), "chunk_tokens": Flag("num_batch")},
)
