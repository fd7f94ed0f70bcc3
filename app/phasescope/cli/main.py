"""The entry point. It imports only what Python has loaded already, so that Ctrl-C is handled from the first moment."""

import os
import sys

_INTERRUPTED = 130  # 128 and SIGINT's number
_OBJECTS_BETWEEN_COLLECTIONS = 30_000  # at Python's 700, imports and the fold spend a tenth of their time collecting


def main() -> None:
    try:
        sys.unraisablehook = _on_swallowed_exception
        import gc
        import signal

        from phasescope.host import keep_freed_memory, keep_numpy_to_one_thread

        keep_numpy_to_one_thread()
        keep_freed_memory()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        from phasescope.cli.group import run_command_line

        status = run_command_line()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # all is done, and Python's own clean-up would print a traceback
    except KeyboardInterrupt:
        status = _INTERRUPTED
    sys.exit(status)


def _on_swallowed_exception(swallowed: "sys.UnraisableHookArgs") -> None:
    """Python prints and ignores an exception in a finalizer, where a Ctrl-C during an import often lands."""
    if swallowed.exc_type is KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    if isinstance(swallowed.exc_value, SystemExit) and isinstance(swallowed.exc_value.code, int):
        os._exit(swallowed.exc_value.code)
    sys.__unraisablehook__(swallowed)
