import itertools
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.pacing.pacer import Pacer, random_arrivals


def take(pacer, count):
    times_us = []
    for _ in range(count):
        times_us.append(pacer.due_us())
        pacer.take()
    return times_us


def paced(rate, arrival="constant", burstiness=1, seed=1):
    pacer = Pacer(random_arrivals(arrival, burstiness, seed))
    pacer.set_pace(0, rate)
    return pacer


def test_constant_arrivals_never_drift():
    assert take(paced(3), 30_001)[-1] == 10_000_000_000


@pytest.mark.parametrize(
    ("arrival", "burstiness", "variation"), [("poisson", 1, 1), ("gamma", 0.25, 2), ("gamma", 4, 0.5)]
)
def test_random_arrivals_have_the_rate_and_the_shape(arrival, burstiness, variation):
    gaps = [b - a for a, b in itertools.pairwise(take(paced(50, arrival, burstiness), 20_000))]
    assert statistics.mean(gaps) == pytest.approx(20_000, rel=0.04)
    assert statistics.stdev(gaps) / statistics.mean(gaps) == pytest.approx(variation, rel=0.05)


def test_a_seed_fixes_the_times():
    assert take(paced(5, "poisson"), 50) == take(paced(5, "poisson"), 50) != take(paced(5, "poisson", seed=2), 50)


def test_a_new_rate_takes_over_mid_gap():
    pacer = paced(1)
    assert take(pacer, 2) == [0, 1_000_000]
    pacer.set_pace(1_500_000, 10)
    assert take(pacer, 2) == [1_550_000, 1_650_000]


def test_a_pause_owes_nothing():
    pacer = paced(10)
    take(pacer, 1)
    pacer.set_pace(50_000, 0)
    assert pacer.due_us() is None
    pacer.set_pace(60_000_000, 10)
    assert take(pacer, 2) == [60_050_000, 60_150_000]


def test_a_level_after_a_counted_one_starts_at_once():
    pacer = paced(0.01)
    take(pacer, 1)
    pacer.halt_at_next()
    pacer.set_pace(7, 0.01)
    assert pacer.due_us() == 7


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 900_000), max_size=20))
def test_setting_the_same_rate_again_changes_nothing(moments_us):
    pacer = paced(1)
    take(pacer, 1)
    for at_us in sorted(moments_us):
        pacer.set_pace(at_us, 1)
    assert take(pacer, 2) == [1_000_000, 2_000_000]


def test_a_trace_ends():
    pacer = Pacer(iter([(0.0, "first"), (4.0, "second")]))
    pacer.set_pace(0, 2)
    assert (pacer.take(), pacer.due_us(), pacer.take()) == ((0, "first"), 2_000_000, (1, "second"))
    assert pacer.exhausted
    assert pacer.due_us() is None
