"""The dial, on a real engine."""

import contextlib
from dataclasses import replace as replace_field

import pytest
from msgspec.structs import replace

from phasescope.client.pool.local import LocalWorker
from phasescope.errors import InputError
from phasescope.events import RunInfo
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.profile.read import read_profile
from phasescope.session import schedules
from phasescope.session.live import LiveRun
from phasescope.session.paid_api import Allowance, allowance_of, spending_notice
from phasescope.session.plan import make_plan
from phasescope.session.spec import RunSpec, Search
from phasescope.session.target import Server, SimulatedServer
from phasescope.simulator.process import running_simulator
from phasescope.sources.results import results_of
from tests.fake_server import FakeServer, until

pytestmark = pytest.mark.usefixtures("forked_children")


def spec_for(url, *stages, ramp_s=0, **fields):
    profile = Profile(target=Target(url), classes=(RequestClass(output_tokens=8),), stages=stages, ramp_s=ramp_s)
    return RunSpec(profile, preflight=False, metrics_urls=(), **fields)


@contextlib.contextmanager
def live(url, *stages, recording=None, server=None, ramp_s=0, **plan_fields):
    plan = make_plan(spec_for(url, *stages, ramp_s=ramp_s, server=server or Server()), print)
    with (
        contextlib.closing(LocalWorker()) as worker,
        LiveRun(replace_field(plan, **plan_fields), [worker], recording=recording, for_screen=True) as run,
    ):
        yield run
    assert run.status().failure is None


def level_age_s(run):
    levels = run.snapshot().levels
    return levels[-1].duration_s if levels and levels[-1].setting == run.setting() else 0


def test_a_key_takes_the_dial_from_the_stages_and_quick_moves_make_one_level(tmp_path):
    stages = Stage(Setting(1), 600), Stage(Setting(50), 600)
    with FakeServer() as server, live(server.url, *stages, recording=tmp_path / "a.db") as run:
        until(lambda: level_age_s(run) > 1)
        assert run.status().schedule_step == "stage 1 of 2"
        run.turn(Setting(2))
        run.turn(Setting(4))
        assert run.setting() == Setting(4)
        until(lambda: level_age_s(run) > 1 and server.peak == 4)
        assert run.status().schedule_step is None
        run.turn(Setting(4, paused=True))
        until(lambda: run.snapshot().setting.paused and not run.snapshot().waiting + run.snapshot().streaming)
        assert run.drop_long_prompt() == 8192
        until(lambda: len(server.requests[-1].words) == 8192)
        saved = [run.save_profile() for _ in range(2)]
        with pytest.raises(InputError, match="SLO"):
            run.search()
    assert [level.concurrency for level in results_of(run.fold).summary.levels] == [1, 4]
    assert [path.name for path in saved] == ["a.toml", "a-2.toml"]
    assert [stage.setting.label() for stage in read_profile(saved[0]).stages] == ["1 user", "4 users", "paused"]


def test_a_sweep_doubles_the_load_until_throughput_stops_rising_and_stays_there(monkeypatch):
    monkeypatch.setattr(schedules, "level_length_s", lambda *_: 1)
    with FakeServer(slots=2, gap_s=0.01) as server, live(server.url, Stage(Setting(1))) as run:
        run.sweep()
        until(lambda: run.status().schedule_step == "sweep")
        until(lambda: run.status().schedule_step is None)
        last = run.setting()
    swept = [level for level in results_of(run.fold).summary.levels if level.duration_s > 0.9]
    *rising, flat = [level.throughput.output_tok_s for level in swept]
    assert [level.concurrency for level in swept] == [2**step for step in range(len(swept))]
    assert last == Setting(swept[-1].concurrency)
    assert server.peak == last.concurrency >= 4
    assert rising == sorted(rising)
    assert flat < 1.4 * rising[-1]


def test_users_who_ran_out_of_requests_do_not_come_back_in_step():
    stages = Stage(Setting(2), requests=2), Stage(Setting(2), requests=2)
    with FakeServer(ttft_s=0.4) as server, live(server.url, *stages, ramp_s=0.4) as run:
        assert run.ended.wait(30)
    last_due_us = run.fold.requests.latest_ended().due_us.max()
    assert last_due_us - run.fold.levels.spans[1].start_us > 190_000


def test_the_simulators_switches_are_part_of_the_setting():
    with running_simulator() as url, live(url, Stage(Setting(1)), server=SimulatedServer()) as run:
        setting = run.setting()
        assert setting.simulator["batch_limit"] == 32
        run.turn(replace(setting, concurrency=6, simulator=setting.simulator | {"batch_limit": 2}))
        until(lambda: level_age_s(run) > 0.5 and (run.snapshot().waiting, run.snapshot().streaming) == (4, 2))
    assert results_of(run.fold).summary.levels[-1].label == "6 users, batch 2"


@pytest.mark.parametrize("allowance", [Allowance(1.5, None), Allowance(None, 40)])
def test_the_operator_cannot_take_a_paid_run_past_its_bound(allowance):
    with FakeServer() as server, live(server.url, Stage(Setting(1), 600), allowance=allowance) as run:
        run.turn(Setting(3))
        assert run.ended.wait(30)
    assert len(server.requests) < 150


def test_a_paid_run_needs_a_bound_and_says_what_it_may_use():
    kind = RequestClass(input_tokens=100, output_tokens=20)
    with pytest.raises(InputError, match="--duration or --requests"):
        allowance_of(RunSpec(Profile(stages=(Stage(Setting(1)),))), "openai")
    profile = Profile(classes=(kind,), stages=(Stage(Setting(1), requests=10), Stage(Setting(rate=2), 19.5)))
    assert "5,000 input and 1,000 output tokens" in spending_notice(RunInfo(profile), "openai")
    assert "8,000 input" in spending_notice(RunInfo(profile), "openai", Search(4))
