"""Puts the server's own metrics among a live run's events."""

import os

from msgspec.structs import replace

from phasescope.engine.replicas import replicas_of
from phasescope.engine.scraper import scrape
from phasescope.events import Identified
from phasescope.metrics.page import MetricsPage
from phasescope.session.controller import LoadController


async def take_readings(controller: LoadController) -> None:
    """Until it is cancelled."""
    route, typed = controller.plan.setup.route, controller.plan.metrics_urls

    def tell(page: MetricsPage) -> None:
        controller.tell(lambda at_us: replace(page.reading, at_us=at_us))
        if (server := page.server) and not controller.fold.server:
            controller.tell(lambda at_us: Identified(at_us, server))

    def warn(message: str) -> None:
        controller.warn("metrics", message)

    try:
        await scrape(
            replicas_of(route, typed, os.environ, controller.plan.setup.profile.target.model),
            tell,
            warn,
            typed=typed is not None,
        )
    except Exception as bug:  # not even a bug here may cost the run
        warn(f"The server's metrics are no longer read, after a fault in phasescope ({type(bug).__name__}).")
