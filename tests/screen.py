"""Opens the dashboard, types into it and reads it."""

from contextlib import asynccontextmanager

from textual.events import Key
from textual.keys import _character_to_key

from phasescope.tui.app import DashboardApp


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def type_in(pilot, *keys):
    """All at once, as from a fast typist. `Pilot.press` would wait for an idle CPU after each."""
    for key in keys:
        pilot.app.post_message(Key(_character_to_key(key) if len(key) == 1 else key, key if len(key) == 1 else None))
    # A key may pass from the app to a prompt's field and back, and the layout follows.
    for _ in range(4):
        await pilot.pause(0)


@asynccontextmanager
async def opened(viewer, size=(80, 24), **options):
    async with DashboardApp(viewer, **options).run_test(size=size) as pilot:
        await pilot.pause(0)
        yield pilot


async def after(pilot, *keys):
    await type_in(pilot, *keys)
    return screen_text(pilot.app)
