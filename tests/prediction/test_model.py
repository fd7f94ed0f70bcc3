"""A model that is fitted to a few loads predicts others, and says what it does not know."""

import dataclasses
from pathlib import Path

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.capacity import Capacity, Sizing, sized
from phasescope.analysis.live.forecast import error_of
from phasescope.cli.options.arguments import recording_path
from phasescope.errors import InputError
from phasescope.prediction.capacity import LimitSearch
from phasescope.prediction.caveats import doubts_about
from phasescope.prediction.fit import fit
from phasescope.prediction.forecast import Question, forecast_for
from phasescope.prediction.pooling import pooled
from phasescope.prediction.predict import own_demand, predict, quick_level
from phasescope.prediction.sufficiency import check_sufficient
from phasescope.prediction.traffic import Demand
from phasescope.profile.model import Profile, Setting, Slo, Stage
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.sources.models import model_from
from tests.prediction.servers import CLASS, DEMAND, HEADER, measured, observed, small_loads, table_of


def last_level(dial):
    return dial.snapshot().levels[-1]


def assert_near(predicted, true):
    assert predicted.throughput.output_tok_s == pytest.approx(true.throughput.output_tok_s, rel=0.08)
    for name, share in (("tpot_ms", 0.1), ("ttft_ms", 0.25)):
        low, high = predicted.ranges[f"{name}.p50"]
        assert low < getattr(true, name).p50 < high < 3 * low
        assert getattr(predicted, name).p50 == pytest.approx(getattr(true, name).p50, rel=share)


def test_a_higher_load_is_predicted_and_marked_with_what_it_assumes():
    summary = predict(small_loads(), DEMAND, [Stage(Setting(4)), Stage(Setting(24))]).summary
    near, far = summary.levels
    assert_near(far, last_level(measured([24])))
    assert summary.target.predicted and not summary.prediction.doubts
    assert near.extrapolation is None and "largest batch" in far.extrapolation
    assert {"far_from_measured", "assumed_batch_limit"} <= {warning.kind for warning in summary.warnings}


def test_a_flag_that_was_never_tried_is_predicted_with_its_verdict():
    level = predict(small_loads().changed(SchedulerConfig(batch_limit=4)), DEMAND, [Stage(Setting(12))]).summary.levels[
        0
    ]
    assert_near(level, last_level(measured([12], 40, batch_limit=4)))
    assert level.diagnosis.start.waits_for == "batch_limit"


def test_replicas_share_the_load_and_a_cached_prefix_saves_its_prefill():
    model = small_loads()
    one = quick_level(model, DEMAND, Setting(4)).level
    three = quick_level(model.changed(SchedulerConfig(replicas=3)), DEMAND, Setting(12)).level
    assert three.throughput.output_tok_s == pytest.approx(3 * one.throughput.output_tok_s, rel=0.05)
    shared = Demand(Profile(classes=(replace(CLASS, input_tokens=2000, prefix_tokens=1800),)))
    on, off = (
        quick_level(model.changed(SchedulerConfig(prefix_cache=each)), shared, Setting(1)) for each in (True, False)
    )
    assert on.level.ttft_ms.p50 < off.level.ttft_ms.p50 / 2


def test_a_table_alone_shows_the_costs_and_a_batch_limit(tmp_path):
    path = tmp_path / "levels.csv"
    path.write_text(table_of(measured([1, 4, 7, 24], 30, batch_limit=8).snapshot().levels[1:]))
    model = model_from([path])
    assert (model.deployment.config.batch_limit, model.inferred) == (8, ("batch_limit",))
    assert not doubts_about(model)


def test_real_vllm_shows_its_batch_limit():
    assert (
        model_from([Path(__file__).parents[1] / "verdicts/vllm/twelve-batch-4.db"]).deployment.config.batch_limit == 4
    )


def test_a_queue_for_real_llama_cpps_slots_is_not_taken_for_a_small_cache():
    model = model_from([recording_path("llama-cpp")])
    assert (model.deployment.config.batch_limit, model.deployment.config.cache_tokens) == (4, None)
    assert (
        predict(model, own_demand(model), [Stage(Setting(8))]).summary.levels[0].diagnosis.start.waits_for
        == "batch_limit"
    )


