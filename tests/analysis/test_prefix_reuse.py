"""The reuse that a workload made possible, beside the reuse that the server achieved."""

from phasescope.events import Due, IdleTimings, Usage
from phasescope.report.wording import cache_text
from tests.scripted_runs import Script

IDLE = IdleTimings(floor_ms=10, floor_tokens=0, prefill=((1000, 110),))  # 0.1 ms a token


def summary_of(*requests, idle=IDLE):
    """Each request is its turn, its shared tokens and its cached tokens, of 1,000."""
    script = Script(idle).level(0, 1, requests=99)
    for place, (turn, _, cached) in enumerate(requests):
        at = 10 + 300 * place
        script.request(at, [at + 100, at + 120], length=1000, turn=turn, usage=Usage(1000, 2, cached))
    dues = [event for event in script.events if isinstance(event, Due)]
    for due, (_, shared, _) in zip(dues, requests, strict=True):
        due.shared_tokens = shared
    return script.summary(2000)


def test_a_miss_costs_the_idle_prefill_of_what_was_reusable():
    run = summary_of((1, 0, None), (2, 800, 800), (2, 800, None))
    turns = run.turns
    assert [(turn.reusable_share, turn.cached_share, turn.miss_cost_ms) for turn in turns] == [
        (0, 0, 0),
        (0.8, 0.4, 40),
    ]
    assert "53% of prompt tokens" in cache_text(run, "vllm")
    assert "26.7 ms" in cache_text(run, "vllm")


def test_a_shared_prefix_alone_gets_the_table():
    assert [turn.reusable_share for turn in summary_of((1, 0, 0), (1, 600, 600)).turns] == [0.3]
    assert summary_of((1, 0, 0)).turns == []


def test_without_idle_timings_a_miss_has_no_cost():
    assert summary_of((2, 800, 0), idle=None).turns[0].miss_cost_ms is None


def test_a_server_that_could_report_its_hits_is_told_how():
    run = summary_of((1, 600, None))
    turns = run.turns
    assert (turns[0].cached_share, turns[0].miss_cost_ms) == (None, None)
    assert "--enable-prompt-tokens-details" in cache_text(run, "vllm")
    assert "--" not in cache_text(run, "ollama")
