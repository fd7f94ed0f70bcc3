from collections import Counter

from phasescope.profile.model import Profile, RequestClass, Setting, Uniform
from phasescope.workload.source import Workload
from phasescope.workload.text import Calibration


def test_every_few_requests_hold_the_mix_in_a_random_order():
    workload = Workload(Profile(seed=1, classes=(RequestClass("a", 3), RequestClass("b", 1))), Calibration(), 0)
    rounds = [tuple(workload.first(Setting()).class_index for _ in range(4)) for _ in range(50)]
    assert {sum(each) for each in rounds} == {1}
    assert len(set(rounds)) == 4


def test_every_eight_requests_cover_the_lengths():
    workload = Workload(Profile(seed=1, classes=(RequestClass(output_tokens=Uniform(1, 800)),)), Calibration(), 0)
    for _ in range(20):
        assert Counter((workload.first(Setting()).output_tokens - 1) // 100 for _ in range(8)) == Counter(range(8))
