import pytest
from msgspec.structs import replace

from phasescope.events import Due, Ended, IdleTimings, Pulse, ServerReading, Usage
from phasescope.profile.model import Slo
from phasescope.servers.config import SchedulerConfig
from phasescope.steps.idle import IdleCurve
from tests.scripted_runs import Script, us

# A floor of 20 ms, 0.1 ms for each prompt token, and 20 ms a token.
IDLE = IdleTimings(20, 0, ((1000, 120), (4000, 420)), 20, 0)


def answer(first, tokens=10, gap=20):
    return [first + gap * token for token in range(tokens)]


def steady(ttft, length, idle=IDLE, every=1000, **profile):
    script = Script(idle, **profile).level(0, 1, requests=10)
    for due in range(0, 10 * every, every):
        script.request(due, answer(due + ttft), length=length)
    return script


def diagnosis(script, **info):
    script.info = replace(script.info, **info)
    return script.summary(20_000).levels[0].diagnosis


@pytest.mark.parametrize(
    ("ttft", "length", "cause"),
    [
        (22, 10, "overhead"),
        (320, 3000, "prefill"),
        (60, 150, "overhead"),
        (430, 2000, "prefill"),
        (800, 3000, "unclear"),
    ],
)
def test_one_user_has_no_queue_however_long_the_wait(ttft, length, cause):
    assert diagnosis(steady(ttft, length)).start.cause == cause


def test_the_split_adds_up_to_the_wait():
    split = diagnosis(steady(480, 3000)).ttft_split
    assert (split.overhead_ms, split.prefill_ms, split.queue_ms) == (30, 450, 0)


def test_a_normal_floor_gets_no_advice_and_a_gateways_does():
    normal = diagnosis(steady(22, 10))
    gateway = diagnosis(steady(600, 10, IdleTimings(600, 0, ((1000, 700),), 20, 0)))
    assert "normal floor" in normal.start.evidence
    assert not normal.advice
    assert gateway.start.cause == "overhead"
    assert gateway.advice


def test_a_floor_that_the_server_calls_prefill_is_not_blamed_on_a_gateway():
    own, gateway = (
        diagnosis(steady(600, 10, IdleTimings(600, 0, ((1000, 700),), 20, 0, floor_model_ms=model_ms)))
        for model_ms in (595, 30)
    )
    assert (own.start.cause, own.advice) == ("overhead", [])
    assert "normal floor" in own.start.evidence
    assert gateway.advice


@pytest.mark.parametrize(("prefill_ms", "queue_ms", "cause"), [(895, 0, "prefill"), (315, 580, "queue")])
def test_a_lone_request_is_split_by_the_servers_own_timing(prefill_ms, queue_ms, cause):
    script = steady(900, 3000, replace(IDLE, floor_model_ms=15), every=2000)
    usage = Usage(3000, 10, queue_ms=queue_ms, prefill_ms=prefill_ms)
    script.events = [replace(each, usage=usage) if isinstance(each, Ended) else each for each in script.events]
    found = diagnosis(script)
    assert (found.start.cause, found.ttft_split.queue_ms) == (cause, queue_ms)


@pytest.mark.parametrize(("idle", "length"), [(None, 3000), (IDLE, 20_000)])
def test_a_prompt_that_was_not_timed_is_unclear_until_the_server_shows_its_queue(idle, length):
    script = steady(9000, length, idle)
    assert diagnosis(script).start.cause == "unclear"
    script.events += [ServerReading(us(at), 2, 4) for at in range(1000, 20_000, 1000)]
    assert diagnosis(script).start.cause == "queue"


