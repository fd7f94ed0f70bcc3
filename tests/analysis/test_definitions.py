"""Each figure's definition, on runs short enough to work out by hand."""

import pytest

from phasescope.analysis.live.builder import SnapshotBuilder
from phasescope.events import CANCELLED, HUNG_UP, Usage
from phasescope.profile.model import RequestClass, Slo
from tests.scripted_runs import Script


def counted(**profile):
    """One level that is reported whole."""
    return Script(**profile).level(0, 1, requests=99)


def ends(spread):
    return spread.count, spread.min, spread.max


def test_the_times_of_one_request():
    outputs = [{"at": 130, "reasoning": 1}, {"at": 150, "reasoning": 1}, 190, 250]
    summary = counted().request(10, outputs, sent=30, connect=15, end=400).summary(1000)
    assert ends(summary.ttft_ms) == (1, 100, 100)
    assert ends(summary.scheduled_ttft_ms) == (1, 120, 120)
    assert ends(summary.first_answer_ms) == (1, 160, 160)
    assert ends(summary.connect_ms) == (1, 15, 15)
    assert ends(summary.itl_ms) == (3, 20, 60)
    assert ends(summary.tpot_ms) == (1, 40, 40)
    assert ends(summary.e2e_ms) == (1, 220, 220)
    assert summary.throughput.per_user_tok_s == 25
    assert (summary.throughput.output_tok_s, summary.throughput.input_tok_s, summary.throughput.requests_s) == (
        4,
        100,
        1,
    )


def test_gaps_are_pooled_and_zero_for_events_sent_together():
    summary = counted().request(0, [10, 10, 20, 30]).request(100, [110, 610]).summary(1000)
    assert ends(summary.itl_ms) == (4, 0, 500)
    assert summary.itl_ms.mean == 130


@pytest.mark.parametrize(
    ("outputs", "more", "tokens", "tpot_ms"),
    [
        pytest.param([100, 160, 220], {"usage": Usage(9, 7)}, 7, 20, id="several tokens an event"),
        pytest.param([100, 160, 220], {"usage": Usage(9, 4), "stopped": True}, 4, 60, id="end of sequence"),
        pytest.param([100, 160, 220], {"usage": Usage(9, 53, None, 50)}, 53, 60, id="hidden reasoning"),
        pytest.param(
            [{"at": 100, "running": 3}, {"at": 220, "running": 7}], {"usage": Usage(9, 7)}, 7, 30, id="running usage"
        ),
        pytest.param([100], {"usage": Usage(9, 5)}, 5, None, id="one event"),
        pytest.param([100, 160, 220], {"usage": None, "asked": 500}, 3, 60, id="no usage"),
    ],
)
def test_tpot_counts_the_tokens_that_arrived_in_events(outputs, more, tokens, tpot_ms):
    summary = counted().request(0, outputs, **more).summary(1000)
    assert summary.tokens.output == tokens
    assert (summary.tpot_ms and summary.tpot_ms.p50) == tpot_ms
    assert summary.tokens.counted_by == ("usage" if more["usage"] else "estimate")


def test_without_usage_long_events_count_as_several_tokens_and_short_ones_as_one():
    long, short = ([{"at": at, "chars": chars} for at in (10, 20)] for chars in (40, 1))
    assert counted().request(0, long, usage=None).summary(99).tokens.output == 20
    assert counted().request(0, short, usage=None).summary(99).tokens.output == 2


def test_tokens_are_credited_to_the_second_in_which_they_arrived():
    summary = counted().request(0, [500, 900, 1500, 3200], usage=Usage(100, 7)).summary(4000)
    assert [second.output_tokens for second in summary.series] == [3, 2, 0, 2]
    assert [second.in_flight for second in summary.series] == [1, 1, 1, 0.2]


def test_the_series_holds_what_arrived_at_the_very_end():
    summary = counted().request(0, [500, 2000], outcome="truncated").summary(2000)
    assert [(second.output_tokens, second.errors) for second in summary.series] == [(1, 0), (1, 1)]


def test_an_estimate_is_at_least_one_token_an_event():
    script = counted().request(0, [10, 15, 20, 25], usage=Usage(100, 2))
    assert script.request(30, [40, 50, 60, 70], outcome=CANCELLED).summary(70).tokens.estimated == 4


def test_a_cancelled_request_keeps_the_ratio_learned_so_far():
    script = counted().request(0, [10, 20], usage=Usage(100, 6))
    tokens = script.request(30, [40, 50, 60, 70], outcome=CANCELLED).summary(70).tokens
    assert (tokens.output, tokens.estimated, tokens.counted_by) == (18, 12, "usage")


@pytest.mark.parametrize(("outcome", "failed"), [("truncated", 1), (CANCELLED, 0), (HUNG_UP, 0)])
def test_a_measurement_stays_when_its_request_does_not_succeed(outcome, failed):
    summary = counted().request(0, [100, 120, 140], outcome=outcome).summary(1000)
    assert (summary.ttft_ms.count, summary.itl_ms.count, summary.tokens.output) == (1, 2, 3)
    assert (summary.tpot_ms, summary.e2e_ms) == (None, None)
    assert (summary.requests.ok, summary.requests.failed, summary.requests.cancelled) == (0, failed, 1 - failed)


