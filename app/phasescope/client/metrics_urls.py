"""Where the server's metrics are looked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from msgspec.structs import replace
from yarl import URL

from phasescope.client.http.route import Route, route_to
from phasescope.client.metrics_page import NAMES_BY_SERVER
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.wire.address import resolve
from phasescope.wire.headers import merged


@dataclass(frozen=True)
class Replica:
    route: Route  # its headers are the ones that this origin may see
    paths: tuple[str, ...]  # under the endpoint's root; the first that has metrics is the page


def replicas_of(
    target: Route, typed: Sequence[str] | None, environ: Mapping[str, str], model: str | None = None
) -> list[Replica]:
    """The pages that were `typed` after --metrics. None stands for the usual pages beside the target."""
    paths = dict.fromkeys(path for names in NAMES_BY_SERVER.values() for path in names.paths)
    usual_paths = tuple(path for path in paths if "{model}" not in path)
    if model:
        usual_paths += tuple(with_model(path, model) for path in paths if "{model}" in path)
    if typed is None:
        return [] if target.endpoint.vendor else [Replica(target, usual_paths)]
    replicas = [_replica(address, target, environ, usual_paths) for address in _addresses_in(typed)]
    pages = [replica.route.endpoint.sibling(path) for replica in replicas for path in replica.paths]
    if len(set(pages)) < len(pages):
        raise InputError("--metrics names one page twice, which would double its figures. Give each replica once.")
    return replicas


def with_model(path: str, model: str) -> str:
    return path.format(model=quote(model, safe="", errors="replace"))


def _addresses_in(typed: Sequence[str]) -> list[str]:
    addresses = []
    for text in typed:
        if "?" in text:  # a comma in a query belongs to it
            addresses.append(text)
        else:
            addresses += text.strip(", ").split(",")
    return [address.strip() for address in addresses]


def _replica(address: str, target: Route, environ: Mapping[str, str], usual_paths: tuple[str, ...]) -> Replica:
    home = URL(target.endpoint.url, encoded=True)
    if address.isalpha() and address != "localhost":
        raise InputError("--metrics takes an address such as gpu1:8000/metrics, or `off` alone.")
    if address.startswith("/") and not address.startswith("//"):
        address = f"{home.origin()}{address}"
    elif address.partition("/")[0].lower() == home.raw_authority:
        address = f"{home.scheme}://{address}"
    try:
        endpoint = resolve(address, api="chat", api_key=None, headers={}, environ={})
    except InputError as fault:
        cause = str(fault).partition(" Write")[0]
        raise InputError(f"--metrics: {cause} Write it like gpu1:8000/metrics.") from None
    url = URL(endpoint.root, encoded=True)
    if (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port):
        endpoint = replace(endpoint, headers=merged(target.endpoint.headers, endpoint.headers))
    route = route_to(endpoint, Target(ca_cert=target.ca_cert, insecure=target.insecure), environ)
    route = replace(route, secrets=route.secrets + target.secrets)
    if url.path == "/":
        return Replica(route, usual_paths)
    # The path may be the page, with or without the slash that `resolve` takes off, or a gateway's prefix.
    if url.path.endswith("/metrics"):
        return Replica(route, ("", "/"))
    return Replica(route, ("", "/", *usual_paths))
