"""Ctrl-Z and `fg`."""

import os
import signal
import time

import pytest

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


def test_ctrl_c_while_a_worker_starts_is_an_interruption(phasescope):
    with FakeServer() as server:
        run = phasescope.start(f"run {server.url} {BARE} -d 10m --record a.db", fresh=True)
        for worker in until(lambda: children_of(run.process.pid)):
            os.kill(worker, signal.SIGSTOP)
        time.sleep(1)
        os.killpg(run.process.pid, signal.SIGINT)
        os.killpg(run.process.pid, signal.SIGCONT)
        run.finish(130)
