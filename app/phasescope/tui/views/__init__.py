"""The views. To add one, write its module and give it a line in VIEWS."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult

from phasescope.tui.views import errors, help, levels, live, server, steps, streams, workload


@dataclass(frozen=True)
class View:
    name: str
    compose: Callable[[], ComposeResult]  # the keys scroll its last pane
    is_list: bool = False  # the up and down arrows move in it, and leave the load alone
    stream_rows: int = 0  # how many requests it needs in each snapshot


VIEWS = (
    View("live", live.compose),
    View("streams", streams.compose, stream_rows=400),
    View("levels", levels.compose, is_list=True),
    View("server", server.compose),
    View("errors", errors.compose, is_list=True),
    View("workload", workload.compose),
    View("steps", steps.compose),
)
HELP = View("help", help.compose, is_list=True)
