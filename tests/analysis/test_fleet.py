"""A fleet's replicas, and the one answer for it."""

import pickle
import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.fold.fold import Fold
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import MAX_REPLICA_NAMES, Served, ServerReading
from phasescope.profile.model import Slo
from phasescope.servers.config import SchedulerConfig
from tests.fleet_runs import FleetRun, fleet_of, routed
from tests.scripted_runs import Script, comparable, cut, folded

TURNS = {"users": 6, "turns": 4, "prompts": (1500, 2500), "answers": (5, 15)}
STALLING = {"prompts": (1000, 3000), "answers": (30, 90)}


def with_last_worker(fleet, slower=1, **settings):
    fleet.workers[-1].cost = fleet.cost.slowed(slower)
    fleet.workers[-1].configure(replace(fleet.config, **settings))
    return fleet


def found(level):
    return level.fleet.problem, level.fleet.outlier


@pytest.fixture(scope="module")
def one_slow():
    return FleetRun(with_last_worker(fleet_of(3), slower=3), 12, seconds=14, slo=Slo(tpot_ms=70), **STALLING)


@pytest.fixture(scope="module")
def all_full():
    return FleetRun(fleet_of(3, batch_limit=3), 18)


def test_a_slow_replica_is_the_answer_and_no_flag_is(one_slow):
    level = one_slow.level()
    assert found(level) == ("slow_replica", "worker-3")
    assert "The cause is a slow replica. worker-3 takes" in level.diagnosis.answer
    assert [each.change for each in level.diagnosis.advice] == [None, None]
    assert [each.slo.met for each in level.fleet.replicas] == [True, True, False]


def test_the_replicas_add_up_to_their_level(one_slow):
    level = one_slow.level()
    for figure in (
        lambda each: each.requests.sent,
        lambda each: each.requests.ok,
        lambda each: each.tokens.output,
        lambda each: each.tokens.input,
        lambda each: each.itl_ms.count,
        lambda each: each.slo.judged,
        lambda each: each.steps.count,
    ):
        assert sum(map(figure, level.fleet.replicas)) == figure(level)
    assert sum(each.in_flight for each in level.fleet.replicas) == pytest.approx(12, rel=0.01)


def test_timing_puts_each_row_on_its_replica(one_slow):
    fold = folded(one_slow.info, [one_slow.batch(named=False)], collector := RowCollector())
    fleet = SnapshotBuilder(fold).summary().levels[0].fleet
    assert (fleet.count, fleet.known_by, fleet.problem) == (3, "timing", "slow_replica")
    rows = [row for row in collector.rows(fold) if row.outcome == "ok"]
    slow = [row.request for row in rows if one_slow.requests[row.request].replica == "worker-3"]
    assert [row.request for row in rows if row.replica == fleet.outlier] == slow


@pytest.mark.parametrize("named", [True, False])
def test_batch_boundaries_readers_and_pickling_change_nothing(one_slow, named):
    batch = one_slow.batch(named=named)
    fold = Fold(one_slow.info)
    for part in cut(batch, [13_500_000]):
        fold.add(part)
        snapshot = SnapshotBuilder(fold).snapshot()
        fold = pickle.loads(pickle.dumps(fold))
        if snapshot.now_s == 13.5:
            assert snapshot.levels[0].fleet.problem == "slow_replica"
            assert sum(each.waiting + each.streaming for each in snapshot.replica_loads.values()) == 12 * named
    assert comparable(SnapshotBuilder(fold).summary()) == comparable(one_slow.summary(named=named))


def test_a_fleet_that_is_full_gets_the_usual_verdict(all_full):
    level = all_full.level()
    assert found(level) == (None, None)
    assert (level.diagnosis.start.waits_for, level.diagnosis.ceiling) == ("batch_limit", 3)
    assert level.diagnosis.advice[0].change.value == 8  # for the six users of each


def test_a_replica_that_hangs_is_named(all_full):
    def deliver(number, times_s):
        return [at_s + 100 * (at_s > 12 and all_full.requests[number].replica == "worker-2") for at_s in times_s]

    level = all_full.level(deliver=deliver)
    assert found(level) == ("slow_replica", "worker-2")
    assert "has sent no token for" in level.diagnosis.answer


def test_a_replica_that_only_the_metrics_know_is_starved():
    pages = [reading for number in (1, 2, 3, 4) for reading in readings(f"worker-{number}")]
    level = FleetRun(fleet_of(3), 15, seconds=10).level(more=pages)
    assert (level.fleet.count, *found(level)) == (3, "uneven_load", None)
    assert "worker-4 gets only 0% of the requests" in level.diagnosis.answer


def test_a_replica_with_a_lower_limit_is_named():
    level = FleetRun(with_last_worker(fleet_of(3), batch_limit=3), 21, seconds=8).level()
    assert found(level) == ("slow_replica", "worker-3")
    assert "queues requests at 3 running" in level.diagnosis.answer


@pytest.mark.parametrize(("turns", "problem"), [([0, 1, 2], None), ([0, 1, 1, 1, 1, 1, 2], "uneven_load")])
def test_uneven_load_is_more_than_chance_gives(turns, problem):
    rng = random.Random(0)
    level = FleetRun(routed(fleet_of(3), lambda _: rng.choice(turns)), rate=8, seconds=12).level()
    assert found(level) == (problem, problem and "worker-2")


