"""What a server says of itself: its models, its context length and which program it is."""

from dataclasses import dataclass, field
from typing import Any

from phasescope.engine.http.single_request import SingleRequestClient
from phasescope.wire.faults import Fault
from phasescope.wire.values import count, dig

_LIST_TIMEOUT_S = 10
_EXTRA_TIMEOUT_S = 2

_OWNERS = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llama.cpp",
    "tensorrt_llm": "tensorrt-llm",
    "phasescope-simulator": "simulator",
}
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")


@dataclass
class Facts:
    models: list[str] = field(default_factory=list)
    model: str | None = None
    server: str | None = None
    context_tokens: int | None = None
    slots: int | None = None
    listing_fault: Fault | None = None


async def list_models(caller: SingleRequestClient, wanted: str | None) -> Facts:
    page = await caller.get("/v1/models", _LIST_TIMEOUT_S)
    if isinstance(page, Fault) and page.kind == "http_404" and caller.route.endpoint.api == "ollama":
        page = await caller.get("/api/tags", _LIST_TIMEOUT_S)
    facts = Facts(model=wanted, server=caller.route.endpoint.vendor)
    if isinstance(page, Fault):
        facts.listing_fault = page
        return facts
    listed = page if isinstance(page, list) else dig(page, "data") or dig(page, "models")
    entries = {
        name: entry for entry in _objects(listed) if isinstance(name := entry.get("id") or entry.get("name"), str)
    }
    facts.models = list(entries)
    # An embedding model cannot answer, and Ollama lists whatever was pulled last first.
    facts.model = wanted or min(entries, key=lambda name: "embed" in name.lower(), default=None)
    entry = entries.get(facts.model or "") or next(iter(entries.values()), {})
    facts.server = facts.server or _OWNERS.get(str(entry.get("owned_by")))
    if facts.model in entries or facts.server == "llama.cpp":  # it serves its one model under any name
        lengths = (*(entry.get(key) for key in _CONTEXT_KEYS), dig(entry, "meta", "n_ctx"))
        facts.context_tokens = next(filter(None, map(count, lengths)), None)
    return facts


async def look_further(caller: SingleRequestClient, facts: Facts) -> None:
    """Routes that only some servers have. Ollama's knows the context only once the model is loaded."""
    if facts.server == "llama.cpp":
        page = await caller.get("/props", _EXTRA_TIMEOUT_S)
        facts.context_tokens = count(dig(page, "default_generation_settings", "n_ctx")) or facts.context_tokens
        facts.slots = count(dig(page, "total_slots")) or None
    if facts.server or facts.context_tokens:
        return
    if isinstance(loaded := dig(await caller.get("/api/ps", _EXTRA_TIMEOUT_S), "models"), list):
        facts.server = "ollama"
        ours = (entry for entry in _objects(loaded) if entry.get("name") in (facts.model, f"{facts.model}:latest"))
        facts.context_tokens = count(next(ours, {}).get("context_length")) or None
    elif tokens := count(dig(await caller.get("/info", _EXTRA_TIMEOUT_S), "max_total_tokens")):
        facts.server, facts.context_tokens = "tgi", tokens


def _objects(listed: Any) -> list[dict[str, Any]]:
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
