from dataclasses import astuple
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.profile.model import Routing
from phasescope.profile.options import Section, options_in
from phasescope.servers.config import BOUNDS, SchedulerConfig
from phasescope.servers.simulator import FLEET_SWITCHES, MAX_CACHE_TOKENS, MAX_POOL, SLOW_REPLICA, SWITCHES
from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.fleet import Fleet
from phasescope.simulator.scheduler import Scheduler
from tests.bench.verdict_accounts import AuditedFleet
from tests.bench.verdict_accounts import AuditedRequest as Request
from tests.simulator.loads import config, cost, gaps_s, simulated, uniform
from tests.virtual import closed_loop, drive


def served(*requests, **switches):
    drive(AuditedFleet(config(**switches), cost()), requests, 100)
    return requests


def test_a_full_batch_is_a_wait_for_a_slot():
    first, second = served(Request(0, 100, 50), Request(0.1, 100, 1), batch_limit=1)
    assert second.accounts.slot_wait_s == pytest.approx(first.token_times_s[-1] - 0.1)


def test_a_full_cache_is_a_wait_for_room():
    first, second = served(Request(0, 600, 50), Request(0, 600, 1), cache_tokens=1024)
    assert second.accounts.cache_wait_s == pytest.approx(first.token_times_s[-1])


@pytest.mark.parametrize("switches", [{}, {"chunked_prefill": True}, {"separate_workers": True}])
def test_a_wait_behind_a_long_prompt_is_not_blamed_on_slots(switches):
    _, short = served(Request(0, 8192, 1), Request(0.01, 100, 1), **switches)
    assert short.accounts.prefill_wait_s > 0.85 * short.ttft_s
    assert short.accounts.slot_wait_s == short.accounts.cache_wait_s == 0


def test_a_stall_is_charged_to_the_stream_and_ends_at_the_culprits_first_token():
    stream, culprit = served(Request(0, 100, 50), Request(0.5, 8192, 1))
    assert stream.accounts.stalled_s == pytest.approx(0.82, abs=0.01)
    assert culprit.token_times_s[0] in stream.token_times_s


def test_the_newest_request_is_preempted_and_still_gets_every_token():
    old, new = served(Request(0, 400, 300), Request(0.1, 400, 300), cache_tokens=1024)
    assert (old.preemptions, new.preemptions) == (0, 1)
    assert new.finished
    assert new.accounts.preempted_s == pytest.approx(max(gaps_s([new])))


def test_a_cached_prefix_is_not_computed_again():
    keys = prefix_keys("system", 4000)
    miss, hit, other = served(
        Request(0, 4100, 1, keys), Request(5, 4100, 1, keys), Request(9, 4100, 1, prefix_keys("other", 4000))
    )
    assert (miss.cached_tokens, hit.cached_tokens, other.cached_tokens) == (0, 4000, 0)
    assert hit.ttft_s < miss.ttft_s / 4


def test_a_prefix_is_evicted_from_its_end():
    keys = prefix_keys("system", 800)
    *_, again = served(Request(0, 801, 1, keys), Request(1, 512, 1), Request(2, 801, 1, keys), cache_tokens=1024)
    assert again.cached_tokens == 512


def test_a_shared_prefix_takes_its_room_once():
    keys = prefix_keys("system", 800)
    _, second = served(Request(0, 810, 50, keys), Request(0.2, 810, 50, keys), cache_tokens=1024)
    assert second.ttft_s < 0.1


def test_overhead_is_paid_once_and_is_no_part_of_the_servers_queue_time():
    [near] = served(Request(0, 100, 3))
    far = Request(0, 100, 3)
    drive(Scheduler(config(), cost(overhead_ms=200)), [far], 1)
    assert far.token_times_s == pytest.approx([at_s + 0.2 for at_s in near.token_times_s])
    assert far.server_times_s() == pytest.approx(near.server_times_s())


def test_noise_follows_the_seed():
    first, same, other = (
        gaps_s(closed_loop(Scheduler(config(), cost(noise=0.1), seed=seed), 2, uniform(), 2).requests)
        for seed in (1, 1, 2)
    )
    assert first == same != other


def test_a_late_caller_changes_no_tokens_time():
    [punctual] = served(Request(0, 100, 40))
    scheduler, late = simulated(), Request(0, 100, 40)
    scheduler.submit(late)
    assert scheduler.advance(0.7) + scheduler.advance(9) == [late] * 40
    assert late.token_times_s == punctual.token_times_s


