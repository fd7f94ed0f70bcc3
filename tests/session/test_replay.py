"""A recording's results, its player, and the profile that repeats it."""

import random
import time

import pytest

from phasescope.analysis.as_run import profile_as_run
from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.events import CANCELLED, LONG_PROMPT_USER, Ended
from phasescope.profile.model import LongPrompt, Setting, Stage
from phasescope.session.control import Player
from phasescope.session.replay import Replay
from phasescope.sources.results import read_baseline, read_results, results_of
from tests.scripted_runs import Script, comparable, folded, record, seeded_run, ticks


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def live_at(info, batch, at_us):
    return folded(info, [batch.split(at_us)[0]])


@pytest.mark.parametrize("seed", range(4))
def test_live_replayed_and_reported_figures_are_identical(tmp_path, seed):
    info, batch = seeded_run(seed)
    batches = list(ticks(batch, 250_000))
    path, collector = record(tmp_path / "a.db", info, batches), RowCollector()
    live, reported = (
        results_of(folded(info, batches, collector), None, collector),
        read_results(path, with_rows=True),
    )
    assert (reported.summary, profile_as_run(reported.fold).stages, list(reported.rows)) == (
        live.summary,
        profile_as_run(live.fold).stages,
        list(live.rows),
    )
    assert comparable(reported.snapshot) == comparable(live.snapshot)
    view_options = ViewOptions(recent=seed % 2 == 1, streams=10)
    with Replay(path) as player:
        player.play(paused=True, speed=1)
        player.look(view_options)
        for at_us in (batch.watermark_us, *sorted(random.Random(seed).sample(range(batch.watermark_us), 2))[::-1]):
            player.seek(at_us / 1e6)
            until(lambda: player.snapshot().now_s == at_us / 1e6)  # noqa: B023
            assert comparable(player.snapshot()) == comparable(
                SnapshotBuilder(live_at(info, batch, at_us)).snapshot(view_options)
            )


@pytest.fixture
def three_levels(tmp_path):
    script = Script().level(0, 1).level(100_000, 2).level(200_000, 2, paused=True).level(250_000, 4)
    return record(tmp_path / "a.db", script.info, ticks(script.request(0, [50, 90]).batch(300_000), 5_000_000))


def test_it_plays_at_its_speed_and_pauses_at_its_end(three_levels):
    with Replay(three_levels, read_baseline(three_levels)) as player:
        assert isinstance(player, Player)
        until(lambda: player.snapshot().now_s > 0)
        assert (player.position().paused, player.position().length_s, player.status().over) == (False, 300, False)
        player.play(paused=False, speed=10_000)
        until(lambda: player.status().over)
        assert (player.position().at_s, player.position().paused, player.snapshot().baseline_name) == (300, True, "a")
        player.seek(-5)
        until(lambda: not player.status().over)
        assert (player.position().at_s, player.position().paused) == (0, True)


def test_jumps_stop_at_the_end_of_each_level(three_levels):
    with Replay(three_levels) as player:
        for levels, at_s, users in ((1, 100, 1), (1, 200, 2), (1, 300, 4), (1, 300, 4), (-1, 200, 2), (-2, 0, 1)):
            player.jump(levels)
            until(lambda: abs(player.snapshot().now_s - at_s) < 0.001 and not player._jumps)  # noqa: B023
            assert (player.snapshot().setting, player.position().paused) == (Setting(users), True)


def test_nonsense_on_the_way_stops_the_player_with_a_message(tmp_path):
    script = Script().level(0, 1)
    script.events.append(Ended(5_000_000, 99, "ok"))
    with Replay(record(tmp_path / "a.db", script.info, ticks(script.batch(9000)))) as player:
        until(lambda: player.status().failure)
        assert "damaged" in player.status().failure
        assert player.position().paused


def test_each_move_of_the_dial_is_a_stage():
    script = Script(warmup_s=1).level(0, 1, warmup=True).level(1000.4, 1, duration_s=2).level(3001.9, 2, duration_s=60)
    script.level(5000, 3).level(5200, 4, merges=True).request(5700, [5800], user=LONG_PROMPT_USER, length=8000)
    profile = profile_as_run(script.level(7000, 4, paused=True).level(7500, rate=5).fold(9123.4))
    assert profile.warmup_s == 1
    assert profile.stages == (
        Stage(Setting(1), 2),
        Stage(Setting(2), 1.998),
        Stage(Setting(4), 2, long_prompts=(LongPrompt(0.7, 8000),)),
        Stage(Setting(4, paused=True), 0.5),
        Stage(Setting(rate=5), 1.623),
    )


def test_a_counted_stage_keeps_its_requests_unless_it_was_cut_short():
    script = Script().level(0, 1, requests=2).request(0, [50]).request(60, [90]).level(100, 2, requests=9)
    stages = profile_as_run(script.request(100, [150]).fold(400)).stages
    assert stages == (Stage(Setting(1), requests=2), Stage(Setting(2), 0.3))


@pytest.mark.parametrize(("outcome", "duration_s"), [("ok", None), (CANCELLED, 0.4)])
def test_a_trace_keeps_its_own_end_unless_it_was_cut_short(outcome, duration_s):
    fold = Script().level(0, speed=2).request(0, [400], outcome=outcome).fold(400)
    assert profile_as_run(fold).stages == (Stage(Setting(speed=2), duration_s),)
