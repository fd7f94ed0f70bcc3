"""Puts the server's own metrics among a run's events."""

import asyncio
import importlib
import os

from msgspec.structs import replace

from phasescope.client.metrics.addresses import pages_of
from phasescope.events import Identified
from phasescope.session.controller import LoadController

_FIRST_AFTER_S = 0.05  # the first requests leave before any of this work


async def read_server_metrics(controller: LoadController) -> None:
    """Until it is cancelled."""
    await asyncio.sleep(_FIRST_AFTER_S)
    # With no preflight this loads aiohttp, for longer than the loop may be held up.
    await asyncio.to_thread(importlib.import_module, "phasescope.client.metrics.scraper")
    from phasescope.client.metrics.page import MetricsPage
    from phasescope.client.metrics.scraper import scrape

    urls = controller.plan.spec.metrics_urls

    def tell(page: MetricsPage) -> None:
        controller.tell(lambda at_us: replace(page.reading, at_us=at_us))
        server = page.server
        if server and not controller.fold.server:
            controller.tell(lambda at_us: Identified(at_us, server))

    def warn(message: str) -> None:
        controller.warn("metrics", message)

    try:
        setup = controller.plan.setup
        replicas = pages_of([setup.route], urls, os.environ, setup.profile.target.model)
        await scrape(replicas, tell, warn, typed=urls is not None)
    except Exception as bug:  # not even a bug here may cost the run
        warn(f"The server's metrics are no longer read, after a fault in phasescope ({type(bug).__name__}).")