_switches = st.builds(
    config,
    chunk_tokens=st.just(128),
    chunked_prefill=st.booleans(),
    mixed_chunks=st.booleans(),
    separate_workers=st.booleans(),
    replicas=st.sampled_from([1, 1, 3]),
    prefill_workers=st.sampled_from([0, 0, 2]),
    routing=st.sampled_from(get_args(Routing)),
    batch_limit=st.integers(1, 8),
    cache_tokens=st.sampled_from([256, 1024, 2048]),
)
_lengths = st.tuples(st.integers(1, 900), st.integers(1, 100), st.sampled_from([None, "a", "b"]))
_moves = st.lists(
    st.tuples(st.sampled_from([0, 0.01, 0.05, 0.3]), st.lists(_lengths, max_size=4) | _switches | st.integers(0, 9)),
    min_size=8,
    max_size=25,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(_switches, _moves)
def test_under_any_switches_and_hang_ups_all_requests_end_and_their_accounts_add_up(switches, moves):
    scheduler = AuditedFleet(switches, cost(overhead_ms=20, noise=0.1))
    wanted = []
    for wait_s, move in moves:
        scheduler.advance(scheduler.now_s + wait_s)
        if isinstance(move, SchedulerConfig):
            scheduler.configure(move)
        elif isinstance(move, list):
            for prompt, answer, prefix in move:
                wanted.append(Request(scheduler.now_s, prompt, answer, prefix_keys(prefix, prompt) if prefix else ()))
                scheduler.submit(wanted[-1])
        elif move < len(wanted):
            scheduler.cancel(wanted.pop(-1 - move))
        assert all(0 <= worker.cache.used <= worker.cache.capacity for worker in scheduler.workers)
    scheduler.advance(1e6)

    assert {(worker.running, worker.waiting, worker.kv_usage) for worker in scheduler.workers} == {(0, 0, 0)}
    assert not any(scheduler._loads)
    for request in wanted:
        assert request.finished != bool(request.error)
        if request.finished:
            accounts = astuple(request.accounts)
            assert min(accounts) > -1e-9
            assert sum(accounts[:6]) == pytest.approx(request.ttft_s)
            assert sum(accounts[6:]) == pytest.approx(sum(gaps_s([request])))


@pytest.mark.parametrize(
    "switches",
    [
        config(),
        config(chunked_prefill=True, batch_limit=5),
        config(separate_workers=True, cache_tokens=1024),
        config(replicas=3, routing="least_loaded"),
        config(replicas=2, prefill_workers=2, routing="random", batch_limit=3),
        config(chunked_prefill=True, mixed_chunks=False, chunk_tokens=64),
    ],
)
def test_leaving_out_single_tokens_changes_no_time(switches):
    def requests(every_token):
        scheduler = Fleet(switches, cost(noise=0.1, admission_steps=0.5), 1, every_token)
        return closed_loop(scheduler, 8, uniform(), 20).requests

    for slow, quick in zip(requests(True), requests(False), strict=True):
        assert quick.token_times_s == pytest.approx(slow.token_times_s)


@pytest.mark.parametrize(("mixed", "tokens_meanwhile"), [(True, 16), (False, 0)])
def test_streams_advance_between_chunks_only_where_they_mix(mixed, tokens_meanwhile):
    stream, long = served(Request(0, 100, 80), Request(0.5, 8000, 1), chunked_prefill=True, mixed_chunks=mixed)
    assert sum(long.admitted_s < at_s <= long.token_times_s[0] for at_s in stream.token_times_s) == tokens_meanwhile


def test_a_profile_takes_the_same_switches_and_bounds():
    parsers = {option.key: option.parse for option in options_in(Section.SIMULATOR)}
    assert tuple(parsers) == (*SWITCHES, *FLEET_SWITCHES, SLOW_REPLICA)
    assert parsers["replicas"].keywords["most"] == parsers["prefill_workers"].keywords["most"] == MAX_POOL
    bounds = BOUNDS | {"cache_tokens": (BOUNDS["cache_tokens"][0], MAX_CACHE_TOKENS)}
    for name in ("batch_limit", "cache_tokens"):
        assert (parsers[name].keywords["least"], parsers[name].keywords["most"]) == bounds[name]


def test_room_kept_for_answers_makes_a_queue_at_a_low_usage_and_no_preemption():
    scheduler = Scheduler(config(cache_tokens=1024, reserves_answers=True, block_tokens=1), cost())
    requests = [Request(0, 100, 400) for _ in range(3)]
    for request in requests:
        scheduler.submit(request)
    scheduler.advance(0.5)
    assert (scheduler.running, scheduler.waiting) == (2, 1)
    assert scheduler.kv_usage == sum(request.tokens for request in requests[:2]) / 1024 < 0.3
    scheduler.advance(100)
    assert all(request.finished for request in requests) and not scheduler.preemptions


@pytest.mark.parametrize(("block_tokens", "cached_tokens"), [(1, 240), (16, 240), (128, 128), (528, 0)])
def test_only_whole_blocks_are_shared(block_tokens, cached_tokens):
    keys = prefix_keys("system", 240)
    _, second = served(Request(0, 300, 1, keys), Request(5, 300, 1, keys), block_tokens=block_tokens)
    assert second.cached_tokens == cached_tokens


@pytest.mark.parametrize("switches", [{"state_tokens": 500}, {"block_tokens": 1024}])
def test_a_short_request_takes_its_state_and_a_whole_block(switches):
    first, second = served(Request(0, 20, 20), Request(0, 20, 1), cache_tokens=1024, **switches)
    assert second.admitted_s == first.token_times_s[-1]
