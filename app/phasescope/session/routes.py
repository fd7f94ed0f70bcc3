"""From a target's addresses to the routes of a run."""

import os
import re
from urllib.parse import urlsplit

from msgspec.structs import replace

from phasescope.client.http.route import Route, route_to
from phasescope.errors import InputError
from phasescope.profile.model import MAX_ADDRESSES, Target
from phasescope.wire.address import Endpoint, resolve

_HEADERS_IN_USE = ("host", "content-type", "content-length", "transfer-encoding", "connection")


def find_routes(target: Target, api_key: str | None) -> tuple[Route, ...]:
    """One for each address. Each hides the secrets of all."""
    if not target.more_urls:
        return (_route(target.url or "", target, api_key),)
    if len(target.urls) > MAX_ADDRESSES:
        raise InputError(f"There are over {MAX_ADDRESSES} addresses. Give that of the replicas' load balancer.")
    routes = []
    for number, url in enumerate(target.urls, 1):
        try:
            routes.append(_route(url, target, api_key))
        except InputError as fault:
            raise InputError(f"Address {number} of {len(target.urls)}: {fault}") from None
    if len({route.name for route in routes}) < len(routes):  # a gateway has a path for each
        routes = [replace(route, name=route.name + _path_of(route.endpoint)) for route in routes]
    _check_replicas(routes)
    secrets = tuple(dict.fromkeys(secret for route in routes for secret in route.secrets))
    return tuple(replace(route, secrets=secrets) for route in routes)


def _route(url: str, target: Target, api_key: str | None) -> Route:
    endpoint = resolve(url, api=target.api, api_key=api_key, headers=target.headers, environ=os.environ)
    if (target.session_header or "").lower() in (*_HEADERS_IN_USE, *map(str.lower, endpoint.headers)):
        raise InputError(f"--session-header: {target.session_header} is already sent, with another value. Drop one.")
    return route_to(endpoint, target, os.environ)


def _path_of(endpoint: Endpoint) -> str:
    return urlsplit(endpoint.root).path + (f"/{endpoint.model_hint}" if endpoint.model_hint else "")


def _check_replicas(routes: list[Route]) -> None:
    first = routes[0]
    names: set[str] = set()
    for route in routes:
        name = re.sub(r"^(localhost|0\.0\.0\.0):", "127.0.0.1:", route.name)
        if name in names:
            raise InputError(f"{route.name} is given twice, and would pass for two replicas. Give each address once.")
        names.add(name)
        if route.endpoint.api != first.endpoint.api:
            raise InputError(
                f"{first.name} is given with the {first.endpoint.api} API and {route.name} with {route.endpoint.api}. "
                "Give --api, or the same path for each."
            )
        if route.endpoint.vendor != first.endpoint.vendor:
            raise InputError(
                f"{first.name} and {route.name} are not replicas of one service, and would both get your key. "
                "Run each by itself, and use `phasescope compare`."
            )
