"""Starts phasescope's processes as forks of one that has done the imports, which are most of what a short run costs.

A fork has its own memory, folder and exit status, and runs the same `__main__` as a new interpreter would.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import traceback

TIMEOUT_S = 90
PRELOADED = (
    "cli.group",
    "cli.commands.predict",
    "cli.commands.report",
    "cli.commands.run",
    "client.worker.main",
    "session.live",
    "simulator.server",
)


class Forks:
    """The tests' end. The forks come from a process apart, since the tests' own has threads."""

    def __init__(self, environment):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def run(self, words, folder, environment):
        """Returns the exit status, and what went to standard output and to standard error."""
        print(json.dumps([words, str(folder), environment]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


class _ForkingPopen(subprocess.Popen):
    """Forks for `python -P -m phasescope...`, unless another thread might be holding a lock."""

    def __init__(self, command, **options):
        if command[1:3] == ["-P", "-m"] and threading.active_count() == 1:
            options["preexec_fn"] = lambda: _become(command[3:], options.get("env"))
        super().__init__(command, **options)


def _become(arguments, environment):
    """Runs a module in place of the `exec` that would follow."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # which also lets the parent's Popen return
    if environment is not None:
        os.environ.clear()
        os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = arguments
    gc.freeze()
    gc.enable()
    status = 0
    try:
        runpy.run_module(arguments[0], run_name="__main__")
    except SystemExit as end:
        status = end.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run(words, folder, environment):
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "phasescope", *words],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            out, err = process.communicate()
            err += f"It had not ended after {TIMEOUT_S} s."
    return process.returncode, out, err


def _serve():
    for module in PRELOADED:
        importlib.import_module(f"phasescope.{module}")
    subprocess.Popen = _ForkingPopen
    for line in sys.stdin:
        print(json.dumps(_run(*json.loads(line))), flush=True)


if __name__ == "__main__":
    _serve()
