from itertools import accumulate

import pytest
from msgspec.structs import replace

from phasescope.events import IdleTimings, ServerReading, Usage
from phasescope.profile.model import Slo
from phasescope.servers.config import SchedulerConfig
from tests.scripted_runs import Script, us

IDLE = IdleTimings(20, 0, ((1000, 120), (4000, 420)), 20, 0)
CLUMPED = replace(IDLE, clumped_share=0.9)
STALLING = ([20] * 50 + [420]) * 6 + [20] * 50


def streams(gaps, idle=IDLE, first=30, **profile):
    """Two streams with these gaps, and the moments at which their long ones end."""
    script, times = Script(idle, **profile).level(0, 3, requests=99), list(accumulate(gaps, initial=first))
    for user in (1, 2):
        script.request(0, times, user=user, length=10)
    return script, [at for at, gap in zip(times[1:], gaps, strict=True) if gap > 100]


def diagnosis(script):
    return script.summary(max(event.at_us for event in script.events) / 1000 + 1).levels[0].diagnosis


def test_even_gaps_are_decode_and_are_held_against_the_idle_server():
    stream = diagnosis(streams([35] * 100)[0]).stream
    assert stream.cause == "decode"
    assert "35.0 ms" in stream.evidence
    assert "20.0 ms" in stream.evidence


def test_a_few_gaps_are_unclear():
    assert diagnosis(streams([20] * 5)[0]).stream.cause == "unclear"


@pytest.mark.parametrize(
    ("length", "offset", "cause"),
    [
        (4000, 0, "interference"),
        (4000, 500, "unclear"),  # the prefills are elsewhere in time
        (10, 0, "unclear"),  # a pause of the whole server also ends with first tokens, but of prompts too small
    ],
)
def test_stalls_are_interference_only_if_they_end_with_a_prefill_long_enough(length, offset, cause):
    script, ends = streams(STALLING)
    for at in ends:
        script.request(at + offset - 420, [at + offset], length=length)
    assert diagnosis(script).stream.cause == cause


def test_a_prompt_sent_after_the_stall_began_did_not_cause_it():
    script, ends = streams(STALLING)
    for at in ends:
        script.request(at - 120, [at], length=2000)
    assert diagnosis(script).stream.cause == "unclear"


def test_prefill_in_most_steps_is_interference_though_no_gap_stands_out():
    script, ends = streams([120, 120, 120, 20] * 20)
    for at in ends:
        script.request(at - 120, [at], length=1000)
    assert diagnosis(script).stream.cause == "interference"


def test_a_server_with_one_slot_has_no_interference():
    script = Script(IDLE).level(0, 2, requests=8)
    script.info = replace(script.info, config=SchedulerConfig(batch_limit=1))
    for start in range(1000, 9000, 1000):  # each waits for the one before, and streams unevenly
        script.request(start - 1000, accumulate([20, 55, 55, 55] * 2, initial=start + 520), length=5000)
    assert diagnosis(script).stream.cause == "decode"


def test_one_users_own_prefill_is_not_held_against_its_slow_stream():
    script = Script(IDLE).level(0, 1, requests=5)
    for due in range(0, 5000, 1000):
        script.request(due, [due + 520 + 50 * token for token in range(9)], length=5000)
    assert diagnosis(script).stream.cause == "decode"


@pytest.mark.parametrize(
    ("kv_usage", "preemptions_a_second", "cause"),
    [(0.9, 1, "cache_pressure"), (0.99, None, "unclear"), (0.99, 0, "unclear"), (0.3, None, "unclear")],
)
def test_stalls_of_all_streams_are_cache_pressure_only_if_the_server_counts_preemptions(
    kv_usage, preemptions_a_second, cause
):
    script, _ = streams(STALLING)
    for second in range(1, 9):
        total = None if preemptions_a_second is None else 7000 + second * preemptions_a_second
        script.events.append(ServerReading(us(1000 * second), 2, 0, kv_usage, total))
    assert diagnosis(script).stream.cause == cause


@pytest.mark.parametrize(("idle", "cause"), [(CLUMPED, "buffering"), (IDLE, "unclear"), (None, "unclear")])
def test_clumps_are_buffering_only_if_the_idle_server_has_them_too(idle, cause):
    assert diagnosis(streams(([0] * 7 + [160]) * 10, idle)[0]).stream.cause == cause


@pytest.mark.parametrize("gap", [0, 0.01])
def test_an_answer_held_whole_is_buffering_and_its_wait_is_no_queue(gap):
    found = diagnosis(streams([gap] * 100, CLUMPED, first=2000)[0])
    assert (found.start.cause, found.stream.cause, found.ttft_split) == ("unclear", "buffering", None)


