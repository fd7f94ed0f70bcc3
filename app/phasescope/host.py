"""What phasescope asks of the operating system. Nothing here needs a privilege, and a refusal changes nothing."""

import contextlib
import ctypes
import os
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # the system call's number, since Python has no function for it
_SLICE_NS = 300_000  # a tenth of the kernel's default
# macOS calls its hard limit infinite and then refuses it, so lower limits are tried in turn.
_LOWER_FILE_LIMITS = (2**20, 2**16, 10_240)

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"

_our_variables: set[str] = set()


def keep_numpy_to_one_thread() -> None:
    """Its idle threads would spin on the workers' cores."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        _our_variables.add(_BLAS_THREADS)


def users_environment() -> dict[str, str]:
    """For a server, which must not be held to one thread."""
    return {name: value for name, value in os.environ.items() if name not in _our_variables}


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
