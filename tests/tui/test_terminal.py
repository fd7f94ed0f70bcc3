"""The dashboard in a process of its own, on a real pseudo-terminal."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")

PROGRAM = """
import signal
from phasescope.tui.app import run_dashboard
from tests.dials import VirtualDial

hung_up = []
signal.signal(signal.SIGHUP, lambda *_: hung_up.append(True))
run_dashboard(VirtualDial(), ascii_only=False, theme=None, stop_requested=lambda: bool(hung_up))
"""


def test_it_draws_on_standard_output_and_returns_when_its_terminal_closes():
    ours, theirs = pty.openpty()
    root = Path(__file__).parents[2]
    child = subprocess.Popen(
        [sys.executable, "-c", PROGRAM], stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL, cwd=root
    )
    os.close(theirs)
    try:
        shown = b""
        while b"TTFT" not in shown:
            shown += os.read(ours, 65536)
        child.send_signal(signal.SIGHUP)
        os.close(ours)
        assert child.wait(30) == 0
    finally:
        child.kill()