def test_the_capacity_passes_and_a_little_more_does_not():
    demand = Demand(Profile(classes=(CLASS,), slo=Slo(tpot_ms=70)))
    search = LimitSearch(small_loads(), demand, "concurrency", Setting())
    capacity, limit = search.capacity(), search.limit
    low, high = capacity.range
    assert low <= capacity.best <= high and limit.failing == capacity.best + 1
    assert "never pause" in capacity.message and "TPOT" in capacity.message
    tpots_ms = [last_level(measured([users], 40)).tpot_ms.p95 for users in (low - 1, high + 1)]
    assert tpots_ms[0] < 70 < tpots_ms[1]
    hopeless = Demand(Profile(classes=(CLASS,), slo=Slo(tpot_ms=5)))
    assert LimitSearch(small_loads(), hopeless, "concurrency", Setting()).capacity().best is None


def test_a_rate_beyond_the_server_is_said_to_overload_it():
    summary = predict(small_loads(), DEMAND, [Stage(Setting(rate=2)), Stage(Setting(rate=40))]).summary
    assert summary.levels[0].throughput.requests_s == pytest.approx(2, rel=0.03)
    (message,) = (warning.message for warning in summary.warnings if warning.kind == "overloaded")
    assert message.startswith("At 40 req/s, ")


def test_replicas_and_costs():
    found = Capacity(by="concurrency", best=50, range=(40, 70), output_tok_s=1000, input_tok_s=3000)
    capacity = sized(found, Sizing(Setting(200), 3.6))
    assert (capacity.replicas, capacity.replicas_range) == (4, (3, 5))
    pools = sized(replace(found, replicas_tested=4, prefill_workers_tested=1), Sizing(Setting(110)))
    assert pools.replicas == 10 and "3 prefill and 7 decode workers" in pools.message
    assert (capacity.cost_per_million_output_tokens, capacity.cost_per_million_tokens) == (1, 0.25)


def test_what_cannot_carry_a_model_is_refused_with_what_is_missing():
    fine = small_loads().observations
    hosted = replace(fine, identity=replace(fine.identity, url="https://api.openai.com/v1"))
    cases = {
        "one more stream": observed(measured([1])),
        "hosted API": hosted,
    }
    for words, observations in cases.items():
        with pytest.raises(InputError, match=words):
            fit(observations)
    with pytest.raises(InputError, match=r"different servers.*model"):
        pooled([fine, replace(fine, identity=replace(fine.identity, model="another"))])


def test_prefill_workers_that_nothing_names_are_refused_unless_chunks_may_explain_them(monkeypatch):
    monkeypatch.setattr("phasescope.simulator.fleet.worker_name", lambda _: "")
    dial = measured([1, 8, 1], separate_workers=True)

    def seen_with(chunk_tokens):
        dial._fold.steps.config_at = lambda _: SchedulerConfig(chunk_tokens=chunk_tokens)  # as if it did not say
        return observed(dial)

    check_sufficient(seen_with(64))
    with pytest.raises(InputError, match="separate prefill workers"):
        check_sufficient(seen_with(8192))


def test_a_model_that_misses_its_own_sources_or_saw_no_steps_is_in_doubt(tmp_path):
    path = tmp_path / "levels.csv"
    path.write_text(HEADER + "100,20,1,,,,50,60\n100,20,4,,,,50,10\n100,20,16,,,,50,40\n100,20,32,,,,50,5\n")
    assert predict(model_from([path]), DEMAND, [Stage(Setting(2))]).summary.warnings[0].kind == "poor_fit"
    model = small_loads()
    blind = tuple(replace(level, shows_steps=False) for level in model.observations.levels)
    model = replace(model, observations=replace(model.observations, levels=blind))
    assert [doubt.kind for doubt in doubts_about(model)] == ["no_steps"]


def test_the_forecast_is_judged_after_a_move_and_gives_advice_its_effect():
    dial = measured([3, 12], batch_limit=4)
    level = last_level(dial)
    helpful = level.diagnosis.advice[0]
    useless = replace(helpful, value=3, change=Change("batch_limit", 3))
    forecast = forecast_for(Question(observed(dial), DEMAND, level.setting, False, advice=(helpful, useless)))
    advised = replace(level, diagnosis=replace(level.diagnosis, advice=[useless, helpful]))
    (kept,) = forecast.with_effects(advised).diagnosis.advice
    assert kept.effect.startswith("TTFT p95 about ") and kept.effect.endswith("slower")
    assert error_of(forecast, level) is None
    moved = last_level(dial.run(40, concurrency=20))
    assert abs(error_of(forecast, moved).throughput) < 0.1
    assert error_of(dataclasses.replace(forecast, setting=replace(level.setting, input_scale=2)), moved) is None
