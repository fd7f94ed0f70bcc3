"""Runs one server, and ends it with all its children when standard input closes.

That pipe also closes when phasescope is killed. The supervisor adopts every process whose parent dies, so not even one
that detaches itself gets away. The command comes through the pipe, and how the server ended goes to standard output.
A container is no child of the command, so it is ended through its engine, and what sudo started is ended through sudo.
SIGUSR1 cuts the server's time to shut down short. The supervisor's status is 1 if a process outlived SIGKILL.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

_GRACE_S = 60  # between SIGTERM and SIGKILL. A GPU server needs tens of seconds.
_DYING_S = 60  # after SIGKILL, while the driver frees its memory
_LOOK_EVERY_S = 0.05
_CALL_TIMEOUT_S = 60  # for sudo or the container engine
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class _Order(NamedTuple):
    words: list[str]
    environment: dict[str, str]
    sudo: str | None  # as the command names it
    engine: list[str]  # the words that call the container engine, if the command runs a container
    label: str  # of that container alone

    def call(self, *words: str) -> str:
        try:
            return subprocess.check_output(
                words, env=self.environment, stdin=subprocess.DEVNULL, text=True, timeout=_CALL_TIMEOUT_S
            )
        except (OSError, subprocess.SubprocessError):
            return ""

    def tell_container(self, *action: str) -> bool:
        """Says whether there is one."""
        if not self.engine:
            return False
        found = self.call(*self.engine, "ps", "--all", "--quiet", "--filter", f"label={self.label}").split()
        if found:
            self.call(*self.engine, *action, *found)
        return bool(found)


class _Process(NamedTuple):
    id: int
    parent: int
    group: int
    ignores_sigterm: bool


def main() -> None:
    hurried = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: hurried.set())
    order = _Order(**json.loads(sys.stdin.readline()))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # only the pipe ends it. A handler, unlike SIG_IGN, is not inherited.
    try:
        server = subprocess.Popen(
            order.words,
            env=order.environment,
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
        _end_all(order, server.pid, hurried)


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


def _end_all(order: _Order, group: int, hurried: threading.Event) -> None:
    members = [process for process in _processes() if process.group == group]
    if members and all(process.ignores_sigterm for process in members):
        hurried.set()
    told: set[int] = set()  # a second SIGTERM would make some servers give up their shutdown
    if order.tell_container("kill", "--signal", "TERM"):
        told = _targets(order, group)
    deadline_s = time.monotonic() + _GRACE_S
    while True:
        untold = _targets(order, group) - told
        _send(order, signal.SIGTERM, untold)
        told |= untold
        time.sleep(_LOOK_EVERY_S)
        if hurried.is_set() or time.monotonic() > deadline_s or not _has_children():
            break
    order.tell_container("rm", "--force")
    deadline_s = time.monotonic() + _DYING_S
    while _has_children():
        if time.monotonic() > deadline_s:
            sys.exit(1)
        _send(order, signal.SIGKILL, _targets(order, group))
        time.sleep(_LOOK_EVERY_S)
    if sys.platform != "linux":  # orphans are not adopted there
        _send(order, signal.SIGKILL, {-group})


def _targets(order: _Order, group: int) -> set[int]:
    """The server's group, and this process's children outside it. Their children are adopted as they die."""
    children = [each for each in _processes() if each.parent == os.getpid()]
    if order.sudo and children:  # it passes a signal on, so one to its group would arrive twice
        return {each.id for each in children}
    return {-group, *(each.id for each in children if each.group != group)}


def _send(order: _Order, number: int, targets: set[int]) -> None:
    for target in targets:
        try:
            os.kill(target, number)
        except PermissionError:
            if order.sudo:
                order.call(order.sudo, "-n", "kill", f"-{number:d}", "--", str(target))
        except OSError:
            pass


def _processes() -> list[_Process]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_bytes().rpartition(b")")[2].split()
            ignored = int(fields[30]) & 1 << (signal.SIGTERM - 1)
            found.append(_Process(int(path.parent.name), int(fields[1]), int(fields[2]), bool(ignored)))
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
