"""Runs one server, and ends it with all its children when standard input closes.

That pipe also closes when phasescope is killed. The keeper adopts every process whose parent dies, so not even one
that detaches itself gets away. The command comes through the pipe, and how the server ended goes to standard output.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

_GRACE_S = 3  # between SIGTERM and SIGKILL
_LOOK_EVERY_S = 0.05
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    order = json.loads(sys.stdin.readline())
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # only the pipe ends it. A handler, unlike SIG_IGN, is not inherited.
    try:
        server = subprocess.Popen(
            order["words"],
            env=order["environment"],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as fault:
        print(f"could not be run ({fault.strerror})")
        return
    try:
        while server.poll() is None and not select.select([sys.stdin], [], [], _LOOK_EVERY_S)[0]:
            pass
        if server.returncode is not None:
            print(_ending(server.returncode), flush=True)
    finally:
        _end_all(server.pid)


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, as when the machine runs out of memory"
    if status < 0:
        return f"was ended by signal {-status}"
    if status == 0:
        return "exited, though it must stay in the foreground"
    return f"exited with status {status}"


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _end_all(group: int) -> None:
    _send(signal.SIGTERM, group)
    deadline_s = time.monotonic() + _GRACE_S
    while _has_children():
        if time.monotonic() > deadline_s:
            _send(signal.SIGKILL, group)
        time.sleep(_LOOK_EVERY_S)
    if sys.platform != "linux":  # orphans are not adopted there
        _send(signal.SIGKILL, group)


def _send(number: int, group: int) -> None:
    """To the server's group, and to this process's children. Their children are adopted as they die."""
    for process in {-group, *_children()}:
        with contextlib.suppress(OSError):
            if process < 0 or os.getpgid(process) != group:
                os.kill(process, number)


def _children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.parent.name))
    return found


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main()
