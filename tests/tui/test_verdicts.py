"""The level's answer, the server's time and its steps, as the screen shows them."""

import dataclasses

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.summary import ServerFigures
from phasescope.analysis.sentences import config_text, costs_text
from phasescope.profile.model import Slo
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.sample import ShownCosts
from phasescope.tui.app import DashboardApp
from phasescope.tui.state import ScreenState
from tests.dials import VirtualDial
from tests.screen import screen_text, type_in


def queueing():
    return VirtualDial(64, slo=Slo(ttft_ms=1000)).run(12)


def with_level(dial, later_s=0, **changes):
    snapshot = dial.snapshot()
    levels = [replace(snapshot.levels[-1], **changes)]
    dial._snapshot = dataclasses.replace(snapshot, levels=levels, now_s=snapshot.now_s + later_s)
    return dial


async def screens(dial, keys, size=(80, 24)):
    texts = []
    async with DashboardApp(dial).run_test(size=size) as pilot:
        for key in keys:
            await type_in(pilot, key)
            texts.append(screen_text(pilot.app))
    return texts


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
async def test_a_slow_level_shows_its_limit_cause_advice_time_and_preemptions(size):
    dial = with_level(queueing(), server=ServerFigures(32, 32, 0.5, 7, None))
    live, levels, server, steps = await screens(dial, "1347", size)
    for text in (live, levels):
        assert "miss the TTFT limit of 1.00 s" in text
        assert "7 preemptions" in text
        assert text.count("--batch-limit 64") == 1
    decode = f"decode {dial.snapshot().levels[-1].steps.server_time.decode:.0%}"
    assert decode in live and decode in steps
    assert "batch limit 32" in server
    assert all(text in steps for text in ("Batch", "Prompt tokens", "A step takes"))


async def test_a_healthy_level_has_no_advice_and_hidden_steps_are_explained():
    dial = with_level(VirtualDial(2, slo=Slo(ttft_ms=5000)).run(10), steps=None)
    live, steps = await screens(dial, "17")
    assert "The SLO is met." in live
    assert "Try" not in live
    for text in (live, steps):
        assert "No steps show" in text and "replicas" in text


def test_the_screen_holds_a_verdict_until_the_run_is_over():
    dial = queueing()
    state = ScreenState(dial, ascii_only=False)
    first = state.scene().level.diagnosis
    other = replace(first, advice=[])
    with_level(dial, later_s=1, diagnosis=other)
    assert state.scene().level.diagnosis == first
    assert state.scene() is state.scene()
    dial.state = dataclasses.replace(dial.state, over=True)
    assert state.scene().level.diagnosis == other


def test_costs_and_settings_name_only_what_is_known():
    text = costs_text(ShownCosts(20, None, 0.002, None, 0.5, 0.9))
    assert text.startswith("A step takes 20.0 ms, plus 2.0 ms for every 1,000 tokens of context, plus what its")
    assert "adds about 50.0 ms for every 100" in text
    assert "ms" not in costs_text(ShownCosts(20, 1, None, None, None, 0.1)).split()
    assert config_text(SchedulerConfig()) == ""
    assert config_text(SchedulerConfig(batch_limit=4, prefix_cache=False)) == "batch limit 4 · prefix caching off"
