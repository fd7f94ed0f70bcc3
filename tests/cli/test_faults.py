"""Whatever goes wrong, there is one clear message, the right status, and what was measured."""

import asyncio
import itertools
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from tests.fake_server import DONE, FakeServer, event, token, until
from tests.program import BARE, children_of, clean_environment


def test_every_kind_of_error_is_grouped_with_the_servers_words(phasescope):
    def stream(*pieces, end=True):
        def script(request):
            request.begin()
            for piece in pieces:
                request.write(piece)
            return request.write(b"") or True if end else request.hang_up()

        return script

    scripts = {
        "http_429": lambda request: request.refuse(429, "slow \x1b[2J down"),
        "http_307": lambda request: request.refuse(307, "moved", {"Location": "/elsewhere"}),
        "not_a_stream": lambda request: request.answer(200, b"<html>Sign in</html>", content_type="text/html"),
        "stream_error": stream(event(error={"message": "The request queue is full."}), DONE),
        "bad_event": stream(token(), b"data: {nope\n\n"),
        "truncated": stream(token(), end=False),
        "empty": stream(token("", "stop"), DONE),
        "timeout": lambda _: asyncio.sleep(60),
    }
    upcoming = iter(scripts.values())
    with FakeServer(lambda request: next(upcoming)(request)) as server:
        run = phasescope(f"run {server.url} {BARE} -c 8 -n 8 --stall-timeout 2s", status=3)
    errors = {error["kind"]: error for error in run["errors"]}
    assert errors.keys() == scripts.keys()
    assert "queue is full" in errors["stream_error"]["message"]
    assert all(error["hint"] for error in errors.values())
    assert "slow" in run.out
    assert "\x1b" not in run.out
    assert len(server.requests) == 8


def test_a_dead_address_is_named(phasescope):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        assert f"{address}: connection refused" in phasescope(f"run {address}", status=3).err


def test_a_stale_connection_is_retried_once_on_a_new_one(phasescope):
    with FakeServer(lambda request: request.number_on_connection and request.hang_up()) as server:
        run = phasescope(f"run {server.url} {BARE} -c 2 -n 6 --output-tokens 2")
    assert run["requests"] == {"sent": 6, "ok": 6, "failed": 0, "cancelled": 0}


def test_retry_after_is_waited_for(phasescope):
    numbers = itertools.count()
    with FakeServer(lambda request: not next(numbers) and request.refuse(429, "later", {"Retry-After": "1"})) as server:
        phasescope(f"run {server.url} {BARE} -n 2 --output-tokens 2")
    assert server.requests[1].at - server.requests[0].at >= 1


