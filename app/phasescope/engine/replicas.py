"""Where the server's metrics are looked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from yarl import URL

from phasescope.engine.http.route import Route, route_to
from phasescope.errors import InputError
from phasescope.metrics.servers import USUAL_PATHS
from phasescope.profile.model import Target
from phasescope.wire.address import resolve
from phasescope.wire.headers import merged


@dataclass(frozen=True)
class Replica:
    route: Route  # its headers are the ones that this origin may see
    paths: tuple[str, ...]  # under the endpoint's root; the first that has metrics is the page


def replicas_of(target: Route, typed: Sequence[str] | None, environ: Mapping[str, str]) -> list[Replica]:
    """None stands for the usual pages beside the target."""
    if typed is None:
        return [] if target.endpoint.vendor else [Replica(target, USUAL_PATHS)]
    # A comma in a query belongs to it.
    addresses = [part.strip() for text in typed for part in ([text] if "?" in text else text.strip(", ").split(","))]
    replicas = [_replica(address, target, environ) for address in addresses]
    pages = [replica.route.endpoint.sibling(path) for replica in replicas for path in replica.paths]
    if len(set(pages)) < len(pages):
        raise InputError("--metrics names one page twice, which would double its figures. Give each replica once.")
    return replicas


def _replica(address: str, target: Route, environ: Mapping[str, str]) -> Replica:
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
        raise InputError(f"--metrics: {str(fault).partition(' Write')[0]} Write it like gpu1:8000/metrics.") from None
    url = URL(endpoint.root, encoded=True)
    if (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port):
        endpoint = replace(endpoint, headers=merged(target.endpoint.headers, endpoint.headers))
    route = route_to(endpoint, Target(ca_cert=target.ca_cert, insecure=target.insecure), environ)
    route = replace(route, secrets=route.secrets + target.secrets)
    if url.path == "/":
        return Replica(route, USUAL_PATHS)
    # The path may be the page, with or without the slash that `resolve` takes off, or a gateway's prefix.
    return Replica(route, ("", "/") if url.path.endswith("/metrics") else ("", "/", *USUAL_PATHS))
