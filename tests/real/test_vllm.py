import os

import pytest

from tests.fake_server import until
from tests.real.servers import Vllm

pytestmark = pytest.mark.skipif(
    Vllm.COMMAND_VARIABLE not in os.environ, reason=f"{Vllm.COMMAND_VARIABLE} gives the command that starts vLLM"
)

REQUESTS = 6


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Vllm(tmp_path_factory.mktemp("vllm")) as started:
        yield started


@pytest.mark.parametrize("api", ["chat", "completions", "responses", "anthropic"])
def test_figures_agree_with_the_metrics_of_the_server(phasescope, server, api):
    run = phasescope.start(
        f"run {server.url} --api {api} --concurrency 3 --requests {REQUESTS} --input-tokens 80 --output-tokens 50"
    )
    # The preflight has ended by this line. That no request of the run had been answered yet is checked below.
    found = next(line for line in run.process.stderr if line.startswith("Found"))
    before = server.totals()
    outcome = run.finish()
    until(lambda: (server.totals() - before)["request_success_total"] >= REQUESTS)
    theirs = server.totals() - before

    ours_ms = outcome["itl_ms.mean"]
    theirs_ms = 1000 * theirs["inter_token_latency_seconds_sum"] / theirs["inter_token_latency_seconds_count"]
    print(
        f"\nvLLM {api}: {outcome['tokens.input']} tokens in against {theirs['prompt_tokens_total']:.0f}, "
        f"{outcome['tokens.output']} out against {theirs['generation_tokens_total']:.0f}; "
        f"{outcome['itl_ms.count']} gaps against {theirs['inter_token_latency_seconds_count']:.0f}; "
        f"mean ITL {ours_ms:.2f} ms against {theirs_ms:.2f}"
    )
    assert "on vllm" in found
    assert (outcome["requests.ok"], theirs["request_success_total"]) == (REQUESTS, REQUESTS)
    assert outcome["tokens.input"] == theirs["prompt_tokens_total"]
    assert outcome["tokens.output"] == theirs["generation_tokens_total"]
    assert ours_ms == pytest.approx(theirs_ms, rel=0.03)
