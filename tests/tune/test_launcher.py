"""`tune` with a server that Docker or sudo starts, or that has a config file."""

import json
import os
import signal
import threading

import pytest

from phasescope.servers import sglang, vllm
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.tune import supervisor
from phasescope.tune.command import ServerCommand
from phasescope.tune.journal import open_journal
from tests.fake_server import until
from tests.tune import stand_ins
from tests.tune.test_experiment import is_alive, spec_for, starts, tune

DOCKER = "docker run --rm -it -c 512 -p {port}:{port} image"


@pytest.fixture
def env(tmp_path):
    stopped = threading.Event()
    daemon = threading.Thread(target=stand_ins.serve_containers, args=(tmp_path, stopped))
    daemon.start()
    yield stand_ins.install(tmp_path)
    stopped.set()
    daemon.join()


@pytest.mark.parametrize("before", ["sudo", f"sudo {DOCKER}"])
def test_the_server_gets_time_to_stop_and_no_other_container_is_touched(phasescope, tmp_path, env, before):
    (tmp_path / "new").write_text(json.dumps(["sleep", "100"]))
    (tmp_path / "new").rename(tmp_path / "other.run")
    run = phasescope(tune("2", "--stop-s 0.3", f"{before} env"), env=env)
    assert run["best.command"].startswith(before.replace("{port}", "8000"))
    assert (tmp_path / "stopped").exists() and not (tmp_path / "other.ended").exists()
    assert not any(is_alive(start["pids"][0]) for start in starts(tmp_path))


def test_a_container_that_will_not_stop_is_killed(phasescope, tmp_path, env):
    started = phasescope.start(tune("hangs", "--stop-s 100", f"{DOCKER} env"), env=env)
    (start,) = until(lambda: starts(tmp_path))
    started.process.send_signal(signal.SIGINT)
    assert any("Press Ctrl-C to kill it" in line for line in started.process.stderr)
    started.process.send_signal(signal.SIGINT)
    started.finish(130)
    assert not is_alive(start["pids"][0])


def test_sudo_that_wants_a_password_is_refused_before_any_start(phasescope, tmp_path, env):
    (tmp_path / "needs-password").touch()
    assert "NOPASSWD" in phasescope(tune("2", before="sudo env"), status=2, env=env).err
    assert not starts(tmp_path)


@pytest.mark.parametrize(("sudo", "calls"), [("sudo", [("sudo", "-n", "kill", "-15", "--", "77")]), (None, [])])
def test_another_users_process_is_ended_through_sudo_only_if_the_command_used_it(monkeypatch, sudo, calls):
    def refuse(*_):
        raise PermissionError

    made = []
    monkeypatch.setattr(os, "kill", refuse)
    monkeypatch.setattr(supervisor._Order, "call", lambda _, *words: made.append(words))
    supervisor._send(supervisor._Order([], {}, sudo, [], ""), signal.SIGTERM, {77})
    assert made == calls


def test_only_words_after_the_image_are_the_servers():
    typed = "sudo docker --config d run --rm -c 512 --gpus=all -p 9000:80 -e VLLM_API_KEY=k image -c 99 --port 80"
    command = ServerCommand.parse(typed)
    assert command.flags == {"--ctx-size": "99", "--port": "80"}
    assert (command.launcher.host_port("80"), command.api_key) == ("9000", "k")
    assert command.launcher.engine == ("sudo", "-n", "docker", "--config", "d")


@pytest.mark.parametrize("typed", ["s --config {0}/c.yaml", "docker run -v {0}:/etc/s image --config /etc/s/c.yaml"])
def test_a_config_file_counts_and_added_flags_beat_it(tmp_path, typed):
    text = "max_num_seqs: 512\nport: 81\napi-key: s3cret-value\ndisable-radix-cache: true\n"
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8-sig")
    command = ServerCommand.parse(typed.format(tmp_path))
    config = command.config(vllm.ENGINE)
    assert not vllm.ENGINE.accepts(config, Change("chunk_tokens", 256))
    assert (command.flags["--port"], command.api_key, command.secrets) == ("81", "s3cret-value", ("s3cret-value",))
    assert command.with_values({"--max-num-seqs": 8}).config(vllm.ENGINE).batch_limit == 8
    assert not command.values_for(sglang.ENGINE, [Change("prefix_cache", True)], SchedulerConfig(), None)


@pytest.mark.parametrize("text", ["", "[1, 2]", "a: [", "words"])
def test_a_wrong_config_file_is_left_to_the_server(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    assert list(ServerCommand.parse(f"s --config {tmp_path}/c.yaml").flags) == ["--config"]


def test_trials_are_not_resumed_after_the_config_file_was_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = []
    for limit in (8, 8, 64):
        (tmp_path / "c.yaml").write_text(f"max-num-seqs: {limit}")
        monkeypatch.setattr(os, "getpid", lambda: len(folders))  # a new folder's name has it
        journal = open_journal(spec_for(["--serve", "sh s --port {port} --config c.yaml", "--slo", "ttft=1s"]))
        journal.save("interrupted")
        journal.close()
        folders.append(journal.folder)
    assert folders[0] == folders[1] != folders[2]
