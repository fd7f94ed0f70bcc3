"""How requests reach the server: its address, TLS and a proxy."""

import ipaddress
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.wire.address import Endpoint, is_loopback
from phasescope.wire.secrets import body_secrets, redact

_MAX_CA_BYTES = 2**22  # a bundle of every public CA is a twentieth of this


class Route(Struct, frozen=True):
    """It holds secrets, so it is never shown or saved."""

    endpoint: Endpoint
    extra_body: dict[str, Any]
    ca_cert: str | None
    insecure: bool
    proxy: str | None
    secrets: tuple[str, ...]
    name: str = ""  # of the replica at this address

    def __repr__(self) -> str:
        return f"Route({self.endpoint.shown!r})"

    def safe(self, text: str) -> str:
        """A server's words, fit to show and to record."""
        return plain(redact(text, self.secrets))

    def uses_tls(self, url: str) -> bool:
        return url.startswith("https") or (self.proxy or "").startswith("https")

    def tls(self, url: str) -> ssl.SSLContext | bool:
        """Loading the system's certificates is slow, so plain HTTP goes without."""
        if self.insecure or not (self.uses_tls(url) or self.ca_cert):
            return not self.insecure
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 turns it on, and it refuses many private CAs
        if self.ca_cert:
            _trust(context, self.ca_cert)
        return context


def route_to(endpoint: Endpoint, target: Target, environ: Mapping[str, str]) -> Route:
    if target.ca_cert:
        _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), target.ca_cert)
    proxy = proxy_for(endpoint.url, environ)
    proxy_password = unquote(urlsplit(proxy or "").password or "")
    secrets = (*endpoint.secrets, *body_secrets(target.extra_body), proxy_password)
    secrets = tuple(filter(None, secrets))
    return Route(endpoint, target.extra_body, target.ca_cert, target.insecure, proxy, secrets, _host_and_port(endpoint))


def _host_and_port(endpoint: Endpoint) -> str:
    parts = urlsplit(endpoint.root)
    return parts.netloc if parts.port else f"{parts.netloc}:{_port(parts)}"


def _port(parts: SplitResult) -> int:
    return parts.port or (443 if parts.scheme == "https" else 80)


def _trust(context: ssl.SSLContext, path: str) -> None:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            content = file.read(_MAX_CA_BYTES)
        begin = content.find(b"-----BEGIN")
        if begin < 0:
            context.load_verify_locations(cadata=content)  # DER
        else:
            context.load_verify_locations(cadata=content[begin:].decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise InputError(f"--ca-cert: {path} holds no certificate. Give the CA's PEM or DER file.") from None
    except OSError as fault:
        raise InputError(f"--ca-cert: cannot read {path}: {fault.strerror}. Check the path.") from None


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """By the variables that curl reads, the lower-case spelling first. A proxy's loopback is not ours."""

    def variable(name: str) -> str:
        return (environ.get(name) or environ.get(name.upper()) or "").strip()

    parts = urlsplit(url)
    if is_loopback(parts.hostname or ""):
        return None
    name = f"{parts.scheme}_proxy"
    if not variable(name):
        name = "all_proxy"
    proxy = variable(name)
    port = _port(parts)
    exempt = variable("no_proxy").replace(",", " ").lower().split()
    if not proxy or any(_covers(entry, parts.hostname or "", port) for entry in exempt):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        found = urlsplit(proxy)
        usable = found.scheme in ("http", "https") and found.hostname and found.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"{name.upper()} is not an HTTP proxy such as http://proxy:3128. Change it, or add the server to NO_PROXY."
        )
    return proxy


def _covers(entry: str, host: str, port: int) -> bool:
    entry = entry.removesuffix(f":{port}").strip("[]")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")
