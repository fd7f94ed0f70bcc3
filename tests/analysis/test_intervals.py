"""Confidence intervals cover the truth about 95 times in 100, and the marks follow their rules."""

import math

import numpy as np
import pytest

from phasescope.analysis.figures.intervals import PERCENTILES, percentile_intervals, rate_interval, share_range
from phasescope.analysis.figures.marks import lower_bounds, statistics_of, thin_percentiles
from phasescope.analysis.fold.histogram import Histogram
from phasescope.analysis.live.builder import SnapshotBuilder
from tests.scripted_runs import Script, folded

TRIALS = 400


def histogram(values):
    samples = Histogram()
    samples.extend(int(value) for value in values)
    return samples


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("name", ["p50", "p95"])
def test_a_percentile_s_interval_covers_the_true_one(name):
    rng = np.random.default_rng(1)
    intervals = [percentile_intervals(histogram(rng.exponential(1e5, 400)), 400)[name] for _ in range(TRIALS)]
    assert 0.91 <= coverage(intervals, -1e5 * math.log(1 - PERCENTILES[name])) <= 0.98


def test_a_rate_s_interval_covers_the_true_one_although_neighbouring_seconds_are_alike():
    rng = np.random.default_rng(2)
    runs = [rng.normal(500, 80, 32).repeat(2) for _ in range(TRIALS)]
    assert 0.91 <= coverage([rate_interval(run.mean(), run, np.ones(64)) for run in runs], 500) <= 0.98


def test_a_share_s_interval_is_wilson_s():
    assert share_range(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert share_range(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_two_samples_give_no_interval():
    assert percentile_intervals(histogram([5, 9]), 2) == {}
    assert rate_interval(7, np.array([5.0, 9]), np.ones(2)) is None


def test_the_gaps_of_streams_in_one_batch_count_as_one_sample():
    def figures(streams):
        script = Script().level(0, streams, requests=16)
        for number in range(16):
            due = 1400 * (number // streams)
            script.request(due, [due + 20 * token for token in range(1, 65)])
        return SnapshotBuilder(folded(script.info, [script.batch(1400 * 16 // streams)])).summary().levels[0]

    assert "itl_ms.p99" in figures(16).thin
    assert "itl_ms.p99" not in figures(1).thin


@pytest.mark.parametrize(("name", "enough"), [("p50", 4), ("p90", 20), ("p95", 40), ("p99", 200)])
def test_a_percentile_needs_two_samples_beyond_it(name, enough):
    assert name in thin_percentiles(enough - 1)
    assert name not in thin_percentiles(enough)


def test_requests_sent_a_moment_ago_bound_nothing():
    assert lower_bounds(histogram(range(1000, 1100)), histogram([1, 50, 900])) == {}


def test_an_overdue_request_marks_the_tail_that_it_could_still_raise():
    assert set(lower_bounds(histogram(range(1000, 1050)), histogram([1040]))) == {"p99"}


@pytest.mark.parametrize("seed", range(30))
def test_unfinished_samples_never_lower_a_figure_nor_put_percentiles_out_of_order(seed):
    rng = np.random.default_rng(seed)
    measured = histogram(rng.exponential(1e5, rng.integers(1, 200)))
    unfinished = histogram(rng.exponential(rng.choice([1e4, 1e5, 1e6]), rng.integers(1, 40)))
    without = statistics_of(measured)
    shown = without | lower_bounds(measured, unfinished)
    assert all(shown[name] >= without[name] for name in shown)
    ascending = [shown[name] for name in (*PERCENTILES, "max")]
    assert ascending == sorted(ascending)
