"""What phasescope asks of the operating system. Nothing here needs a privilege, and a refusal changes nothing."""

import contextlib
import ctypes
import os
import struct
import sys
from pathlib import Path

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # the system call's number, since Python has no function for it
_SLICE_NS = 300_000  # a tenth of the kernel's default
# macOS calls its hard limit infinite and then refuses it, so lower limits are tried in turn.
_LOWER_FILE_LIMITS = (2**20, 2**16, 10_240)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**25  # what folding a batch takes

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"

_our_variables: set[str] = set()


def keep_numpy_to_one_thread() -> None:
    """Its idle threads would spin on the workers' cores."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        _our_variables.add(_BLAS_THREADS)


def keep_freed_memory() -> None:
    """Or glibc would give numpy's arrays back to the kernel after each batch, and fault their pages in again."""
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_THRESHOLD, _KEPT_BYTES // 4)
        set_option(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def users_environment() -> dict[str, str]:
    """For a server, which must not be held to one thread."""
    return {name: value for name, value in os.environ.items() if name not in _our_variables}


def usable_cores() -> int:
    """Within a container's quota too."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores, quota // period))
    return cores


class IdleCores:
    """How many of the cores that this process may use are idle, on average."""

    def __init__(self) -> None:
        self._ticks = (0, 0)
        self.since_last_asked()

    def since_last_asked(self) -> float:
        if sys.platform == "win32":
            return 0
        if sys.platform != "linux":
            return usable_cores() - os.getloadavg()[0]
        names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        ticks = [list(map(int, row[1:9])) for row in rows if row[0] in names]
        idle_before, all_before = self._ticks
        self._ticks = (sum(row[3] + row[4] for row in ticks), sum(map(sum, ticks)))
        return len(names) * (self._ticks[0] - idle_before) / max(1, self._ticks[1] - all_before)


def raise_file_limit() -> None:
    """Every stream needs a socket, and the usual limit is 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, *_LOWER_FILE_LIMITS):
        with contextlib.suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def ask_for_short_slices() -> None:
    """From Linux 6.12, a thread with a shorter time slice gets the core as it wakes, not milliseconds later."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return
    system_call = _SCHED_SETATTR.get(os.uname().machine)
    if system_call is None:
        return
    # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period
    attributes = struct.pack("=IIQiIQQQ", 48, 0, 0, os.nice(0), 0, _SLICE_NS, 0, 0)
    ctypes.CDLL(None).syscall(system_call, 0, attributes, 0)
