from tests.bench.verdict_setups import FAMILIES
from tests.bench.verdicts import CAUSES, cases_for


def test_streams_that_are_held_up_one_by_one_are_no_fleet():
    assert cases_for(696)[0].fleet is None


def test_a_slice_of_the_benchmark_has_every_cause_and_is_nearly_always_right():
    cases = [case for seed in range(0, 6 * len(FAMILIES), 2) for case in cases_for(seed)]
    assert [case.setup.seed for case in cases if case.fleet] == []
    right = [case for case in cases if case.outcome == "right"]
    assert len(right) >= 0.97 * len(cases)
    assert {case.verdict.cause for case in right} == {*CAUSES["start"], *CAUSES["stream"], "unclear"}
