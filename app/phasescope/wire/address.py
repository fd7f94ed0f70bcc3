"""From an address as people type it to the URL, the API and the headers of a request."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus, unquote_to_bytes

from msgspec import Struct

from phasescope.errors import InputError
from phasescope.profile.model import PUBLIC_PARAMETERS
from phasescope.profile.spelling import shown, suggestion
from phasescope.wire.api import Api
from phasescope.wire.apis import APIS
from phasescope.wire.headers import basic_auth, checked, clean_key, merged
from phasescope.wire.vendors import VENDORS, Vendor, vendor_of

MAX_URL_CHARS = 8192
KEY_VARIABLE = "PHASESCOPE_API_KEY"

_URL = re.compile(r"(?:([a-z][a-z0-9+.-]*)://)?(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?(?:#.*)?", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{0,9}))?")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*\.?")
_VERSION = re.compile(r"/v[0-9]+(?:(?:alpha|beta)[0-9]*)?(?:/openai|/projects/.+/openapi)?$")
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")
_URL_SAFE = "%/:@!$&'()*+,;=?"
# A deployment's path answers 404 without one, and reasoning models refuse any before 2024-12-01-preview.
_AZURE_VERSION = "api-version=2025-04-01-preview"
_OTHER_ROUTES = {"/api/generate": "ollama", "/api/tags": "ollama", "/models": None}


class Endpoint(Struct, frozen=True):
    url: str  # where requests are posted
    root: str  # scheme, host, port and path prefix
    base: str  # what stands for `root/v1` on this server
    query: str
    api: str
    headers: dict[str, str]
    shown: str  # `url` without its secrets
    secrets: tuple[str, ...]
    vendor: str | None = None  # of a paid API
    model_hint: str | None = None  # Azure's deployment
    key_source: str | None = None  # the flag or the environment variable that gave the API key

    def __repr__(self) -> str:
        return f"Endpoint({self.shown!r})"

    def sibling(self, path: str) -> str:
        """The URL of another route of this server, such as /v1/models or /props."""
        if path.startswith("/v1/"):
            return _with_query(self.base + path.removeprefix("/v1"), self.query)
        return _with_query(self.root + path, self.query)


@dataclass(frozen=True)
class _Paths:
    """Where an API's routes lie on a server."""

    prefix: str  # a gateway's, before all routes
    base: str  # what stands for /v1
    posted: str
    deployment: str | None  # Azure's


def resolve(
    url: str, *, api: str | None, api_key: str | None, headers: Mapping[str, str], environ: Mapping[str, str]
) -> Endpoint:
    scheme, userinfo, authority, path, query = _split(url)
    host, port = _host_and_port(authority)
    vendor = vendor_of(host)
    scheme = scheme or _usual_scheme(port, vendor)
    origin = f"{scheme}://{host}"
    if port:
        origin += f":{port}"

    if vendor == "azure" and path == "/openai":
        path = ""
    known = VENDORS.get(vendor or "", Vendor(()))
    base, path_api = _base_and_api(path or known.base_path)
    if api and api not in APIS:
        raise InputError(f"There is no API called {shown(api)}; {suggestion(api, APIS)}")
    chosen = APIS[api or path_api or _usual_api(vendor, base)]
    paths = _paths_of(chosen, path, base)
    if paths.deployment and "api-version=" not in query:
        query = f"{query}&{_AZURE_VERSION}".lstrip("&")

    own_headers = checked(headers)
    vendors_variable = known.key_variable if scheme == "https" else ""  # its key is never sent in the clear
    key, key_source = _key(api_key, vendors_variable, environ)
    api_headers = chosen.headers(key, "azure" if paths.deployment else vendor)
    login = _login(userinfo, key, api_headers)
    user, _, password = userinfo.partition(":")
    public_query, query_secrets = _sorted_query(query)
    secrets = (key, unquote(password or user), *login.values(), *query_secrets, *own_headers.values())
    return Endpoint(
        url=_with_query(origin + paths.posted, query),
        root=origin + paths.prefix,
        base=origin + paths.base,
        query=query,
        api=chosen.name,
        headers=merged(api_headers, login, own_headers),
        shown=_with_query(origin + paths.posted, public_query),
        secrets=tuple(dict.fromkeys(filter(None, secrets))),
        vendor=vendor,
        key_source=key_source if key else None,
        model_hint=paths.deployment,
    )


def _usual_scheme(port: int | None, vendor: str | None) -> str:
    if port in (443, 8443) or (vendor and port is None):
        return "https"
    return "http"


def _usual_api(vendor: str | None, base: str) -> str:
    """A vendor's own API, which other vendors offer under a path with that vendor's name. Otherwise chat."""
    for api in APIS.values():
        if vendor and api.vendor and (api.vendor == vendor or f"/{api.vendor}/" in f"{base}/"):
            return api.name
    return "chat"


def _paths_of(api: Api, typed_path: str, base: str) -> _Paths:
    route = api.path.removeprefix("/v1")
    if deployment := _DEPLOYMENT.search(base):
        prefix = base[: deployment.start()]
        resource = f"{prefix}/openai"
        parent = base if api.under_deployment else resource
        return _Paths(prefix, resource, parent + route, unquote(deployment[1]))
    prefix = _VERSION.sub("", base)
    if api.path.startswith("/v1/"):
        return _Paths(prefix, base, base + route, None)
    if api.path.startswith("/api/") and typed_path.endswith("/api"):
        prefix = typed_path.removesuffix("/api")
        base = f"{prefix}/v1"
    return _Paths(prefix, base, prefix + route, None)


