"""The whole program in a real terminal."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.fake_server import FakeServer, until
from tests.program import BARE, children_of, clean_environment

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


class Terminal:
    def __init__(self, folder):
        self._folder = folder

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", "tmux", *words]
        return subprocess.run(command, cwd=self._folder, env=clean_environment(), capture_output=True, text=True).stdout

    def shows(self, text):
        return until(lambda: text in self.tmux("capture-pane", "-p", "-J"))

    @property
    def program(self):
        return children_of(int(self.tmux("display", "-p", "#{pane_pid}")))[0]

    @property
    def restored(self):
        return self.tmux("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}").strip() == "001"


@contextlib.contextmanager
def dashboard(folder, server):
    terminal = Terminal(folder)
    line = f"{sys.executable} -m phasescope {server.url} {BARE} -c 2 --osl 9 --json a.json; echo exit=$?; sleep 99"
    terminal.tmux("new-session", "-d", "-x", "100", "-y", "30", "env", "LANG=C.UTF-8", "sh", "-c", line)
    # No dashboard may outlive a test that is killed.
    terminal.tmux("run-shell", "-b", f"while kill -0 {os.getpid()}; do sleep 1; done; kill #{{pid}}")
    try:
        terminal.shows("gaps between tokens")
        until(lambda: len(server.requests) > 12)
        yield terminal
    finally:
        terminal.tmux("kill-server")


@pytest.mark.parametrize(("ending", "status"), [("q", 0), ("C-c", 130), (signal.SIGTERM, 143)])
def test_keys_move_real_load_and_every_ending_leaves_the_table(tmp_path, ending, status):
    with FakeServer() as server, dashboard(tmp_path, server) as terminal:
        terminal.tmux("send-keys", "]")
        until(lambda: server.peak == 4)
        os.kill(terminal.program, ending) if isinstance(ending, int) else terminal.tmux("send-keys", ending)
        terminal.shows(f"exit={status}")
        assert terminal.restored
    assert json.loads((tmp_path / "a.json").read_text())["levels"][-1]["concurrency"] == 4


def test_the_dashboard_outlives_its_engine(tmp_path):
    with FakeServer() as server, dashboard(tmp_path, server) as terminal:
        os.kill(children_of(terminal.program)[0], signal.SIGKILL)
        terminal.shows("The engine stopped")
        terminal.shows("gaps between tokens")
        terminal.tmux("send-keys", "3", "q")
        terminal.shows("exit=3")
        assert terminal.restored
    assert json.loads((tmp_path / "a.json").read_text())["requests"]["ok"] > 0
