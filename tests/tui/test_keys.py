"""Key presses and clicks, on the whole dashboard."""

import pytest
from textual import events

from phasescope.profile.model import Slo
from phasescope.session.control import Status
from phasescope.tui.app import TICK_S, DashboardApp
from phasescope.tui.pane import DialBar
from tests.dials import CHAT, RAG, StillPlayer, VirtualDial, past_the_batch_limit
from tests.screen import after, opened, screen_text, type_in

HOSTILE = "[/b] \x1b[2J\x1b]0;owned\x07 [link=x]busy 忙しい"


async def click_on(pilot, text):
    y, line = next(row for row in enumerate(screen_text(pilot.app).splitlines()) if text in row[1])
    await pilot.click(offset=(line.index(text), y))
    await pilot.pause()


async def test_the_dial_turns_and_shows_before_the_snapshot_does():
    dial = VirtualDial(8).run(2)
    async with opened(dial) as pilot:
        for key, users in zip(
            ["+", "=", "up", "right", "-", "down", "left", "]", "["], [9, 10, 11, 12, 11, 10, 9, 18, 9], strict=True
        ):
            assert f" {users} users  ▶" in await after(pilot, key)
        assert dial.snapshot().setting.concurrency == 8
        assert "PAUSED" in await after(pilot, "space")
        await after(pilot, "space", "i", "i", "I", "O", "u", "w")
        setting = dial.setting()
        assert (setting.paused, setting.input_scale, setting.output_scale) == (False, 2, 0.5)
        assert setting.open_loop and dial.calls == ["sweep"]
        assert "runs/saved.toml" in await after(pilot, "s")


async def test_a_pause_that_names_no_load_resumes_at_the_last_one():
    dial = VirtualDial(8).run(2).run(2, paused=True, concurrency=None)
    async with opened(dial) as pilot:
        assert " 8 users  ▶" in await after(pilot, "space")


async def test_a_number_typed_in_one_burst_reaches_the_prompt_and_a_wrong_one_is_explained():
    dial = VirtualDial(8).run(2)
    async with opened(dial) as pilot:
        assert "not a whole number" in await after(pilot, "n", *"2.5", "enter")
        assert dial.setting().concurrency == 8
        assert "time to first token" in await after(pilot, *"123", "enter")
        assert dial.setting().concurrency == 123
        await after(pilot, "enter", "7", "escape")
        assert dial.setting().concurrency == 123 and pilot.app.is_running


async def test_enter_after_saving_opens_nothing_and_q_quits_from_a_box_for_a_number():
    async with opened(VirtualDial(8).run(2)) as pilot:
        assert "Enter applies" not in await after(pilot, "s", "enter")
        assert "Enter applies" in await after(pilot, "enter")
        await type_in(pilot, "q")
        assert pilot.app.return_code == 0


async def test_the_slo_the_mix_and_the_switches_are_edited_live():
    dial = VirtualDial(8, classes=(CHAT, RAG), slo=Slo(attainment=0.9)).run(2)
    async with opened(dial) as pilot:
        await after(pilot, "f", *"ttft=2s", "enter")
        assert dial.setting().slo == Slo(ttft_ms=2000, attainment=0.9) and dial.calls == ["search"]
        await after(pilot, "e", "backspace", "enter")
        assert dial.setting().slo.limits() == {}
        await after(pilot, "x", *"rag=0", "enter")
        assert dial.setting().mix == {"chat": 9, "rag": 0}
        assert "out of range" in await after(pilot, "K", "1", "enter")
        await after(pilot, "escape")
        assert "chunked prefill ON [c]  batch limit 4 [B]  KV cache 262,144 tokens [K]" in await after(
            pilot, "c", "B", "4", "enter"
        )


async def test_the_view_options_follow_the_keys():
    dial = past_the_batch_limit(3, classes=(CHAT, RAG))
    async with opened(dial, (120, 36)) as pilot:
        assert "#2 16 users" in await after(pilot, "3", "up", "up", "p")
        assert dial.setting().concurrency == 64, "in a list, the arrows leave the dial alone"
        text = await after(pilot, "1", "v", "t", "a")
        assert all(note in text for note in ("only chat", "last 10 s", "pinned #2", "tok/s per user →", "░ 16 users"))
        assert dial.view_options.streams == 0
        await after(pilot, "p", "2")
        assert dial.view_options.pinned is None and dial.view_options.streams > 0


