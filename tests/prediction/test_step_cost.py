"""One step cost and one fit, behind a report and a model."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from phasescope.cli.options.arguments import recording_path
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.request import Request
from phasescope.simulator.scheduler import Scheduler
from phasescope.sources.models import model_from
from phasescope.sources.results import read_results
from phasescope.steps.cost import StepCost
from phasescope.steps.fit import CostFit
from phasescope.steps.timings import StepGroup, lone_ttft_s, step_s, timed_steps
from tests.virtual import drive

RUNS = Path(__file__).parents[1] / "verdicts/vllm"
TRUE = StepCost(20, 0.5, context_token_ms=2e-4, prompt_step_ms=4, prompt_token_ms=0.05, attention_ms=2e-6, overlap=2)
WHOLE = SchedulerConfig()


@cache
def last_costs(path):
    return to_builtins(read_results(path).summary.levels[-1].steps.costs)


@pytest.mark.parametrize("path", [recording_path("vllm"), RUNS / "ladder.db", RUNS / "support-chunk-64.db"])
def test_a_report_and_a_model_of_one_run_agree(path):
    shown = last_costs(path)
    cost = model_from([path]).deployment.cost
    assert shown["step_ms"] + 4 * shown["stream_ms"] == pytest.approx(1000 * cost.decode_s(4, 0), rel=0.25)
    assert shown["prompt_token_ms"] == pytest.approx(cost.prompt_token_ms, rel=0.25)


def test_a_report_gives_only_the_costs_that_its_timings_show():
    """By the server's own log, a step takes 57 ms and 8 ms more for each stream."""
    ladder = last_costs(RUNS / "ladder.db")
    assert (ladder["step_ms"], ladder["stream_ms"]) == (pytest.approx(57, rel=0.1), pytest.approx(8, rel=0.1))
    assert ladder["context_token_ms"] is None
    assert last_costs(RUNS / "long-alone.db")["stream_ms"] is None


def fit_to(shapes, spoiled=()):
    streams, context, tokens = np.array(shapes, float).T
    durations_ms = 1000 * step_s(TRUE, WHOLE, streams, context, tokens, tokens)
    groups = [StepGroup(100, *shape, ms) for shape, ms in zip(shapes, durations_ms, strict=True)]
    return CostFit([timed_steps([*groups, *spoiled], WHOLE)], durations_ms.min(), bends=False)


def test_varied_steps_give_the_costs_back_in_spite_of_a_pause():
    shapes = [(n, n * context, tokens) for n in (1, 8, 64) for context in (100, 8000) for tokens in (0, 300, 4000)]
    cost = fit_to(shapes, [StepGroup(100, 8, 800, 0, 5000)]).solve()
    for name in ("step_ms", "stream_ms", "context_token_ms", "prompt_token_ms"):
        assert getattr(cost, name) == pytest.approx(getattr(TRUE, name), rel=0.1)


def test_a_cost_whose_quantity_never_varied_stays_in_doubt():
    fit = fit_to([(8, 800, tokens) for tokens in (0, 300, 1000, 4000)])
    doubts = fit.doubts(fit.solve())
    assert doubts["prompt_token_ms"] < 0.3 and doubts["stream_ms"] > 1


@pytest.mark.parametrize("config", [WHOLE, SchedulerConfig(chunk_tokens=256, mixed_chunks=False)])
def test_the_fit_prices_a_prompt_as_the_scheduler_runs_it(config):
    cost = replace(TRUE, context_token_ms=0, attention_ms=0)
    stream, prompt = drive(Scheduler(config, cost), [Request(0, 1024, 50), Request(0.5, 1024, 1)], 10).requests
    one, tokens = np.array([1.0]), np.array([1024.0])
    assert stream.ttft_s == pytest.approx(lone_ttft_s(cost, config, tokens)[0])
    assert prompt.finished
    assert max(np.diff(stream.token_times_s)) == pytest.approx(step_s(cost, config, one, one, tokens, tokens)[0])
