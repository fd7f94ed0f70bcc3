"""The limits on the first answer and on errors, and an old run under new limits."""

import pytest

from phasescope.analysis.figures.slo import missed_limits
from phasescope.events import CANCELLED, Searched, SearchResult
from phasescope.profile.model import Slo
from phasescope.session.trials import Trial
from phasescope.sources.other_slo import OtherSlo
from phasescope.sources.results import read_results
from tests.scripted_runs import Script, record, us


def reasoning(*times):
    return [{"at": at, "reasoning": 1} for at in times]


@pytest.mark.parametrize(
    ("outputs", "more", "good", "misses"),
    [
        ([*reasoning(50, 100), 390, 900], {}, 1, {}),
        ([*reasoning(50, 100), 410], {}, 0, {"first_answer": 1}),
        ([410, 420], {}, 0, {"first_answer": 1}),
        (reasoning(50, 500), {}, 0, {"first_answer": 1}),
        (reasoning(50, 100), {}, 0, {"no_answer": 1}),
        (reasoning(50, 100), {"outcome": CANCELLED, "end": 300}, None, {}),
        (reasoning(50, 100), {"outcome": CANCELLED, "end": 500}, 0, {"first_answer": 1}),
        ([], {"outcome": CANCELLED, "end": 500}, 0, {"first_answer": 1}),
    ],
)
def test_the_first_answer_is_the_first_output_after_the_reasoning(outputs, more, good, misses):
    script = Script(slo=Slo(first_answer_ms=400)).level(0, 1, requests=1).request(0, outputs, **more)
    (level,) = script.summary(1000).levels
    assert (level.slo.attainment, level.slo.misses) == (good, misses)
    assert ("Raise --output-tokens" in level.diagnosis.answer) == ("no_answer" in misses)


def of_a_hundred(slo, failed, slow=0):
    script = Script(slo=slo).level(0, rate=10, requests=100)
    for index in range(100):
        due = 100 * index
        if index < failed:
            script.request(due, end=due + 5, outcome="http_500", user=-1)
        else:
            script.request(due, [due + (90 if index < failed + slow else 10)], user=-1)
    return script


@pytest.mark.parametrize(
    ("slo", "failed", "slow", "attainment", "missed"),
    [
        (Slo(errors=0.01), 1, 0, 1, []),
        (Slo(errors=0.01), 2, 0, 0.98, ["failed"]),
        (Slo(errors=0), 1, 0, 0.99, ["failed"]),
        (Slo(ttft_ms=50, errors=0.2), 20, 4, 0.95, []),
        (Slo(ttft_ms=50, errors=0.2), 20, 8, 0.9, ["ttft"]),
        (Slo(ttft_ms=50, errors=0.01), 2, 8, 0.9, ["ttft", "failed"]),
        (Slo(errors=1), 100, 0, 0, ["failed"]),
    ],
)
def test_errors_have_a_limit_of_their_own(slo, failed, slow, attainment, missed):
    (level,) = of_a_hundred(slo, failed, slow).summary(11_000).levels
    assert (level.slo.attainment, level.slo.error_share) == (attainment, failed / 100)
    assert (level.slo.met, missed_limits(level.slo)) == (not missed, missed)


def test_a_search_says_that_errors_were_its_limit_and_how_sure_that_is():
    few, many = (Trial(10, of_a_hundred(Slo(errors=0.01), n).summary(11_000).levels[0]) for n in (2, 5))
    assert (few.passed, few.significant, many.significant) == (False, False, True)
    assert many.shortfall == "5% of requests failed, and the limit is 1%"


def test_an_old_run_is_judged_anew_without_its_own_limits_or_its_search(tmp_path):
    script = of_a_hundred(Slo(ttft_ms=100), failed=0, slow=10)
    script.level(5000, rate=10, requests=50, slo=Slo(ttft_ms=200))
    script.events.append(Searched(us(10_500), SearchResult("rate", 10, done=True)))
    path = record(tmp_path / "run.db", script.info, [script.batch(11_000)])
    judged = read_results(path, other_slo=OtherSlo(Slo(ttft_ms=50), 0.8)).summary
    assert [(level.slo.attainment, level.slo.met, level.slo.limits_ms) for level in judged.levels] == [
        (0.8, True, {"ttft": 50}),
        (1, True, {"ttft": 50}),
    ]
    assert (judged.search, judged.capacity) == (None, None)
    assert read_results(path).summary.slo.attainment == 1
