import asyncio
import dataclasses
import signal
from functools import partial

import pytest

from phasescope.analysis.figures.summary import TargetSummary
from phasescope.client.http.single_request import TimedReply
from phasescope.events import Usage
from phasescope.probe.figures import Measured, cache_trial, decode_tok_s, probe_of, stall_trial
from phasescope.probe.levels import load_the_batch
from phasescope.profile.model import Profile, Setting, Stage, Target
from phasescope.report.probe import ProbeSummary, probe_table
from phasescope.session.run import execute
from phasescope.session.spec import RunSpec
from phasescope.simulator.process import running_simulator
from phasescope.sources.models import model_from
from tests.fake_server import FakeServer, until
from tests.simulator.loads import config, cost

KEY = "sk-very-secret-key"
SMALL = {"/v1/models": {"data": [{"id": "fake", "max_model_len": 300}]}}


def call(tokens, ttft_ms, gaps_ms=(), **usage):
    times_us = [round(ttft_ms * 1000)]
    for gap_ms in gaps_ms:
        times_us.append(times_us[-1] + round(gap_ms * 1000))
    return TimedReply(tokens, None, 0, times_us, Usage(input_tokens=tokens, **usage))


def measured(*rungs):
    return Measured([call(34, ttft_ms, cached_tokens=24) for ttft_ms in (49, 50, 51)], [[rung] for rung in rungs])


def test_speeds_leave_out_the_overhead_cached_tokens_and_the_first_token():
    timed = call(1034, 1050, [20] * 9, cached_tokens=24, output_tokens=10, prefill_ms=1010, decode_ms=180)
    probe = probe_of(measured(call(128, 52), timed))
    short, long = probe.curve
    assert (short.prefill_tok_s, short.decode_tok_s) == (None, None)
    assert (probe.overhead_ms, probe.prefill_tok_s, probe.decode_tok_s) == (50, 1000, 50)
    assert (long.server_prefill_tok_s, long.server_decode_tok_s) == (1000, 50)

    summary = ProbeSummary(1, TargetSummary("http://a", "m\x1b[2J", "chat", True, "simulator", 2048), probe)
    table = probe_table(summary, 80, ascii_only=True)
    assert table.isascii() and max(map(len, table.splitlines())) <= 80
    assert "SIMULATED" in table and "##########" in table and "\x1b" not in table and "?" not in table


def test_prefill_that_hides_in_the_overhead_does_not_flatter_a_short_prompt():
    def speeds(timed):
        def at(tokens, ttft_ms):
            return call(tokens, ttft_ms, cached_tokens=0, prefill_ms=ttft_ms - 5 if timed else None)

        probe = probe_of(Measured([at(10, 205)] * 3, [[at(100, 405)], [at(4000, 16_005)]]))
        return [point.prefill_tok_s for point in probe.curve]

    assert speeds(timed=True) == [250, 250]
    assert speeds(timed=False) == [None, pytest.approx(250, rel=0.02)]


@pytest.mark.parametrize(
    ("gaps_ms", "usage", "expected"),
    [
        ([40] * 9, {"output_tokens": 40}, 100),  # four tokens an event
        ([0, 0, 0, 40] * 3 + [0, 0, 0], {"output_tokens": 16}, 100),  # a buffer
        ([10] * 9, {"output_tokens": 110, "reasoning_tokens": 100}, 100),  # hidden reasoning
        ([10] * 9, {"output_tokens": 11}, 100),  # an end-of-sequence token
        ([0.01] * 30, {"output_tokens": 31}, None),  # the whole answer at once
    ],
)
def test_decode_counts_the_tokens_that_the_gaps_paid_for(gaps_ms, usage, expected):
    assert decode_tok_s(call(100, 50, gaps_ms, **usage)) == expected


@pytest.mark.parametrize(
    ("first_ms", "repeat_ms", "cached", "works"),
    [
        (500, 60, None, True),
        (500, 60, 990, True),
        (500, 490, None, False),
        (500, 490, 990, None),
        (500, 300, None, None),
        (52, 50, None, None),
        (52, 50, 990, True),
        (5000, 500, None, False),  # the first try was slow by chance
    ],
)
def test_the_cache_verdict(first_ms, repeat_ms, cached, works):
    trial = cache_trial(call(1000, first_ms), call(1000, repeat_ms, cached_tokens=cached), 500, measured())
    assert trial.works is works


def test_a_stall_needs_a_stream_that_outlasts_the_prefill():
    long, before_us = call(1000, 500), [-30_000, -20_000, -10_000]
    assert stall_trial([*before_us, 501_000], long).longest_gap_ms == 511
    assert stall_trial([*before_us, 1000, 11_000], long) is None


def test_it_probes_a_server_within_its_context(phasescope):
    async def prefill(request):
        await asyncio.sleep(len(request.words) / 10_000)

    with FakeServer(prefill, gap_s=0.002, pages=SMALL) as server:
        outcome = phasescope(f"probe {server.url} --headless --idle-only")
    assert (outcome["schema"], outcome["target.model"], outcome["target.simulated"]) == (1, "fake", False)
    assert [point["input_tokens"] for point in outcome["probe.curve"]] == [128, 228]
    assert outcome["probe.overhead_ms"] >= 10
    assert all(len(request.words) + 7 + request.asked <= 300 for request in server.requests)
    assert "Prefix cache" in outcome.out and "Probe: " in outcome.err


def test_it_loads_the_batch_up_to_its_limit_and_that_recording_predicts(tmp_path, forked_children):
    hardware = cost(step_ms=4, stream_ms=0.2, prompt_step_ms=1, prompt_token_ms=5e-3, attention_ms=0)
    with running_simulator(config(batch_limit=6, cache_tokens=2**20), hardware) as url:
        spec = RunSpec(
            Profile(target=Target(url), stages=(Stage(Setting(1)),)), schedule=partial(load_the_batch, budget_s=9)
        )
        results = execute(dataclasses.replace(spec, recording=tmp_path / "probe.db"))
    long, *ladder = results.summary.levels
    assert long.input_length.mean > 3 * ladder[0].input_length.mean
    assert [level.concurrency for level in ladder] == sorted({level.concurrency for level in ladder})
    assert ladder[-1].concurrency <= 16 and results.summary.duration_s < 10
    assert model_from([results.recording]).deployment.cost.weights_s == pytest.approx(4e-3, rel=0.5)


def test_ctrl_c_keeps_what_was_measured_and_a_refusal_shows_no_key(phasescope):
    def script(request):
        lengths = [len(each.words) for each in server.requests]
        if len(request.words) + 7 == 228 and 121 in lengths:
            return request.refuse(400, f"too long for {KEY}")
        return request.words[-1] == "please"  # the cache test's repeat is never answered

    with FakeServer(script, gap_s=0.002, pages=SMALL) as server:
        started = phasescope.start(f"probe {server.url} --api-key {KEY}")
        until(lambda: any(request.words[-1] == "please" for request in server.requests))
        started.process.send_signal(signal.SIGINT)
        outcome = started.finish(130)
    assert (len(outcome["probe.curve"]), outcome["probe.prefix_cache"]) == (1, None)
    assert "too long for [hidden]" in outcome["probe.notes.0"] and "interrupted" in outcome["probe.notes.1"]
    assert KEY not in outcome.out + outcome.err


def test_wrong_input_and_a_useless_server(phasescope):
    assert "address" in phasescope("probe", status=2).err
    assert "is a profile or a recording" in phasescope("probe chat", status=2).err
    with FakeServer(lambda request: request.refuse(401, "who are you")) as server:
        assert "who are you" in phasescope(f"probe {server.url}", status=3).err
