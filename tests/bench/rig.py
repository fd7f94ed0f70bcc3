"""The metronome on one core, a client on the other, and what the client costs. Linux only."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import trustme

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "phasescope-race")
PHASESCOPE = str(Path(sys.executable).with_name("phasescope"))
CORES = sorted(os.sched_getaffinity(0))


def on_core(index):
    return lambda: os.sched_setaffinity(0, {CORES[index]})


def watch_steal():
    """Gives a function for the share of the time since now for which the host kept the client's core from running."""
    began, before_s = time.monotonic(), _stolen_s()
    return lambda: (_stolen_s() - before_s) / (time.monotonic() - began)


def _stolen_s():
    line = next(line for line in Path("/proc/stat").read_text().splitlines() if line.startswith(f"cpu{CORES[-1]} "))
    return int(line.split()[8]) / os.sysconf("SC_CLK_TCK")


@dataclass
class Metronome:
    url: str

    def truth(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/truth", timeout=60) as reply:
            return json.load(reply)


@contextlib.contextmanager
def metronome(options="", tls=False):
    """With `tls` it also answers at https://, which needs OpenSSL's headers."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "metronome")
        build = ["cc", "-O2", "-o", program, Path(__file__).with_name("metronome.c")]
        if tls:
            build += ["-DTLS", "-lssl", "-lcrypto"]
            trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(f"{program}.pem")
            options += f" -c {program}.pem"
        subprocess.run(build, check=True)
        with subprocess.Popen([program, *options.split()], stdout=subprocess.PIPE, preexec_fn=on_core(0)) as server:
            try:
                yield Metronome(server.stdout.readline().decode().strip())
            finally:
                server.kill()


class Cost(NamedTuple):
    cpu_s: float = 0
    memory_mb: float = 0  # proportional, so that shared pages count once
    heap_mb: float = 0  # without libraries, whose share changes as other programs come and go
    files: int = 0


def cost_of(pid):
    folder = Path("/proc", str(pid))
    times = (folder / "stat").read_text().rpartition(")")[2].split()[11:15]
    pages = (folder / "smaps_rollup").read_text()
    sizes_mb = (int(pages.split(name)[1].split()[0]) / 1024 for name in ("Pss:", "Anonymous:"))
    return Cost(sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), *sizes_mb, len(list((folder / "fd").iterdir())))


def cost_of_family(pid):
    """A process and all its descendants."""
    total, family, parents = Cost(), [pid], {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
        with contextlib.suppress(OSError, IndexError):
            total = Cost(*map(sum, zip(total, cost_of(member), strict=True)))
    return total


class Terminal:
    """phasescope's dashboard in a tmux of its own."""

    def __init__(self, folder, arguments, size=(160, 50), cores=CORES[-1:]):
        self._socket = Path(folder, "tmux")
        line = f"exec taskset -c {','.join(map(str, cores))} {shlex.quote(PHASESCOPE)} {arguments}"
        self.tmux(
            "new-session", "-d", "-x", size[0], "-y", size[1], "-c", folder, "env", "LANG=C.UTF-8", "sh", "-c", line
        )
        self.pid = int(self.tmux("display", "-p", "#{pane_pid}"))

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, preexec_fn=on_core(0)).stdout

    def press(self, *keys):
        self.tmux("send-keys", "--", *keys)

    def text(self):
        return self.tmux("capture-pane", "-p")

    def close(self):
        self.tmux("kill-server")
