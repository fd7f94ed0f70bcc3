"""A move of the dial is not held against the level before it, and does not flatter it."""

import pytest

from phasescope.analysis.figures.rows import RowCollector
from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import Usage
from phasescope.profile.model import Slo
from tests.scripted_runs import Script, folded, ticks

LIMITS = [Slo(tpot_ms=50), Slo(itl_ms=50), Slo(stall_ms=50)]


def two_answers(slo, before_ms, after_ms, tokens_an_event=1, **moved_to):
    """The second has had 11 events when the dial is moved, at 10 s, and then has 10 more."""
    script = Script(slo=slo).level(0, 1).move(10_000, **moved_to or {"concurrency": 8})
    script.request(0, [10, 20])
    script.request(5000, [5100 + 20 * step for step in range(21)])
    before = [9995 - before_ms * step for step in range(10, -1, -1)]
    after = [9995 + after_ms * step for step in range(1, 11)]
    return script.request(8000, before + after, usage=Usage(100, 1 + 20 * tokens_an_event))


@pytest.mark.parametrize("slo", LIMITS)
def test_a_level_passes_although_its_last_answer_slows_under_the_next_load(slo):
    summary = two_answers(slo, 20, 200).summary(20_000)
    level = summary.levels[0]
    assert (level.slo.judged, level.slo.attainment) == (2, 1)
    assert (level.tpot_ms.count, level.tpot_ms.max) == (2, 20)
    assert (summary.tpot_ms.count, summary.tpot_ms.max) == (3, 110)


@pytest.mark.parametrize("slo", LIMITS)
def test_a_level_fails_although_its_last_answer_speeds_up_on_an_emptying_server(slo):
    level = two_answers(slo, 80, 10, concurrency=1, paused=True).summary(20_000).levels[0]
    assert (level.slo.attainment, level.tpot_ms.max) == (0.5, 80)


def test_the_level_stays_as_it_was_while_that_answer_still_streams():
    fold = two_answers(Slo(tpot_ms=50), 20, 200).fold(11_500, finished=False)
    assert SnapshotBuilder(fold).snapshot().levels[0].slo.attainment == 1


def test_the_pace_until_the_move_is_by_the_servers_count():
    level = two_answers(Slo(), 60, 200, tokens_an_event=2).summary(20_000).levels[0]
    assert level.tpot_ms.max == 30


def test_a_new_slo_alone_is_no_other_load():
    script = two_answers(Slo(tpot_ms=50), 20, 200)
    script.events.pop(1)
    level = script.move(10_000, 1, slo=Slo(tpot_ms=500)).summary(20_000).levels[0]
    assert (level.slo.attainment, level.tpot_ms.max) == (0.5, 110)


@pytest.mark.parametrize(
    ("slo", "good"), [(Slo(ttft_ms=5000), True), (Slo(ttft_ms=500, tpot_ms=50), False), (Slo(tpot_ms=50), None)]
)
def test_a_request_that_still_waits_is_judged_by_its_start_alone(slo, good):
    script = Script(slo=slo).level(0, 1).move(10_000, 8).request(9000, [10_100 + 200 * step for step in range(9)])
    fold = script.fold(20_000, on_requests=(collector := RowCollector()))
    (row,) = collector.rows(fold)
    assert (row.good, row.tpot_ms) == (good, 200)


def test_batches_of_any_size_give_the_same():
    script = two_answers(Slo(tpot_ms=50, itl_ms=50), 20, 200)
    assert SnapshotBuilder(folded(script.info, ticks(script.batch(20_000), 70_000))).summary() == script.summary(20_000)
