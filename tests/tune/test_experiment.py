"""`tune` with servers that it really starts and ends."""

import json
import os
import resource
import shlex
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from phasescope.cli.commands.tune import tune as tune_command
from phasescope.cli.options.arguments import with_arguments
from phasescope.cli.options.flags import flags_from
from phasescope.cli.options.tune_spec import tune_spec
from phasescope.errors import InputError
from tests.fake_server import FakeServer, until
from tests.program import BARE

KEY = "k3y-of-the-server"
TOKEN = "hf_" + "t0ken" * 5
ROOT = Path(__file__).parents[2]
SERVER = f"PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)} -m tests.tune.server"
LOAD = f"{BARE} -c 2 -n 2 --max 2 --output-tokens 2 --warmup 0 --metrics off --slo ttft=600ms"


def tune(slots, flags="", before=""):
    serve = f"{before} {SERVER} --port {{port}} --slots {{slots}} {flags}"
    return f"tune --serve {shlex.quote(serve)} --try slots={slots} {LOAD}"


def starts(folder):
    path = folder / "starts.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def spec_for(words):
    parsed = tune_command.make_context("tune", words).params
    words = parsed.pop("words")
    return tune_spec(with_arguments(flags_from(parsed), words))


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
    assert (seen[:3], seen[-4:], seen.count("broken"), seen.count("1")) == (["broken", "1", "2"], list("1221"), 2, 3)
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


def test_a_server_is_gone_before_the_next_starts_and_a_second_ctrl_c_kills_it(phasescope, tmp_path):
    serve = shlex.quote(f"{SERVER} --port {{port}} --slots 2 --stop-s {{stop}}")
    started = phasescope.start(f"tune --serve {serve} --try stop=3.5,100 {LOAD}")
    until(lambda: len(starts(tmp_path)) == 2)
    assert starts(tmp_path)[1]["after_a_stop"]
    (tmp_path / "stopping").unlink()
    started.process.send_signal(signal.SIGINT)
    assert any("Press Ctrl-C to kill it" in line for line in started.process.stderr)
    assert (tmp_path / "stopping").exists() and is_alive(starts(tmp_path)[1]["pids"][0])
    started.process.send_signal(signal.SIGINT)
    started.process.wait(30)
    started.finish(130)
    assert not is_alive(starts(tmp_path)[1]["pids"][0])


def test_a_failed_start_is_tried_again_on_resuming(phasescope, tmp_path):
    line = tune("3,crashes") + " --record experiment"
    (tmp_path / "gpu-in-use").touch()
    phasescope(line, status=3)
    (tmp_path / "gpu-in-use").unlink()
    assert phasescope(line)["best.values"] == {"slots": 3}
    assert [start["slots"] for start in starts(tmp_path)] == ["3", "crashes", "3"]


def test_a_recording_that_cannot_be_written_is_no_failure_of_a_set_up(phasescope, tmp_path):
    run = phasescope(tune("1,2"), 2, limits={resource.RLIMIT_FSIZE: (8192, 8192)})
    assert "Cannot record" in run.err
    assert ([setup["standing"] for setup in run["setups"]], len(starts(tmp_path))) == (["untried"] * 2, 1)


def test_a_server_that_is_ready_and_never_answers_is_given_up(phasescope):
    run = phasescope(tune("mute").replace("--no-preflight", "--start-timeout 4s"), status=3)
    assert "gave no answer for 00:04" in run["setups.0.error"]


@pytest.mark.parametrize(
    ("flags", "left_s", "slowest_start_s", "patience_s"),
    [
        ([], 3600, None, 900),
        ([], 36_000, None, 1200),
        ([], 3600, 20, 300),
        ([], 400, 200, 600),
        (["--start-timeout", "40m"], 3600, 20, 2400),
    ],
)
def test_a_mute_server_gets_only_a_part_of_the_budget(flags, left_s, slowest_start_s, patience_s):
    spec = spec_for(["--serve", "s --port {port}", "--slo", "ttft=1s", *flags])
    assert spec.patience_s(left_s, slowest_start_s) == patience_s


def test_a_journal_of_format_1_opens(phasescope, tmp_path):
    (tmp_path / "experiment").mkdir()
    shutil.copy(Path(__file__).with_name("journal-1.json"), tmp_path / "experiment" / "journal.json")
    run = phasescope(
        "tune --serve 'phasescope simulate --port {port} --batch-limit {batch}' --try batch=0,8 --slo ttft=1s "
        "--input-tokens 100 --duration 2s --warmup 0 --max 1 --record experiment"
    )
    assert (run["best.values"], run["best.trials.0.recording"]) == ({"batch": 8}, "experiment/B.db")
    assert not list(tmp_path.rglob("*.db"))


def test_an_experiment_goes_on_as_the_first_release_began_it(phasescope, tmp_path):
    """It ran these two values as if they had not been given."""
    (tmp_path / "experiment").mkdir()
    shutil.copy(Path(__file__).with_name("journal-1-defaults.json"), tmp_path / "experiment" / "journal.json")
    profile = 'warmup = 0\n[slo]\nttft="1s"\n[[class]]\nname="a"\ninput_tokens=100\noutput_tokens=4\n'
    (tmp_path / "p.toml").write_text(profile)
    run = phasescope(
        "tune p.toml --serve 'phasescope simulate --port {port} --batch-limit {batch}' --try batch=8 "
        "--duration 2s --max 1 --repeat 1 --record experiment"
    )
    assert run["best.trials.0.recording"] == "experiment/A.db"
    assert not list(tmp_path.rglob("*.db"))


def test_a_profile_cannot_turn_off_the_check_of_a_certificate_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_: pytest.fail("it connected"))
    (tmp_path / "p.toml").write_text('[target]\ninsecure = true\n[slo]\nttft = "1s"\n')
    words = [str(tmp_path / "p.toml"), "https://gpu1.invalid", "--serve", "s", "--api-key", KEY]
    with pytest.raises(InputError, match="add --insecure"):
        spec_for(words)


def test_a_port_in_use_is_refused_before_any_start(phasescope, tmp_path):
    with FakeServer() as server:
        serve = shlex.quote(f"{SERVER} --slots 1 --port {server.port}")
        assert "is in use" in phasescope(f"tune --serve {serve} {LOAD}", status=2).err
    assert not (server.requests or starts(tmp_path))