def test_a_very_fast_server_is_not_buffering():
    found = diagnosis(streams([0.5] * 100, replace(CLUMPED, token_ms=None), first=21)[0])
    assert (found.start.cause, found.stream.cause) == ("overhead", "decode")


@pytest.mark.parametrize(
    ("server", "config", "slo", "settings"),
    [
        ("vllm", SchedulerConfig(), Slo(stall_ms=200), ["--max-num-batched-tokens 1024"]),
        ("sglang", SchedulerConfig(), Slo(stall_ms=200), ["--enable-mixed-chunk", "raise --dp-size"]),
        ("sglang", SchedulerConfig(mixed_chunks=True), Slo(stall_ms=200), ["--chunked-prefill-size 1024"]),
        ("vllm", SchedulerConfig(), Slo(tpot_ms=22), ["--max-num-seqs 1"]),
    ],
)
def test_interference_gets_advice_for_the_limit_that_it_breaks(server, config, slo, settings):
    script, ends = streams(STALLING, slo=slo)
    for at in ends:
        script.request(at - 420, [at], length=4000)
    script.info = replace(script.info, server=server, config=config)
    assert [each.setting for each in diagnosis(script).advice][: len(settings)] == settings


def test_streams_that_stop_mid_answer_are_not_called_even():
    script = Script(IDLE).level(0, 2, requests=2)
    for user in (0, 1):
        script.request(0, range(20, 620, 20), user=user, outcome=None)
    stream = script.summary(5000).levels[0].diagnosis.stream
    assert (stream.cause, "silent for up to 4.40 s" in stream.evidence) == ("unclear", True)


@pytest.mark.parametrize(("limit_ms", "cause"), [(8, "decode"), (22, "interference")])
def test_interference_is_named_only_if_its_removal_would_meet_the_limit(limit_ms, cause):
    script, ends = streams(STALLING, slo=Slo(tpot_ms=limit_ms))
    for at in ends:
        script.request(at - 420, [at], length=4000)
    assert diagnosis(script).stream.cause == cause


def several_tokens_an_event(tokens, in_step, freezes, **profile):
    """Eight streams, beside a prompt of 400 ms in every 45th step."""
    step_ms = 20 * tokens if in_step else 20
    ends = list(accumulate((step_ms + 400 * freezes * (step % 45 == 44) for step in range(600)), initial=30))
    script = Script(replace(IDLE, tokens_per_event=tokens), **profile).level(0, 9, requests=99)
    for user in range(8):
        events = ends if in_step else ends[user * tokens // 8 :: tokens]
        outputs = [{"at": at, "chars": 4 * tokens} for at in events]
        count = 1 + tokens * (len(events) - 1)
        script.request(events[0] - 25, outputs, user=user + 1, length=10, asked=count, usage=Usage(10, count))
    for at in ends[45::45]:
        script.request(at - 420, [at], length=4000)
    return diagnosis(script)


@pytest.mark.parametrize(("freezes", "cause"), [(True, "interference"), (False, "decode")])
@pytest.mark.parametrize(("tokens", "speculative"), [(10, False), (20, False), (3, True)])
def test_a_stream_interval_or_speculation_does_not_hide_the_cause(tokens, speculative, freezes, cause):
    assert several_tokens_an_event(tokens, speculative, freezes).stream.cause == cause


def test_even_gaps_under_a_stream_interval_do_not_prove_interference():
    """Prompts come all the time, and the steps are slower than when idle. A large batch alone would do that."""
    script = Script(replace(IDLE, tokens_per_event=10)).level(0, 9, requests=99)
    for user in range(8):
        outputs = [{"at": at, "chars": 40} for at in range(30 + 50 * user, 12_000, 400)]
        count = 1 + 10 * (len(outputs) - 1)
        script.request(5 + 50 * user, outputs, user=user + 1, length=10, asked=count, usage=Usage(10, count))
    for at in range(500, 12_000, 500):
        script.request(at - 420, [at], length=4000)
    stream = diagnosis(script).stream
    assert (stream.cause, "stream interval of 1" in stream.evidence) == ("unclear", True)


def test_a_stream_interval_that_misses_the_stall_limit_by_itself_is_to_be_lowered():
    found = several_tokens_an_event(20, False, True, slo=Slo(stall_ms=200))
    assert found.stream.cause == "decode"
    assert "stream interval" in found.advice[0].action


def test_stalls_that_end_in_first_tokens_need_no_idle_timings_though_quick_steps_run_together():
    ends = list(accumulate((5 + 100 * (step % 40 == 39) for step in range(400)), initial=30))
    script = Script().level(0, 11, requests=99)
    for user in range(10):
        script.request(0, [at + 0.48 * user for at in ends], user=user + 1, length=10)
    for at in ends[40::40]:
        script.request(at - 105, [at], length=2000)
    assert diagnosis(script).stream.cause == "interference"
