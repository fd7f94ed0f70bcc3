"""What a server says of itself: its models, its context length, its settings and which program it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient
from phasescope.client.metrics_urls import Replica
from phasescope.client.scraper import scrape_once
from phasescope.events import ServerConfig
from phasescope.servers.config import llama_cpp_config, sglang_config, tgi_config
from phasescope.wire.address import for_model
from phasescope.wire.faults import Fault
from phasescope.wire.values import count, dig, objects

_LIST_TIMEOUT_S = 10
_SETTINGS_TIMEOUT_S = 2  # these pages are optional, so a run does not wait long for them
_MAX_LIST_PAGES = 20  # so that a list which always has more still ends

_SERVERS_BY_OWNER = {
    "vllm": "vllm",
    "sglang": "sglang",
    "llamacpp": "llama.cpp",
    "tensorrt_llm": "tensorrt-llm",
    "phasescope-simulator": "simulator",
}
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")

JsonObject = dict[str, Any]


@dataclass
class ServerFacts:
    models: list[str] = field(default_factory=list)
    model: str | None = None
    weights: str = ""  # where the model was loaded from, which vLLM gives beside its served name
    server: str | None = None
    context_tokens: int | None = None
    max_input_tokens: int | None = None  # a limit on the prompt alone, which TGI has beside the context length
    config: ServerConfig = field(default_factory=ServerConfig)
    listing_fault: Fault | None = None


async def list_models(client: SingleRequestClient, wanted: str | None) -> ServerFacts:
    facts = ServerFacts(model=wanted, server=client.route.endpoint.vendor)
    entries = await _model_entries(client)
    if isinstance(entries, Fault):
        facts.listing_fault = entries
        return facts
    facts.models = list(entries)
    # An embedding model cannot answer, and Ollama lists whatever was pulled last first.
    facts.model = wanted or min(entries, key=lambda name: "embed" in name.lower(), default=None)
    entry = entries.get(facts.model or "") or next(iter(entries.values()), {})
    facts.server = facts.server or _SERVERS_BY_OWNER.get(str(entry.get("owned_by")))
    if facts.model in entries or facts.server == "llama.cpp":  # it serves its one model under any name
        facts.context_tokens = _context_tokens(entry)
        facts.weights = str(entry.get("root") or "")
    return facts


async def _model_entries(client: SingleRequestClient) -> dict[str, JsonObject] | Fault:
    page = await client.get("/v1/models", _LIST_TIMEOUT_S)
    if isinstance(page, Fault) and page.kind == "http_404" and client.route.endpoint.api == "ollama":
        page = await client.get("/api/tags", _LIST_TIMEOUT_S)
    if isinstance(page, Fault):
        return page
    entries = _entries_by_name(page)
    for _ in range(_MAX_LIST_PAGES):  # Anthropic lists 20 models at a time
        last_id = dig(page, "last_id")
        if dig(page, "has_more") is not True or not isinstance(last_id, str):
            break
        page = await client.get(f"/v1/models?after_id={quote(last_id, safe='')}", _LIST_TIMEOUT_S)
        entries.update(_entries_by_name(page))
    return entries


def _entries_by_name(page: Any) -> dict[str, JsonObject]:
    entries = {}
    for entry in objects(dig(page, "data") or dig(page, "models") or page):
        name = entry.get("id") or entry.get("name")
        if isinstance(name, str):
            entries[name] = entry
    return entries


def _context_tokens(entry: JsonObject) -> int | None:
    for key in _CONTEXT_KEYS:
        if tokens := count(entry.get(key)):
            return tokens
    return count(dig(entry, "meta", "n_ctx")) or None


async def read_settings(client: SingleRequestClient, facts: ServerFacts, replicas: Sequence[Replica]) -> None:
    """Asks the routes that only some servers have. Ollama knows its context only once the model is loaded."""
    if replicas and facts.server in (None, "vllm", "sglang"):
        page = await scrape_once(replicas, _SETTINGS_TIMEOUT_S)
        if page and page.server in ("vllm", "sglang"):
            facts.server = facts.server or page.server
            facts.config = page.config
    if facts.server == "sglang":
        await _ask_sglang(client, facts, len(replicas))
    elif facts.server == "llama.cpp":
        await _ask_llama_cpp(client, facts)
    elif not facts.server and not facts.context_tokens:
        await _ask_ollama(client, facts)
        if not facts.server:
            await _ask_tgi(client, facts)


async def _ask_sglang(client: SingleRequestClient, facts: ServerFacts, metrics_pages: int) -> None:
    info = await _settings(client, "/server_info") or await _settings(client, "/get_server_info")
    facts.config = sglang_config(info)
    if metrics_pages > 1:
        facts.config = replace(facts.config, replicas=metrics_pages * (facts.config.replicas or 1))
    facts.context_tokens = facts.context_tokens or count(info.get("context_length")) or None


async def _ask_llama_cpp(client: SingleRequestClient, facts: ServerFacts) -> None:
    props = await _settings(client, for_model("/props", facts.model or ""))
    facts.config = llama_cpp_config(props)
    facts.context_tokens = count(dig(props, "default_generation_settings", "n_ctx")) or facts.context_tokens


async def _ask_ollama(client: SingleRequestClient, facts: ServerFacts) -> None:
    loaded = (await _settings(client, "/api/ps")).get("models")
    if isinstance(loaded, list):
        facts.server = "ollama"
    for entry in objects(loaded):
        if entry.get("name") in (facts.model, f"{facts.model}:latest"):
            facts.context_tokens = count(entry.get("context_length")) or None


async def _ask_tgi(client: SingleRequestClient, facts: ServerFacts) -> None:
    info = await _settings(client, "/info")
    if tokens := count(info.get("max_total_tokens")):
        facts.server = "tgi"
        facts.context_tokens = tokens
        facts.max_input_tokens = count(info.get("max_input_tokens") or info.get("max_input_length")) or None
        facts.config = tgi_config(info)


async def _settings(client: SingleRequestClient, path: str) -> JsonObject:
    page = await client.get(path, _SETTINGS_TIMEOUT_S)
    return page if isinstance(page, dict) else {}