async def test_the_mouse_turns_the_dial_and_switches_views():
    dial = past_the_batch_limit(2)
    async with opened(dial) as pilot:
        await click_on(pilot, "▶")
        assert dial.setting().concurrency == 65
        bar = pilot.app.screen.query_one(DialBar)
        bar.post_message(events.MouseScrollUp(bar, 3, 0, 0, 0, 0, False, False, False))
        await pilot.pause()
        await click_on(pilot, "Levels")
        assert dial.setting().concurrency == 70
        await click_on(pilot, "16 users")
        assert "#2 16 users" in screen_text(pilot.app)


async def test_the_coach_leads_through_the_story():
    dial = VirtualDial(8).run(3)
    async with opened(dial) as pilot:
        for key in "]]]bcb":
            assert f"Press  {key}  " in screen_text(pilot.app)
            await after(pilot, key)
            dial.run(8 if key == "b" else 2)
            await pilot.pause(TICK_S + 0.05)
            await after(pilot, "2")
            if key == "b" and not dial.setting().simulator["chunked_prefill"]:
                assert "stalled 3" in screen_text(pilot.app)
        assert "nobody stalls" in screen_text(pilot.app)


async def test_a_real_server_has_no_coach_no_switches_and_no_simulated_mark():
    dial = VirtualDial(2, server=None).run(3)
    async with opened(dial) as pilot:
        text = await after(pilot, "4")
        assert "No metrics from the server" in text
        assert not any(word in text for word in ("SIMULATED", "Press", "chunked"))
        assert "a switch of the simulator" in await after(pilot, "c")


async def test_replay_keys_move_through_the_recording_and_never_the_load():
    player = StillPlayer(past_the_batch_limit(3))
    async with opened(player) as pilot:
        assert "16 users" in await after(pilot, "]", "]")
        assert "▶ 4×" in await after(pilot, "+", "+")
        await after(pilot, "left", "left", "right", "space")
        assert (player.position().at_s, player.position().paused) == (5, True)
        assert "This is a recording" in await after(pilot, "b")
        await after(pilot, "G", "space")
        assert (player.position().at_s, player.position().paused) == (0, False)


@pytest.mark.parametrize("ascii_only", [False, True])
async def test_foreign_text_stays_text_and_trouble_shows_in_every_view(ascii_only):
    dial = VirtualDial(4, model=HOSTILE).run(3)
    dial.refuse("http_503", HOSTILE)
    async with opened(dial.run(1), (160, 50), ascii_only=ascii_only) as pilot:
        for key in "123456?n":
            text = await after(pilot, key)
            assert all(word in text for word in ("SIMULATED", "1 error", "http_503", "[/b]", "[link=x]busy"))
            assert "\x1b" not in text and "\x07" not in text
            assert text.isascii() == ascii_only


async def test_a_failure_stays_on_screen_and_a_clean_end_closes_it():
    dial = VirtualDial(4).run(3)
    dial.state = Status(over=True, failure="The engine's process died.")
    async with opened(dial) as pilot:
        await pilot.pause(2 * TICK_S)
        text = await after(pilot, "]")
        assert "STOPPED  The engine's process died." in text and "p50" in text
        assert dial.setting().concurrency == 4
    dial.state = Status(over=True)
    app = DashboardApp(dial)
    await app.run_async(headless=True)
    assert app.return_code == 0


@pytest.mark.parametrize(("keys", "interrupted"), [(["q"], False), (["n", "ctrl+c"], True), ([], False)])
async def test_it_ends_on_q_on_ctrl_c_and_when_asked_to(keys, interrupted):
    app = DashboardApp(VirtualDial(1), stop_requested=lambda: not keys)
    await app.run_async(headless=True, auto_pilot=lambda pilot: pilot.press(*keys))
    assert (app.return_code, app.interrupted) == (0, interrupted)


async def test_no_color_leaves_the_terminal_its_own_colours(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with opened(past_the_batch_limit(2)) as pilot:
        styles = [segment.style for strip in pilot.app.screen._compositor.render_strips() for segment in strip]
        assert all(style.color.is_default and style.bgcolor.is_default for style in styles)
