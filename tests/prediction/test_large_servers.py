"""Expert and hybrid models, the limits that only steps show, and those that are only an engine's defaults."""

import pytest
from msgspec.structs import replace

from phasescope.prediction.fit import fit
from phasescope.prediction.level_run import Effort, rerun
from phasescope.prediction.observed import A_CEILING, STRATA, Identity, Lengths, Load, MeasuredLevel, Observations
from phasescope.prediction.predict import predict
from phasescope.prediction.server_model import Deployment
from phasescope.prediction.sufficiency import check_sufficient
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Uniform
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import DEFAULTS
from phasescope.steps.cost import StepCost
from tests.dials import VirtualDial
from tests.prediction.servers import CLASS, HARDWARE, observed, small_loads

DENSE = StepCost(8, 0.03, context_token_ms=2e-5, prompt_step_ms=2, prompt_token_ms=0.03, overhead_ms=20)
UNKNOWN = SchedulerConfig()


def level_on(deployment, users, prompt=512, **shown):
    lengths = Lengths((prompt,) * STRATA, (64,) * STRATA)
    level = rerun(deployment, MeasuredLevel(Load(users), lengths, None), Effort(200, 50_000, 5000))
    return replace(level, **shown)


def fitted(levels, server=None):
    return fit(Observations(("run",), Identity(server=server), UNKNOWN, tuple(levels), (), Profile(), None))


def predicted(model, users, prompt=512):
    demand = Demand(Profile(), None, (prompt,), (64,))
    return predict(model, demand, [Stage(Setting(users))]).summary


@pytest.mark.parametrize("cost", [DENSE, replace(DENSE, experts_ms=25, experts_streams=24)])
def test_three_light_loads_predict_four_times_as_many_users(cost):
    server = Deployment(cost, UNKNOWN)
    (level,) = predicted(fitted([level_on(server, users) for users in (4, 8, 16)]), 64).levels
    true_ms = level_on(server, 64).timings.tpot_p50_ms
    low, high = level.ranges["tpot_ms.p50"]
    assert level.tpot_ms.p50 == pytest.approx(true_ms, rel=0.1)
    assert low < true_ms < high < 1.8 * low


def test_timed_steps_give_a_bend_only_if_they_show_one():
    dial = VirtualDial(2, classes=(CLASS,), hardware=replace(DENSE, experts_ms=25, experts_streams=24))
    for users in (2, 8, 32):
        dial.run(8, concurrency=users)
    assert fit(observed(dial)).deployment.cost.experts_ms == pytest.approx(25, rel=0.3)
    assert small_loads().deployment.cost.experts_ms == 0


def test_ceilings_at_two_lengths_give_a_hybrid_models_cache_at_a_third():
    server = Deployment(DENSE, SchedulerConfig(cache_tokens=50_000, state_tokens=2000))
    full = [
        level_on(server, 60, prompt, largest_batch=50_000 // (prompt + 2064), waits_for=A_CEILING)
        for prompt in (100, 3000)
    ]
    model = fitted([level_on(server, 2), *full])
    assert model.deployment.config.state_tokens == pytest.approx(2000, rel=0.2)
    (level,) = predicted(model, 60, 1000).levels
    assert level.ttft_ms.p50 == pytest.approx(level_on(server, 60, 1000).timings.ttft_p50_ms, rel=0.15)


def test_one_ceiling_may_be_either_limit_and_the_range_at_another_length_holds_both():
    server = Deployment(DENSE, SchedulerConfig(cache_tokens=9000))
    model = fitted([level_on(server, 2), level_on(server, 60, largest_batch=16, waits_for=A_CEILING)])
    (level,) = predicted(model, 12, 2000).levels
    low, high = level.ranges["ttft_ms.p50"]
    assert low < level_on(Deployment(DENSE, UNKNOWN), 12, 2000).timings.ttft_p50_ms
    assert level_on(server, 12, 2000).timings.ttft_p50_ms < high


def test_an_unknown_batch_limit_is_the_engines_default_and_its_other_defaults_are_in_the_range():
    server = Deployment(DENSE, UNKNOWN)
    summary = predicted(fitted([level_on(server, users, 32) for users in (4, 16, 64)], "vllm"), 400, 32)
    (level,) = summary.levels
    assert any("default of 256" in warning.message for warning in summary.warnings)
    assert level.ranges["ttft_ms.p50"][0] < level_on(server, 400, 32).timings.ttft_p50_ms < level.ttft_ms.p50 / 3


def untold(dial):
    dial._fold.steps.config_at = lambda _: UNKNOWN
    return observed(dial)


def test_steps_that_are_full_of_whole_prompts_give_the_chunk_size():
    dial = VirtualDial(2, classes=(RequestClass("chat", 1, Uniform(250, 250), Uniform(4, 4)),), hardware=HARDWARE)
    dial.run(30, concurrency=60, simulator=dial.setting().simulator | {"chunked_prefill": True})
    assert untold(dial).levels[-1].chunk_tokens == DEFAULTS.chunk_tokens


def test_small_chunks_that_hide_in_the_steps_are_not_taken_for_separate_workers():
    hardware = replace(HARDWARE, prompt_token_ms=0.03, prompt_step_ms=0, overlap=4)
    dial = VirtualDial(2, classes=(RequestClass("chat", 1, Uniform(2000, 4000), Uniform(40, 80)),), hardware=hardware)
    for users in (2, 6):
        dial.run(30, concurrency=users, simulator=dial.setting().simulator | {"chunked_prefill": True})
    check_sufficient(untold(dial))
