"""The order of the trials, and who wins."""

import random

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.summary import RunWarning
from phasescope.events import SearchResult
from phasescope.report.page.tune import tuning_page
from phasescope.report.tune import tuning_text
from phasescope.session.control import Status, TuneStatus
from phasescope.tune.trial import Setup, Trial, failed_if_shortened
from phasescope.tune.tuner import Stopped, Tuner
from tests.dials import VirtualDial
from tests.screen import after, opened
from tests.tune.labs import ToldLab, outcome_of


def tuned(capacity, names, rounds=None):
    lab = ToldLab(lambda values, start: capacity(values["x"], start))
    tuner = Tuner(lab, [{"x": name} for name in names], rounds)
    tuner.run()
    return outcome_of(tuner), "".join(lab.order)


def standings(outcome):
    return [setup.standing for setup in outcome.setups]


def test_the_hopeless_are_dropped_and_the_best_meets_the_runner_up_and_the_start_in_alternation():
    users = {"a": 10, "b": 40, "c": 12, "d": 60, "e": None, "f": 50}
    outcome, order = tuned(lambda name, _: users[name], users)
    assert order == "abcdef" + "adf" + "fda"
    assert standings(outcome) == ["beaten", "behind", "dropped", "best", "failed", "beaten"]
    assert (outcome.confirmed, outcome.tie, outcome.best.capacity.range) == (True, False, (60, 61))
    assert "up from 10" in tuning_page(outcome)
    assert max(map(len, tuning_text(outcome, 80).splitlines())) <= 80


def test_a_machine_that_speeds_up_picks_no_winner():
    outcome, _ = tuned(lambda _, start: 100 + 10 * start, "ab")
    assert outcome.tie and "tied" in outcome.message


def test_equal_set_ups_are_rarely_told_apart_under_drift():
    rng = random.Random(1)
    outcomes = [tuned(lambda *_: round(rng.lognormvariate(4.6, 0.08)), "ab")[0] for _ in range(500)]
    parted = sum("beaten" in standings(outcome) for outcome in outcomes)
    assert parted <= 40


def test_a_lucky_first_look_does_not_win():
    outcome, _ = tuned(lambda name, start: {"a": 50, "b": 90 if start == 1 else 30}[name], "ab")
    assert standings(outcome) == ["best", "beaten"]


def test_the_figure_that_is_shown_is_the_one_that_ranks():
    searches = {"a": [70, 50, 62], "b": [60, 54, 53], "c": [58]}
    outcome, _ = tuned(lambda name, _: searches[name].pop(0), "abc", rounds=2)
    assert [setup.capacity.best for setup in outcome.setups] == [50, 53, 58]
    assert outcome.best.name == "B" and outcome.message.startswith("B holds 53 users")
    assert "C's figure is of its first search" in outcome.message


def test_a_set_up_that_fails_in_the_finals_is_not_recommended():
    outcome, _ = tuned(lambda name, start: {"a": 50, "b": 90 if start == 1 else None}[name], "ab")
    assert standings(outcome) == ["best", "failed"]


def test_repeat_fixes_the_rounds_and_no_load_is_no_winner():
    assert tuned(lambda name, _: {"a": 5, "b": 50}[name], "ab", rounds=3)[1] == "ab" + "abbaab"
    outcome, order = tuned(lambda *_: 0, "ab")
    assert (outcome.best, order) == (None, "ab") and "at any load" in tuning_page(outcome)


def test_a_lead_that_the_budget_left_unconfirmed_is_said_to_be():
    tuner = Tuner(ToldLab(lambda values, _: values["x"], budget_s=150), [{"x": 5}, {"x": 50}, {"x": 70}])
    with pytest.raises(Stopped):
        tuner.run()
    outcome = outcome_of(tuner)
    assert standings(outcome) == ["behind", "best", "untried"]
    assert not outcome.confirmed and "not confirmed" in outcome.message


def test_one_round_of_finals_confirms_nothing():
    lab = ToldLab(lambda values, _: values["batch"])
    tuner = Tuner(lab, [{"batch": 8}, {"batch": 9}], rounds=1)
    tuner.run()
    assert (lab.order, outcome_of(tuner).confirmed) == ([8, 9, 8, 9], False)


def test_a_guess_is_followed_only_while_it_pays():
    def doubled(setup):
        return [Setup({"--n": 2 * setup.values.get("--n", 1)})]

    lab = ToldLab(lambda values, _: min(values.get("--n", 1), 4), leads=doubled)
    tuner = Tuner(lab, [])
    tuner.run()
    assert lab.order[:5] == [None, 2, 4, 8, None]
    assert outcome_of(tuner).best.values == {"--n": 4}


async def test_the_dashboard_opens_on_the_set_ups_and_leaves_the_load_to_the_experiment():
    class Watched:
        def __init__(self, dial, status):
            self.snapshot, self.look, self.status = dial.snapshot, dial.look, lambda: status

    tuner = Tuner(ToldLab(lambda values, _: values["batch"] or None), [{"batch": batch} for batch in (0, 8, 32)])
    for setup in tuner.setups[:2]:
        tuner._look_at(setup)
    status = Status(schedule_step="set-up C", tuning=TuneStatus(outcome_of(tuner), "C", "", 600))
    async with opened(Watched(VirtualDial(8).run(4).run(4, concurrency=16), status)) as pilot:
        text = await after(pilot)
        assert all(part in text for part in ("A batch=0", "out of memory", "running", "B holds 8 users", "10:00"))
        assert text.split("Trade-off")[1].split("Set-ups")[0].count("C") == 4  # two levels, in each of two charts
        assert "The experiment sets the load" in await after(pilot, "+")
        assert "ITL" in await after(pilot, "1")


def test_a_set_up_does_not_win_by_a_context_that_shortens_the_requests():
    whole = Trial(round=0, seconds=1, search=SearchResult("concurrency", 4, 5, True), context_tokens=8192)
    shortened = replace(whole, context_tokens=512, warnings=(RunWarning("clipped", "9 requests were shortened."),))
    assert failed_if_shortened(shortened, [shortened]) == shortened
    assert not failed_if_shortened(replace(shortened, warnings=()), [whole]).error
    failed = failed_if_shortened(shortened, [whole])
    assert (failed.load, "Another set-up had 8,192" in failed.error) == (0, True)