def test_no_samples_give_no_figure_and_unanswered_requests_a_warning():
    summary = counted().request(0, outcome=CANCELLED, end=3000).summary(3000)
    assert (summary.ttft_ms, summary.itl_ms, summary.throughput.per_user_tok_s, summary.slo) == (None,) * 4
    (warning,) = summary.warnings
    assert warning.kind == "unanswered"
    assert "1 request" in warning.message and "3.00 s" in warning.message


def test_errors_come_most_frequent_first():
    script = counted()
    for at, outcome in enumerate(["connect", "http_429", "http_429"]):
        script.request(at, outcome=outcome, end=at + 1, message=f"at {at}")
    assert [(each.kind, each.count, each.message) for each in script.summary(9).errors] == [
        ("http_429", 2, "at 2"),
        ("connect", 1, "at 0"),
    ]


STEADY = list(range(100, 2101, 20))
ONE_STALL = [*STEADY, 2400]


@pytest.mark.parametrize(
    ("slo", "outputs", "more", "attainment"),
    [
        (Slo(ttft_ms=100), STEADY, {}, 1),
        (Slo(ttft_ms=99), STEADY, {}, 0),
        (Slo(tpot_ms=20), STEADY, {}, 1),
        (Slo(tpot_ms=19), STEADY, {}, 0),
        (Slo(e2e_ms=2100), STEADY, {"end": 2500}, 1),
        (Slo(e2e_ms=2099), STEADY, {}, 0),
        (Slo(itl_ms=25), ONE_STALL, {}, 1),
        (Slo(itl_ms=19), ONE_STALL, {}, 0),
        (Slo(stall_ms=300), ONE_STALL, {}, 1),
        (Slo(stall_ms=299), ONE_STALL, {}, 0),
        (Slo(ttft_ms=500), STEADY, {"outcome": "truncated"}, 0),
        (Slo(ttft_ms=500), STEADY, {"outcome": CANCELLED}, 1),
        (Slo(tpot_ms=19), STEADY, {"outcome": CANCELLED}, 0),
        (Slo(stall_ms=300), STEADY, {"outcome": CANCELLED, "end": 2500}, 0),
        (Slo(ttft_ms=500), [], {"outcome": CANCELLED, "end": 501}, 0),
        (Slo(ttft_ms=500), [], {"outcome": CANCELLED, "end": 499}, None),
    ],
)
def test_which_requests_are_good(slo, outputs, more, attainment):
    result = counted(slo=slo).request(0, outputs, **more).summary(4000).slo
    assert (result.attainment, result.met) == (attainment, None if attainment is None else bool(attainment))
    assert result.goodput_requests_s == (0.25 if attainment and "outcome" not in more else 0)


def test_an_open_loop_is_judged_from_when_a_request_was_due():
    for setting, attainment in (({"rate": 1}, 0), ({"concurrency": 1}, 1)):
        script = Script(slo=Slo(ttft_ms=200)).level(0, **setting).request(0, [600], sent=500)
        assert script.summary(1000).slo.attainment == attainment


def test_a_class_has_its_own_limits_and_figures():
    classes = (RequestClass("chat"), RequestClass("rag", slo=Slo(ttft_ms=900)))
    summary = (
        counted(slo=Slo(ttft_ms=200), classes=classes).request(0, [500]).request(0, [700], class_index=1).summary(1000)
    )
    assert summary.slo.attainment == 0.5
    assert {name: (each.slo.attainment, each.ttft_ms.max) for name, each in summary.classes.items()} == {
        "chat": (0, 500),
        "rag": (1, 700),
    }


@pytest.mark.parametrize(("last_outcome", "judged"), [(CANCELLED, 1), ("ok", 3)])
def test_with_an_e2e_limit_the_last_requests_are_left_out_unless_all_were_waited_for(last_outcome, judged):
    script = counted(slo=Slo(e2e_ms=1000)).request(0, [100]).request(2100, [2200])
    assert script.request(2500, [3000], outcome=last_outcome).summary(3000).slo.judged == judged


def test_the_tools_own_lateness_is_no_stall():
    late = [100, 120, {"at": 200, "doubt": 70}, {"at": 200, "doubt": 70}, 220, 240, 1240]
    summary = counted().request(0, late).summary(2000)
    assert (summary.client.blurred_gaps, ends(summary.itl_ms)) == (3, (3, 20, 1000))
    assert "client_lag" in [warning.kind for warning in summary.warnings]


def test_a_gap_far_longer_than_the_lateness_is_kept():
    assert counted().request(0, [100, {"at": 2100, "doubt": 30}]).summary(3000).itl_ms.max == 2000


def test_requests_that_still_wait_raise_the_live_ttft():
    script = Script().level(0, 2).request(0, [100]).request(0, user=1, outcome=None)
    figures = SnapshotBuilder(script.fold(5000, finished=False)).snapshot().current.figures
    assert figures.lower_bounds["ttft_ms.max"].value == 5000
    assert "ttft_ms.p95" in figures.lower_bounds
