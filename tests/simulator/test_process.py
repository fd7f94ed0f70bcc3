"""The simulator as a child process, and as a command."""

import signal
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection

import pytest
from click.testing import CliRunner

from phasescope.cli.commands.simulate import simulate
from phasescope.errors import InputError, ServerError
from phasescope.simulator.process import running_simulator

PARENT = """
import os, signal, sys
from phasescope.simulator.process import running_simulator
with running_simulator() as url:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.killpg(0, signal.SIGINT)
    print(url, "aiohttp" in sys.modules, flush=True)
    sys.stdin.read()
"""
COMMAND = "from phasescope.cli.commands.simulate import simulate; simulate()"


def python(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", *arguments], **pipes, text=True, start_new_session=True)


def switches_at(url):
    """None if nothing answers."""
    connection = HTTPConnection(url.strip().removeprefix("http://"), timeout=30)
    try:
        connection.request("GET", "/simulator")
        return connection.getresponse().read().decode()
    except ConnectionError:
        return None
    finally:
        connection.close()


def test_the_child_ends_with_the_block():
    with running_simulator() as url:
        assert switches_at(url)
    assert not switches_at(url)


def test_the_child_survives_ctrl_c_but_not_its_parent():
    with python(PARENT) as parent:
        url, imported_aiohttp = parent.stdout.readline().split()
        assert imported_aiohttp == "False"
        assert switches_at(url)
        parent.kill()
    deadline = time.monotonic() + 30
    while switches_at(url):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_child_that_cannot_start_gives_its_last_words(tmp_path, monkeypatch):
    (tmp_path / "asyncio.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ServerError, match="a broken install"), running_simulator():
        pass


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_the_command_serves_its_flags_until_a_signal(number, status):
    with python(COMMAND, "--port", "0", "--chunked-prefill", "--batch-limit", "4") as command:
        try:
            switches = switches_at(command.stdout.readline())
        finally:
            command.send_signal(number)
        rest, messages = command.communicate(timeout=30)
    assert '"chunked_prefill":true,"separate_workers":false,"batch_limit":4' in switches
    assert (command.returncode, rest) == (status, "")
    assert messages.startswith("SIMULATED")
    assert messages.count("\n") == 1


def test_a_taken_port_is_an_input_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        fault = CliRunner().invoke(simulate, ["--port", str(port)]).exception
    assert isinstance(fault, InputError)
    assert f"port {port}: it is already in use" in str(fault)
