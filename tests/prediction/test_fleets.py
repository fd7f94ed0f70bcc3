"""Predictions from a fleet, and for one."""

from functools import cache
from itertools import accumulate
from random import Random

import pytest
from msgspec.structs import replace

from phasescope.cli.options.server_settings import changes_to, server_settings
from phasescope.prediction.capacity import find_limit
from phasescope.prediction.caveats import mirrors_its_source
from phasescope.prediction.effects import changed_model
from phasescope.prediction.fit import fit
from phasescope.prediction.forecast import Question, forecast_for
from phasescope.prediction.observed import Layout
from phasescope.prediction.predict import predict
from phasescope.prediction.routing import Routed, routing_of
from phasescope.prediction.splits import find_splits
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, Setting, Slo, Stage, Uniform
from phasescope.report.splits import splits_table
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.request import Request
from tests.dials import VirtualDial
from tests.prediction.servers import CLASS, DEMAND, HARDWARE, observed, small_loads
from tests.simulator.loads import config, simulated
from tests.virtual import drive


def measured(loads, slow_replica=0, **fleet):
    """It does not tell its fleet, as no real one does."""
    dial = VirtualDial(loads[0], classes=(CLASS,), hardware=HARDWARE, server=None, config=config(**fleet))
    dial._scheduler.slow_down(slow_replica)
    for users in loads:
        dial.run(12, concurrency=users)
    return dial


@cache
def one_slow():
    return fit(observed(measured([6, 24], slow_replica=2, replicas=3, routing="least_loaded")))


def test_pools_are_fitted_and_predict_another_split(brief):
    model = fit(observed(measured([2, 10], replicas=2, prefill_workers=1)))
    assert Layout.of(model.deployment.config) == Layout(2, 1, "round_robin")
    assert mirrors_its_source(model)
    changes = changes_to(model.deployment.config, [server_settings("prefill_workers=2,decode_workers=1")])
    summary = predict(model.changed(changes), DEMAND, [Stage(Setting(20))]).summary
    assert summary.prediction.changes == {"prefill_workers": 2, "decode_workers": 1}
    (level,) = summary.levels
    true = measured([20], replicas=1, prefill_workers=2).snapshot().levels[-1]
    assert [replica.role for replica in level.fleet.replicas] == ["prefill", "prefill", "decode"]
    assert level.tpot_ms.p50 == pytest.approx(true.tpot_ms.p50, rel=0.1)
    assert level.ttft_ms.p50 == pytest.approx(true.ttft_ms.p50, rel=0.2)
    undivided = model.changed(changes_to(model.deployment.config, [server_settings("replicas=3")])).deployment.config
    assert (undivided.workers, undivided.prefill_pool) == (3, 0)


def test_a_slow_replica_is_left_out_of_the_fit_and_nothing_is_forecast_for_its_fleet():
    model = one_slow()
    assert model.observations.left_out == ("worker-2",)
    assert Layout.of(model.deployment.config) == Layout(3, 0, "least_loaded")
    assert model.deployment.cost.decode_s(8, 4000) == pytest.approx(HARDWARE.decode_s(8, 4000), rel=0.05)
    assert not mirrors_its_source(model)
    assert forecast_for(Question(model.observations, DEMAND, Setting(24), False)).missing == "the replicas differ"


def test_advice_for_the_engines_of_one_replica_has_no_effect_on_a_larger_fleet():
    assert changed_model(one_slow(), [Change("replicas", 2)]) is None
    assert changed_model(one_slow(), [Change("replicas", 4)]).deployment.config.workers == 4


def test_the_limit_of_a_large_fleet_is_that_of_all_its_workers(brief):
    model = small_loads().changed(SchedulerConfig(batch_limit=2, replicas=120, routing="least_loaded"))
    limit = find_limit(model, Demand(Profile(classes=(CLASS,), slo=Slo(ttft_ms=400))), "concurrency", start=250)
    assert 240 <= limit.passing < limit.failing < 300


@pytest.mark.parametrize(
    ("prompts", "slo", "prefill_workers", "beats"),
    [(Uniform(3000, 5000), Slo(1500, 45), 3, True), (Uniform(50, 100), Slo(ttft_ms=200), 1, False)],
)
def test_long_prompts_take_most_workers_and_short_ones_need_no_pool(brief, prompts, slo, prefill_workers, beats):
    demand = Demand(Profile(classes=(replace(CLASS, input_tokens=prompts),), slo=slo))
    model = small_loads().changed(SchedulerConfig(batch_limit=6, routing="least_loaded"))
    splits, winner = find_splits(model, demand, "concurrency", Setting(), 4, lambda _: None)
    assert (splits.best.prefill_workers, splits.beats_undivided) == (prefill_workers, beats)
    assert winner.model.deployment.config.prefill_pool == prefill_workers * beats
    assert winner.limit.passing == max(each.best for each in splits.tried)
    assert ("do not divide" in splits.message) != beats
    assert splits_table(splits).rows()[0][0].text == "4 undivided"


@pytest.mark.parametrize("routing", ["round_robin", "random", "least_loaded", "cache_aware"])
def test_the_routing_is_told_from_where_requests_went(routing):
    rng = Random(1)
    prefixes = {
        Request(at_s, 200, rng.randint(2, 40), prefix_keys(prefix := rng.randrange(30), 160)): prefix
        for at_s in accumulate(rng.expovariate(10) for _ in range(100))
    }
    drive(simulated(replicas=4, routing=routing), prefixes, 60)
    routed = [Routed(each.sent_s, each.token_times_s[-1], each.replica, [prefix]) for each, prefix in prefixes.items()]
    assert routing_of(routed) == routing
    assert routing_of(routed[:8]) is None
