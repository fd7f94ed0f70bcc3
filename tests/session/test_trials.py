"""The search's reasoning, against servers whose limit is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from phasescope.analysis.figures.intervals import share_range
from phasescope.analysis.figures.summary import SloResult
from phasescope.pacing.bracket import backlog_grows
from phasescope.session import trials
from phasescope.session.trials import Trial, Trials, hopeless


@pytest.fixture(autouse=True)
def latencies_do_not_drift(monkeypatch):
    monkeypatch.setattr(trials, "difference_in", lambda *_: None)


def level(good, judged, cause="queue", beyond_any_load=False, failed=0, request_s=1):
    slo = SloResult(good / judged, None, good >= 0.95 * judged, 0.95, judged, {}, {"failed": failed})
    diagnosis = SimpleNamespace(start=SimpleNamespace(cause=cause), slo_unreachable=beyond_any_load)
    return SimpleNamespace(
        slo=slo,
        noise={"attainment": share_range(good, judged)},
        diagnosis=diagnosis,
        ttft_ms=SimpleNamespace(p50=100),
        e2e_ms=SimpleNamespace(p50=1000 * request_s),
        measured_s=24,
    )


def searched(by, limit, most=100_000, start=1, judged=200, **more):
    bracket = Trials(by, start, most)
    while (load := bracket.next_load()) is not None:
        assert len(bracket.counted) < 30
        bracket.add(Trial(load, level(judged if load <= limit else judged // 2, judged, **more)))
    return bracket.result(), len(bracket.counted)


@pytest.mark.parametrize("start", [1, 50])
def test_every_limit_is_found_within_8_percent_in_few_levels(start):
    for limit in range(1, 1500):
        result, levels = searched("concurrency", limit, start=start)
        assert limit / 1.08 <= result.best <= limit < result.first_failing
        assert levels <= 12


@pytest.mark.parametrize("limit", [0.05, 0.7, 33.3])
def test_a_rate_is_searched_below_the_start_too(limit):
    assert limit / 1.08 <= searched("rate", limit)[0].best <= limit


def test_the_maximum_is_tried_and_not_passed():
    result, _ = searched("concurrency", 1000, most=50)
    assert (result.best, result.first_failing, result.done) == (50, None, True)
    assert "limit is higher" in result.message


def test_it_gives_up_when_even_the_idle_server_misses():
    result, levels = searched("rate", 0, beyond_any_load=True)
    assert (result.best, levels) == (None, 1)


def test_confidence_follows_the_number_of_requests():
    assert [searched("concurrency", 9, judged=judged)[0].confidence for judged in (4, 30, 200)] == [
        "low",
        "medium",
        "high",
    ]


def test_it_stops_when_the_client_is_the_limit():
    result, levels = searched("concurrency", 9, cause="client")
    assert (levels, result.confidence) == (1, "low")


def grows(each_second, rate):
    _, earlier, later = (part.mean() for part in np.array_split(each_second, 3))
    return backlog_grows(earlier, later, rate * len(each_second) / 3)


def test_a_growing_backlog_fails_a_level_that_met_the_slo():
    rng = np.random.default_rng(1)
    steady = rng.poisson(2, 30)  # the number waiting
    assert not grows(steady, rate=10)
    assert grows(steady + np.arange(30) * 2, rate=10)
    assert not Trial(10, level(100, 100), backlog_grew=True).passed


@pytest.mark.parametrize(("rate", "seconds", "request_s"), [(4, 6, 0.9), (0.3, 60, 5), (200, 20, 3)])
def test_poisson_arrivals_alone_are_rarely_taken_for_a_growing_backlog(rate, seconds, request_s):
    rng, moments, alarms = np.random.default_rng(1), np.arange(0, seconds, 0.1), 0
    for _ in range(300):
        due = np.sort(rng.uniform(0, seconds, rng.poisson(rate * seconds)))
        in_flight = due.searchsorted(moments) - due.searchsorted(moments - request_s)
        alarms += grows(in_flight.reshape(-1, 10).mean(axis=1), rate)
    assert alarms <= 3


def test_only_a_clear_miss_is_hopeless():
    assert [hopeless(level(*counts)) for counts in ((0, 3), (17, 20), (5, 20))] == [False, False, True]


def after_one_pass(*trials):
    bracket = Trials("concurrency", 1, 100)
    for trial in (Trial(1, level(200, 200)), *trials):
        assert bracket.next_load() == trial.load
        bracket.add(trial)
    return bracket


def test_a_server_that_is_gone_is_not_taken_for_a_limit():
    gone = Trial(4, level(0, 200, failed=200), answered=False)
    bracket = after_one_pass(gone, gone)
    result = bracket.result()
    assert (bracket.next_load(), result.best, result.first_failing, result.confidence) == (None, 1, None, "low")
    assert "answered no request" in result.message


def test_a_server_that_twice_refuses_part_of_the_load_has_reached_its_limit():
    refusing = Trial(4, level(20, 200, failed=180))
    assert after_one_pass(refusing, refusing).next_load() == 2


@pytest.mark.parametrize(
    "outage", [Trial(4, level(170, 200, failed=30)), Trial(4, level(170, 200), longest_silence_s=1.5)]
)
def test_a_miss_that_does_not_come_back_was_an_outage(outage):
    bracket = after_one_pass(outage, *(Trial(load, level(200, 200)) for load in (4, 16, 64, 100, 1)))
    assert (bracket.result().best, bracket.result().first_failing) == (100, None)
    assert "At 4 users, a first attempt" in bracket.result().message


def test_one_hiccup_of_the_client_does_not_end_the_search():
    trials = after_one_pass(Trial(4, level(200, 200, "client")), Trial(4, level(200, 200)))
    assert (trials.next_load(), trials.outages) == (16, [])


def test_a_slow_level_is_not_repeated_for_a_few_errors():
    assert after_one_pass(Trial(4, level(100, 200, failed=3))).next_load() == 2


@pytest.mark.parametrize(
    "trial",
    [Trial(4, level(100, 200, failed=100), client_error="too many open files"), Trial(4, level(9, 200, "client"))],
)
def test_the_clients_own_limit_is_not_the_servers(trial):
    result = after_one_pass(*[trial] * (1 + trial.fell_behind)).result()
    assert (result.best, result.first_failing, result.done, result.confidence) == (1, None, True, "low")
    assert "phasescope" in result.message


@pytest.mark.parametrize(("predicted", "most_levels"), [(200, 2), (180, 5), (230, 5), (20, 12), (3000, 12)])
def test_a_prediction_saves_levels_and_a_wrong_one_changes_no_result(predicted, most_levels):
    bracket = Trials("concurrency", 1, 100_000, predicted=predicted)
    while (load := bracket.next_load()) is not None:
        bracket.add(Trial(load, level(200 if load <= 205 else 100, 200)))
    assert 205 / 1.08 <= bracket.best.load <= 205 < bracket.failing.load
    assert len(bracket.counted) <= most_levels
