"""Fetches a Prometheus page again and again, beside a run and never in its way."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from phasescope.client.http.client import fault_of, open_session, read_at_most
from phasescope.client.http.connections import REQUEST_FAULTS
from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.prometheus import MAX_PAGE_BYTES, UnreadablePage
from phasescope.servers.simulator import SIGNATURE

Page = TypeVar("Page")

TIMEOUT_S = 15.0  # llama.cpp does not answer during a prefill

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class FetchFailed(Exception):
    def __init__(self, reason: str, *, transient: bool) -> None:
        super().__init__(reason)
        self.transient = transient  # an outage, which does not show that there is no page


def metrics_session() -> aiohttp.ClientSession:
    """A kept connection would hide a balancer that picks a replica for each one."""
    return open_session(aiohttp.TCPConnector(limit=0, force_close=True, resolver=_DaemonResolver()), {})


class PageFetcher(Generic[Page]):
    """Finds which of an address's paths has the page, and then keeps to it."""

    def __init__(self, address: PageAddress, session: aiohttp.ClientSession, read: Callable[[bytes], Page]) -> None:
        self.name = address.name
        self.found = False
        self.is_simulated = False
        self.arrived_s = 0.0
        self._route = address.route
        self._paths = address.paths
        self._session = session
        self._read = read
        self._tls = address.route.tls(address.route.endpoint.url)

    async def fetch(self) -> Page | FetchFailed:
        failures = []
        for path in self._paths:
            try:
                page = await self._get(path)
            except FetchFailed as failed:
                message = self._route.safe(f"{self._route.endpoint.root}{path} {failed}")
                failures.append(FetchFailed(message, transient=failed.transient))
            else:
                self._paths = (path,)
                self.found = True
                self.arrived_s = asyncio.get_running_loop().time()
                return page
        return max(failures, key=lambda failed: failed.transient)

    async def _get(self, path: str) -> Page:
        route = self._route
        try:
            async with self._session.get(
                URL(route.endpoint.sibling(path), encoded=True),
                headers=route.endpoint.headers,
                allow_redirects=False,
                proxy=route.proxy,
                ssl=self._tls,
                timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
            ) as reply:
                if reply.status != 200:
                    transient = reply.status in _TRANSIENT_STATUSES
                    raise FetchFailed(f"answered with status {reply.status}", transient=transient)
                self.is_simulated = reply.headers.get("Server", "") == SIGNATURE
                return self._read(await read_at_most(reply, MAX_PAGE_BYTES + 1))
        except UnreadablePage as fault:
            raise FetchFailed(str(fault), transient=False) from None
        except TimeoutError:
            raise FetchFailed(f"gave no page within {TIMEOUT_S:g} s", transient=True) from None
        except aiohttp.ClientPayloadError:
            raise FetchFailed("broke off", transient=True) from None
        except REQUEST_FAULTS as fault:
            raise FetchFailed(f"failed: {fault_of(fault, route).message}", transient=True) from None


class _DaemonResolver(AbstractResolver):
    """On a daemon thread, since the loop's own threads are waited for and a slow name would hold up the run's end."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found: Future[list[ResolveResult]] = Future()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                addresses = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)
            except OSError as fault:
                found.set_exception(fault)
            else:
                found.set_result(
                    [
                        ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0)
                        for kind, _, proto, _, address in addresses
                    ]
                )

        threading.Thread(target=look_up, daemon=True).start()
        return await asyncio.wrap_future(found)

    async def close(self) -> None:
        """It holds nothing."""
