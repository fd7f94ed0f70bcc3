"""Repeated levels as one, and what the gate and the knee make of noise."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.figures.catalog import TTFT_P50
from phasescope.analysis.figures.intervals import dependence
from phasescope.analysis.figures.searches import result_of_repeats
from phasescope.analysis.live.curve import curve_of
from phasescope.events import CANCELLED, SearchResult
from phasescope.profile.model import Slo
from phasescope.report.gate import gate_doubts, gate_text
from tests.analysis.test_compare import level, run_of
from tests.scripted_runs import Script


def repeated(*ttfts_ms, users=(4,), **profile):
    """Each repeat has a level of 4 s for each number of users, and then a pause of 1 s."""
    script = Script(repeat=len(ttfts_ms), **profile)
    at = 0
    for repeat, ttft_ms in enumerate(ttfts_ms, 1):
        if repeat > 1:
            script.level(at, users[-1], paused=True, repeat=repeat)
            at += 1000
        for each in users:
            script.level(at, each, requests=40, repeat=repeat)
            for number in range(40):
                due = at + 80 * number
                script.request(due, [due + ttft_ms + 10 * token for token in range(5)])
            at += 4000
    return script.summary(at)


def gate_of(before, after, limit=0.1):
    return compare_runs([NamedRun("a", before), NamedRun("b", after)], limit).gate


def test_the_repeats_of_a_level_are_one_level_without_the_pauses():
    levels = repeated(70, 130, 100, users=(2, 4, 2)).levels
    assert [(each.concurrency, each.repeats, each.requests.ok) for each in levels] == [
        (2, 3, 120),
        (4, 3, 120),
        (2, 3, 120),
    ]
    assert (levels[0].duration_s, levels[0].throughput.output_tok_s) == (12, 50)
    median = TTFT_P50.read(levels[0])
    assert median.repeats == pytest.approx((70, 130, 100), rel=0.002)
    assert median.interval == pytest.approx((44.8, 209.6), rel=0.01)  # Student's t on the logarithms


def test_drift_is_a_doubt_with_its_cure_and_a_regression_fails():
    before = repeated(70, 130, 100)
    drifted = gate_of(before, repeated(135, 85, 120))
    assert not (drifted.passed or drifted.regressions) and "UNDECIDED" in gate_text(drifted)
    assert "--repeat" in gate_doubts(drifted)[0]
    assert "ttft_ms.p50" in [each.figure for each in gate_of(before, repeated(290, 310, 300)).regressions]


def test_a_run_without_repeats_is_taken_to_drift_as_the_other_does():
    assert not gate_of(repeated(70, 130, 100), repeated(140)).regressions
    assert gate_of(repeated(99, 101, 100), repeated(140)).regressions


def test_attainment_is_gated_under_the_same_slo_alone():
    before = repeated(100, slo=Slo(ttft_ms=102))
    found = gate_of(before, repeated(104, slo=Slo(ttft_ms=102)), 0.5).regressions
    assert [each.figure for each in found] == ["goodput_requests_s", "attainment"]
    assert gate_of(before, repeated(100, slo=Slo(ttft_ms=50)), 0.5).passed


@pytest.mark.parametrize(
    ("before", "after", "fails", "doubts"),
    [
        (level(100), level(300, bound=True), True, False),
        (level(100), level(100, bound=True), False, True),
        (level(100, bound=True), level(300), False, True),
        (level(100, 9, thin=True), level(120, 9), False, True),
        (level(100, 9, thin=True), level(300, 9), True, False),
    ],
)
def test_the_gate_takes_no_lower_bound_or_thin_figure_for_more_than_it_is(before, after, fails, doubts):
    gate = gate_of(*(replace(run_of(1), levels=[each]) for each in (before, after)))
    assert (bool(gate.regressions), bool(gate.doubts)) == (fails, doubts)
    assert not gate.passed


def test_the_end_of_a_repeat_judges_no_request_whose_limit_had_not_run_out():
    script = Script(repeat=2, slo=Slo(e2e_ms=1000)).level(0, 2, requests=3, repeat=1)
    script.request(0, [100, 200]).request(1500, [1600, 1700]).request(1500, [1600], end=2010, outcome=CANCELLED)
    script.level(2000, 2, paused=True, repeat=2).level(2100, 2, requests=3, repeat=2).request(2100, [2200, 2300])
    assert script.summary(4000).levels[0].slo.judged == 2


def test_a_slow_spell_counts_for_less_than_independent_requests():
    rng = random.Random(1)

    def moments(spell):
        seconds = [[spell * (second // 10 % 2) + rng.gauss(0, 1) for _ in range(20)] for second in range(80)]
        return np.array([(len(each), sum(each), np.square(each).sum()) for each in seconds])

    assert np.median([dependence(moments(0)) for _ in range(20)]) < 2
    assert dependence(moments(2)) > 100


@pytest.mark.parametrize(("margin", "knees"), [(2, [True, False]), (20, [False, False])])
def test_a_knee_is_marked_only_beyond_noise(margin, knees):
    levels = [
        replace(level(value, margin), setting=each.setting, label=each.label)
        for value, each in zip((100, 110), run_of(4, 8).levels, strict=True)
    ]
    assert [point.knee for point in curve_of(levels)] == knees


def test_repeated_searches_give_their_median_and_its_interval():
    result = result_of_repeats([SearchResult("concurrency", best, best + 3, True) for best in (44, 36, 40)])
    assert (result.best, result.first_failing, result.interval, result.confidence) == (40, 43, (31, 52), "medium")
    assert result.range == (31, 52)
    assert result_of_repeats([SearchResult("rate", best, 1, True) for best in (None, 0.5, None)]).best is None
