"""How a router's reply names the replica that has the request."""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from phasescope.events import MAX_REPLICA_NAMES
from phasescope.wire.secrets import without_credentials
from phasescope.wire.values import dig

MAX_NAME_CHARS = 80

# nginx and Envoy have no header of their own. These are the names that their users give it.
_UPSTREAM_HEADERS = (
    "x-upstream-addr",
    "x-upstream-address",
    "x-upstream-host",
    "x-upstream-server",
    "x-upstream",
    "x-upstream-remote-address",
    "x-envoy-upstream-remote-address",
    "x-backend-server",
)
# The first that a reply has counts, so a router comes before the gateway or proxy that may stand in front of it.
_USUAL_HEADERS = (
    "x-smg-routed-worker-id",
    "target-pod",  # AIBrix
    "target-pod-ip",
    "x-litellm-model-api-base",  # before the id, of which one server may have several
    "x-litellm-model-id",
    *_UPSTREAM_HEADERS,
)
_PREFILL_HEADER = "prefill-target-pod"
_BETWEEN_TRIES = re.compile(r"(?<=[0-9]), | : ")  # nginx lists every address that it tried
_NO_NAME = ("", "-", "None")
_BAD_GATEWAY = 502
_READ_CHARS = 2000

WORKER_ID_FIELDS = {"nvext": {"extra_fields": ["worker_id"]}}  # without them, Dynamo names no worker


class Named(NamedTuple):
    replica: str
    prefill_replica: str = ""


def named_in_head(status: int, headers: Mapping[str, str], own_header: str | None) -> Named | None:
    for header in (own_header,) if own_header else _USUAL_HEADERS:
        value = headers.get(header, "")
        if value in _NO_NAME:
            continue
        name = _BETWEEN_TRIES.split(value[-_READ_CHARS:])[-1]
        if status == _BAD_GATEWAY and header in _UPSTREAM_HEADERS and ":" not in name:
            return None  # with no replica up, nginx gives the name of their group
        return _with_prefill(name, headers.get(_PREFILL_HEADER, ""))
    return None


def named_in_event(nvext: Any, provider: Any) -> Named | None:
    """Dynamo's workers, or OpenRouter's provider."""
    ids = dig(nvext, "worker_id")
    if decode := _dynamo_worker(ids, "decode"):
        return _with_prefill(decode, _dynamo_worker(ids, "prefill"))
    if provider and isinstance(provider, str):
        return Named(provider)
    return None


def _dynamo_worker(ids: Any, role: str) -> str:
    worker = dig(ids, f"{role}_worker_id")
    if not isinstance(worker, int | str):
        return ""
    rank = dig(ids, f"{role}_dp_rank")  # each has a batch and a cache of its own
    return f"{worker}/{rank}" if rank else str(worker)


def _with_prefill(replica: str, prefill_replica: str) -> Named:
    return Named(replica, "" if prefill_replica == replica else prefill_replica)


class ReplicaNames:
    """Makes a server's names fit to show and to record, and bounds their number."""

    def __init__(self, safe: Callable[[str], str]) -> None:
        self._safe = safe
        self._shown: dict[str, str] = {}

    def shown(self, name: str) -> str:
        """Empty for a name that is past the limit."""
        name = without_credentials(name[:_READ_CHARS])
        if name and name not in self._shown and len(self._shown) <= MAX_REPLICA_NAMES:
            self._shown[name] = self._fitted(name)
        return self._shown.get(name, "")

    def _fitted(self, name: str) -> str:
        encoded = name.encode(errors="replace")
        safe = self._safe(encoded.decode())
        if safe == name and len(name) <= MAX_NAME_CHARS:
            return name
        mark = f"~{zlib.crc32(name.encode(errors='surrogatepass')) & 0xFFFFFF:06x}"  # two may differ in what is lost
        return safe[: MAX_NAME_CHARS - len(mark)] + mark
