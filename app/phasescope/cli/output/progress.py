"""Progress on standard error: one line that is rewritten on a terminal, and a line now and then in a log."""

import math
import os
import sys
import time
from typing import TYPE_CHECKING, TextIO

from phasescope.cli.output.streams import tell_user, width_of
from phasescope.display import clock

if TYPE_CHECKING:
    from phasescope.analysis.live.snapshot import Snapshot
    from phasescope.session.control import Status

PROGRESS_EVERY_S = 0.1
_LOG_LINE_EVERY_S = 5


def is_terminal(stream: TextIO | None) -> bool:
    """One that can be drawn on. A stream that was closed at the start is None."""
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def can_ask() -> bool:
    """Whether someone is there to answer a question."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


class Progress:
    def __init__(self) -> None:
        self.rewrites = is_terminal(sys.stderr)
        self._shown = ""
        self._shown_s = -math.inf

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    @property
    def is_due(self) -> bool:
        """For a line that keeps changing."""
        return self.rewrites or time.monotonic() - self._shown_s >= _LOG_LINE_EVERY_S

    def show_on_terminal(self, text: str) -> None:
        if self.rewrites:
            self.show(text)

    def show(self, text: str) -> None:
        self._shown_s = time.monotonic()
        if text == self._shown:
            return
        self._shown = text
        if self.rewrites:
            tell_user(f"\r\x1b[K{text[: width_of(sys.stderr) - 1]}")
        else:
            tell_user(f"{text}\n")

    def say(self, text: str) -> None:
        """A line that stays."""
        self.clear()
        tell_user(f"{text}\n")

    def clear(self) -> None:
        if self._shown and self.rewrites:
            tell_user("\r\x1b[K")
        self._shown_s = time.monotonic()
        self._shown = ""


def progress_line(snapshot: "Snapshot", status: "Status") -> str:
    from phasescope.analysis.figures.catalog import AT_LEAST, ITL_P50, THROUGHPUT, TTFT_P50

    parts = [clock(snapshot.now_s)]
    if snapshot.simulated:
        parts.append("SIMULATED")
    if snapshot.setting and status.schedule_step:
        parts.append(f"{snapshot.setting.label()} ({status.schedule_step})")
    elif snapshot.setting:
        parts.append(snapshot.setting.label())
    if snapshot.current:
        figures = snapshot.current.figures
        parts.append(THROUGHPUT.text_of(figures))
        for name, figure in (("TTFT", TTFT_P50), ("ITL", ITL_P50)):
            if figure.read(figures).number is not None:
                parts.append(f"{name} {figure.text_of(figures)}".replace(AT_LEAST, ">= "))
    parts.append(f"{snapshot.requests.ok:,} ok")
    if snapshot.requests.failed:
        parts.append(f"{snapshot.requests.failed:,} failed")
    return "  ".join(parts)
