"""Steps from the tokens of a small engine whose true steps are known."""

import random
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import IdleTimings
from phasescope.servers.config import SchedulerConfig
from tests.scripted_runs import Script, comparable, cut, folded

# As on a GPU: a step of 6 ms and 0.03 ms a stream, and 0.04 ms for each prompt token.
IDLE = IdleTimings(8, 0, ((1000, 48), (4000, 168)), 6, 0)


@dataclass
class Trip:
    user: int
    sent: float
    prompt: int
    answer: int
    times: list
    computed: int = 0


def serve(script, users, *, seed=0, until=4000, smear=0.0, chunk=10**6, limit=10**6, accepted=1, prompts=(600, 1800)):
    """Adds one engine's closed loop to the script. Returns its share of decoding time in steps with a prompt."""
    rng = random.Random(seed)

    def trip(user, at):
        return Trip(user, at, rng.randint(*prompts), rng.randint(60, 180) * accepted, [])

    waiting = sorted((trip(user, rng.uniform(0, 800)) for user in users), key=lambda each: each.sent)
    running, now, decoding, with_prompt = [], 0, 0, 0
    while now < until:
        budget, started = chunk, []
        for each in waiting[: limit - len(running)]:
            if each.sent + 2 <= now and budget:
                part = min(budget, each.prompt - each.computed)
                each.computed += part
                budget -= part
                started += [each] * (each.computed == each.prompt)
        step = (6 + 0.03 * len(running) + 0.04 * (chunk - budget)) * rng.uniform(0.97, 1.03)
        now += step
        decoding += step * bool(running)
        with_prompt += step * bool(running and budget < chunk)
        for each in running + started:
            at = now + rng.uniform(0, smear * 6)
            each.times += [at + 0.01 * index for index in range(rng.randint(1, accepted))]
        waiting = [each for each in waiting if each not in started]
        running += started
        for each in [each for each in running if len(each.times) >= each.answer]:
            running.remove(each)
            script.request(each.sent, each.times, user=each.user, length=each.prompt)
            waiting = sorted([*waiting, trip(each.user, each.times[-1] + 0.1)], key=lambda each: each.sent)
    for each in running + waiting:
        script.request(each.sent, each.times, user=each.user, length=each.prompt, outcome=None)
    return with_prompt / decoding


def script_for(users, idle=IDLE):
    return Script(idle).level(0, users, requests=10**6)


@pytest.mark.parametrize("idle", [IDLE, None])
@pytest.mark.parametrize(
    "engine", [{}, {"smear": 0.3}, {"smear": 0.6}, {"chunk": 256}, {"chunk": 256, "smear": 0.3}, {"accepted": 4}]
)
def test_steps_of_7_ms_are_found(engine, idle):
    script = script_for(24, idle)
    true_share = serve(script, range(24), **engine)
    level = script.summary(4000).levels[0]
    assert level.steps.batch_max == 24
    assert level.steps.prefill_share == pytest.approx(true_share, abs=0.06)
    assert level.steps.decode_ms == pytest.approx(6.7, rel=0.1)
    assert level.diagnosis.stream.cause == "interference"
    assert level.diagnosis.start.waits_for in (None, "prefill", "step")


def test_the_costs_of_a_step_are_recovered():
    script = script_for(16)
    serve(script, range(16))
    costs = script.summary(4000).levels[0].steps.costs
    assert costs.prompt_token_ms == pytest.approx(0.04, rel=0.05)
    assert costs.explained_share > 0.98


def test_the_servers_time_moves_from_decode_to_prefill_as_users_are_added():
    shares = []
    for users in (2, 40):
        script = script_for(users)
        serve(script, range(users))
        time = script.summary(4000).levels[0].steps.server_time
        assert time.prefill + time.decode + time.paused + time.idle == pytest.approx(1, abs=1e-4)
        shares.append(time.prefill)
    assert shares[0] < 0.15 < 0.5 < shares[1]


@pytest.mark.parametrize("engine", [{}, {"smear": 0.5}, {"chunk": 256}])
def test_a_batch_limit_shows_without_metrics(engine):
    script = script_for(24)
    serve(script, range(24), limit=8, **engine)
    start = script.summary(4000).levels[0].diagnosis.start
    assert (start.cause, start.waits_for) == ("queue", "batch_limit")
    assert "8 running" in start.evidence


@pytest.mark.parametrize("replicas", [2, 4])
def test_replicas_behind_one_address_show_each_ones_steps_and_interference(replicas):
    script = script_for(12 * replicas)
    for replica in range(replicas):
        serve(script, range(12 * replica, 12 * replica + 12), seed=replica)
    level = script.summary(4000).levels[0]
    assert (level.fleet.count, level.steps.batch_max) == (replicas, 12)
    assert (level.diagnosis.start.cause, level.diagnosis.stream.cause) == ("prefill", "interference")


def test_a_server_that_reports_replicas_shows_no_steps():
    script = script_for(4)
    serve(script, range(4))
    script.info = replace(script.info, config=SchedulerConfig(replicas=2))
    assert script.summary(4000).levels[0].steps is None


def test_a_long_level_is_accounted_in_windows_however_its_events_are_cut():
    script = script_for(2)
    true_share = serve(script, range(2), until=31_000, chunk=256, smear=0.3)
    batch = script.batch(31_000)
    moments_us = random.Random(1).sample(range(31_000_000), 40)
    whole, pieces = (folded(script.info, parts) for parts in ([batch], cut(batch, [*moments_us, 10_000_000])))
    level = SnapshotBuilder(whole).summary().levels[0]
    assert comparable(level) == comparable(SnapshotBuilder(pieces).summary().levels[0])
    assert level.steps.count > 4000
    assert level.steps.prefill_share == pytest.approx(true_share, abs=0.02)
    assert len(SnapshotBuilder(whole).snapshot().current.steps.batch) == 400
