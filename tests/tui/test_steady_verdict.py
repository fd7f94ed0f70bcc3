from msgspec.structs import replace

from phasescope.analysis.diagnosis.verdicts import Advice, Diagnosis, Verdict
from phasescope.analysis.live.steady import HOLD_S, SteadyVerdict

SMOOTH = Diagnosis(Verdict("prefill", "70%"), Verdict("decode", "20 ms"), answer="Healthy.")
STALLING = replace(SMOOTH, stream=Verdict("interference", "30%"), slow="stream", answer="Stalls.")


def after_smooth():
    steady = SteadyVerdict()
    assert steady.shown(SMOOTH, 0, 10) == SMOOTH
    return steady


def test_an_answer_that_comes_and_goes_never_shows():
    steady = after_smooth()
    for tick in range(1, 200):
        true = STALLING if tick % 8 else SMOOTH
        assert steady.shown(true, 0, 10 + tick / 4) == SMOOTH


def test_an_answer_that_persists_shows_after_the_hold_and_is_then_held_too():
    steady = after_smooth()
    assert steady.shown(STALLING, 0, 10 + HOLD_S - 0.1) == SMOOTH
    assert steady.shown(STALLING, 0, 10 + HOLD_S) == STALLING
    assert steady.shown(SMOOTH, 0, 11 + HOLD_S) == STALLING


def test_figures_stay_fresh_but_a_value_to_try_is_held():
    steady = after_smooth()
    fresher = replace(SMOOTH, stream=Verdict("decode", "21 ms"))
    assert steady.shown(fresher, 0, 10.25) == fresher
    six = replace(STALLING, advice=[Advice("lower the batch limit", "--max-num-seqs", "lower", 6, "a queue", "")])
    five = replace(six, advice=[replace(six.advice[0], value=5)])
    assert steady.shown(six, 1, 11) == six
    assert steady.shown(five, 1, 12) == six


def test_a_new_level_a_seek_and_the_end_show_the_true_answer_at_once():
    assert after_smooth().shown(STALLING, 1, 10.25) == STALLING
    assert after_smooth().shown(STALLING, 0, 5) == STALLING
    assert after_smooth().shown(STALLING, 0, 15) == STALLING
    assert after_smooth().shown(STALLING, 0, 10, final=True) == STALLING


def test_the_first_cause_is_not_held_back():
    steady = SteadyVerdict()
    unclear = Verdict("unclear", "Too few.")
    steady.shown(Diagnosis(unclear, unclear), 0, 1)
    assert steady.shown(STALLING, 0, 1.25) == STALLING


def test_a_held_answer_does_not_pass_for_the_present_state_of_the_slo():
    missed = replace(STALLING, limit="tpot")
    assert after_smooth().shown(missed, 0, 11).answer == "A moment ago: Healthy."
