"""Reads GPU exporters about once a second, and passes on only values that are new.

An exporter refreshes its page every 15 to 30 s unless told otherwise. Until then it repeats values that may be from
before the run, or from another level.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from phasescope.client.metrics import scraper
from phasescope.client.metrics.addresses import Exporter
from phasescope.client.metrics.fetcher import FetchFailed, PageFetcher, metrics_session
from phasescope.client.metrics.gpu_page import GpuPage, read_gpu_page
from phasescope.events import GpuReading

# The time of a refresh is known to within a round. So over fewer, the energy counter is no better than the power gauge.
_ENERGY_ROUNDS = 10


class Refreshes:
    """Follows one exporter's page."""

    def __init__(self, exporter: int, exporters: int) -> None:
        self._position = exporter, exporters
        self._page: GpuPage | None = None
        self._refreshed_s: float | None = None

    def missed(self) -> None:
        """The next page's age is unknown."""
        self._page = self._refreshed_s = None

    def reading(self, page: GpuPage, now_s: float) -> GpuReading | None:
        """None until the page changes."""
        before, self._page = self._page, page
        if before is None or page == before:
            return None
        since_s = 0 if self._refreshed_s is None else now_s - self._refreshed_s
        self._refreshed_s = now_s
        reading = GpuReading(0, *self._position, page.count, page.watts, page.compute_activity, page.memory_activity)
        joules = page.joules - before.joules if page.joules and before.joules else 0
        if since_s < _ENERGY_ROUNDS * scraper.EVERY_S or joules <= 0 or page.count != before.count:
            return reading
        return replace(reading, mean_watts=joules / since_s, mean_over_us=round(since_s * 1e6))


async def scrape_gpus(
    exporters: Sequence[Exporter], on_reading: Callable[[GpuReading], None], warn: Callable[[str], None]
) -> None:
    """Runs until it is cancelled."""
    loop = asyncio.get_running_loop()

    async def follow(index: int, exporter: Exporter) -> None:
        fetcher = PageFetcher(exporter.address, session, partial(read_gpu_page, wanted=exporter.labels))
        refreshes = Refreshes(index, len(exporters))
        warned = told = False
        try:
            while True:
                began_s = loop.time()
                page = await fetcher.fetch()
                if isinstance(page, FetchFailed):
                    refreshes.missed()
                    if not warned:
                        warn(f"{page}. While it does, the GPUs are not measured. Check --gpu-metrics.")
                    warned = True
                elif reading := refreshes.reading(page, loop.time()):
                    on_reading(reading)
                    told = True
                await asyncio.sleep(max(0, began_s + scraper.EVERY_S - loop.time()))
        finally:
            if not (told or warned):
                warn(
                    f"The exporter at {fetcher.name} gave no new values during the run. Run for longer than its "
                    "interval, or shorten that (dcgm-exporter: --collect-interval 1000)."
                )

    async with metrics_session() as session:
        await asyncio.gather(*(follow(index, exporter) for index, exporter in enumerate(exporters)))
