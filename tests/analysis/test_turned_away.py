"""Users who sit out a refusal count against each level that they sit out."""

import pytest
from msgspec.structs import replace

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.profile.model import Slo
from tests.scripted_runs import Script, folded, ticks, us


def with_a_refused_user(retry_after_ms, *levels, back_at=None):
    """Of two users, one is served ten times a second, and the other is refused at the start."""
    script = Script(slo=Slo(ttft_ms=500)).level(0, 2)
    script.request(0, end=1, outcome="http_429", user=1)
    script.events[-1] = replace(script.events[-1], retry_after_us=us(retry_after_ms))
    for at, users in levels:
        script.level(at, users)
    for due in range(0, 20_000, 100):
        script.request(due, [due + 10, due + 90])
        if back_at is not None and due >= back_at:
            script.request(due, [due + 10, due + 90], user=1)
    return script


def attainments(summary):
    return [level.slo.attainment for level in summary.levels]


def test_a_refusal_in_the_settling_counts_in_this_level_and_the_next():
    summary = with_a_refused_user(30_000, (10_000, 2)).summary(20_000)
    assert attainments(summary) == pytest.approx([0.5, 0.5], abs=0.01)
    assert summary.levels[1].slo.misses == {"turned_away": 100}
    assert summary.slo.met is False
    assert "50%" in next(warning.message for warning in summary.warnings if warning.kind == "turned_away")


def test_it_counts_only_while_the_user_sits_out():
    assert attainments(with_a_refused_user(5000, (10_000, 2), back_at=5000).summary(20_000)) == pytest.approx(
        [0.75, 1], abs=0.01
    )
    assert attainments(with_a_refused_user(30_000, (10_000, 1)).summary(20_000)) == pytest.approx([0.5, 1], abs=0.01)


def test_a_level_in_which_everyone_waits_misses_its_slo():
    script = Script(slo=Slo(ttft_ms=500)).level(0, 1).request(0, end=1, outcome="http_503")
    script.events[-1] = replace(script.events[-1], retry_after_us=us(30_000))
    assert script.level(1000, 1).summary(5000).levels[1].slo.met is False


def test_a_live_run_counts_as_its_recording_does():
    script = with_a_refused_user(5000, (3000, 2), back_at=5000)
    live = SnapshotBuilder(folded(script.info, ticks(script.batch(20_000)))).summary()
    assert attainments(live) == attainments(script.summary(20_000))
