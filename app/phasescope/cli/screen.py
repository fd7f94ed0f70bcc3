"""Opens the dashboard, for a live run or a replay."""

import signal
import sys

from phasescope.analysis.live.builder import Baseline
from phasescope.cli.overrides import Flags
from phasescope.cli.progress import is_terminal
from phasescope.cli.recordings import recording_path
from phasescope.cli.signals import Interruption
from phasescope.session.control import Viewer
from phasescope.session.results import read_baseline


def wants_dashboard(flags: Flags) -> bool:
    return not flags["headless"] and is_terminal(sys.stdout)


def baseline_of(flags: Flags) -> Baseline | None:
    return read_baseline(recording_path(flags["baseline"])) if flags["baseline"] else None


def show_dashboard(viewer: Viewer, flags: Flags, interruption: Interruption) -> None:
    from phasescope.tui.app import run_dashboard

    ascii_only = flags["ascii"] or not (sys.stdout.encoding or "").lower().startswith("utf")
    try:
        run_dashboard(
            viewer, ascii_only=ascii_only, theme=flags["theme"], stop_requested=lambda: bool(interruption.number)
        )
    except KeyboardInterrupt:
        interruption.number = signal.SIGINT
