"""A real Ray cluster of two nodes, in network namespaces that are joined to each other and to nothing else.

Ray probes cloud metadata addresses when it starts, so it is only ever run in here.
"""

import contextlib
import ctypes
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.program import clean_environment

HEAD, SECOND = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
CLOCK_AHEAD_S = 1_000_000
_CLONE_NEWNET = 0x40000000


def wait_for(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


class Cluster:
    """The second node's monotonic clock is far ahead, and it sees `head_only` as an empty folder."""

    def __init__(self):
        self.spaces = {node: f"phasescope{os.getpid()}-{index}" for index, node in enumerate((HEAD, SECOND))}
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, since it holds Unix sockets
        self.head_only, self.second_path = self.folder / "head_only", self.folder / "second_path"
        self.environment = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray asks for one by default
            "HOME": str(self.folder),
        }

    def start(self):
        self.head_only.mkdir()
        self.second_path.mkdir()
        for space in self.spaces.values():
            ip(f"netns add {space}")
        ip(f"-n {self.spaces[HEAD]} link add name wire type veth peer name wire netns {self.spaces[SECOND]}")
        for node, space in self.spaces.items():
            for line in (f"address add {node}/24 dev wire", "link set dev wire up", "link set dev lo up"):
                ip(f"-n {space} {line}")
            assert [route.split()[0] for route in ip(f"-n {space} route").splitlines()] == ["10.77.0.0/24"]
        self._start_ray(HEAD, [], ["--head", "--port=6379", "--include-dashboard=false"])
        self.start_second()

    def start_second(self):
        apart = ["unshare", "--time", f"--monotonic={CLOCK_AHEAD_S}", "--mount", "--fork"]
        hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.head_only]
        self._start_ray(SECOND, apart + hide, [f"--address={ADDRESS}"], PYTHONPATH=str(self.second_path))

    def _start_ray(self, node, wrapper, options, **environment):
        ray = [Path(sys.executable).with_name("ray"), "start", f"--node-ip-address={node}", "--num-cpus=2"]
        # No setting turns the metadata probes off, so they are given a closed port of the namespace as their proxy.
        environment |= {"http_proxy": "http://127.0.0.1:9", "no_proxy": f"{HEAD},{SECOND},127.0.0.1,localhost"}
        with (self.folder / "start.log").open("a") as log:
            started = subprocess.run(
                ["ip", "netns", "exec", self.spaces[node], *wrapper, *ray, "--object-store-memory=100000000", *options],
                env=clean_environment() | self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=120,
            )
        assert started.returncode == 0, (self.folder / "start.log").read_text()

    @contextlib.contextmanager
    def inside(self, node):
        """Moves this thread there, and with it the threads and processes that it starts."""
        libc = ctypes.CDLL(None)
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.spaces[node]).open() as there:
            assert libc.setns(there.fileno(), _CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), _CLONE_NEWNET) == 0

    def pids(self, node, command=""):
        """Of the node's processes whose command line holds `command`."""
        found = []
        for pid in map(int, ip(f"netns pids {self.spaces[node]}").split()):
            with contextlib.suppress(OSError):
                if pid != os.getpid() and command.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found

    def kill(self, node, command=""):
        pids = self.pids(node, command)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return pids

    def end(self):
        for node, space in self.spaces.items():
            if Path("/run/netns", space).exists():
                wait_for(lambda node=node: not self.kill(node))
                ip(f"netns delete {space}")
        shutil.rmtree(self.folder)
