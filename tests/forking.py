"""Starts phasescope's processes as forks of one that has done the imports, which are most of what a short run costs.

A fork has its own memory, folder and exit status, and runs the same `__main__` as a new interpreter would.
"""

import atexit
import gc
import importlib
import json
import os
import re
import resource
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import phasescope

_NOT_PRELOADED = re.compile(r"\.(tui|ray|parquet_rows)\b")  # large, and rarely needed
_IMPORTED_LATE = ("numpy.ma", "numpy.random")  # by numpy, on first use


class Forks:
    """The tests' end. The forks come from a process apart, since the tests' own has threads."""

    def __init__(self, environment):
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-P", __file__], env=environment, stdin=theirs)

    def ask(self, order, descriptors=()):
        socket.send_fds(self._socket, [b"!"], descriptors)
        self._socket.sendall(json.dumps(order).encode() + b"\n")
        return json.loads(self._socket.recv(100))

    def close(self):
        self._socket.close()
        self._process.wait()


class Fork:
    """A running `phasescope`, with as much of Popen as the tests use."""

    def __init__(self, forks, words, folder, environment, limits):
        self._forks, self.returncode = forks, None
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        self.stdout, self.stderr = map(os.fdopen, readers)
        order = {"words": words, "folder": str(folder), "environment": environment, "limits": list(limits.items())}
        self.pid = forks.ask(order, writers)
        for writer in writers:
            os.close(writer)

    def poll(self):
        self.returncode = self._forks.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=90):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, "it did not end"
            time.sleep(0.01)
        return self.returncode

    def communicate(self, timeout=90):
        if self.stdout.closed:
            return "", ""
        with self.stdout, self.stderr, ThreadPoolExecutor() as readers:
            readings = [readers.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                texts = [reading.result(timeout) for reading in readings]
            except TimeoutError:
                os.killpg(self.pid, signal.SIGKILL)
                raise
        self.wait(timeout)
        return texts

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkingPopen(subprocess.Popen):
    """Forks for `python -P -m phasescope...`. Other threads hold no lock that such a child needs."""

    def __init__(self, command, *, limits=(), **options):
        if list(command[1:3]) == ["-P", "-m"]:
            options["preexec_fn"] = lambda: _become(list(command[3:]), options.get("env"), limits)
        super().__init__(command, **options)


def _become(arguments, environment, limits):
    """Runs a module in place of the `exec` that would follow."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # which also lets the parent's Popen return
    atexit._clear()
    if environment is not None:
        os.environ.clear()
        os.environ.update(environment)
    for kind, bounds in limits:
        resource.setrlimit(kind, bounds)
        sys.dont_write_bytecode = True  # a limit on the size of files would cut it short, and break later imports
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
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
    threading._shutdown()  # as an interpreter does: a worker's last report is written by a thread
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _start(order, out, err):
    process = ForkingPopen(
        [sys.executable, "-P", "-m", "phasescope", *order["words"]],
        limits=order["limits"],
        cwd=order["folder"],
        env=order["environment"],
        stdin=subprocess.DEVNULL,
        stdout=out,
        stderr=err,
        start_new_session=True,
    )
    os.close(out)
    os.close(err)
    return process


def preload():
    app = Path(phasescope.__file__).parents[1]
    modules = (".".join(path.relative_to(app).with_suffix("").parts) for path in app.glob("phasescope/**/[a-z]*.py"))
    for module in (*modules, *_IMPORTED_LATE):
        if not _NOT_PRELOADED.search(module):
            importlib.import_module(module)


def _serve():
    gc.disable()
    preload()
    subprocess.Popen = ForkingPopen
    tests, started = socket.socket(fileno=0), {}
    lines = tests.makefile("rb")
    while True:
        knock, descriptors, *_ = socket.recv_fds(tests, 1, 2)
        if not knock:  # the tests have ended, or were killed
            for process in started.values():
                process.kill()
            return
        order = json.loads(lines.readline())
        if "poll" in order:
            answer = started[order["poll"]].poll()
        else:
            process = _start(order, *descriptors)
            answer = process.pid
            started[answer] = process
        tests.sendall(json.dumps(answer).encode())


if __name__ == "__main__":
    _serve()
