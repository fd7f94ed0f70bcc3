"""Puts the metrics of the server and of its GPUs among a run's events."""

import asyncio
import importlib
import os
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from phasescope.analysis.fold.fold import Fold
from phasescope.client.http.route import Route
from phasescope.client.metrics.addresses import exporters_of, pages_of
from phasescope.events import Event, GpuReading, Identified, Notice, ServerReading
from phasescope.session.spec import RunSpec

_FIRST_AFTER_S = 0.05  # the first requests leave before any of this work


async def read_server_metrics(
    spec: RunSpec,
    routes: Sequence[Route],
    fold: Fold,
    add: Callable[[Callable[[int], Event]], None],
    *,
    balanced: bool = False,
) -> None:
    """Until it is cancelled. `add` gives an event its time, and puts it among the others."""
    await asyncio.sleep(_FIRST_AFTER_S)
    # With no preflight this loads aiohttp, for longer than the loop may be held up.
    await asyncio.to_thread(importlib.import_module, "phasescope.client.metrics.gpu_scraper")
    from phasescope.client.metrics.gpu_scraper import scrape_gpus
    from phasescope.client.metrics.scraper import give_up_behind_balancer, scrape

    def tell(reading: ServerReading | GpuReading) -> None:
        add(lambda at_us: replace(reading, at_us=at_us))

    def tell_all(readings: list[ServerReading], server: str | None) -> None:
        for reading in readings:
            tell(reading)
        if server and not fold.server:
            add(lambda at_us: Identified(at_us, server))

    def warn_of_server(message: str) -> None:
        add(lambda at_us: Notice(at_us, "metrics", message))

    def warn_of_gpus(message: str) -> None:
        add(lambda at_us: Notice(at_us, "gpu_metrics", message))

    async def guarded(scraping: Callable[[], Awaitable[None]], warn: Callable[[str], None]) -> None:
        try:
            await scraping()
        except Exception as bug:  # not even a bug here may cost the run
            warn(f"The metrics are no longer read, after a fault in phasescope ({type(bug).__name__}).")

    pages = pages_of(routes, spec.metrics_urls, os.environ, fold.info.profile.target.model)
    if balanced:
        give_up_behind_balancer(tell_all, warn_of_server)
        pages = []
    exporters = exporters_of(routes, spec.gpu_metrics_urls, os.environ)
    typed = spec.metrics_urls is not None
    await asyncio.gather(
        guarded(lambda: scrape(pages, tell_all, warn_of_server, typed=typed), warn_of_server),
        guarded(lambda: scrape_gpus(exporters, tell, warn_of_gpus), warn_of_gpus),
    )
