"""Answers whose events do not hold their tokens, and answers that are broken without an error."""

import pytest
from msgspec.structs import replace

from phasescope.analysis.figures.level import in_flight_slice
from phasescope.events import Untimed, Usage
from phasescope.profile.model import Slo
from tests.scripted_runs import Script, us


def beat(first, gap, count, **columns):
    return [{"at": first + gap * index, **columns} for index in range(count)]


def one_answer(outputs, usage, untimed=None, slo=None, **more):
    script = Script(slo=slo or Slo()).level(0, 1)
    script.request(0, outputs, usage=usage, **{"asked": usage.output_tokens, **more})
    script.events[-1] = replace(script.events[-1], untimed=untimed)
    return script.summary(10_000)


def kinds(summary):
    return {warning.kind for warning in summary.warnings}


def test_tokens_that_were_never_streamed_at_the_end_keep_their_time():
    summary = one_answer(beat(200, 40, 10), Usage(100, 60), Untimed(tail_us=us(2000)), Slo(tpot_ms=25), end=2560)
    assert (summary.tpot_ms.p50, summary.e2e_ms.p50) == pytest.approx((40, 2560), rel=0.01)
    assert (summary.tokens.output, summary.slo.attainment) == (60, 0)


def test_a_late_ending_takes_no_token_that_the_text_holds():
    summary = one_answer(beat(200, 40, 10), Usage(100, 10), Untimed(tail_us=us(2000)), end=2560)
    assert (summary.tpot_ms.p50, summary.e2e_ms.p50) == pytest.approx((40, 560), rel=0.01)


@pytest.mark.parametrize(("tokens", "blanks"), [(15, 5), (10, 5)], ids=["tokens", "pings"])
def test_blank_chunks_before_the_text_are_not_divided_into_its_time(tokens, blanks):
    summary = one_answer(beat(200, 40, 10), Usage(100, tokens), Untimed(blanks_before=blanks))
    assert summary.tpot_ms.p50 == pytest.approx(40, rel=0.01)


def test_a_running_count_places_the_tokens_that_a_parser_held_back():
    outputs = [{"at": 1000 + 40 * index, "running": 21 + index} for index in range(10)]
    summary = one_answer(outputs, Usage(100, 30), Untimed(tool_call=True))
    assert (summary.tpot_ms.p50, kinds(summary)) == (pytest.approx(40, rel=0.01), set())


@pytest.mark.parametrize(
    ("outputs", "tokens", "untimed"),
    [
        (beat(1000, 40, 10), 30, Untimed(tool_call=True)),
        (beat(9000, 40, 10), 210, None),
        (beat(1000, 40, 1, chars=100), 25, None),
        (beat(1000, 40, 10) + beat(1500, 100, 10, chars=0), 10, None),
    ],
    ids=["tool-parser", "hidden-reasoning", "one-chunk", "pings"],
)
def test_there_is_no_tpot_where_count_and_span_do_not_match(outputs, tokens, untimed):
    summary = one_answer(outputs, Usage(100, tokens), untimed, Slo(tpot_ms=25))
    assert (summary.tpot_ms, summary.tokens.output, kinds(summary)) == (None, tokens, {"tpot_unknown"})
    assert not summary.slo.met


def test_other_choices_count_as_throughput_and_not_as_speed():
    summary = one_answer(beat(200, 40, 20), Usage(100, 80), Untimed(other_events=60), asked=20)
    assert (summary.tpot_ms.p50, summary.tokens.output, kinds(summary)) == (pytest.approx(40, rel=0.01), 80, set())


@pytest.mark.parametrize(
    "usage", [Usage(100, 10**6), Usage(100, 400), Usage(100, 1), Usage(10**9, 20), Usage(100, 10**6, None, 10**6 - 20)]
)
def test_a_count_that_cannot_be_true_is_replaced_by_the_estimate(usage):
    summary = one_answer(beat(200, 40, 20), usage, asked=20)
    assert (summary.tokens.input, summary.tokens.output, kinds(summary)) == (100, 20, {"bogus_usage"})


def test_a_server_that_ignores_the_limit_is_named():
    assert kinds(one_answer(beat(200, 4, 200), Usage(100, 200), asked=20)) == {"long_answers"}


def test_a_few_short_answers_among_many_are_named():
    script = Script().level(0, 1)
    for number in range(21):
        script.request(300 * number, beat(300 * number + 30, 5, 40 if number % 7 else 3), asked=40)
    (warning,) = script.summary(7000).warnings
    assert (warning.kind, warning.message[:15]) == ("short_answers", "3 of 21 answers")


def test_a_cached_count_that_is_left_out_is_zero_once_any_reply_has_one():
    script = Script().level(0, 1)
    for number, cached in enumerate([None, None, None, 80]):
        script.request(100 * number, [100 * number + 50], usage=Usage(100, 1, cached))
    assert script.summary(1000).tokens.cached_share == 0.2


@pytest.mark.parametrize("events", [1, 3, 40])
@pytest.mark.parametrize("limit", ["tpot", "itl", "stall", "e2e"])
def test_an_answer_that_hangs_breaks_every_limit_on_its_decode(limit, events):
    slo = Slo(**{f"{limit}_ms": 3000 if limit == "e2e" else 50})
    script = Script(slo=slo).level(0, 1).request(0, beat(50, 20, events), outcome=None, asked=200)
    live = in_flight_slice(script.fold(5000, finished=False), 0, None).of_class(None)
    assert (live.bad, len(live.silence_us), len(live.unfinished_tpot_ns)) == (1, 1, 1)
    summary = script.summary(5000)
    assert summary.slo.attainment == 0
    assert "silent_streams" in kinds(summary)


def test_an_answer_that_is_only_in_flight_is_good_so_far():
    script = Script(slo=Slo(tpot_ms=50, itl_ms=50)).level(0, 1).request(0, beat(50, 20, 40), outcome=None, asked=200)
    summary = script.summary(845)
    assert (summary.slo.attainment, kinds(summary)) == (1, set())


@pytest.mark.parametrize("running", [1, 20])
def test_a_running_count_that_does_not_rise_is_ignored(running):
    summary = one_answer(beat(200, 40, 20, running=running), Usage(100, 20))
    assert summary.tpot_ms.p50 == pytest.approx(40, rel=0.01)


def test_a_dataset_prompt_cut_to_half_the_context_is_named():
    script = Script().level(0, 1).request(0, [100], usage=Usage(2050, 1), length=3900)
    script.info = replace(script.info, context_tokens=4096)
    script.events[1] = replace(script.events[1], synthetic=False)
    assert kinds(script.summary(1000)) == {"prompts_cut"}
