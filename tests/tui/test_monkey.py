"""Random keys at random sizes, in every view."""

import random

import pytest
from rich.cells import cell_len

from phasescope.profile.model import Slo
from phasescope.tui import keys
from phasescope.tui.app import DashboardApp
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.state import ScreenState
from phasescope.tui.views import FLEET, HELP, VIEWS
from tests.dials import CHAT, RAG, StillPlayer, VirtualDial, past_the_batch_limit
from tests.screen import screen_text, type_in

KEYS = [key for key in [*keys.STATE_KEYS, *keys.by_name(keys.SCREEN), "0", "."] if key not in ("q", "T")]
SIZES = [(1, 1), (12, 4), (30, 8), (80, 24), (200, 60)]


def awkward(kind):
    if kind == "sparse":
        return VirtualDial(1, server=None, model="模型").run(0.001, concurrency=None, rate=0.2)
    dial = past_the_batch_limit(2, classes=(CHAT, RAG), slo=Slo(ttft_ms=500, itl_ms=0.01, stall_ms=1e7))
    dial.refuse("http_429", "忙" * 500)
    return dial


@pytest.mark.parametrize("kind", ["live", "sparse"])
def test_no_size_breaks_a_panel(kind):
    dice = random.Random(kind)
    dial = awkward(kind)
    state = ScreenState(dial, ascii_only=False)
    state.look(streams=50)
    widgets = [widget for view in (*VIEWS, FLEET, HELP) for widget in view.compose()]
    panes = [pane for widget in widgets for pane in widget._pending_children or [widget]]
    for width, height in [*SIZES, *((dice.randint(1, 170), dice.randint(1, 52)) for _ in range(8))]:
        dial.run(dice.uniform(0.2, 1))
        for pane in panes:
            canvas = Canvas(width, height)
            pane._draw(canvas, state.scene())
            assert [len(row) for row in canvas.grid.glyphs] == [width] * height


@pytest.mark.parametrize("kind", ["live", "replay"])
async def test_nothing_crashes_and_every_row_is_as_wide_as_the_screen(kind):
    dice = random.Random(kind)
    dial = awkward(kind)
    async with DashboardApp(StillPlayer(dial.run(1)) if kind == "replay" else dial).run_test() as pilot:
        for digit in dice.sample(range(1, len(VIEWS) + 1), 3):
            width, height = dice.choice([dice.choice(SIZES), (dice.randint(20, 170), dice.randint(6, 52))])
            await type_in(pilot, "escape")
            await type_in(pilot, str(digit))
            await pilot.resize_terminal(width, height)
            await type_in(pilot, *dice.choices(KEYS, k=12))
            if kind != "replay":
                dial.run(dice.uniform(0.2, 2) if dial.setting().load < 200 else 0.01)
            assert [cell_len(row) for row in screen_text(pilot.app).split("\n")] == [width] * height
