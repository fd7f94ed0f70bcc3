"""Several workers behind a router, with and without a prefill pool."""

from collections import Counter
from itertools import accumulate
from random import Random
from statistics import quantiles

import pytest

from phasescope.servers.simulator import fleet_switches_of, with_worker_moved
from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.hardware import LLAMA_70B
from phasescope.simulator.request import Request
from tests.simulator.loads import config, gaps_s, simulated, ttfts_s, uniform
from tests.virtual import closed_loop, drive


def arrivals(rate, count, new_request):
    rng = Random(2)
    return [new_request(at_s) for at_s in accumulate(rng.expovariate(rate) for _ in range(count))]


def test_random_and_round_robin_routing_have_queues_that_least_loaded_has_not():
    def p90_s(routing):
        requests = arrivals(11, 400, uniform(answers=(2, 60)))
        drive(simulated(replicas=4, batch_limit=4, routing=routing), requests, 100)
        return quantiles(ttfts_s(requests), n=10)[-1]

    assert p90_s("random") > 1.5 * p90_s("round_robin") > 2 * p90_s("least_loaded")


@pytest.mark.parametrize(("routing", "least", "most"), [("cache_aware", 32, 32), ("round_robin", 0, 10)])
def test_only_cache_aware_routing_sends_a_prefix_where_it_is(routing, least, most):
    requests = [Request(number / 2, 1000, 20, prefix_keys(number % 9, 900)) for number in range(41)]
    drive(simulated(replicas=4, routing=routing), requests, 100)
    assert least <= sum(bool(request.cached_tokens) for request in requests) <= most
    assert len({request.replica for request in requests}) == 4


def test_a_prefix_that_all_share_does_not_keep_them_on_one_replica():
    run = closed_loop(
        simulated(replicas=4, routing="cache_aware"), 64, uniform((500, 600), keys=prefix_keys(0, 480)), 8
    )
    assert max(Counter(request.replica for request in run.requests).values()) < 0.4 * len(run.requests)


def test_least_loaded_routing_spares_a_slow_replica():
    fleet = simulated(replicas=3, routing="least_loaded")
    fleet.slow_down(2)
    served = Counter(request.replica for request in closed_loop(fleet, 12, uniform(), 30).requests)
    assert served["worker-2"] < served["worker-1"] / 2


def test_a_first_token_follows_the_prefill_the_transfer_and_one_decode_step():
    request = Request(0, 2048, 3)
    drive(simulated(prefill_workers=1, transfer_tok_s=4096), [request], 10)
    assert (request.replica, request.prefill_replica) == ("worker-1", "worker-2")
    assert request.ttft_s == pytest.approx(LLAMA_70B.prefill_s([(0, 2048)]) + 0.5 + LLAMA_70B.decode_s(1, 2047))


def test_a_full_decode_worker_delays_the_first_token():
    first, second = Request(0, 100, 50), Request(0.1, 100, 1)
    drive(simulated(prefill_workers=2, batch_limit=1), [first, second], 10)
    assert second.prefill.token_times_s[0] < 0.2 < first.token_times_s[-1] < second.token_times_s[0]


def test_a_worker_that_moves_to_the_prefill_pool_ends_its_streams_and_gets_no_more():
    fleet = simulated(replicas=2)
    before = [Request(0, 100, 100) for _ in range(2)]
    drive(fleet, before, 1)
    fleet.configure(config(**with_worker_moved({"replicas": 2}, to_prefill=True)))
    after = drive(fleet, [Request(5, 4000, 20), Request(5.4, 4000, 20)], 10).requests
    assert before[1].replica == "worker-2" and before[1].finished
    assert {(request.replica, request.prefill_replica) for request in after} == {("worker-1", "worker-2")}
    assert max(gaps_s(after)) < 0.04


def test_moves_keep_the_number_of_workers_and_a_decode_worker():
    undivided = fleet_switches_of(config(replicas=2)) | {"separate_workers": False}
    divided = with_worker_moved(undivided, to_prefill=True)
    assert with_worker_moved(divided, to_prefill=False) == undivided
    for switches, to_prefill in ((undivided, False), (divided, True)):
        with pytest.raises(ValueError, match="worker"):
            with_worker_moved(switches, to_prefill)
