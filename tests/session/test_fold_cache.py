"""A long recording opens from saved states of its fold, with the figures of a fresh one."""

import shutil

import pytest

from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.analysis.live.snapshot import ViewOptions
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.session.replay import Replay
from phasescope.session.run import execute
from phasescope.session.spec import RunSpec
from phasescope.sources import fold_cache
from phasescope.sources.checkpoints import Checkpoints
from phasescope.sources.recording.reader import open_recording
from phasescope.sources.results import read_results
from tests.fake_server import FakeServer, until
from tests.scripted_runs import comparable, folded, record, seeded_run, ticks


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "phasescope" / "folds"


def read_once(path):
    with open_recording(path) as recording:
        return Checkpoints(recording, work_apart=2000, batch_rows=100).whole_fold()


@pytest.fixture
def run(tmp_path):
    info, batch = seeded_run(1, longest_level_ms=20_000)
    return record(tmp_path / "a.db", info, ticks(batch, 500_000)), info, batch


def test_a_copy_opens_without_folding_and_another_recording_is_folded(run, tmp_path, monkeypatch):
    path, info, batch = run
    fresh = SnapshotBuilder(folded(info, [batch])).summary()
    read_once(path)
    other = record(tmp_path / "b.db", info, ticks(batch.split(batch.watermark_us // 2)[0]))
    assert read_results(other).summary.requests.sent < fresh.requests.sent
    monkeypatch.setattr(Fold, "add", None)
    assert read_results(shutil.copy(path, tmp_path / "copy.db")).summary == fresh


@pytest.mark.parametrize("recent", [False, True])
def test_a_seek_from_a_saved_state_shows_what_the_run_did(run, recent):
    path, info, batch = run
    read_once(path)
    at_us = batch.watermark_us - 5
    with Replay(path) as player:
        player.play(paused=True, speed=1)
        player.seek(at_us / 1e6)
        until(lambda: player.snapshot().now_s == at_us / 1e6)
        player.look(ViewOptions(recent=recent))
        until(lambda: player.snapshot().current.label.startswith("last") == recent)
        expected = SnapshotBuilder(folded(info, [batch.split(at_us)[0]])).snapshot(ViewOptions(recent=recent))
        assert comparable(player.snapshot()) == comparable(expected)


def test_damaged_states_and_a_folder_that_others_can_write_to_are_passed_over(run, cache, monkeypatch):
    path, _, _ = run
    summary = SnapshotBuilder(read_once(path)).summary()
    states = sorted(cache.glob("*/*.fold"), key=lambda state: int(state.stem))
    assert len(states) > 3
    states[-1].write_bytes(states[-1].read_bytes()[:100])
    assert read_results(path).summary == summary
    cache.chmod(0o777)
    monkeypatch.setattr(fold_cache.pickle, "loads", None)
    with open_recording(path) as recording:
        assert Checkpoints(recording).reach_us == 0


def test_states_are_thinned_to_their_room(run, cache, monkeypatch):
    monkeypatch.setattr(fold_cache, "_MOST_BYTES_A_RECORDING", 500_000)
    read_once(run[0])
    assert 0 < sum(state.stat().st_size for state in cache.glob("*/*")) <= 500_000


def test_a_run_saves_states_under_its_recording_s_name_and_a_short_one_saves_none(
    tmp_path, cache, monkeypatch, forked_children
):
    def measure(name):
        with FakeServer() as server:
            stages = (Stage(Setting(2), requests=8),)
            profile = Profile(target=Target(server.url, "m"), stages=stages, classes=(RequestClass(output_tokens=5),))
            return execute(RunSpec(profile, preflight=False, recording=tmp_path / name))

    measure("short.db")
    assert not cache.exists()
    monkeypatch.setattr(fold_cache, "_WORK_OF_AN_EVENT", 10**6)
    results = measure("long.db")
    monkeypatch.setattr(Fold, "add", None)
    assert read_results(results.recording).summary == results.summary
