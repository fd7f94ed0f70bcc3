"""The gate passes no broken or slower server, and does not take the luck of the lengths for one."""

import json
import random

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.matching import NamedRun
from phasescope.analysis.live.builder import Baseline, SnapshotBuilder
from phasescope.cli.commands.compare import compare
from phasescope.events import SearchResult, ServerReading, Usage
from phasescope.profile.model import Slo
from tests.scripted_runs import Script, folded, record, us


def run(*speeds, seed=1, count=60, odd=lambda number: {}, stage=None, **profile):
    """A repeat of 30 s for each factor on the server's times. `odd` gives what is special about a request."""
    rng = random.Random(seed)
    speeds = speeds or (1,)
    script = Script(repeat=len(speeds), **profile)
    for repeat, speed in enumerate(speeds):
        start = 30_000 * repeat
        script.level(start, 4, repeat=(repeat + 1) * (len(speeds) > 1), **(stage or {"requests": count}))
        for number in range(count):
            due = start + 24_000 * number / count
            special = {"length": rng.randint(100, 3000), "tokens": 10, "late": 0, "cached": None} | odd(number)
            if special.get("fails"):
                script.request(due, end=due + 1, outcome="http_429")
                continue
            length, tokens = special["length"], special["tokens"]
            first = due + special["late"] + speed * rng.gauss(1, 0.02) * (length - (special["cached"] or 0)) / 5
            times = [first + speed * 10 * token for token in range(tokens)]
            script.request(due, times, length=length, asked=10, usage=Usage(length, tokens, special["cached"]))
    return script


@pytest.fixture
def gate(tmp_path):
    def gate(*scripts, limit="10%"):
        paths = [tmp_path / f"{len(list(tmp_path.iterdir()))}{name}.db" for name in "ab"]
        for path, script in zip(paths, scripts, strict=True):
            record(path, script.info, [script.batch(30_000 * script.info.profile.repeat)])
        line = [*map(str, paths), "--max-regression", limit, "--json", "-"]
        result = CliRunner().invoke(compare, line, catch_exceptions=False)
        return result.exit_code, " ".join(result.stderr.split()), json.loads(result.stdout)

    return gate


def failing(every):
    return run(odd=lambda number: {"fails": number % every == every - 1})


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        (run(), failing(3), 1, "failed requests 0% → 33.3%"),
        (run(), failing(60), 2, "--repeat"),
        (failing(10), failing(9), 0, "PASSED"),
        (failing(10), failing(2), 1, "failed requests 10% → 50%"),
        (failing(3), run(), 0, "PASSED"),
    ],
)
def test_more_failures_never_pass_whatever_the_limit(gate, before, after, status, said):
    found, text, _ = gate(before, after, limit="90%")
    assert (found, said in text) == (status, True)


def test_users_who_are_turned_away_while_the_level_settles_count(gate):
    timed = {"duration_s": 30}
    status, _, result = gate(run(stage=timed), run(stage=timed, odd=lambda number: {"fails": number == 0}))
    assert (status, result["gate"]["doubts"][0]["figure"]) == (2, "failed_share")


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [((1, 1.3), (2, 2.6), 1), ((1, 1, 1), (1.2, 1.2, 1.2), 1), ((1, 1, 1), (1.2, 1.2, 6), 1), ((1, 1), (1, 3), 2)],
)
def test_a_worse_repeat_never_helps(gate, before, after, status):
    assert gate(run(*before), run(*after))[0] == status


@pytest.mark.parametrize("seed", range(2, 8))
def test_the_spread_of_lengths_is_neither_a_loss_nor_a_cover_for_one(gate, seed):
    assert gate(run(), run(seed=seed))[0] == 0
    status, _, result = gate(run(), run(1.15, seed=seed))
    [median] = [each for each in result["gate"]["regressions"] if each["figure"] == "ttft_ms.p50"]
    assert (status, median["like_for_like"]["change"]) == (1, pytest.approx(0.15, abs=0.015))


def test_a_tail_of_few_requests_does_not_pass_once_it_is_beyond_all_of_the_baseline(gate):
    status, text, _ = gate(run(), run(odd=lambda number: {"late": 800 * (number % 10 == 0)}))
    assert status != 0 and "TTFT p95" in text


def test_answers_that_are_cut_do_not_pass(gate):
    status, _, result = gate(run(), run(odd=lambda number: {"tokens": 10 - number % 2 * 6}), limit="25%")
    assert status != 0 and result["gate"]["unchecked_levels"]


def test_an_interrupted_run_does_not_pass(gate):
    status, text, _ = gate(run(), run(stage={"requests": 600}))
    assert (status, "cut off in this level" in text) == (2, True)


def by_usage(cached):
    return run(odd=lambda number: {"length": 1000, "cached": cached})


def by_metrics(cached):
    script = run(1 - cached / 1000, odd=lambda number: {"length": 1000})
    for second in range(1, 30):
        script.events.append(ServerReading(us(1000 * second), cache_hits=cached * second, cache_queries=1000 * second))
    return script


@pytest.mark.parametrize("served", [by_usage, by_metrics])
@pytest.mark.parametrize("cached", [(0, 900), (900, 0)])
def test_a_warm_cache_is_named_and_is_no_gain(gate, served, cached):
    status, text, result = gate(*map(served, cached))
    assert (status, [each["kind"] for each in result["warnings"]]) == (2, ["caches_differ"])
    assert "90%" in text and "cannot be compared" in text
    assert result["levels"][0]["runs"][1]["differences"]["ttft_ms.p50"]["judgement"] == "unknown"


def test_hits_on_a_prefix_that_the_workload_shares_are_a_gain(gate):
    scripts = by_usage(0), by_usage(900)
    for script in scripts:
        script.events = [
            replace(each, shared_tokens=900) if hasattr(each, "shared_tokens") else each for each in script.events
        ]
    status, text, _ = gate(*scripts)
    assert (status, "B is better" in text, "90%" in text) == (0, True, True)


@pytest.mark.parametrize(
    ("best", "failing_at", "regressions", "doubts"), [(30, 33, 0, 0), (28, 32, 0, 1), (9, 10, 1, 0)]
)
def test_a_search_that_holds_less_does_not_pass_on_the_one_level_that_it_shares(best, failing_at, regressions, doubts):
    summary = run(slo=Slo(ttft_ms=2000)).summary(30_000)
    searches = [SearchResult("concurrency", *loads, done=True) for loads in ((32, 35), (best, failing_at))]
    found = compare_runs([NamedRun("run", replace(summary, search=each)) for each in searches], 0.1).gate
    assert (len(found.regressions), len(found.doubts)) == (regressions, doubts)
    assert found.passed == (best == 30)


@pytest.mark.parametrize("warmer", ["this run", "the baseline"])
def test_a_comparison_with_the_baseline_that_a_warm_cache_withholds_says_why(warmer):
    scripts = [run(), run(odd=lambda _: {"length": 1000, "cached": 900})]
    old, new = (folded(each.info, [each.batch(30_000)]) for each in scripts[:: 1 if warmer == "this run" else -1])
    snapshot = SnapshotBuilder(new, Baseline.of("old", SnapshotBuilder(old))).snapshot()
    assert snapshot.reference is None
    assert f"not compared as {warmer} had a warmer cache, with 90% of prompt tokens cached against 0%" in snapshot.story
    assert "clear its prefix cache" in next(each.message for each in snapshot.warnings if each.kind == "caches_differ")
