"""Watts, drafts and other people's requests: on the screen, in the table, on the page and in a comparison."""

from functools import cache

from phasescope.analysis.compare.comparison import compare_runs
from phasescope.analysis.compare.matching import NamedRun
from phasescope.display import number
from phasescope.events import GpuReading, ServerReading
from phasescope.report.comparison import comparison_table
from phasescope.report.page.comparison import comparison_page
from phasescope.report.page.run import run_page
from phasescope.report.summary import summary_table
from tests.dials import VirtualDial
from tests.finished_runs import mixed, results
from tests.screen import after, opened


def metered(watts, others=0):
    dial = VirtualDial(4, server=None)
    for second in range(1, 21):
        dial.emit(GpuReading, 0, 1, 8, watts, 0.35, 0.62)
        dial.emit(ServerReading, 4 + others, 0, drafts=second, draft_tokens=4 * second, accepted_tokens=second)
        dial.run(1)
    return dial


@cache
def finished(watts, others=0):
    return results(metered(watts, others))


async def test_the_live_view_has_watts_and_drafts_and_a_curve_by_energy():
    dial = metered(4000)
    joules = number(dial.snapshot().levels[-1].gpu.joules_per_output_token)
    async with opened(dial) as pilot:
        text = await after(pilot)
        for shown in ("8 GPUs", "compute 35%", "memory 62%", "4,000 W", f"{joules} J/token", "acceptance 2.0  25%"):
            assert shown in text
        assert "a by energy" in await after(pilot, "a")
        assert "Trade-off · tok/J" in await after(pilot, "a")


async def test_other_people_s_requests_stand_beside_ours_and_the_server_s():
    async with opened(metered(4000, others=6)) as pilot:
        text = await after(pilot, "4")
        assert "+6.0 others'" in text and "6.00 are other people's" in text


def test_the_reports_have_each_signal_only_where_a_run_has_it():
    titles = ("Power and the two phases", "Speculative decoding", "Other people's requests")
    for run, expected in ((finished(4000, 6), titles), (finished(4000), titles[:2]), (mixed(), ())):
        for report in (summary_table(run.summary, 80), run_page(run.summary, run.snapshot)):
            assert tuple(title for title in titles if title in report) == expected
    run = finished(4000)
    table = summary_table(run.summary, 80)
    assert all(text in table for text in ("4,000", number(run.summary.levels[0].gpu.tokens_per_joule), "35%", "62%"))
    assert "Efficiency against per-user speed" in run_page(run.summary, run.snapshot)


def test_a_run_that_only_draws_less_power_is_not_called_faster():
    runs = [NamedRun(name, finished(watts).summary) for name, watts in (("old", 4000), ("new", 2500))]
    comparison = compare_runs(runs)
    assert "+60%✓" in comparison_table(comparison, runs, 80)
    assert "<h1>new takes less energy than old for each token</h1>" in comparison_page(comparison, runs)