def crowded(users, limit, **profile):
    """Requests of one second each, which start when one of `limit` places is free."""
    script = Script(IDLE, **profile).level(0, users, requests=10 * limit)
    for number in range(10 * limit):
        start = 1000 * (number // limit) + 20 * (number % limit)
        due = max(0, 1000 * ((number - users) // limit + 1) + 20 * (number % limit))
        script.request(due, answer(start + 20, tokens=50), user=number % users, length=10)
    return script


@pytest.mark.parametrize(
    ("server", "setting"),
    [
        ("vllm", "--max-num-seqs 8"),
        ("sglang", "--max-running-requests 8"),
        ("llama.cpp", "--parallel 8"),
        ("ollama", "OLLAMA_NUM_PARALLEL=8"),
        (None, "raise the batch limit"),
    ],
)
def test_a_wait_for_the_batch_limit_gets_that_servers_flag(server, setting):
    found = diagnosis(crowded(6, 2), config=SchedulerConfig(batch_limit=2), server=server)
    assert (found.start.waits_for, found.advice[0].setting) == ("batch_limit", setting)


def with_metrics(script, **reading):
    script.events += [ServerReading(us(at), **reading) for at in range(500, 20_000, 1000)]
    return script


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        (SchedulerConfig(cache_bytes=1000, memory_share=0.9), "--kv-cache-memory-bytes 2000"),
        (SchedulerConfig(memory_share=0.8), "--gpu-memory-utilization 0.95"),
        (SchedulerConfig(memory_share=0.95), "raise --tensor-parallel-size"),
    ],
)
def test_a_full_cache_gets_the_flag_that_is_in_force(config, setting):
    script = with_metrics(crowded(6, 2), running=2, waiting=4, kv_usage=0.8)
    found = diagnosis(script, server="vllm", config=config)
    assert (found.start.waits_for, found.advice[0].setting) == ("kv_cache", setting)


def test_a_batch_that_stops_far_below_the_reported_limit_is_not_held_by_it():
    script = with_metrics(crowded(6, 2), running=2, waiting=4, kv_usage=0.4)
    found = diagnosis(script, server="sglang", config=SchedulerConfig(batch_limit=500))
    assert found.start.waits_for == "kv_cache"
    assert "40% is in use and more is kept for the answers" in found.start.evidence
    assert "--max-running-requests" not in [each.flag for each in found.advice]


def test_a_queue_that_the_server_does_not_report_is_not_its_batch_limit():
    found = diagnosis(with_metrics(crowded(6, 2), running=2, waiting=0, kv_usage=0.1), server="vllm")
    assert (found.start.cause, found.start.waits_for) == ("queue", None)
    assert "gateway" in found.start.evidence
    assert "--max-num-seqs" not in [each.flag for each in found.advice]


def test_a_level_that_meets_its_slo_gets_no_advice():
    found = diagnosis(crowded(6, 2, slo=Slo(ttft_ms=5000)), config=SchedulerConfig(batch_limit=2))
    assert (found.start.cause, found.limit, found.advice, found.answer) == ("queue", None, [], "The SLO is met.")


@pytest.mark.parametrize("slots", [None, 8])
def test_short_prompts_behind_a_long_one_are_not_blamed_on_slots(slots):
    script = Script(IDLE).level(0, 4, requests=20)
    for due in range(0, 5000, 1000):
        script.request(due, answer(due + 420), length=4000)
        for user in (1, 2, 3):
            script.request(due + 10, answer(due + 440), length=10, user=user)
    found = diagnosis(script, config=SchedulerConfig(batch_limit=slots))
    start = found.start
    assert start.cause == "queue"
    assert "behind other requests' prefill" in start.evidence
    assert "raise the batch limit" not in [each.action for each in found.advice]


@pytest.mark.parametrize(("ttft", "cause"), [(25, "overhead"), (320, "prefill")])
def test_start_times_show_whether_a_silent_server_cached_the_prefix(ttft, cause):
    script = steady(ttft, 3000)
    script.events = [replace(each, shared_tokens=2950) if type(each) is Due else each for each in script.events]
    assert diagnosis(script).start.cause == cause


@pytest.mark.parametrize(
    ("ttft", "slo", "unreachable"),
    [
        (320, Slo(ttft_ms=200), True),
        (320, Slo(tpot_ms=10), True),
        (320, Slo(itl_ms=10), True),
        (320, Slo(e2e_ms=400), True),
        (900, Slo(ttft_ms=500), False),
        (900, Slo(e2e_ms=700), False),
        (320, Slo(ttft_ms=500), False),
    ],
)
def test_an_slo_that_the_idle_server_misses_is_called_unreachable(ttft, slo, unreachable):
    found = diagnosis(steady(ttft, 3000, slo=slo))
    assert found.slo_unreachable == unreachable
    assert ("no load will meet it" in found.answer) == unreachable


def test_one_long_prompt_among_a_few_does_not_make_the_slo_unreachable():
    script = steady(30, 100, slo=Slo(ttft_ms=200)).request(11_000, answer(11_420), length=4000)
    assert not diagnosis(script).slo_unreachable


@pytest.mark.parametrize(("cpu_ms", "flag"), [(500, None), (4800, "--workers")])
def test_a_late_client_blames_itself_and_asks_for_workers_only_if_it_is_busy(cpu_ms, flag):
    script = steady(900, 3000)
    script.events.append(Pulse(us(5000), 0, us(5000), us(cpu_ms), (us(2000),)))
    found = diagnosis(script)
    assert found.start.cause == found.stream.cause == "client"
    assert [each.flag for each in found.advice] == [flag]


def test_a_hiccup_in_one_idle_timing_does_not_spread_to_longer_prompts():
    curve = IdleCurve(IdleTimings(20, 0, ((100, 900), (1000, 120), (4000, 420))))
    assert curve.cost_us(100) <= curve.cost_us(1000) == us(100)


def test_a_floor_that_was_timed_on_a_busy_server_is_not_trusted():
    found = diagnosis(steady(300, 100, IdleTimings(8000, 0, ((1000, 8100),), 20, 0)))
    assert (found.start.cause, found.ttft_split) == ("unclear", None)
    assert "busy" in found.start.evidence


def test_a_prompt_that_was_timed_on_a_busy_server_is_not_trusted_in_any_later_level():
    script = steady(320, 3000, IdleTimings(20, 0, ((3000, 5000),), 20, 0), slo=Slo(ttft_ms=1000))
    script.level(10_000, 4, requests=10)
    for due in range(10_000, 15_000, 500):
        script.request(due, answer(due + 4000), length=3000)
    found = script.summary(20_000).levels[1].diagnosis
    assert (found.start.cause, found.ttft_split, found.slo_unreachable) == ("unclear", None, False)
    assert "busy" in found.start.evidence


@pytest.mark.parametrize(
    ("server", "cached", "config", "setting"),
    [
        ("vllm", 0, SchedulerConfig(), "--enable-prefix-caching"),
        ("sglang", 0, SchedulerConfig(prefix_cache=False), "remove --disable-radix-cache"),
        ("vllm", 2000, SchedulerConfig(), None),
        ("vllm", 0, SchedulerConfig(prefix_cache=True), None),
        ("vllm", 0, SchedulerConfig(prefix_cache=False, block_tokens=4096), None),
        ("llama.cpp", 24, SchedulerConfig(), None),
    ],
)
def test_prefix_caching_is_advised_only_where_it_is_off_and_would_help(server, cached, config, setting):
    script = steady(320 - cached / 10, 3000, slo=Slo(ttft_ms=100))
    changes = {Due: {"shared_tokens": 2000}, Ended: {"usage": Usage(3000, 10, cached_tokens=cached)}}
    script.events = [replace(each, **changes.get(type(each), {})) for each in script.events]
    found = diagnosis(script, server=server, config=config)
    assert found.start.cause == "prefill"
    assert [each.setting for each in found.advice if "prefix" in each.action] == [setting] * bool(setting)


def test_streams_at_different_steady_paces_do_not_stall():
    script = Script(IDLE).level(0, 1, requests=10)
    for number in range(10):
        script.request(1500 * number, answer(1500 * number + 22, gap=120 if number % 4 == 3 else 20), length=10)
    assert diagnosis(script).stream.cause == "decode"


def test_tiny_prompts_in_every_step_do_not_pass_for_a_queue_behind_prefill():
    """Each step would have been taken anyway, so the wait is for a slot although a prompt joins every one."""
    script = Script(IdleTimings(35, 0, ((1000, 135),), 30, 0)).level(0, 100, requests=300)
    for number in range(300):
        script.request(35 * number, answer(35 * number + 3000, gap=35), user=number % 100, length=10)
    assert diagnosis(script).ceiling == 9


def test_the_servers_timing_corrects_what_follows_a_cached_prefix():
    script = Script(IDLE).level(0, 1, requests=10)
    for due in range(0, 10_000, 1000):
        script.request(due, answer(due + 400), length=3000)
    script.events = [
        replace(each, shared_tokens=2900)
        if isinstance(each, Due)
        else replace(each, usage=Usage(3000, 10, 2900, prefill_ms=390))
        if isinstance(each, Ended)
        else each
        for each in script.events
    ]
    found = diagnosis(script)
    assert found.start.cause == "prefill"
    assert found.slow != "stream"


@pytest.mark.parametrize(("limit_ms", "cause"), [(10, "overhead"), (100, "queue")])
def test_a_queue_is_named_only_if_its_removal_would_meet_the_limit(limit_ms, cause):
    script = crowded(6, 2)
    script.info = replace(script.info, profile=replace(script.info.profile, slo=Slo(ttft_ms=limit_ms)))
    assert diagnosis(script).start.cause == cause


@pytest.mark.parametrize(("ttft", "length", "cause"), [(700, 4000, "prefill"), (700, 100, "unclear")])
def test_one_user_stands_in_for_the_idle_server(ttft, length, cause):
    assert diagnosis(steady(ttft, length, idle=None)).start.cause == cause


def test_a_nearly_empty_cache_is_not_blamed_for_a_batch_below_its_limit():
    script = with_metrics(crowded(6, 2), running=2, waiting=4, kv_usage=0.03)
    found = diagnosis(script, server="sglang", config=SchedulerConfig(batch_limit=500))
    assert found.start.waits_for is None
    assert [each.action for each in found.advice] == ["add replicas"]


@pytest.mark.parametrize(("floor", "cause"), [(60, "overhead"), (700, "unclear")])
def test_a_long_floor_is_not_called_normal_where_the_idle_server_was_not_timed(floor, cause):
    script = Script().level(0, 1, requests=19)
    for index in range(19):
        length = 50 + 100 * (index % 5)
        script.request(1000 * index, answer(1000 * index + floor + length / 10), length=length)
    assert diagnosis(script).start.cause == cause
