"""The views. To add one, write its module and give it a line in VIEWS."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.app import ComposeResult

from phasescope.session.control import Status
from phasescope.tui.views import errors, help, levels, live, server, steps, streams, tune, workload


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
TUNE = View("tune", tune.compose, is_list=True)
HELP = View("help", help.compose, is_list=True)


def views_for(status: Status) -> tuple[View, ...]:
    return (*VIEWS, TUNE) if status.tuning else VIEWS
