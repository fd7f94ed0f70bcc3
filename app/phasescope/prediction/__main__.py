"""One forecast, in a process that gives way to all others. It ends early if its standard input does."""

import os
import pickle
import sys
import threading

_LOWEST_PRIORITY = 19


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _answer() -> None:
    os.nice(_LOWEST_PRIORITY)
    from phasescope.prediction.forecast import forecast_for  # after `nice`, since loading numpy takes a while

    question = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pickle.dump(forecast_for(question), sys.stdout.buffer)


if __name__ == "__main__":
    _answer()
