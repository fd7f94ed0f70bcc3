"""Ctrl-Z and `fg`."""

import itertools
import os
import signal
import time

import pytest

from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.profile.model import Profile, RequestClass, Setting, Stage, Target
from phasescope.session.run import execute
from phasescope.session.spec import RunSpec
from tests.fake_server import FakeServer, until
from tests.program import BARE, children_of


def test_a_suspension_is_left_out_and_brings_no_burst(phasescope):
    with FakeServer(ttft_s=0, gap_s=0) as server:
        run = phasescope.start(f"run {server.url} {BARE} --rate 50 --arrival constant -d 10m --output-tokens 1")
        until(lambda: len(server.requests) > 50)
        os.killpg(run.process.pid, signal.SIGSTOP)
        time.sleep(1.5)
        before = len(server.requests)
        os.killpg(run.process.pid, signal.SIGCONT)
        until(lambda: len(server.requests) > before + 50)
        run.process.terminate()
        result = run.finish(143)
    assert server.requests[before + 50].at - server.requests[before].at > 0.5
    assert "held_up" in result.warnings
    assert [level["throughput"]["output_tok_s"] for level in result["levels"]] == pytest.approx([50, 50], rel=0.2)
    # With the time of the suspension it would be under 30, and with a burst after it about 60.
    assert result["throughput.output_tok_s"] == pytest.approx(50, rel=0.12)


def summary_of(server, stage, output_tokens):
    classes = (RequestClass(output_tokens=output_tokens),)
    profile = Profile(target=Target(server.url, "m"), classes=classes, stages=(stage,), arrival="constant", ramp_s=0)
    return execute(RunSpec(profile, preflight=False, metrics_urls=())).summary


def test_a_suspension_just_after_a_poll_brings_no_burst(forked_children, monkeypatch, tmp_path):
    select, suspensions_s, under_way = LoopClock.select, [1.2], tmp_path / "under-way"

    def select_and_stop(clock, timeout):
        ready = select(clock, timeout)
        is_timer_due = timeout is not None and timeout < 0.01 and not ready
        if is_timer_due and under_way.exists() and suspensions_s:
            time.sleep(suspensions_s.pop())
        return ready

    monkeypatch.setattr(LoopClock, "select", select_and_stop)
    with FakeServer(lambda _: under_way.touch(), ttft_s=0, gap_s=0) as server:
        summary = summary_of(server, Stage(Setting(rate=50), requests=40), 1)
    assert server.requests[-1].at - server.requests[0].at > 1.2
    assert summary.scheduled_ttft_ms.p90 < 700


def test_tokens_that_pile_up_while_one_is_parsed_are_not_timed(forked_children, monkeypatch):
    body, reads = Exchange.body, itertools.count()

    def stop_and_parse(*arguments, **named):
        time.sleep(0.6 * (next(reads) == 2))
        body(*arguments, **named)

    monkeypatch.setattr(Exchange, "body", stop_and_parse)
    monkeypatch.setattr("phasescope.client.http.timestamps._timestamping_socket", lambda: None)
    with FakeServer(gap_s=0.02) as server:
        summary = summary_of(server, Stage(Setting(1), requests=1), 40)
    assert summary.client.blurred_gaps > 10


def test_ctrl_c_while_a_worker_starts_is_an_interruption(phasescope):
    with FakeServer() as server:
        run = phasescope.start(f"run {server.url} {BARE} -d 10m --record a.db", fresh=True)
        for worker in until(lambda: children_of(run.process.pid)):
            os.kill(worker, signal.SIGSTOP)
        time.sleep(1)
        os.killpg(run.process.pid, signal.SIGINT)
        os.killpg(run.process.pid, signal.SIGCONT)
        run.finish(130)
