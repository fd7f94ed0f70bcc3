"""The model against published measurements, and the story that the demo tells with it."""

from statistics import mean, median, quantiles

import pytest

from phasescope.simulator.cache import prefix_keys
from phasescope.simulator.request import Request
from tests.simulator.loads import config, gaps_s, load, simulated, tokens_a_second, ttfts_s, uniform
from tests.virtual import drive


@pytest.mark.parametrize(("tokens", "published_ms"), [(128, 55), (512, 57), (2048, 137), (8192, 848)])
def test_prefill_takes_the_published_time(tokens, published_ms):
    [request] = drive(simulated(), [Request(0, tokens, 1)], 1).requests
    assert request.ttft_s * 1000 == pytest.approx(published_ms, rel=0.02)


@pytest.mark.parametrize(("batch", "published_ms"), [(1, 30), (16, 34), (64, 50)])
def test_a_decode_step_takes_the_published_time(batch, published_ms):
    run = drive(simulated(batch_limit=64), [Request(0, 512, 128) for _ in range(batch)], 10)
    assert median(gaps_s(run.requests)) * 1000 == pytest.approx(published_ms, rel=0.02)


def test_decode_slows_with_context():
    short, long = (drive(simulated(), [Request(0, n, 50) for _ in range(8)], 60).requests for n in (100, 30_000))
    assert median(gaps_s(long)) > 1.25 * median(gaps_s(short))


def test_chunked_prefill_trades_ttft_for_gaps_as_published():
    # The paper's hardware differs, so these prompts are sized to take about as long as its own did.
    workloads = (uniform((4500, 7500), (100, 300)) for _ in range(2))
    whole, chunked = (
        drive(simulated(chunked_prefill=on), map(new_request, range(0, 120, 2)), 150).requests
        for on, new_request in zip((False, True), workloads, strict=True)
    )
    p99_whole, p99_chunked = (quantiles(gaps_s(requests), n=100)[-1] for requests in (whole, chunked))
    assert p99_whole / p99_chunked == pytest.approx(0.68 / 0.14, rel=0.25)
    assert median(ttfts_s(chunked)) / median(ttfts_s(whole)) == pytest.approx(0.76 / 0.53, rel=0.25)


def test_doubling_users_buys_throughput_with_pace_until_a_queue_forms():
    runs = [load(users, 10) for users in (8, 16, 32, 64)]
    throughput = [tokens_a_second(run.requests, 2, 10) for run in runs]
    gap_s = [mean(gaps_s(run.requests)) for run in runs]
    for level in (0, 1):
        assert throughput[level + 1] > 1.5 * throughput[level]
        assert gap_s[level + 1] > 1.1 * gap_s[level]
    assert throughput[3] == pytest.approx(throughput[2], rel=0.1)
    assert median(ttfts_s(runs[3].requests)) > 10 * median(ttfts_s(runs[2].requests))
    assert runs[3].readings[-1].waiting >= 30


@pytest.mark.parametrize("users", [8, 64])
@pytest.mark.parametrize(
    ("switches", "least_s", "most_s"),
    [({}, 0.8, 1), ({"chunked_prefill": True}, 0.08, 0.14), ({"separate_workers": True}, 0.03, 0.08)],
)
def test_a_long_prompt_freezes_the_streams_unless_it_is_chunked_or_moved(users, switches, least_s, most_s):
    long_prompt = Request(3, 8192, 8)
    run = load(users, 10, extra=[long_prompt], **switches)
    assert long_prompt.finished
    assert least_s < max(gaps_s(run.requests)) < most_s


@pytest.mark.parametrize(
    ("prompts", "answers", "prefix_tokens"),
    [((5000, 7000), (100, 300), 0), ((20_500, 23_000), (100, 400), 20_000), ((100, 500), (1000, 4000), 0)],
    ids=["rag", "agent", "reasoning"],
)
def test_heavy_workloads_fit_the_default_cache_and_are_preempted_in_a_quarter(prompts, answers, prefix_tokens):
    default = config().cache_tokens
    roomy, tight = (
        load(32, 120, uniform(prompts, answers, prefix_keys("tools", prefix_tokens)), cache_tokens=tokens)
        for tokens in (default, default // 4)
    )
    assert roomy.readings[-1].preemptions == 0 < tight.readings[-1].preemptions
    assert not any(request.error for request in roomy.requests + tight.requests)
