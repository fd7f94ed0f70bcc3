"""The entry point, which turns every way of ending into an exit status.

It imports next to nothing, so that Ctrl-C is handled from the first moment.
"""

import contextlib
import os
import signal
import sys

from phasescope.errors import BAD_INPUT, RUN_FAILED, PhasescopeError

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin on the workers' cores
    try:
        sys.unraisablehook = _on_swallowed_exception
        status = _run_command()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # all is done, and Python's own clean-up would print a traceback
    except KeyboardInterrupt:
        status = _INTERRUPTED
    sys.exit(status)


def _run_command() -> int:
    import click

    from phasescope.cli.commands import phasescope
    from phasescope.cli.writing import tell_user

    try:
        return int(phasescope.main(prog_name="phasescope", standalone_mode=False) or 0)
    except click.Abort:
        return _INTERRUPTED
    except click.ClickException as fault:
        with contextlib.suppress(OSError):
            fault.show()
        return BAD_INPUT
    except PhasescopeError as fault:
        tell_user(f"Error: {fault}\n")
        return fault.exit_status
    except Exception as fault:
        if isinstance(fault.__context__, KeyboardInterrupt):  # a library's import turned it into an error of its own
            return _INTERRUPTED
        if os.environ.get("PHASESCOPE_TRACEBACK"):
            sys.excepthook(type(fault), fault, fault.__traceback__)
        tell_user(f"Error: {_describe_unforeseen(fault)}\n")
        return RUN_FAILED


def _describe_unforeseen(fault: Exception) -> str:
    from phasescope.display import plain

    if isinstance(fault, MemoryError):
        return "phasescope ran out of memory. Lower the load or the prompt lengths, or use a larger machine."
    if isinstance(fault, OSError) and fault.strerror:
        cause = plain(f"{fault.filename or 'The operating system says'}: {fault.strerror}")
        return f"{cause}. Check the current folder, TMPDIR, the free disk space and `ulimit -a`."
    return (
        f"phasescope failed unexpectedly ({type(fault).__name__}: {plain(str(fault))}). This is a bug. "
        "Run it again with PHASESCOPE_TRACEBACK=1 to get the details for a report."
    )


def _on_swallowed_exception(swallowed: "sys.UnraisableHookArgs") -> None:
    """Python prints and ignores an exception in a finalizer, where a Ctrl-C during an import often lands."""
    if swallowed.exc_type is KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    if isinstance(swallowed.exc_value, SystemExit) and isinstance(swallowed.exc_value.code, int):
        os._exit(swallowed.exc_value.code)
    sys.__unraisablehook__(swallowed)
