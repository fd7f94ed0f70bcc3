"""The views, each a layout of panels. A line in VIEWS gives one its tab and its digit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from textual.containers import Horizontal
from textual.widget import Widget

from phasescope.session.control import Status
from phasescope.tui.bars import fleet as fleet_bar
from phasescope.tui.bars import gpus
from phasescope.tui.pane import Bar, Pane, RowsPane
from phasescope.tui.panels import (
    errors,
    fleet,
    headline,
    help,
    latency,
    levels,
    steps,
    story,
    streams,
    timelines,
    tradeoff,
    tune,
    verdicts,
    workload,
)
from phasescope.tui.scene import Scene

_CHART_S = 1  # between two drawings; plotext is the costliest thing on the screen


@dataclass(frozen=True)
class View:
    name: str
    compose: Callable[[], Iterable[Widget]]  # the keys scroll its last pane
    is_list: bool = False  # the up and down arrows move in it, and leave the load alone
    stream_rows: int = 0  # how many requests it needs in each snapshot


def _live() -> Iterable[Widget]:
    yield Pane(headline.draw, id="headline")
    yield Horizontal(Pane(latency.draw_ttft), Pane(latency.draw_itl))
    throughput = Pane(timelines.draw_throughput)  # its line gains a point once a second, and is traced only then
    yield Horizontal(throughput, Pane(tradeoff.draw, _CHART_S, classes="aside"), classes="second")
    yield Pane(steps.draw_server_time, classes="server-time")
    yield Bar(gpus.lines, id="gpus")
    yield Bar(fleet_bar.lines)
    yield Pane(story.draw, id="story")
    yield Pane(verdicts.draw, id="verdict")


def _server() -> Iterable[Widget]:
    period_s = 2 * _CHART_S  # there are many lines here
    yield Pane(timelines.draw_reading, id="reading")
    yield Horizontal(Pane(timelines.draw_requests, period_s), Pane(timelines.draw_cache, period_s, classes="aside"))
    throughput = Pane(timelines.draw_throughput, period_s, classes="aside")
    yield Horizontal(Pane(timelines.draw_in_flight, period_s), throughput, classes="second")


def _steps() -> Iterable[Widget]:
    yield Pane(steps.draw_server_time, classes="server-time")
    yield Bar(gpus.lines)
    yield Pane(steps.draw, _CHART_S)


def _workload() -> Iterable[Widget]:
    yield Horizontal(Pane(workload.draw_prompts, _CHART_S), Pane(workload.draw_answers, _CHART_S))
    yield Horizontal(Pane(workload.draw_cost, _CHART_S, classes="aside"), Pane(workload.draw_mix), classes="second")


VIEWS = (
    View("live", _live),
    View("streams", lambda: [Pane(streams.Streams().draw, period_s=0.25)], stream_rows=400),
    View("levels", lambda: [Pane(levels.draw, _CHART_S)], is_list=True),
    View("server", _server),
    View("errors", lambda: [Pane(errors.draw)], is_list=True),
    View("workload", _workload),
    View("steps", _steps),
)
TUNE = View("tune", lambda: [Pane(tune.draw_curves, _CHART_S), Pane(tune.draw_setups, id="setups")], is_list=True)
FLEET = View("fleet", lambda: [RowsPane(fleet.draw, _CHART_S)], is_list=True)
HELP = View("help", lambda: [Pane(help.draw)], is_list=True)


def views_for(status: Status) -> tuple[View, ...]:
    """All that the run may come to have, in the order of their digits."""
    return (*VIEWS, TUNE, FLEET) if status.tuning else (*VIEWS, FLEET)


def views_in(scene: Scene) -> list[View]:
    return [view for view in views_for(scene.status) if view is not FLEET or scene.has_fleet]
