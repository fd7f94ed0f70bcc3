"""Where the metrics of the server and of its GPUs are looked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote

from msgspec.structs import replace
from yarl import URL

from phasescope.client.http.route import Route, route_to
from phasescope.client.metrics.page import NAMES_BY_SERVER
from phasescope.errors import InputError
from phasescope.profile.model import Target
from phasescope.wire.address import resolve
from phasescope.wire.headers import merged

_ROUTER_PATH = "/engine_metrics"  # where SMG and sglang-router show all their workers

LabelFilter = Mapping[str, Sequence[str]]  # the values that each of these labels may have


@dataclass(frozen=True)
class PageAddress:
    route: Route  # its headers are the ones that this origin may see
    paths: tuple[str, ...]  # under the endpoint's root; the first that has metrics is the page

    @property
    def name(self) -> str:
        url = URL(self.route.endpoint.root, encoded=True)
        return f"{url.host_subcomponent}:{url.port}"


@dataclass(frozen=True)
class Exporter:
    address: PageAddress
    labels: LabelFilter  # picks the server's GPUs, where it shares a machine


def pages_of(
    targets: Sequence[Route], typed: Sequence[str] | None, environ: Mapping[str, str], model: str | None = None
) -> list[PageAddress]:
    """The pages that were `typed` after --metrics. None stands for the usual pages beside the targets."""
    paths = dict.fromkeys([*(path for names in NAMES_BY_SERVER.values() for path in names.paths), _ROUTER_PATH])
    usual_paths = tuple(path for path in paths if "{model}" not in path)
    if model:
        usual_paths += tuple(with_model(path, model) for path in paths if "{model}" in path)
    if typed is None:
        return [PageAddress(target, usual_paths) for target in targets if not target.endpoint.vendor]
    return _typed_pages("--metrics", _addresses_in(typed), targets, environ, usual_paths)


def exporters_of(targets: Sequence[Route], typed: Sequence[str], environ: Mapping[str, str]) -> list[Exporter]:
    """What was `typed` after --gpu-metrics, such as node1:9400#gpu=0,1."""
    addresses = []
    filters = []
    for text in typed:
        several, _, labels = text.partition("#")
        for address in _addresses_in([several]):
            addresses.append(address)
            filters.append(_label_filter(labels))
    pages = _typed_pages("--gpu-metrics", addresses, targets, environ, ("/metrics",))
    return [Exporter(page, labels) for page, labels in zip(pages, filters, strict=True)]


def _label_filter(typed: str) -> LabelFilter:
    try:
        pairs = parse_qsl(typed, strict_parsing=True, keep_blank_values=True)
    except ValueError:
        raise InputError("--gpu-metrics: after the #, write a label and its values, as in #gpu=0,1.") from None
    return {label: values.split(",") for label, values in pairs}


def _typed_pages(
    flag: str,
    addresses: Sequence[str],
    targets: Sequence[Route],
    environ: Mapping[str, str],
    usual_paths: tuple[str, ...],
) -> list[PageAddress]:
    pages = [_typed_page(flag, address, targets, environ, usual_paths) for address in addresses]
    urls = [page.route.endpoint.sibling(path) for page in pages for path in page.paths]
    if len(set(urls)) < len(urls):
        raise InputError(f"{flag} names one page twice, which would double its figures. Give each once.")
    return pages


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


def _typed_page(
    flag: str, address: str, targets: Sequence[Route], environ: Mapping[str, str], usual_paths: tuple[str, ...]
) -> PageAddress:
    target = targets[0]
    home = URL(target.endpoint.url, encoded=True)
    if address.isalpha() and address != "localhost":
        raise InputError(f"{flag} takes an address such as gpu1:8000/metrics, and {address} is none.")
    if address.startswith("/") and not address.startswith("//"):
        address = f"{home.origin()}{address}"
    elif address.partition("/")[0].lower() == home.raw_authority:
        address = f"{home.scheme}://{address}"
    try:
        endpoint = resolve(address, api="chat", api_key=None, headers={}, environ={})
    except InputError as fault:
        cause = str(fault).partition(" Write")[0]
        raise InputError(f"{flag}: {cause} Write it like gpu1:8000/metrics.") from None
    url = URL(endpoint.root, encoded=True)
    for each in targets:
        home = URL(each.endpoint.url, encoded=True)
        if (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port):
            target = each
            endpoint = replace(endpoint, headers=merged(target.endpoint.headers, endpoint.headers))
            break
    route = route_to(endpoint, Target(ca_cert=target.ca_cert, insecure=target.insecure), environ)
    route = replace(route, secrets=route.secrets + target.secrets)
    if url.path == "/":
        return PageAddress(route, usual_paths)
    # The path may be the page, with or without the slash that `resolve` takes off, or a gateway's prefix.
    if url.path.endswith("/metrics"):
        return PageAddress(route, ("", "/"))
    return PageAddress(route, ("", "/", *usual_paths))
