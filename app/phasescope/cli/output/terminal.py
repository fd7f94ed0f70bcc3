"""The user at the terminal: the dashboard, and Ctrl-C or SIGTERM, which end a run with its results written."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from phasescope.cli.options.flags import Flags
from phasescope.cli.output.progress import Progress, is_terminal
from phasescope.cli.output.streams import takes_unicode
from phasescope.errors import PhasescopeError

if TYPE_CHECKING:
    from phasescope.session.control import Viewer

_READING_TIME_S = 3  # to read a line, and to press Ctrl-C
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interruption:
    """A signal ends the process at once until there are results to keep. From then on it is only noted."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.count = 0
        self._deferred = False

    @property
    def exit_status(self) -> int | None:
        if self.signal_number is None:
            return None
        return 128 + self.signal_number

    def defer(self) -> None:
        self._deferred = True
        self.catch_signals()  # again, since joining a Ray cluster replaces the handlers

    def catch_signals(self) -> None:
        for number in _STOP_SIGNALS:
            # Under nohup, a hang-up stays ignored.
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        self.signal_number = self.signal_number or number
        self.count += 1
        if not self._deferred:
            raise SystemExit(self.exit_status)


@contextmanager
def interruptions() -> Iterator[Interruption]:
    handlers_before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    interruption = Interruption()
    interruption.catch_signals()
    try:
        yield interruption
    except PhasescopeError:
        if interruption.exit_status is None:
            raise
        raise SystemExit(interruption.exit_status) from None  # the signal reached a child that was still starting
    finally:
        for number, handler in handlers_before.items():
            signal.signal(number, handler)


def pause_for_reading(progress: Progress) -> None:
    if progress.rewrites:
        time.sleep(_READING_TIME_S)


def wants_dashboard(flags: Flags) -> bool:
    return not flags.headless and is_terminal(sys.stdout)


def show_dashboard(viewer: "Viewer", flags: Flags, interruption: Interruption) -> None:
    from phasescope.tui.app import run_dashboard

    try:
        run_dashboard(
            viewer,
            ascii_only=flags.ascii or not takes_unicode(sys.stdout),
            theme=flags.theme,
            stop_requested=lambda: interruption.signal_number is not None,
        )
    except KeyboardInterrupt:
        interruption.signal_number = signal.SIGINT
