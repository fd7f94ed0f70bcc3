"""Reads the server's metrics about once a second, beside a run and never in its way."""

import asyncio
import math
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import structs
from yarl import URL

from phasescope.client.http.client import REQUEST_FAULTS, fault_of, open_session, read_at_most
from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.page import MAX_PAGE_BYTES, MetricsPage, UnreadablePage, read_page, summed
from phasescope.events import ServerReading
from phasescope.servers.simulator import SIGNATURE

EVERY_S = 1.0
TIMEOUT_S = 15.0  # llama.cpp does not answer during a prefill

_ATTEMPTS = 5  # some servers write no metrics until they have served a request
_TOGETHER_ROUNDS = 2  # gauges read further apart than this describe no one moment
_RESTART_ROUNDS = 10  # no server starts twice within this many readings
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_BALANCER_WARNING = (
    "The server's counters keep falling back, as when a load balancer shows a different replica each time. "
    "Do not trust the server's figures. Give each replica's page with --metrics."
)


class _ScrapeFailed(Exception):
    def __init__(self, reason: str, *, transient: bool) -> None:
        super().__init__(reason)
        self.transient = transient  # an outage, which does not show that there is no page


class _PageFetcher:
    """Finds one replica's page, and then keeps to it."""

    def __init__(self, replica: PageAddress, session: aiohttp.ClientSession) -> None:
        self.found = False
        self.arrived_s = 0.0
        self._route = replica.route
        self._paths = replica.paths
        self._session = session
        self._tls = replica.route.tls(replica.route.endpoint.url)

    async def fetch(self) -> MetricsPage | _ScrapeFailed:
        failures = []
        for path in self._paths:
            try:
                page = await self._get(path)
            except _ScrapeFailed as failed:
                message = self._route.safe(f"{self._route.endpoint.root}{path} {failed}")
                failures.append(_ScrapeFailed(message, transient=failed.transient))
            else:
                self._paths = (path,)
                self.found = True
                self.arrived_s = asyncio.get_running_loop().time()
                return page
        return max(failures, key=lambda failed: failed.transient)

    async def _get(self, path: str) -> MetricsPage:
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
                    raise _ScrapeFailed(f"answered with status {reply.status}", transient=transient)
                page = read_page(await read_at_most(reply, MAX_PAGE_BYTES + 1))
        except UnreadablePage as fault:
            raise _ScrapeFailed(str(fault), transient=False) from None
        except TimeoutError:
            raise _ScrapeFailed(f"gave no page within {TIMEOUT_S:g} s", transient=True) from None
        except aiohttp.ClientPayloadError:
            raise _ScrapeFailed("broke off", transient=True) from None
        except REQUEST_FAULTS as fault:
            raise _ScrapeFailed(f"failed: {fault_of(fault, route).message}", transient=True) from None
        if reply.headers.get("Server", "") == SIGNATURE:  # the simulator borrows vLLM's names
            return replace(page, server=None)
        return page


class _CounterHistory:
    """Follows the server's counters from one reading to the next."""

    def __init__(self) -> None:
        self._previous = ServerReading(0)
        self._unwritten: frozenset[str] = frozenset()
        self._fell_s = -math.inf

    def keep_falling(self, reading: ServerReading, now_s: float) -> bool:
        """One fall is a restart. A second soon after means that the pages come from different replicas."""
        previous = self._previous
        self._previous = reading
        for name in ("preemptions", "cache_queries", "prefill_s"):
            before = getattr(previous, name)
            after = getattr(reading, name)
            if before is not None and after is not None and after < before:
                since_s = now_s - self._fell_s
                self._fell_s = now_s
                return since_s < _RESTART_ROUNDS * EVERY_S
        return False

    def starting_at_zero(self, page: MetricsPage) -> MetricsPage:
        """A counter that is not written may not exist in this release, so it has no value until it appears.

        It then reads 0 once, so that the next reading counts all of its rise.
        """
        values: dict[str, float | None] = dict.fromkeys(self._unwritten, 0)
        values.update(dict.fromkeys(page.unwritten))
        self._unwritten = page.unwritten
        return replace(page, reading=structs.replace(page.reading, **values))


async def scrape_once(replicas: Sequence[PageAddress], timeout_s: float) -> MetricsPage | None:
    """None unless every replica gives its page in time."""
    async with _open_session() as session:
        fetchers = [_PageFetcher(replica, session) for replica in replicas]
        try:
            result = await asyncio.wait_for(_fetch_all(fetchers), timeout_s)
        except TimeoutError:
            return None
    return result if isinstance(result, MetricsPage) else None


async def scrape(
    replicas: Sequence[PageAddress], on_page: Callable[[MetricsPage], None], warn: Callable[[str], None], *, typed: bool
) -> None:
    """Runs until it is cancelled. Pages that the user has not `typed` may well not exist, so they fail silently."""
    if not replicas:
        return
    loop = asyncio.get_running_loop()
    history = _CounterHistory()
    warned: set[str] = set()
    misses = 0
    every_s = EVERY_S / 4  # at first, so that even a short run has a rise of the counters
    async with _open_session() as session:
        fetchers = [_PageFetcher(replica, session) for replica in replicas]
        while typed or fetchers[0].found or misses < _ATTEMPTS:
            began_s = loop.time()
            try:
                result = await _fetch_all(fetchers)
            except asyncio.CancelledError:
                never_answered = not all(fetcher.found for fetcher in fetchers)
                if typed and never_answered and not warned and loop.time() - began_s > EVERY_S:
                    warn("A page named by --metrics had not answered when the run ended.")
                raise
            if isinstance(result, _ScrapeFailed):
                misses += not result.transient
                if typed and str(result) not in warned:
                    warned.add(str(result))
                    warn(f"{result}. While a page fails, there are no server figures. Check --metrics.")
            elif history.keep_falling(result.reading, began_s):
                warn(_BALANCER_WARNING)
                return
            else:
                on_page(history.starting_at_zero(result))
            await asyncio.sleep(max(EVERY_S / 4, began_s + every_s - loop.time()))
            every_s = EVERY_S


def _open_session() -> aiohttp.ClientSession:
    return open_session(aiohttp.TCPConnector(limit=0, resolver=_DaemonResolver()), {})


async def _fetch_all(fetchers: Sequence[_PageFetcher]) -> MetricsPage | _ScrapeFailed:
    """The sum of all replicas, or the first failure: a partial sum would pass for the whole."""
    pages = []
    for result in await asyncio.gather(*(fetcher.fetch() for fetcher in fetchers)):
        if isinstance(result, _ScrapeFailed):
            return result
        pages.append(result)
    page = summed(pages)
    arrivals_s = [fetcher.arrived_s for fetcher in fetchers]
    if max(arrivals_s) - min(arrivals_s) <= _TOGETHER_ROUNDS * EVERY_S:
        return page
    return replace(page, reading=structs.replace(page.reading, running=None, waiting=None, kv_usage=None))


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
