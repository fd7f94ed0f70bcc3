"""Both phases, what the load buys, and why."""

from textual.app import ComposeResult
from textual.containers import Horizontal

from phasescope.tui.pane import CHART_PERIOD_S, Pane
from phasescope.tui.panels import headline, latency, server_time, story, throughput, tradeoff, verdicts


def compose() -> ComposeResult:
    yield Pane(headline.draw, id="headline")
    yield Horizontal(Pane(latency.draw_ttft), Pane(latency.draw_itl))
    yield Horizontal(
        Pane(throughput.draw),  # its line gains a point once a second, and is traced only then
        Pane(tradeoff.draw, period_s=CHART_PERIOD_S, classes="aside"),
        classes="second",
    )
    yield Pane(server_time.draw, classes="server-time")
    yield Pane(story.draw, id="story")
    yield Pane(verdicts.draw, id="verdict")
