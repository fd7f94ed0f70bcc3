"""What a worker asks of the operating system. Nothing here needs a privilege, and a refusal changes nothing."""

import contextlib
import ctypes
import os
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Python has no call for it
_SLICE_NS = 300_000


def raise_file_limit() -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 2**20, 2**16, 10240):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def ask_for_short_slices() -> None:
    """From Linux 6.12, a thread with a shorter slice takes the core as it wakes, not milliseconds later."""
    if sys.platform == "linux" and (call := _SCHED_SETATTR.get(os.uname().machine)) and not os.sched_getscheduler(0):
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period
        wish = struct.pack("=IIQiIQQQ", 48, 0, 0, os.nice(0), 0, _SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, wish, 0)
