"""What a server says of itself: its models, its context length, its settings and which program it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from phasescope.client.http.single_request import SingleRequestClient
from phasescope.client.metrics.addresses import PageAddress, with_model
from phasescope.client.metrics.scraper import scrape_once
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.engine import Engine, JsonObject
from phasescope.servers.engines import ENGINES, engine_named
from phasescope.wire.faults import Fault
from phasescope.wire.values import count, dig, objects

_LIST_TIMEOUT_S = 10
_SETTINGS_TIMEOUT_S = 2  # these pages are optional, so a run does not wait long for them
_MAX_LIST_PAGES = 20  # so that a list which always has more still ends

_NO_MODEL = "unknown"  # sglang-router lists this for workers that are not SGLang
_ROUTER_OWNERS = ("self_hosted", "local")  # of the models of SMG and sglang-router
_SERVERS_BY_OWNER = {engine.owner: engine.name for engine in ENGINES if engine.owner}
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")


@dataclass
class ServerFacts:
    models: list[str] = field(default_factory=list)
    model: str | None = None
    weights: str = ""  # where the model was loaded from, which vLLM gives beside its served name
    server: str | None = None
    context_tokens: int | None = None
    max_input_tokens: int | None = None  # a limit on the prompt alone, which TGI has beside the context length
    config: SchedulerConfig = field(default_factory=SchedulerConfig)
    listing_fault: Fault | None = None
    hides_model: bool = False  # a router that does not know what its workers serve


async def list_models(client: SingleRequestClient, wanted: str | None) -> ServerFacts:
    facts = ServerFacts(model=wanted, server=client.route.endpoint.vendor)
    entries = await _model_entries(client)
    if isinstance(entries, Fault):
        facts.listing_fault = entries
        return facts
    facts.hides_model = entries.pop(_NO_MODEL, None) is not None and not entries
    facts.models = list(entries)
    # An embedding model cannot answer, and Ollama lists whatever was pulled last first.
    facts.model = wanted or min(entries, key=lambda name: "embed" in name.lower(), default=None)
    entry = entries.get(facts.model or "") or next(iter(entries.values()), {})
    facts.server = facts.server or _SERVERS_BY_OWNER.get(str(entry.get("owned_by")))
    if facts.model in entries or engine_named(facts.server).serves_any_name:
        adapted = entries.get(str(entry.get("parent")), {})  # vLLM gives an adapter no context length of its own
        facts.context_tokens = _context_tokens(entry) or _context_tokens(adapted)
        facts.weights = str(entry.get("root") or "")
    if entry.get("owned_by") in _ROUTER_OWNERS and not facts.context_tokens:
        facts.context_tokens = _shortest_context(await client.get("/workers", _SETTINGS_TIMEOUT_S), facts.model)
    return facts


def _shortest_context(page: Any, model: str | None) -> int | None:
    """Of a router's workers."""
    entries = [entry for worker in objects(dig(page, "workers")) for entry in objects(worker.get("models"))]
    return min(filter(None, (_context_tokens(entry) for entry in entries if entry.get("id") == model)), default=None)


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
    entries: dict[str, JsonObject] = {}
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


async def read_settings(client: SingleRequestClient, facts: ServerFacts, replicas: Sequence[PageAddress]) -> None:
    """From the pages that only some servers have, which may also tell which server this is."""
    metrics = engine_named(facts.server).metrics
    if replicas and (not facts.server or (metrics and metrics.config_metrics)):
        page = await scrape_once(replicas, _SETTINGS_TIMEOUT_S)
        if page and page.server:
            facts.server = facts.server or page.server
            facts.config = page.config
    suspects = [engine_named(facts.server)]
    if not (facts.server or facts.context_tokens):
        suspects = [engine for engine in ENGINES if engine.settings_page and engine.settings_page.identifies]
    for engine in suspects:
        if await _read_settings_page(client, engine, facts, len(replicas)):
            facts.server = engine.name
            return


async def _read_settings_page(client: SingleRequestClient, engine: Engine, facts: ServerFacts, replicas: int) -> bool:
    """Says whether the server has this engine's page."""
    if engine.settings_page is None or client.route.endpoint.vendor:
        return False
    model = facts.model or ""
    for path in engine.settings_page.paths:
        page = await client.get(with_model(path, model), _SETTINGS_TIMEOUT_S)
        if page and isinstance(page, dict):
            break
    else:
        page = {}
    settings = engine.settings_page.read(page, model)
    if settings is None:
        return False
    facts.context_tokens = count(settings.context_tokens) or facts.context_tokens
    facts.max_input_tokens = count(settings.max_input_tokens)
    on_metrics_pages = facts.config
    facts.config = on_metrics_pages.overlaid(settings.config)
    if replicas > 1 or on_metrics_pages.replicas:  # a router passes on the settings page of one worker
        engines = max(replicas * (settings.config.replicas or 1), on_metrics_pages.replicas or 1)
        facts.config = replace(facts.config, replicas=engines)
    return True