def _login(userinfo: str, key: str, api_headers: Mapping[str, str]) -> dict[str, str]:
    """The header for a user name and password in the address."""
    if not userinfo:
        return {}
    if "Authorization" in api_headers and key not in api_headers.values():  # no other header carries the key
        raise InputError(
            "The address has a user name and there is an API key too, but both need the Authorization header. "
            f"Drop one of them (the key may come from {KEY_VARIABLE}), or send the key with --header."
        )
    user, _, password = userinfo.partition(":")
    return {"Authorization": basic_auth(unquote_to_bytes(f"{user}:{password}"))}


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".removesuffix(".").endswith(".localhost")
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    return address.is_loopback or address.is_unspecified


def _wrong(cause: str) -> InputError:
    """Never quotes the address: in one that does not parse, any part may be a password."""
    return InputError(f"The server's address {cause}. Write it like 127.0.0.1:8000 or https://host/v1.")


def _split(url: str) -> tuple[str, str, str, str, str]:
    """Scheme, user and password, host and port, path, query."""
    if len(url) > MAX_URL_CHARS:
        raise _wrong(f"is longer than {MAX_URL_CHARS:,} characters")
    url = url.strip().strip("\ufeff\u200b'\"`<>“”‘’").strip()
    if not url:
        raise _wrong("is empty")
    match = _URL.fullmatch(url.removeprefix("//"))
    if not url.isprintable() or not match:
        raise _wrong("holds a line break or a control character")
    scheme, userinfo, authority, path, query = match.groups("")
    if not scheme and re.match(r"(?i)https?(?::?/|:\\)", url):
        raise _wrong("needs :// after http or https")
    if scheme.lower() not in ("", "http", "https"):
        raise _wrong("must start with http:// or https://")
    if not authority:
        raise _wrong("has no host")
    # In user:12/34@host, the start of the password would pass for a port and its end be shown as the path.
    if ":" in authority and re.search(r"[^/]@", path) and not re.search(r"/v[0-9]+/", path):
        raise _wrong("seems to hold a password with a / in it, which must be written as %2F")
    path = re.sub("/+", "/", path).rstrip("/")
    return scheme.lower(), userinfo, authority, quote(path, _URL_SAFE), quote(query, _URL_SAFE)


def _host_and_port(authority: str) -> tuple[str, int | None]:
    if authority.isascii() and authority.isdecimal():
        authority = f":{authority}"
    match = _HOST_AND_PORT.fullmatch(authority.lower())
    if not match:
        if authority.count(":") > 1:
            raise _wrong("has too many colons; an IPv6 address goes in brackets, as in [::1]:8000")
        raise _wrong("has a port that is not a number, or a password in which / ? # are not written as %2F %3F %23")
    port = int(match[2]) if match[2] else None
    if port is not None and not 0 < port < 2**16:
        raise _wrong("has a port outside 1 to 65535")
    if not match[1] and port is None:
        raise _wrong("has no host")
    return _host(match[1] or "127.0.0.1"), port


def _host(host: str) -> str:
    try:
        if host.startswith("["):
            ipaddress.IPv6Address(host[1:-1])
            return host
        host = host.encode("idna").decode()
        if host.replace(".", "").isdecimal():
            ipaddress.IPv4Address(host)
    except ValueError:
        host = ""
    if not _HOST_NAME.fullmatch(host):
        raise _wrong("has a host that is neither a name nor an IP address")
    return host


def _base_and_api(path: str) -> tuple[str, str | None]:
    """The path to which a route such as /models is added, and the API that the path names."""
    routes = {api.path.removeprefix("/v1"): api.name for api in APIS.values()} | _OTHER_ROUTES
    for route in sorted(routes, key=len, reverse=True):
        if path.endswith(route):
            path = path.removesuffix(route)
            if route.startswith("/api/"):
                return f"{path}/v1", routes[route]
            if routes[route]:  # a full endpoint is taken at its word, even with no /v1
                return path, routes[route]
            if not _VERSION.search(path):  # a prefix that happens to end in /models
                path += route
            break
    if _VERSION.search(path) or _DEPLOYMENT.search(path):
        return path, None
    return f"{path}/v1", None


def _key(api_key: str | None, vendors_variable: str, environ: Mapping[str, str]) -> tuple[str, str | None]:
    """The key, and where it came from."""
    if api_key is not None:
        return clean_key(api_key, "--api-key"), "--api-key"
    for variable in filter(None, [KEY_VARIABLE, vendors_variable]):
        key = clean_key(environ.get(variable, ""), variable)
        if key:
            return key, variable
    return "", None


def _sorted_query(query: str) -> tuple[str, list[str]]:
    """The parameters known to be harmless, and the values of all others."""
    public = []
    secrets = []
    for parameter in filter(None, query.split("&")):
        name, _, value = parameter.partition("=")
        if name.lower() in PUBLIC_PARAMETERS:
            public.append(parameter)
        else:
            secrets += [value or name, unquote_plus(value)]
    return "&".join(public), secrets


def _with_query(url: str, query: str) -> str:
    if not query:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + query