def test_the_run_outlives_a_server_that_dies_and_comes_back(phasescope):
    with FakeServer() as first:
        started = phasescope.start(f"run {first.url} {BARE} -c 2 -d 60s --output-tokens 5")
        until(lambda: len(first.requests) > 4)
    time.sleep(1)
    with FakeServer(port=first.port) as second:
        until(lambda: len(second.requests) > 4)
        started.process.send_signal(signal.SIGINT)
        run = started.finish(130)
    assert run["errors.0.kind"] == "connect"
    assert run["requests.failed"] < 20 * run["duration_s"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_keeps_the_results(phasescope, number):
    with FakeServer() as server:
        started = phasescope.start(f"run {server.url} {BARE} -c 2 -d 60s --output-tokens 3 --record a.db")
        until(lambda: len(server.requests) > 10)
        os.killpg(started.process.pid, number)
        run = started.finish(128 + number)
    assert run["requests.ok"] >= 8
    assert (run["requests.failed"], "worker_died" in run.warnings) == (0, False)
    assert phasescope("report a.db").summary == run.summary


def test_no_load_outlives_a_kill_and_the_recording_opens(phasescope):
    with FakeServer() as server:
        started = phasescope.start(f"run {server.url} {BARE} -c 2 -d 60s --output-tokens 3 --record a.db")
        until(lambda: server.requests and time.monotonic() > server.requests[0].at + 3)
        started.process.kill()
        until(lambda: time.monotonic() > server.requests[-1].at + 1)
    run = phasescope("report a.db")
    assert run["requests.ok"] > 0
    assert "cut_off" in run.warnings


def test_the_engines_death_is_reported_and_the_figures_kept(phasescope):
    with FakeServer() as server:
        started = phasescope.start(f"run {server.url} {BARE} -c 2 -d 60s --output-tokens 20")
        until(lambda: len(server.requests) > 12)
        os.kill(children_of(started.process.pid)[0], signal.SIGKILL)
        run = started.finish(3)
    assert "SIGKILL" in run.err
    assert run["requests.ok"] > 0
    assert run["requests.failed"] == 0


def test_a_dead_workers_load_moves_to_the_other_in_a_new_level(phasescope):
    with FakeServer() as server:
        started = phasescope.start(f"run {server.url} {BARE} -c 4 -d 60s --output-tokens 100000 --workers 2")
        until(lambda: server.open == 4 and time.monotonic() > server.requests[-1].at + 0.5)
        os.kill(children_of(started.process.pid)[0], signal.SIGKILL)
        until(lambda: len(server.requests) >= 6 and server.open == 4)
        started.process.send_signal(signal.SIGINT)
        run = started.finish(130)
    assert [level["concurrency"] for level in run["levels"]] == [4, 4]
    assert "1 worker left" in run.warnings["worker_died"]


@pytest.mark.parametrize("clock", ["kernel", "ordinary"])
def test_its_own_pause_is_not_the_servers_stall(phasescope, clock):
    with FakeServer(gap_s=0.02) as server:
        line = f"run {server.url} {BARE} -n 1 --output-tokens 110 --stall-timeout 1s"
        started = phasescope.start(line, env={"PHASESCOPE_CLOCK": clock})
        until(lambda: server.requests and time.monotonic() > server.requests[0].at + 0.3)
        os.killpg(started.process.pid, signal.SIGSTOP)
        time.sleep(1.5)
        os.killpg(started.process.pid, signal.SIGCONT)
        run = started.finish()
    assert run["tokens.output"] == 110
    assert run["itl_ms.max"] < 1000
    assert run["client.blurred_gaps"] > 10
    assert "client_lag" in run.warnings


def test_a_server_that_was_suspended_along_with_it_did_not_go_silent(phasescope):
    resumed = threading.Event()

    async def waits_for_the_resume(_):
        await asyncio.to_thread(resumed.wait, 30)

    with FakeServer(waits_for_the_resume, ttft_s=0.1) as server:
        started = phasescope.start(f"run {server.url} {BARE} -n 1 --output-tokens 2 --stall-timeout 1s")
        until(lambda: server.requests)
        os.killpg(started.process.pid, signal.SIGSTOP)
        time.sleep(1.1)
        os.killpg(started.process.pid, signal.SIGCONT)
        resumed.set()
        assert started.finish()["requests.ok"] == 1


def test_a_headless_run_outlives_its_terminal(tmp_path):
    terminal, device = os.openpty()
    with FakeServer() as server:
        line = f"run {server.url} {BARE} --headless -d 1s --output-tokens 3 --json a.json"
        command = [sys.executable, "-m", "phasescope", *line.split()]
        with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(), stdout=device, stderr=device) as process:
            os.close(device)
            until(lambda: server.requests)
            os.close(terminal)
    assert process.returncode == 0
    assert json.loads((tmp_path / "a.json").read_text())["levels"][0]["duration_s"] >= 1


def test_a_full_disk_costs_the_recording_and_not_the_run(phasescope):
    small_disk = {resource.RLIMIT_FSIZE: (30_000, 30_000)}  # the tables fit, and one page of events
    with FakeServer(gap_s=0, ttft_s=0) as server:
        run = phasescope(f"run {server.url} {BARE} -c 4 -n 1000 --output-tokens 8", limits=small_disk)
    assert run["requests.ok"] == 1000
    assert "recording" in run.warnings
