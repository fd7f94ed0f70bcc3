"""Reads the server's metrics about once a second."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.fetcher import FetchFailed, PageFetcher, metrics_session
from phasescope.client.metrics.history import CounterHistory, MixedUp
from phasescope.client.metrics.page import MetricsPage, read_page, summed
from phasescope.events import ServerReading

EVERY_S = 1.0

_ATTEMPTS = 5  # some servers write no metrics until they have served a request
_TOGETHER_ROUNDS = 2  # gauges read further apart than this describe no one moment
_RESTART_ROUNDS = 10
_READS_IN_A_ROW = 6

OnReadings = Callable[[list[ServerReading], str | None], None]  # with the name of the engine that they are of


@dataclass(frozen=True)
class _Round:
    replicas: dict[str, MetricsPage]
    whole: MetricsPage | None  # None while a page fails, since a partial sum would pass for the whole
    failures: list[FetchFailed]


async def scrape_once(addresses: Sequence[PageAddress], timeout_s: float) -> MetricsPage | None:
    """None unless every address gives its page in time."""
    async with metrics_session() as session:
        fetchers = [PageFetcher(address, session, read_page) for address in addresses]
        try:
            return (await asyncio.wait_for(_fetch_all(fetchers), timeout_s)).whole
        except TimeoutError:
            return None


async def is_balanced(addresses: Sequence[PageAddress], timeout_s: float) -> bool:
    """Whether a balancer deals the readings out to its replicas, which must have served some requests.

    A reading would then take a request's turn. Those of a run can fall in step with the load and always see one
    replica, so these follow one another at once.
    """
    before = None
    for _ in range(_READS_IN_A_ROW):
        page = await scrape_once(addresses, timeout_s)
        if page is None or page.reading == before:
            break
        if before and page.reading.fell_since(before):
            return True
        before = page.reading
    return False


async def scrape(
    addresses: Sequence[PageAddress], on_readings: OnReadings, warn: Callable[[str], None], *, typed: bool
) -> None:
    """Runs until it is cancelled. Pages that the user has not `typed` may well not exist, so they fail silently."""
    loop = asyncio.get_running_loop()
    history = CounterHistory(_RESTART_ROUNDS * EVERY_S)
    warned: set[str] = set()
    misses = 0
    every_s = EVERY_S / 4  # at first, so that even a short run has a rise of the counters
    async with metrics_session() as session:
        fetchers = [PageFetcher(address, session, read_page) for address in addresses]
        while fetchers and (typed or any(fetcher.found for fetcher in fetchers) or misses < _ATTEMPTS):
            began_s = loop.time()
            try:
                result = await _fetch_all(fetchers)
            except asyncio.CancelledError:
                never_answered = not all(fetcher.found for fetcher in fetchers)
                if typed and never_answered and not warned and loop.time() - began_s > EVERY_S:
                    warn("A page named by --metrics had not answered when the run ended.")
                raise
            misses += any(not failure.transient for failure in result.failures)
            for failure in map(str, result.failures):
                if typed and failure not in warned:
                    warned.add(failure)
                    warn(f"{failure}. While a page fails, the server's figures are not added up. Check --metrics.")
            try:
                readings = history.readings(result.replicas, result.whole, began_s)
            except MixedUp:
                give_up_behind_balancer(on_readings, warn)
                return
            if readings:
                on_readings(readings, result.whole.server if result.whole else None)
            await asyncio.sleep(max(EVERY_S / 4, began_s + every_s - loop.time()))
            every_s = EVERY_S


def give_up_behind_balancer(on_readings: OnReadings, warn: Callable[[str], None]) -> None:
    on_readings([ServerReading(0, mixed_up=True)], None)
    warn(
        "The server's counters fall back from one reading to the next, as when a load balancer shows a different "
        "replica each time, so its figures are left out. Give each replica's page with --metrics."
    )


async def _fetch_all(fetchers: Sequence[PageFetcher[MetricsPage]]) -> _Round:
    results = await asyncio.gather(*(fetcher.fetch() for fetcher in fetchers))
    pages = {fetcher: page for fetcher, page in zip(fetchers, results, strict=True) if isinstance(page, MetricsPage)}
    failures = [result for result in results if isinstance(result, FetchFailed)]
    replicas = _replicas_on(pages, fetchers)
    if failures or not pages:
        return _Round(replicas, None, failures)
    whole = summed(list(pages.values()))
    if any(fetcher.is_simulated for fetcher in fetchers):  # the simulator borrows vLLM's names
        whole = replace(whole, server=None)
    arrivals_s = [fetcher.arrived_s for fetcher in fetchers]
    if max(arrivals_s) - min(arrivals_s) > _TOGETHER_ROUNDS * EVERY_S:
        whole = replace(whole, reading=structs.replace(whole.reading, running=None, waiting=None, kv_usage=None))
    return _Round(replicas, whole, [])


def _replicas_on(
    pages: dict[PageFetcher[MetricsPage], MetricsPage], fetchers: Sequence[PageFetcher[MetricsPage]]
) -> dict[str, MetricsPage]:
    """Of several addresses, each is a replica. One address may name its own."""
    if len(fetchers) == 1:
        return {name: replica for page in pages.values() for name, replica in page.replicas.items()}
    names = [fetcher.name for fetcher in fetchers]
    if len(set(names)) < len(names):  # they are paths of one gateway
        names = [f"page {number}" for number, _ in enumerate(fetchers, 1)]
    return {name: pages[fetcher] for name, fetcher in zip(names, fetchers, strict=True) if fetcher in pages}
