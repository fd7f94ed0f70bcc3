"""The fleet view and the demo's keys, and a fleet in the reports."""

import dataclasses
import random
from functools import cache

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.summary import ReplicaChange
from phasescope.profile.model import Slo
from phasescope.report.fleet import replicas_table
from phasescope.report.page.run import run_page
from phasescope.report.short_names import short_names
from phasescope.report.summary import summary_table
from phasescope.servers.simulator import DEFAULTS
from phasescope.tui.bars import coach
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.panels import fleet
from phasescope.tui.state import ScreenState
from tests.dials import VirtualDial
from tests.finished_runs import HOSTILE, results
from tests.screen import after, opened

PODS = [f"vllm-llama-70b-decode-7d9f8b6c5d-x{number:02}kp" for number in range(64)]


def demo(**options):
    return VirtualDial(32, config=replace(DEFAULTS, replicas=4), **options)


def with_one_slow():
    dial = demo(slo=Slo(tpot_ms=60))
    return dial.run(25, simulator=dial.setting().simulator | {"slow_replica": 2})


@cache
def finished():
    return results(with_one_slow())


def renamed(names, odd):
    """The finished run with a replica for each name, of which the first joined late."""
    run = finished()
    level = run.summary.levels[-1]
    healthy, slow, *_ = level.fleet.replicas
    replicas = [replace(slow if name == odd else healthy, name=name) for name in names]
    changes = [ReplicaChange(12, names[0], "joined")]
    level = replace(
        level,
        fleet=replace(level.fleet, replicas=replicas, outlier=odd, outliers=[odd], changes=changes),
        diagnosis=replace(level.diagnosis, answer=level.diagnosis.answer.replace("worker-2", odd)),
    )
    return replace(run.summary, levels=[level]), dataclasses.replace(
        run.snapshot, levels=[level], level_views=run.snapshot.level_views[-1:], replica_changes=changes
    )


def showing(snapshot):
    dial = VirtualDial(1)
    dial.snapshot = lambda: snapshot
    return dial


def row_of(text, word):
    return next(line for line in text.splitlines() if word in line)


async def test_one_server_has_no_fleet_view_and_its_keys_say_where_to_find_one():
    async with opened(VirtualDial(4).run(2)) as pilot:
        assert "Fleet" not in await after(pilot, "8")
        assert "demo --replicas 4" in await after(pilot, "S")


async def test_the_live_view_names_the_odd_one_of_64_and_every_row_can_be_reached():
    _, snapshot = renamed(PODS, PODS[40])
    async with opened(showing(snapshot)) as pilot:
        text = await after(pilot)
        assert "8 Fleet" in text and "▲ slow replica: …x40kp" in row_of(text, "view 8")
        text = await after(pilot, "8")
        assert "…x40kp" in row_of(text, "▲ SLOW") and PODS[40] in text
        assert "64 replicas, named in their replies" in text and "00:12 …x00kp joined" in text
        assert row_of(text, "  TPOT ").index("▇") == row_of(text, "━▲━").index("▲")
        assert "▸ …x41kp" in await after(pilot, "down")
        assert "▸ …x63kp" in await after(pilot, *["pagedown"] * 5)


async def test_the_coach_and_the_keys_lead_through_a_slow_replica_routing_and_pools():
    dial = demo().run(3)
    async with opened(dial) as pilot:
        state = pilot.app._state
        for key, seconds in zip("8SRSP", (0.1, 14, 14, 1, 2), strict=True):
            assert key in [text.target for text in coach.lines(state.scene(), 78)[0]]
            await after(pilot, key)
            dial.run(seconds)
        switches = dial.setting().simulator
        assert (switches["routing"], switches["replicas"], switches["prefill_workers"]) == ("least_loaded", 3, 1)
        text = await after(pilot, "down", "down")
        assert "1 prefill + 3 decode" in text and "worker-4  P" in text and "▸ worker-3  D" in text
        assert "slow: worker-3" in await after(pilot, "S")
        assert "no prefill worker" in await after(pilot, "D", "D")


@pytest.mark.parametrize(("index", "word"), [(0, "▲ UNDERUSED"), (1, "▲ OVERLOADED")])
def test_uneven_load_says_which_way_the_odd_one_is_off(index, word):
    shown = finished().summary.levels[-1].fleet
    uneven = replace(shown, problem="uneven_load", outliers=[shown.replicas[index].name])
    assert replicas_table(uneven, 15).rows()[index][-1].text == word


@pytest.mark.parametrize("count", [2, 64])
def test_no_size_breaks_the_view(count):
    dice = random.Random(count)
    _, snapshot = renamed(["忙" * 80, *PODS[1:count]], PODS[1])
    scene = ScreenState(showing(snapshot), ascii_only=False).scene()
    for width, height in [(1, 1), (12, 4), *((dice.randint(1, 170), dice.randint(1, 52)) for _ in range(6))]:
        canvas = Canvas(width, height)
        fleet.draw(canvas, scene)
        assert [len(row) for row in canvas.grid.glyphs] == [width] * height


async def test_a_replica_s_name_stays_text():
    summary, snapshot = renamed([HOSTILE, "[/b]"], HOSTILE)
    async with opened(showing(snapshot), (160, 50)) as pilot:
        for text in (await after(pilot), await after(pilot, "8"), summary_table(summary, 160)):
            assert "<script>" in text and "\x1b" not in text
    page = run_page(summary, snapshot)
    assert "&lt;script&gt;" in page and "<script>" not in page and "\x1b" not in page


def test_the_page_has_every_replica_and_the_table_a_few_with_the_odd_one():
    summary, snapshot = renamed(PODS, PODS[40])
    page = run_page(summary, snapshot)
    assert all(f'title="{name}"' in page for name in PODS)
    assert page.count("▲ SLOW") == 1 and f"<title>00:12 {PODS[0]} joined</title>" in page
    table = summary_table(summary, 80)
    assert "…x40kp" in row_of(table, "▲ SLOW") and "56 more" in table and f"00:12 {PODS[0]} joined" in table
    assert max(map(len, table.splitlines())) <= 80


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["worker-1", "worker-2"], ["worker-1", "worker-2"]),
        (["http://10.0.3.7:8000", "http://10.0.3.8:8000"], ["10.0.3.7:8000", "10.0.3.8:8000"]),
        (["vllm-0.vllm.inference.svc:8000", "vllm-11.vllm.inference.svc:8000"], ["vllm-0…", "vllm-11…"]),
        (["13558244480215673122", "13558244480215673127"], ["…15673122", "…15673127"]),
    ],
)
def test_a_short_name_keeps_what_tells_it_apart(names, expected):
    assert short_names(names, 15) == expected


def test_no_two_short_names_are_alike():
    dice = random.Random(1)
    for _ in range(200):
        names = list({"".join(dice.choices("aaab-\x1b", k=dice.randint(0, 30))) for _ in range(dice.randint(1, 20))})
        limit = dice.randint(8, 20)
        short = short_names(names, limit)
        assert len(set(short)) == len(names) and max(map(len, short)) <= limit
