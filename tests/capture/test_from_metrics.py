"""A profile from the histograms of a server's lengths."""

import itertools
import math
import random
import statistics
from collections import Counter

import pytest

from phasescope.capture.from_metrics import profile_of
from phasescope.client.metrics.served import Lengths, ServedTraffic
from phasescope.profile.read import read_profile
from phasescope.workload.lengths import quantile
from tests.fake_server import FakeServer

BOUNDS = (*(digit * 10**power for power in range(4) for digit in (1, 2, 5)), math.inf)


def histogram(lengths):
    return Lengths(Counter({bound: sum(each <= bound for each in lengths) for bound in BOUNDS}), sum(lengths))


def mean_of(length):
    return statistics.fmean(quantile(length, (index + 0.5) / 2000) for index in range(2000))


@pytest.mark.parametrize("seed", range(12))
def test_the_profile_keeps_the_means_and_the_cached_share(seed):
    rng = random.Random(seed)

    def lengths(median):
        spread = rng.choice([0, 0.2, 1])
        return [math.ceil(median * rng.lognormvariate(0, spread)) for _ in range(300)]

    prompts, answers, share = lengths(rng.uniform(200, 9000)), lengths(rng.uniform(15, 800)), rng.choice([0, 0.3, 0.9])
    profile = profile_of(ServedTraffic(60, histogram(prompts), histogram(answers), share * 1000, 1000))
    prompt_tokens = sum(kind.weight * mean_of(kind.input_tokens) for kind in profile.classes)
    assert prompt_tokens == pytest.approx(sum(prompts), rel=0.01)
    assert mean_of(profile.classes[0].output_tokens) == pytest.approx(statistics.fmean(answers), rel=0.03)
    assert sum(kind.weight * kind.prefix_tokens for kind in profile.classes) / prompt_tokens == pytest.approx(
        share, abs=0.01
    )
    assert all(kind.prefix_tokens < quantile(kind.input_tokens, 0) for kind in profile.classes)
    assert profile.stages[0].setting.rate == 5


def page_of(counts):
    """Each reading has one of `counts` of requests, after a past with other lengths."""

    def answer(request):
        count = next(counts)
        lines = ["sglang:num_running_reqs 1", f"sglang:prompt_tokens_total {1400 * count}"]
        lines.append(f"sglang:cached_tokens_total {700 * count}")
        for name, lengths in (("prompt", [9] * 500 + [1400] * count), ("generation", [900] * 500 + [30] * count)):
            found = histogram(lengths)
            name = f"sglang:{name}_tokens_histogram"
            lines += [f'{name}_bucket{{le="{bound}"}} {n}'.replace("inf", "+Inf") for bound, n in found.up_to.items()]
            lines.append(f"{name}_sum {found.tokens}")
        request.answer(200, "\n".join(lines).encode())

    return {"/metrics": answer}


def test_only_what_is_served_while_it_watches_counts_and_nothing_is_sent(phasescope, tmp_path):
    with FakeServer(pages=page_of(itertools.count(0, 10))) as server:
        run = phasescope(f"capture {server.url} --duration 0.3s --save-profile live.toml", summary=False)
    (kind,) = read_profile(tmp_path / "live.toml").classes
    assert (mean_of(kind.input_tokens), mean_of(kind.output_tokens)) == pytest.approx((1400, 30), abs=1)
    assert (kind.prefix_tokens, server.requests) == (700, [])
    assert "Histograms do not tell" in run.err


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        (page_of(itertools.repeat(5)), "ended no request"),
        (page_of(itertools.count(50, -1)), "load balancer"),
        ({"/metrics": b"llamacpp:requests_processing 1"}, "none of the histograms"),
    ],
)
def test_a_server_that_shows_no_traffic_gives_no_profile(phasescope, tmp_path, pages, cause):
    with FakeServer(pages=pages) as server:
        run = phasescope(f"capture {server.url} --duration 0.1s --save-profile live.toml", 3, summary=False)
    assert cause in run.err and not (tmp_path / "live.toml").exists()
