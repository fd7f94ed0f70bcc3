"""`tune` with servers that it really starts and ends."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.fake_server import FakeServer, until
from tests.program import BARE

KEY = "k3y-of-the-server"
TOKEN = "hf_" + "t0ken" * 5
ROOT = Path(__file__).parents[2]
SERVER = f"PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)} -m tests.tuning.server"
LOAD = f"{BARE} -c 2 -n 2 --max 2 --output-tokens 2 --warmup 0 --metrics off --slo ttft=600ms"


def tune(slots, flags="", before=""):
    serve = f"{before} {SERVER} --port {{port}} --slots {{slots}} {flags}"
    return f"tune --serve {shlex.quote(serve)} --try slots={slots} {LOAD}"


def starts(folder):
    path = folder / "starts.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def is_alive(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def test_it_resumes_finds_the_best_and_shows_no_secret(phasescope, tmp_path):
    line = tune("broken,1,2", f"--api-key {KEY}", f"HF_TOKEN={TOKEN}") + " --for 9users --price 2 --html best.html"
    first = phasescope.start(line)
    until(lambda: len(starts(tmp_path)) == 3)
    first.process.send_signal(signal.SIGINT)
    assert first.finish(130)["ending"] == "interrupted"

    run = phasescope(line)
    assert "Resuming" in run.err
    seen = [start["slots"] for start in starts(tmp_path)]
    assert (seen[:3], seen[-4:], seen.count("broken"), seen.count("1")) == (["broken", "1", "2"], list("1221"), 1, 3)
    assert (run["best.values"], run["confirmed"], run["tie"], run["best.capacity.replicas"]) == (
        {"slots": 2},
        True,
        False,
        5,
    )
    assert [setup["standing"] for setup in run["setups"]] == ["failed", "beaten", "best"]
    assert "no such number of slots" in run["setups.0.error"]
    assert "--port 8000 --slots 2 --api-key '[hidden]'" in run.out
    assert phasescope(f"report {run['best.trials.0.recording']}")["label"] == "C slots=2"
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for text in (*written, (run.out + run.err).encode()):
        assert KEY.encode() not in text and TOKEN.encode() not in text
    assert "\x1b" not in run.out and "&lt;b&gt;" in (tmp_path / "best.html").read_text()
    assert {(start["nice"], start["blas"]) for start in starts(tmp_path)} == {(os.nice(0), None)}
    assert not any(is_alive(start["pids"][0]) for start in starts(tmp_path))


def test_a_server_that_crashes_is_reported_and_the_rest_go_on(phasescope):
    run = phasescope(tune("crashes,2"), env={"OPENBLAS_NUM_THREADS": "4"})
    assert "runs out of memory" in run["setups.0.error"]
    assert (run["best.name"], run["best.misses_at"]) == ("B", None)
    assert "at least 2 users" in run["message"]


@pytest.mark.parametrize(
    ("flag", "said"), [("--start-timeout 1s", "--start-timeout"), ("--budget 1s", "larger --budget")]
)
def test_a_server_that_hangs_is_given_up(phasescope, tmp_path, flag, said):
    assert said in " ".join(phasescope(f"{tune('hangs')} {flag}", status=3).out.split())
    assert not any(is_alive(start["pids"][0]) for start in starts(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt its descendants")
def test_not_even_a_detached_child_outlives_a_killed_phasescope(phasescope, tmp_path):
    started = phasescope.start(tune("hangs", "--stubborn"))
    (start,) = until(lambda: starts(tmp_path))
    assert all(map(is_alive, start["pids"]))
    os.killpg(started.process.pid, signal.SIGKILL)
    assert until(lambda: not any(map(is_alive, start["pids"])))


def test_a_port_in_use_is_refused_before_any_start(phasescope, tmp_path):
    with FakeServer() as server:
        serve = shlex.quote(f"{SERVER} --slots 1 --port {server.port}")
        assert "is in use" in phasescope(f"tune --serve {serve} {LOAD}", status=2).err
    assert not (server.requests or starts(tmp_path))
