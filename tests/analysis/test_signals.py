"""Other people's traffic, speculation and watts, from readings that are written out by hand."""

import pytest
from msgspec.structs import replace

from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.figures.catalog import EFFICIENCY
from phasescope.events import GpuReading, ServerReading, Usage
from phasescope.profile.model import Slo, Target
from tests.scripted_runs import IDLE, Script, us

SECONDS = 20


def steady(users=4, tokens_a_step=1, step_ms=20, idle=IDLE, **profile):
    """Each user always has a request in flight, and all get their tokens in the same steps."""
    script = Script(idle, **profile).level(0, users)
    for user in range(users):
        steps = 20 + user
        for due in range(0, 1000 * SECONDS, steps * step_ms):
            outputs = range(due + step_ms, due + (steps + 1) * step_ms, step_ms)
            script.request(
                due, outputs, user=user, usage=Usage(100, steps * tokens_a_step), asked=steps * tokens_a_step
            )
    return script


def read(script, reading):
    script.events += [replace(reading(second), at_us=us(1000 * second + 7)) for second in range(1, SECONDS)]
    summary = script.summary(1000 * SECONDS)
    return summary.levels[-1], {warning.kind for warning in summary.warnings}


@pytest.mark.parametrize(("running", "waiting", "others"), [(4, 0, 0), (2, 2, 0), (10, 0, 6), (8, 8, 6)])
def test_requests_beyond_ours_are_other_people_s(running, waiting, others):
    level, warnings = read(steady(), lambda _: ServerReading(0, running, waiting))
    assert (level.server.other_requests, "other_traffic" in warnings) == (others, bool(others))


def test_each_choice_of_ours_is_a_request_to_the_server():
    script = steady()
    script.info = replace(script.info, profile=replace(script.info.profile, target=Target(extra_body={"n": 3})))
    assert read(script, lambda _: ServerReading(0, 12, 0))[0].server.other_requests == 0


def test_a_gauge_that_still_shows_our_earlier_load_is_not_other_traffic():
    script = steady(users=1)
    for _ in range(7):
        script.request(0, [100, 2500], user=-2)
    level, _ = read(script, lambda second: ServerReading(0, 8 if second < 15 else 1, 0))
    assert level.server.other_requests == 0


@pytest.mark.parametrize("others", [0, 6])
def test_a_server_that_was_busy_when_timed_is_not_called_idle(others):
    script = steady(step_ms=40, idle=replace(IDLE, other_requests=others), slo=Slo(ttft_ms=10))
    level, _ = read(script, lambda _: ServerReading(0, 4 + others, 0))
    assert level.diagnosis.slo_unreachable == (not others)
    assert ("6 other requests" in level.diagnosis.answer) == bool(others)


def drafting(accepted, users, step_ms):
    """Each step drafts four tokens for each stream. Alone, a step takes 20 ms, and a prompt's token takes 0.5."""
    idle = replace(IDLE, prefill=((1008, 520),), token_ms=20 / (1 + accepted), tokens_per_event=1 + accepted)
    script = steady(users, 1 + accepted, step_ms, idle, slo=Slo(tpot_ms=5))
    script.info = replace(script.info, server="vllm")
    each_second = users * 1000 / step_ms

    def reading(second):
        drafts = 5000 + each_second * second
        return ServerReading(0, drafts=drafts, draft_tokens=4 * drafts, accepted_tokens=accepted * drafts)

    return read(script, reading)


@pytest.mark.parametrize(
    ("accepted", "users", "step_ms", "loses"), [(1, 32, 100, True), (3, 32, 100, False), (1, 3, 25, False)]
)
def test_drafts_are_advised_against_only_where_checking_them_costs_more(accepted, users, step_ms, loses):
    level, warnings = drafting(accepted, users, step_ms)
    assert (level.speculation.acceptance_length, level.speculation.acceptance_rate) == (1 + accepted, accepted / 4)
    assert ("remove --speculative-config" in [advice.setting for advice in level.diagnosis.advice]) == loses
    assert "synthetic_drafts" in warnings


def test_a_gauge_of_acceptance_is_averaged():
    level, _ = read(steady(), lambda _: ServerReading(0, acceptance_length=2.5, acceptance_rate=0.5))
    assert (level.speculation.acceptance_length, level.speculation.acceptance_rate) == (2.5, 0.5)


def test_watts_add_up_over_exporters_and_need_them_all():
    level, _ = read(steady(), lambda second: GpuReading(0, second % 2, 2, 4, 500))
    assert (level.gpu.count, level.gpu.watts) == (8, 1000)
    assert level.gpu.joules_per_output_token == pytest.approx(5, rel=0.01)
    assert read(steady(), lambda _: GpuReading(0, 0, 2, 4, 500))[0].gpu is None


def test_a_mean_that_reaches_back_before_the_level_is_not_used():
    level, _ = read(steady(), lambda _: GpuReading(0, 0, 1, 1, 500, mean_watts=100, mean_over_us=us(30_000)))
    assert level.gpu.watts == 500


def test_other_people_s_tokens_leave_the_energy_of_ours_unknown():
    script = steady()
    script.events += [GpuReading(us(1000 * second), 0, 1, 1, 500) for second in range(1, SECONDS)]
    level, _ = read(script, lambda _: ServerReading(0, 10, 0))
    assert (level.gpu.watts, level.gpu.joules_per_output_token) == (500, None)


def test_fewer_watts_for_the_same_tokens_compare_as_better():
    before, after = (read(steady(), lambda _, watts=watts: GpuReading(0, 0, 1, 1, watts))[0] for watts in (500, 250))
    assert difference_in(EFFICIENCY, before, after).judgement == "better"
