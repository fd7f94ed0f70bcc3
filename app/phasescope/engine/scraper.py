"""Reads the server's metrics about once a second, beside a run and never in its way."""

import asyncio
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec.structs import replace
from yarl import URL

from phasescope.engine.http.client import REQUEST_FAULTS, fault_of, open_session, read_at_most
from phasescope.engine.replicas import Replica
from phasescope.events import ServerReading
from phasescope.metrics.page import MAX_PAGE_BYTES, Page, Unreadable, read_page, summed

EVERY_S = 1.0
TIMEOUT_S = 15.0  # llama.cpp does not answer during a prefill

_FIRST_AFTER_S = 0.05  # the first requests leave before any of this work
_LOOKS = 5  # some servers write no metrics until they have served a request
_TOGETHER_ROUNDS = 2  # gauges read further apart than this describe no one moment
_RESTART_ROUNDS = 10  # no server starts twice within this many readings
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class _Failed(Exception):
    def __init__(self, reason: str, *, passing: bool) -> None:
        super().__init__(reason)
        self.passing = passing  # an outage, which does not show that there is no page


class _Reader:
    """Finds one replica's page, and then keeps to it."""

    def __init__(self, replica: Replica, session: aiohttp.ClientSession) -> None:
        self._route, self._paths, self._session = replica.route, replica.paths, session
        self._tls = replica.route.tls(replica.route.endpoint.url)
        self.found = False
        self.arrived_s = 0.0

    async def read(self) -> Page | _Failed:
        failures = []
        for path in self._paths:
            try:
                page = await self._get(path)
            except _Failed as failed:
                message = self._route.safe(f"{self._route.endpoint.root}{path} {failed}")
                failures.append(_Failed(message, passing=failed.passing))
            else:
                self._paths, self.found, self.arrived_s = (path,), True, asyncio.get_running_loop().time()
                return page
        return max(failures, key=lambda failed: failed.passing)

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
                    raise _Failed(f"answered with status {reply.status}", passing=reply.status in _PASSING_STATUSES)
                page = read_page(await read_at_most(reply, MAX_PAGE_BYTES + 1))
        except Unreadable as fault:
            raise _Failed(str(fault), passing=False) from None
        except TimeoutError:
            raise _Failed(f"gave no page within {TIMEOUT_S:g} s", passing=True) from None
        except aiohttp.ClientPayloadError:
            raise _Failed("broke off", passing=True) from None
        except REQUEST_FAULTS as fault:
            raise _Failed(f"failed: {fault_of(fault, route).message}", passing=True) from None
        # The simulator borrows vLLM's names.
        return Page(None, page.reading) if reply.headers.get("Server", "").startswith("phasescope") else page


async def scrape(
    replicas: Sequence[Replica], on_page: Callable[[Page], None], warn: Callable[[str], None], *, typed: bool
) -> None:
    """Until it is cancelled. Pages that were not `typed` may well not exist, so their failures are not told."""
    if not replicas:
        return
    await asyncio.sleep(_FIRST_AFTER_S)
    loop, warned = asyncio.get_running_loop(), set[str]()
    previous, fell_s, misses = ServerReading(0), -float("inf"), 0
    async with open_session(aiohttp.TCPConnector(limit=0, resolver=_Resolver()), {}) as session:
        readers = [_Reader(replica, session) for replica in replicas]
        while typed or readers[0].found or misses < _LOOKS:
            began_s = loop.time()
            try:
                results = await asyncio.gather(*(reader.read() for reader in readers))
            except asyncio.CancelledError:
                silent = not (warned or all(reader.found for reader in readers))
                if typed and silent and loop.time() - began_s > EVERY_S:
                    warn("A page named by --metrics had not answered when the run ended.")
                raise
            if failed := next((result for result in results if isinstance(result, _Failed)), None):
                misses += not failed.passing
                if typed and str(failed) not in warned:
                    warned.add(str(failed))
                    warn(f"{failed}. While a page fails, there are no server figures. Check --metrics.")
            else:
                page = _whole([result for result in results if isinstance(result, Page)], readers)
                if _fell(previous, page.reading):
                    if began_s - fell_s < _RESTART_ROUNDS * EVERY_S:
                        warn(
                            "The server's counters keep falling back, as when a balancer shows a different replica "
                            "each time. Do not trust the server figures; give each replica's page with --metrics."
                        )
                        return
                    fell_s = began_s
                previous = page.reading
                on_page(page)
            await asyncio.sleep(max(EVERY_S / 4, began_s + EVERY_S - loop.time()))


def _whole(pages: Sequence[Page], readers: Sequence[_Reader]) -> Page:
    page, arrivals_s = summed(pages), [reader.arrived_s for reader in readers]
    if max(arrivals_s) - min(arrivals_s) <= _TOGETHER_ROUNDS * EVERY_S:
        return page
    return Page(page.server, replace(page.reading, running=None, waiting=None, kv_usage=None))


def _fell(before: ServerReading, after: ServerReading) -> bool:
    pairs = ((getattr(before, name), getattr(after, name)) for name in ("preemptions", "cache_queries", "prefill_s"))
    return any(old is not None and new is not None and new < old for old, new in pairs)


class _Resolver(AbstractResolver):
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
