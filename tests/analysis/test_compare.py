"""Judging a difference, matching levels, the gate's gaps, and the sentence on the last move."""

import random
from functools import cache

import pytest
from msgspec.structs import replace

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.compare.matching import NamedRun, level_in_baseline
from phasescope.analysis.figures.catalog import THROUGHPUT, TTFT_P50
from phasescope.analysis.figures.summary import LowerBound, RunWarning, Spread
from phasescope.analysis.live.snapshot import LevelView
from phasescope.analysis.live.story import story
from phasescope.events import ResultSource, SearchResult
from phasescope.report.gate import gate_faults, gate_text
from tests.scripted_runs import Script


def run_of(*settings, lengths=lambda: 5, requests=10, end=None):
    """A level of 4 s for each setting, which is a number of users or the arguments of a level."""
    script = Script()
    for index, setting in enumerate(settings):
        script.level(4000 * index, **(setting if isinstance(setting, dict) else {"concurrency": setting}))
        for number in range(requests):
            due = 4000 * index + number * 3600 / requests
            script.request(due, [due + 100 + token for token in range(lengths())])
    return script.summary(end or 4000 * len(settings))


@cache
def plain_level():
    return run_of(1).levels[0]


def level(value, margin=1, *, bound=False, thin=False):
    """Both its throughput and its median TTFT have this value."""
    interval = (value - margin, value + margin)
    return replace(
        plain_level(),
        throughput=replace(plain_level().throughput, output_tok_s=value),
        ttft_ms=Spread(p50=1 if bound else value),
        noise={"output_tok_s": interval, "ttft_ms.p50": interval},
        lower_bounds={"ttft_ms.p50": LowerBound(value, interval)} if bound else {},
        thin=["ttft_ms.p50"] * thin,
    )


@pytest.mark.parametrize(
    ("figure", "before", "after", "judgement"),
    [
        (THROUGHPUT, {}, {"value": 120}, "better"),
        (THROUGHPUT, {}, {"value": 80}, "worse"),
        (TTFT_P50, {}, {"value": 120}, "worse"),
        (TTFT_P50, {}, {"value": 80}, "better"),
        (TTFT_P50, {"margin": 15}, {"value": 120, "margin": 15}, "noise"),
        (TTFT_P50, {"margin": 15}, {"value": 122, "margin": 15}, "worse"),
        (TTFT_P50, {"margin": 0}, {"value": 102, "margin": 0}, "noise"),
        (TTFT_P50, {}, {"value": 150, "thin": True}, "unknown"),
        (TTFT_P50, {"thin": True}, {"value": 50}, "unknown"),
        (TTFT_P50, {}, {"value": 150, "bound": True}, "worse"),
        (TTFT_P50, {}, {"value": 50, "bound": True}, "unknown"),
        (TTFT_P50, {}, {"value": 100, "bound": True}, "unknown"),
        (TTFT_P50, {"bound": True}, {"value": 50}, "better"),
        (TTFT_P50, {"bound": True}, {"value": 150}, "unknown"),
    ],
)
def test_judgements(figure, before, after, judgement):
    difference = difference_in(figure, level(100, **before), level(**after))
    assert (difference.change, difference.judgement) == (pytest.approx(after["value"] / 100 - 1), judgement)


@pytest.mark.parametrize(
    ("after", "said"),
    [((101, 2), "throughput about the same"), ((101, 30), "too early to tell"), ((150, 2), "throughput +50%")],
)
def test_about_the_same_is_said_only_of_a_change_known_to_be_small(after, said):
    views = [LevelView("1 user", figures, None, None, None, None) for figures in (level(100, 2), level(*after))]
    assert said in story(*views)


LONG = {"concurrency": 1, "input_scale": 8}


@pytest.mark.parametrize(
    ("baseline", "run", "matches"),
    [
        ((1, LONG), (1,), [0]),
        ((1, LONG), (LONG, 1), [1, 0]),
        ((1,), (1, LONG), [0, None]),
        ((1, 2, 1), (1, 1, 1), [0, 2, 2]),
        ((1, 2), (4, 2), [None, 1]),
    ],
)
def test_the_baseline_s_level(baseline, run, matches):
    levels = run_of(*run).levels
    assert [level_in_baseline(run_of(*baseline).levels, levels, index) for index in range(len(levels))] == matches


def compared(before, after):
    return compare_runs([NamedRun("a", before), NamedRun("b", after)], 0.5)


def test_the_gate_passes_no_level_that_it_never_saw():
    killed = replace(run_of(1, end=3000), warnings=[RunWarning("cut_off", "")])
    gate = compared(run_of(1, 2, 4), killed).gate
    assert (gate.passed, gate.unchecked, gate.regressions) == (False, [1], [])
    assert gate_text(gate) == "NOT CHECKED: 3 levels of A could not be compared."
    assert gate_faults(gate)[:2] == [
        "B at 1 user: its recording was cut off in this level",
        "B at 2 users: it did not run this level",
    ]
    [gap] = compared(run_of(1, 2), run_of(1, 2, end=4050)).gate.unchecked_levels
    assert (gap.level, gap.reason) == ("2 users", "too_short")


def test_the_gate_asks_for_no_level_that_the_baseline_did_not_measure_or_a_search_did_not_choose():
    assert compared(run_of(1, 2, end=4050), run_of(1)).gate.passed
    assert compared(run_of(1), run_of(1, 2)).gate.passed
    assert compared(run_of(1, 2), replace(run_of(1, 3), search=SearchResult("concurrency", 3, done=True))).gate.passed


def test_answers_of_other_real_lengths_are_named_even_among_few_requests():
    [warning] = compared(run_of(4, lengths=lambda: 60), run_of(4, lengths=lambda: 6)).warnings
    assert "answers averaged 60.0 and 6.00 tokens at 4 users" in warning.message


@pytest.mark.parametrize("seed", range(10))
def test_two_draws_of_the_same_lengths_are_the_same_workload(seed):
    rng = random.Random(seed)
    assert compared(*(run_of(1, lengths=lambda: rng.randint(8, 64)) for _ in "ab")).warnings == []


def _of_another_model(summary):
    return replace(summary, target=replace(summary.target, model="other"))


def _estimated(summary):
    return replace(summary, tokens=replace(summary.tokens, counted_by="estimate"))


def _from_another_tool(summary):
    levels = [replace(each, tpot_ms=None) for each in summary.levels]
    return replace(summary, source=ResultSource("aiperf"), levels=levels)


@pytest.mark.parametrize(
    ("users", "change", "kinds"),
    [
        ((1, 2), replace, set()),
        ((1,), replace, {"missing_levels"}),
        ((4,), replace, {"no_shared_level"}),
        ((1, 2), _of_another_model, {"models_differ"}),
        ((1, 2), _estimated, {"counts_differ"}),
        ((1, 2), _from_another_tool, {"tools_differ", "figures_missing"}),
    ],
)
def test_a_comparison_warns_of_each_way_in_which_its_runs_are_unlike(users, change, kinds):
    runs = [NamedRun("a", run_of(1, 2), None), NamedRun("b", change(run_of(*users)), None)]
    assert {warning.kind for warning in compare_runs(runs).warnings} == kinds
