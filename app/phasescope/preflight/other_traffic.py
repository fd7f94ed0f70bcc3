"""Whether the server was serving others while the preflight timed it."""

from collections.abc import Sequence

from phasescope.client.http.single_request import SingleRequestClient
from phasescope.client.metrics.addresses import PageAddress
from phasescope.client.metrics.scraper import scrape_once
from phasescope.workload.text import MIN_WORDS

METRICS_TIMEOUT_S = 2


async def count_other_requests(client: SingleRequestClient, pages: Sequence[PageAddress]) -> int | None:
    """None if its metrics do not say."""
    others = await _requests_on(pages)
    if not others:
        return others
    # The gauge may still show our own stream. A prompt makes the server write it anew, and adds no stream.
    await client.call(client.text(MIN_WORDS), 1)
    return min(others, await _requests_on(pages) or 0)


async def _requests_on(pages: Sequence[PageAddress]) -> int | None:
    page = await scrape_once(pages, METRICS_TIMEOUT_S)
    if page is None or page.reading.running is None:
        return None
    return round(page.reading.running + (page.reading.waiting or 0))
