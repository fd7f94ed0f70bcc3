import itertools
import queue

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.client.pool.messages import Failed, Report
from phasescope.client.pool.ray.cluster import RayWorker
from phasescope.client.pool.ray.messages import ClockOffset, Node, measure_offset


def measured(offset_ns, trips_ns):
    """Each trip is the delay out and the delay back. They repeat."""
    now_ns, trips = 5_000, itertools.cycle(trips_ns)

    def ask():
        nonlocal now_ns
        out_ns, back_ns = next(trips)
        now_ns += out_ns + back_ns
        return now_ns - back_ns + offset_ns

    return measure_offset(lambda: now_ns, ask)


def test_one_quick_trip_outweighs_many_slow_and_lopsided_ones():
    trips_ns = [(40_000_000, 100)] * 7 + [(200, 200)] + [(100, 9_000_000)] * 7
    assert measured(-(10**15), trips_ns) == ClockOffset(-(10**15), 200)


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**18), 10**18), st.lists(st.tuples(*[st.integers(0, 10**9)] * 2), min_size=1, max_size=20))
def test_the_truth_is_within_the_uncertainty_which_is_half_the_best_trip(offset_ns, trips_ns):
    found = measured(offset_ns, trips_ns)
    assert abs(found.offset_ns - offset_ns) <= found.uncertainty_ns
    assert 2 * found.uncertainty_ns - min(map(sum, trips_ns)) in (0, 1)


@pytest.mark.parametrize(("uncertainty_ns", "warnings"), [(400_000, 0), (12_000_000, 1)])
def test_a_large_uncertainty_is_reported_once(uncertainty_ns, warnings):
    link, heard = RayWorker(Node("far", here=False), lambda frame: None), queue.SimpleQueue()
    link.clock = ClockOffset(7, uncertainty_ns)
    link.listen(heard.put)
    for answer in (Report(100, [], b""), Report(200, [], b""), Failed("gone")):
        link.hear(answer)
    notices = heard.get(timeout=20).events + heard.get(timeout=20).events
    assert [notice.kind for notice in notices] == ["clock_offset"] * warnings
    assert all("node far is known only to within 12.0 ms" in notice.message for notice in notices)
