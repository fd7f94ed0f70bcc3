import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.pacing import dial
from phasescope.profile.model import MAX_RATE, MAX_USERS, Setting

LOADS = st.one_of(
    st.builds(Setting, concurrency=st.integers(1, MAX_USERS)),
    st.builds(Setting, rate=st.floats(1e-6, MAX_RATE)),
    st.builds(Setting, speed=st.floats(1e-6, 1e6)),
)


@pytest.mark.parametrize(("users", "more"), [(1, 2), (32, 33), (49, 50), (50, 55), (95, 100), (100, 110), (1000, 1100)])
def test_a_step_down_undoes_a_step_up(users, more):
    assert dial.stepped(Setting(users), 1) == Setting(more)
    assert dial.stepped(Setting(more), -1) == Setting(users)


@pytest.mark.parametrize(("rate", "down", "up"), [(1, 0.95, 1.1), (0.3, 0.28, 0.32), (7.3, 7, 7.5)])
def test_a_rate_steps_to_round_numbers_and_keeps_its_cap(rate, down, up):
    assert dial.stepped(Setting(4, rate), -1) == Setting(4, down)
    assert dial.stepped(Setting(4, rate), 1) == Setting(4, up)


@settings(derandomize=True, deadline=None)
@given(LOADS)
def test_moves_go_the_right_way_and_stay_within_the_limits(setting):
    for moved in (dial.stepped(setting, 1), dial.doubled(setting)):
        assert setting.load <= moved.load <= max(setting.load, MAX_USERS)
    for moved in (dial.stepped(setting, -1), dial.halved(setting)):
        assert 0 < moved.load <= setting.load
        assert moved.open_loop == setting.open_loop


def test_doubling_and_halving():
    assert dial.doubled(Setting(3)) == Setting(6)
    assert dial.halved(Setting(3)) == dial.halved(Setting(1)) == Setting(1)
    assert dial.doubled(Setting(MAX_USERS - 1)) == Setting(MAX_USERS)
    assert dial.doubled(Setting(speed=1.5)) == Setting(speed=3)


def test_a_typed_number_is_in_the_dials_unit():
    assert dial.typed(Setting(8), " 1k ") == Setting(1000)
    assert dial.typed(Setting(8, rate=1), "0.5") == Setting(8, rate=0.5)
    assert dial.typed(Setting(speed=1), "4x") == Setting(speed=4)


@pytest.mark.parametrize(
    ("setting", "text", "cause"),
    [(Setting(8), "2.5", "whole"), (Setting(8), "100001", "limit"), (Setting(speed=1), "1e9", "limit")],
)
def test_a_wrong_number_is_refused(setting, text, cause):
    with pytest.raises(ValueError, match=cause):
        dial.typed(setting, text)


def test_the_other_loop_starts_at_the_measured_load():
    assert dial.other_loop(Setting(8), requests_s=3.14159, in_flight=8) == Setting(rate=3.1)
    assert dial.other_loop(Setting(8), requests_s=None, in_flight=0) == Setting(rate=1)
    assert dial.other_loop(Setting(rate=3), requests_s=3, in_flight=11) == Setting(11)
    assert dial.other_loop(Setting(4, rate=3), requests_s=3, in_flight=11) == Setting(4)
    with pytest.raises(ValueError, match="trace"):
        dial.other_loop(Setting(speed=1), requests_s=3, in_flight=11)


def test_lengths_scale_within_a_bound():
    assert dial.scaled_lengths(Setting(8), prompts=2, answers=0.5) == Setting(8, input_scale=2, output_scale=0.5)
    assert dial.scaled_lengths(Setting(8, input_scale=dial.MAX_SCALE), prompts=2).input_scale == dial.MAX_SCALE


def test_a_mix_changes_only_the_classes_that_it_names():
    weights = {"chat": 9, "long docs": 1}
    assert dial.remixed(Setting(8), weights, "long docs = 0,").mix == {"chat": 9, "long docs": 0}
    assert dial.remixed(Setting(8), weights, dial.mix_text(weights)) == Setting(8)
    with pytest.raises(ValueError, match="chat=9, long docs=1"):
        dial.remixed(Setting(8), weights, "rag=1")
    with pytest.raises(ValueError, match="every weight is 0"):
        dial.remixed(Setting(8), weights, "chat=0, long docs=0")
