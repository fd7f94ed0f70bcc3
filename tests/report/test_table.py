import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.summary import ErrorGroup, LowerBound, RunWarning, TurnFigures
from phasescope.display import number
from phasescope.events import SearchResult
from phasescope.profile.model import Slo
from phasescope.report.summary import summary_table
from phasescope.servers.config import SchedulerConfig
from tests.finished_runs import CHAT, RAG, mixed, refusing, results, sweep


def row(table, label):
    return next(line for line in table.splitlines() if line.startswith(label)).removeprefix(label).split()


def with_level(**changes):
    summary = mixed().summary
    return replace(summary, levels=[replace(summary.levels[2], **changes)], classes={})


def test_a_level_has_a_row_of_its_figures():
    summary = mixed().summary
    level = summary.levels[2]
    rates = level.throughput.output_tok_s, level.throughput.per_user_tok_s
    times = level.ttft_ms.p50, level.ttft_ms.p95, level.itl_ms.p50, level.itl_ms.p99, level.tpot_ms.p50
    assert row(summary_table(summary, 80), "32 users")[:8] == [*map(number, rates + times), str(level.requests.ok)]


def test_it_names_the_target_classes_and_verdicts():
    table = summary_table(mixed().summary, 100)
    for text in ("sim-70b", "SIMULATED", "TTFT ≤ 1.00 s", "\nrag ", "64 users\n", "Queue for the batch limit", "✗"):
        assert text in table


def test_a_slow_level_has_one_answer_and_one_ranked_list():
    level = mixed().summary.levels[-1]
    summary = replace(mixed().summary, levels=[replace(level, server=replace(level.server, preemptions=7))])
    text = " ".join(summary_table(summary, 80).split())
    assert f"Verdict at 64 users · 7 preemptions {level.diagnosis.answer}" in text
    assert text.count("Try ") == 1
    assert "1. Raise the batch limit: --batch-limit" in text
    assert all(advice.tradeoff in text for advice in level.diagnosis.advice)


def test_a_healthy_level_has_no_advice_and_the_servers_settings_are_given():
    summary = results(sweep(2, slo=Slo(ttft_ms=5000))).summary
    summary = replace(summary, target=replace(summary.target, config=SchedulerConfig(batch_limit=4)))
    table = summary_table(summary, 80)
    assert "The SLO is met." in table
    assert "Try" not in table
    assert "Server settings: batch limit 4" in table


@pytest.mark.parametrize("width", [80, 100, 200])
@pytest.mark.parametrize("ascii_only", [False, True])
def test_it_fits_even_with_long_labels(width, ascii_only):
    label = "32 users, prompts ×2, answers ×0.5, chunked, separate workers"
    for summary in (mixed().summary, with_level(label=label)):
        table = summary_table(summary, width, ascii_only)
        assert max(map(len, table.splitlines())) <= width
        assert table.isascii() == ascii_only
        assert ("E2E" in table) == (width == 200)
    assert "separate workers" in table


def test_forty_levels_add_rows_and_no_more_prose():
    summary = mixed().summary
    few, many = (summary_table(replace(summary, levels=summary.levels * times), 80) for times in (1, 10))
    assert many.count("\n") - few.count("\n") <= 36 + 6


def test_doubtful_figures_are_marked():
    level = mixed().summary.levels[2]
    doubtful = with_level(
        settled=False,
        tokens=replace(level.tokens, counted_by="estimate"),
        thin=["ttft_ms.p95"],
        lower_bounds={"ttft_ms.p95": LowerBound(30_000)},
    )
    table = summary_table(doubtful, 100)
    cells = row(table, "32 users*")
    assert "~" + number(level.throughput.output_tok_s) in cells
    assert "≥30,000?" in cells
    assert all(note in table for note in ("not settled", "estimated", "too few", "still waiting"))


def test_an_open_loop_shows_scheduled_ttft():
    level = mixed().summary.levels[2]
    late = with_level(open_loop=True, lower_bounds={}, scheduled_ttft_ms=replace(level.ttft_ms, p50=77_777))
    table = summary_table(late, 80)
    assert "77,777" in table
    assert "scheduled" in table


def test_failures_show_dashes_and_the_message_as_text():
    table = summary_table(results(refusing()).summary, 80)
    assert "3 × http_500: =1+1 <script>alert(1)</script>" in table
    assert "\x1b" not in table
    assert table.count("–") >= 5


def test_a_message_that_fits_a_line_is_not_broken():
    message = "model " * 12 + "missing"
    error = ErrorGroup("http_404", 12, message, "Check the name.", 0, 1)
    table = summary_table(replace(mixed().summary, errors=[error], warnings=[RunWarning("clipped", "Cut.")]), 80)
    assert all(text in table for text in (message, "Check the name.", "clipped: Cut."))


def test_turns_cache_hits_and_the_search():
    summary = mixed().summary
    summary = replace(
        summary,
        tokens=replace(summary.tokens, cached=10, cached_share=0.42),
        turns=[TurnFigures(turn, 100 * turn, 0.5, summary.ttft_ms) for turn in range(1, 31)],
        search=SearchResult("concurrency", 12, 13),
    )
    table = summary_table(summary, 120)
    assert "42% of prompt tokens" in table
    assert "3,000" in row(table, "30 ")
    assert "held at 12 users and failed at 13 users, but the search did not finish" in table


def test_a_run_with_no_level_still_has_its_headings():
    summary = replace(results(sweep(1, seconds=0.01)).summary, levels=[])
    assert "TTFT" in summary_table(summary, 80)


def test_the_slo_line_owns_up_to_class_limits_and_edits():
    dial = sweep(2, seconds=3, slo=Slo(ttft_ms=500), classes=(CHAT, replace(RAG, slo=Slo(ttft_ms=4000))))
    table = " ".join(summary_table(results(dial.run(3, slo=Slo(ttft_ms=300))).summary, 80).split())
    assert "TTFT ≤ 300 ms for 95% of requests; for rag, TTFT ≤ 4.00 s (edited during the run" in table
