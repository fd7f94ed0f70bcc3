"""A run as a value."""

import asyncio
import itertools
import os
import threading
import time
from dataclasses import replace

import msgspec
import pytest

from phasescope.errors import ServerError
from phasescope.profile.model import Profile, RequestClass, Setting, Slo, Stage, Target
from phasescope.session import search, trials
from phasescope.session.run import Observer, execute
from phasescope.session.spec import NewRecording, RunSpec, Search
from phasescope.session.target import SimulatedServer
from phasescope.sources.results import read_results
from tests.fake_server import FakeServer, until
from tests.program import children_of

pytestmark = pytest.mark.usefixtures("forked_children")


def spec_for(url, *stages, slo=None, **fields):
    profile = Profile(
        target=Target(url),
        classes=(RequestClass(output_tokens=3),),
        stages=stages or (Stage(Setting(2), requests=4),),
        ramp_s=0,
        slo=slo or Slo(),
    )
    return RunSpec(profile, preflight=False, **fields)


def held_by_this_process():
    return {
        "processes": len(children_of(os.getpid())),
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/dev/fd")),  # noqa: PTH208
        "niceness": os.nice(0),
    }


class Impatient(Observer):
    def watch(self, run):
        raise KeyboardInterrupt


def test_one_process_executes_many_runs_and_keeps_nothing_of_them(tmp_path):
    with FakeServer() as server, FakeServer(lambda request: request.refuse(401, "who?"), pages={}) as refusing:
        spec = spec_for(server.url, workers=2, recording=NewRecording(tmp_path), with_rows=True)
        runs = [execute(spec)]
        before = held_by_this_process()  # with the one socket that keeps the kernel's time stamps switched on
        runs.append(execute(spec))
        simulated = execute(spec_for(None, server=SimulatedServer()))
        with pytest.raises(ServerError):
            execute(spec_for(refusing.url))
        with pytest.raises(KeyboardInterrupt):
            execute(replace(spec, recording=None, workers=1), Impatient())
        until(lambda: all(count <= before[name] for name, count in held_by_this_process().items()))
    assert [(run.summary.requests.ok, len(list(run.rows)), run.failure) for run in runs] == [(4, 4, None)] * 2
    assert {run.recording for run in runs} == set(tmp_path.iterdir())
    assert runs[0].recording != runs[1].recording
    assert (simulated.summary.target.simulated, simulated.summary.requests.ok) == (True, 4)


class HoldsUpTheRun(Observer):
    """Blocks the run's own thread from the middle of its first level until well after that level's end."""

    def watch(self, run):
        until(lambda: run.status().remaining_s < 0.3)
        run._soon(lambda: time.sleep(1))
        run.ended.wait()


@pytest.mark.parametrize("later_stages", [(), (Stage(Setting(2), requests=2),)])
def test_a_level_ends_on_time_although_the_main_process_wakes_late(later_stages, tmp_path):
    with FakeServer() as server:
        spec = spec_for(server.url, Stage(Setting(2), 0.6), *later_stages, recording=tmp_path / "a.db")
        summary = execute(spec, HoldsUpTheRun()).summary
    assert summary.levels[0].duration_s == pytest.approx(0.6)
    assert [level.concurrency for level in summary.levels] == [2] * (1 + len(later_stages))
    assert "held_up" in [warning.kind for warning in summary.warnings]
    assert read_results(tmp_path / "a.db").summary == summary


@pytest.mark.parametrize("warmup_s", [0, 0.2])
def test_a_server_that_never_answers_fails_the_run(warmup_s):
    with FakeServer(lambda _: asyncio.sleep(60)) as server:
        spec = spec_for(server.url, Stage(Setting(2), 0.3))
        results = execute(replace(spec, profile=msgspec.structs.replace(spec.profile, warmup_s=warmup_s)))
    assert "sent no token" in results.failure


def test_an_answer_that_is_folded_only_as_the_run_stops_still_counts():
    """The idle second worker reports seldom, which holds the first one's last events back."""
    with FakeServer(ttft_s=0.25, gap_s=0) as server:
        results = execute(spec_for(server.url, Stage(Setting(1), requests=1), workers=2))
    assert (results.summary.requests.ok, results.failure) == (1, None)


@pytest.fixture
def quick_search(monkeypatch):
    monkeypatch.setattr(search, "_PATIENCE_S", 0.3)
    monkeypatch.setattr(search, "_RECOVERY_S", 0)
    monkeypatch.setattr(trials.Trial, "fell_behind", False)  # a busy machine is late for much of so short a level
    monkeypatch.setattr(search, "_LOOK_EVERY_S", 0.1)


def test_a_search_gives_up_on_a_silent_server_long_before_the_stall_timeout(quick_search):
    with FakeServer(lambda _: asyncio.sleep(600)) as server:
        results = execute(spec_for(server.url, slo=Slo(ttft_ms=50), search=Search()))
    assert "answered no request" in results.failure
    assert (results.summary.search.best, results.summary.search.first_failing) == (None, None)
    assert (results.summary.requests.cancelled, results.summary.requests.failed) == (4, 0)


def test_a_search_repeats_a_level_that_an_outage_spoiled(quick_search):
    numbers = itertools.count()

    def refuse_a_third_user_once(request):
        return server.open > 2 and next(numbers) == 0 and request.refuse(503, "restarting")

    with FakeServer(refuse_a_third_user_once, ttft_s=0.1) as server:
        results = execute(spec_for(server.url, slo=Slo(ttft_ms=20_000), search=Search()))
    assert [level.concurrency for level in results.summary.levels] == [2, 4, 4, 2]
    assert (results.summary.search.best, results.failure) == (4, None)
