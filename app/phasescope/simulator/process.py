"""Starts the simulator in a process of its own, so that serving never delays measuring."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from phasescope.display import plain
from phasescope.errors import ServerError
from phasescope.servers.config import SchedulerConfig
from phasescope.servers.simulator import DEFAULTS
from phasescope.simulator.hardware import SERVED_COST
from phasescope.steps.cost import StepCost

START_TIMEOUT_S = 30


@contextmanager
def running_simulator(
    config: SchedulerConfig = DEFAULTS, cost: StepCost = SERVED_COST, owner_key: str = ""
) -> Iterator[str]:
    """Yields the URL. The child ends with the block, or when this process dies and its pipe closes."""
    setup = msgspec.json.encode([config, cost]).decode()
    # A file, since the dashboard owns the terminal and an unread pipe would fill.
    with tempfile.TemporaryFile() as log:
        try:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "phasescope.simulator", setup],  # -P: no import from the current folder
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C must not fail the requests in flight
            )
        except OSError as fault:
            raise _did_not_start(str(fault)) from None
        with child:
            try:
                assert child.stdin
                with suppress(BrokenPipeError):  # it has died, and its log says why
                    child.stdin.write(f"{owner_key}\n".encode())  # `ps` would show an argument
                url = _first_line(child)
                if not url.startswith("http://"):
                    log.seek(0)
                    last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise _did_not_start(last_words or "it gave no address")
                yield url
            finally:
                child.kill()  # it holds nothing worth saving


def _first_line(child: subprocess.Popen[bytes]) -> str:
    assert child.stdout
    watchdog = threading.Timer(START_TIMEOUT_S, child.kill)
    watchdog.start()
    try:
        return str(child.stdout.readline(), errors="replace").strip()
    finally:
        watchdog.cancel()


def _did_not_start(cause: str) -> ServerError:
    return ServerError(f"The simulator did not start: {plain(cause)}. Run `phasescope simulate` to see more.")
