"""What belongs to which level, and what its settling leaves out."""

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import HUNG_UP, ServerReading
from phasescope.profile.model import RequestClass, Slo
from tests.scripted_runs import Script, folded, us


def steady(script, start, end, user=0):
    """A request every 100 ms: its first output after 20 ms, and two more."""
    for due in range(start, end, 100):
        script.request(due, [due + 20, due + 50, due + 80], user=user)
    return script


def test_tokens_and_gaps_go_by_arrival_and_the_rest_by_due_time():
    script = Script(slo=Slo(ttft_ms=50)).level(0, 1, requests=1).level(1000, 1, requests=1)
    first, second = script.request(800, [900, 950, 1100, 1300]).request(1400, [1410]).summary(2000).levels
    assert (first.tokens.output, second.tokens.output) == (2, 3)
    assert (first.itl_ms.max, second.itl_ms.min, second.itl_ms.count) == (50, 150, 2)
    assert (first.ttft_ms.max, first.e2e_ms.max, first.tpot_ms.count, first.slo.attainment) == (100, 500, 1, 0)
    assert (second.ttft_ms.max, second.tpot_ms, second.slo.attainment) == (10, None, 1)


def test_a_request_that_waits_belongs_to_its_own_level_alone():
    script = Script(slo=Slo(ttft_ms=50)).level(0, 1).request(0, [10]).request(900, outcome=None)
    script.level(1000, 2).request(1000, user=1, outcome=None)
    script.request(500, [510])
    first, second = SnapshotBuilder(script.fold(3000, finished=False)).snapshot().levels
    assert (first.unanswered_ms.count, second.unanswered_ms.count) == (1, 1)
    assert (first.slo.misses, second.slo.misses) == ({"ttft": 1}, {"ttft": 1})


def test_a_level_settles_when_added_users_have_their_first_output():
    script = steady(Script().level(0, 1).level(1000, 2), 0, 5000).request(1000, [1690], user=1)
    summary = script.summary(5000)
    level = summary.levels[1]
    assert (level.start_s, level.duration_s, round(level.settle_s, 3), level.settled) == (1, 4, 0.69, True)
    assert (level.ttft_ms.max, level.ttft_ms.count, level.tokens.output) == (20, 33, 99)
    assert summary.ttft_ms.max == 690


def test_a_level_settles_when_removed_users_have_finished():
    script = steady(Script().level(0, 2).level(1000, 1), 0, 5000).request(0, [10, 1890], user=1)
    level = script.summary(5000).levels[1]
    assert (round(level.settle_s, 3), level.settled, level.itl_ms.max) == (0.89, True, 30)


def test_settling_takes_at_most_half_the_level():
    script = steady(Script().level(0, 2, duration_s=4), 0, 4000).request(0, [3000], user=1)
    (level,) = script.summary(4000).levels
    assert (level.settle_s, level.settled, level.requests.sent) == (2, False, 20)


def test_a_hang_up_or_a_timeout_leaves_a_level_unsettled():
    for outcome in (HUNG_UP, "timeout"):
        script = steady(Script().level(0, 1), 0, 2000).request(2000, [2010], outcome=outcome)
        assert not script.summary(3000).levels[0].settled


def test_a_counted_level_and_one_that_would_have_no_ttft_are_whole():
    counted = steady(Script().level(0, 1, requests=10), 0, 1000).summary(1000).levels[0]
    slow = Script().level(0, 1).request(0, [100, 900]).summary(1000).levels[0]
    assert (counted.settle_s, counted.requests.sent) == (0, 10)
    assert (slow.settle_s, slow.ttft_ms.count) == (0, 1)


def test_the_warm_up_is_shown_and_left_out():
    script = Script().level(0, 1, warmup=True).request(0, [900]).level(1000, 1)
    summary = steady(script, 1000, 3000).summary(3000)
    assert (len(summary.levels), summary.duration_s, summary.requests.sent, summary.ttft_ms.max) == (1, 2, 20, 20)
    assert summary.throughput.output_tok_s == 30
    assert [second.output_tokens for second in summary.series] == [1, 30, 30]


def test_quick_presses_make_one_move_and_a_pause_is_no_level():
    script = Script().level(0, 1).level(2000, 2).level(2300, 3, merges=True).level(4000, 3, paused=True).level(5000, 3)
    levels = script.summary(6000).levels
    assert [(level.concurrency, level.start_s) for level in levels] == [(1, 0), (3, 2.3), (3, 5)]


def test_server_gauges_are_means_and_preemptions_a_count():
    script = Script().level(0, 1, requests=1)
    script.events += [ServerReading(us(at), running, 0, 0.5, total) for at, running, total in ((1, 2, 40), (9, 4, 43))]
    server = script.summary(10).levels[0].server
    assert (server.running, server.waiting, server.kv_usage, server.preemptions) == (3, 0, 0.5, 3)


def test_requests_that_run_out_before_the_users_overlap_give_a_warning():
    def warnings(dues, **profile):
        script = Script(**profile).level(0, 3, requests=3)
        for user, due in enumerate(dues):
            script.request(due, [due + 20, due + 100], user=user)
        return {warning.kind: warning.message for warning in script.summary(1000).warnings}

    assert "3 users never had more than 2 requests" in warnings([0, 50, 600])["load_not_reached"]
    assert not warnings([0, 10, 20])
    assert not warnings([0, 50, 600], classes=(RequestClass(think_time_s=1),))


def test_users_who_ran_out_of_requests_must_settle_again():
    script = Script().level(0, 1, requests=1).request(0, [10]).level(1000, 1).request(1000, [1300])
    assert round(steady(script, 1400, 5000).summary(5000).levels[1].settle_s, 3) == 0.3


def test_a_stuck_request_keeps_only_its_own_level_open():
    script = Script().level(0, 1).request(0, outcome=None)
    for index in range(1, 6):
        script.level(index * 1000, index + 1).request(index * 1000, [index * 1000 + 50, index * 1000 + 90], user=1)
    early, late = script.batch(7000, finished=False).split(6000_000)
    fold = folded(script.info, [early])
    builder = SnapshotBuilder(fold)
    before = builder.snapshot().levels
    fold.add(late)
    after = builder.snapshot().levels
    assert [old is new for old, new in zip(before, after, strict=True)] == [False, True, True, True, True, False]
    assert after[0].unanswered_ms.max == 7000