def test_conversations_sent_apart_are_priced():
    apart, together = (FleetRun(fleet_of(3, routing=each), seconds=8, **TURNS) for each in ("random", "cache_aware"))
    kept = together.level()
    assert kept.fleet.problem is None
    for tells_cached in (True, False):
        level = apart.level(tells_cached=tells_cached)
        assert level.fleet.problem == "cache_misses"
        assert level.fleet.miss_cost_ms == pytest.approx(level.ttft_ms.mean - kept.ttft_ms.mean, rel=0.5)


def test_routing_is_not_blamed_where_no_replica_caches():
    level = FleetRun(fleet_of(3, routing="random", prefix_cache=False), seconds=6, **TURNS).level()
    assert (level.fleet.problem, level.fleet.miss_cost_ms) == (None, None)


@pytest.mark.parametrize(
    ("config", "prompts", "problem"),
    [
        ({"prefill_workers": 1}, (1500, 2500), "prefill_pool"),
        ({"prefill_workers": 2, "batch_limit": 3}, (600, 1200), "decode_pool"),
        ({"prefill_workers": 2}, (100, 600), None),
    ],
)
def test_the_pool_that_is_too_small_is_named(config, prompts, problem):
    level = FleetRun(fleet_of(2, **config), 20, seconds=7, prompts=prompts).level()
    assert found(level) == (problem, None)
    assert [each.role for each in level.fleet.replicas] == ["prefill"] * config["prefill_workers"] + ["decode"] * 2
    assert (level.diagnosis.stream.cause, level.diagnosis.gap_split.interference_ms) == ("decode", 0)


def readings(name, replicas=1, **more):
    return [
        ServerReading(second * 10**6, 3, 0, 0.1, replica=name, replicas=replicas, **more) for second in range(1, 20)
    ]


def test_one_replicas_page_and_settings_are_not_the_fleets(all_full, monkeypatch):
    monkeypatch.setattr(all_full, "info", replace(all_full.info, config=SchedulerConfig(batch_limit=32, replicas=1)))
    summary = all_full.summary(more=readings(""))
    assert summary.levels[0].server is None
    assert summary.levels[0].diagnosis.start.waits_for == "batch_limit"
    assert summary.target.config == SchedulerConfig(replicas=3)
    assert "partial_metrics" in [each.kind for each in summary.warnings]


def test_each_replica_gets_the_page_with_its_name(all_full):
    pages = [reading for number in (1, 2, 3) for reading in readings(f"http://worker-{number}")]
    level = all_full.level(more=[*pages, *readings("", replicas=3)])
    assert [each.server.running for each in (level, *level.fleet.replicas)] == [3] * 4


@pytest.mark.parametrize(("running", "is_a_fleet"), [(4, True), (12, False)])
def test_timing_yields_to_one_engine_whose_page_has_all_requests(one_slow, running, is_a_fleet):
    pages = [replace(each, running=running) for each in readings("")]
    assert bool(one_slow.level(named=False, more=pages).fleet) == is_a_fleet


def test_pages_of_different_replicas_are_dropped():
    script = Script().level(0, 1).request(0, range(100, 3000, 100))
    script.events += [*readings("")[:2], ServerReading(2_500_000, mixed_up=True)]
    assert script.summary(3000).levels[0].server is None


def rollout(name_of, failing=()):
    """Ten requests a second for a minute."""
    script = Script().level(0, rate=10)
    for turn in range(600):
        due = 100 * turn
        script.request(due, [due + 20, due + 40], user=-1, outcome="truncated" if turn in failing else "ok")
        script.events.append(Served(1000 * due, script.requests, name_of(turn)))
    return script.summary(60_000)


def test_joins_leaves_and_restarts_have_their_times():
    def name_of(turn):
        present = ["a"] + ["b"] * (turn < 400) + ["c"] * (turn >= 100) * (not 200 < turn < 300)
        return present[turn % len(present)]

    fleet = rollout(name_of, failing=[200]).levels[0].fleet
    changes = [(each.name, each.kind, round(each.at_s)) for each in fleet.changes]
    assert changes == [("c", "joined", 10), ("c", "left", 20), ("c", "restarted", 30), ("b", "left", 40)]
    assert fleet.problem is None


def test_names_past_the_limit_are_dropped_with_a_warning():
    summary = rollout(lambda turn: f"request {turn}")
    assert summary.levels[0].fleet is None
    (warning,) = (each for each in summary.warnings if each.kind == "replica_names")
    assert str(MAX_REPLICA_NAMES) in warning.message


def every_fourth(number, times_s):
    return times_s[:1] + times_s[1 + number % 4 :: 4]


def buffered(number, times_s):
    size = 3 + number % 3
    return [times_s[min(len(times_s) - 1, index - index % size + size - 1)] for index in range(len(times_s))]


def two_front_ends(number, times_s):
    return [at_s + 0.015 * (number % 2) for at_s in times_s]


def pipelined(number, times_s):
    return [(before_s + at_s) / 2 for before_s, at_s in pairwise(times_s[:1] + times_s)] if number % 2 else times_s


def scattered(number, times_s):
    rng = random.Random(number)
    return [at_s + rng.uniform(0, 0.028) for at_s in times_s]


def at_its_own_pace(number, times_s):
    return [times_s[0] + index * (0.02 + 0.0007 * (number % 23)) for index in range(len(times_s))]


@pytest.fixture(scope="module")
def one_server():
    return FleetRun(fleet_of(1, cache_tokens=30_000), 16, seconds=15, **STALLING)


@pytest.mark.parametrize("deliver", [every_fourth, buffered, two_front_ends, pipelined, scattered, at_its_own_pace])
def test_one_server_is_never_several(one_server, deliver):
    assert one_server.level(deliver=deliver).fleet is None
