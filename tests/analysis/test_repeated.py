import random

import pytest

from phasescope.analysis.figures.intervals import change_between


def test_a_change_within_the_spread_is_noise():
    found = change_between([70, 130, 100], [135, 85, 115])
    assert found.interval[0] < 0 < found.change < found.interval[1]
    assert change_between([70, 130, 100], [290, 310, 300]).interval[0] > 0


def test_pairs_cancel_the_drift_that_they_share():
    before = [100, 150, 200]
    after = [111, 164, 221]
    assert change_between(before, after).interval[0] < 0
    assert change_between(before, after, paired=True).interval[0] > 0


def test_no_repeat_or_a_zero_gives_no_answer():
    assert change_between([1], [2]) is None
    assert change_between([0, 1], [2, 3]) is None


@pytest.mark.parametrize("paired", [False, True])
def test_the_interval_holds_the_true_change_19_times_in_20(paired):
    rng = random.Random(1)
    held = 0
    for _ in range(600):
        before = [rng.lognormvariate(0, 0.1) for _ in range(3)]
        after = [1.2 * rng.lognormvariate(0, 0.1) for _ in range(3)]
        low, high = change_between(before, after, paired=paired).interval
        held += low <= 0.2 <= high
    assert 0.92 < held / 600 < 0.98
