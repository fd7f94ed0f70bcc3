"""The server's own settings and metrics, the latter on the time axis of the client's."""

from collections.abc import Callable
from functools import partial

from textual.app import ComposeResult
from textual.containers import Horizontal

from phasescope.analysis.live.sentences import config_text
from phasescope.display import percent, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, first_fit, joined, wrapped
from phasescope.tui.pane import CHART_PERIOD_S, Pane
from phasescope.tui.panels import throughput, timechart
from phasescope.tui.panels.timechart import TimeSeries, by_second
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading, labelled, swatch

STALE_S = 3  # the metrics are read once a second
BATCH = Text("⣿", "decode-fill")
QUEUE = Text("░", "queue")  # the queue is stacked on the batch


def compose() -> ComposeResult:
    chart: Callable[..., Pane] = partial(Pane, period_s=2 * CHART_PERIOD_S)  # there are many lines here
    yield Pane(_draw_reading, id="reading")
    yield Horizontal(chart(_draw_requests), chart(_draw_cache, classes="aside"))
    yield Horizontal(chart(_draw_client), chart(throughput.draw, classes="aside"), classes="second")


def _draw_reading(canvas: Canvas, scene: Scene) -> None:
    snapshot = scene.snapshot
    settings = Text(config_text(snapshot.config))
    if not settings.text:
        settings = Text("not reported", "muted")
    canvas.part(0, 1).write_lines(wrapped([settings], canvas.width, label=[Text("Settings ", "muted")], most=3))
    if not snapshot.server:
        lack = "No metrics from the server."
        advice = f"{lack} Name its Prometheus page with --metrics URL."
        canvas.write(0, 0, first_fit(canvas.width, [Text(advice, "muted")], [Text(lack, "muted")]))
        return
    last = snapshot.server[-1]
    age_s = max(snapshot.now_s - last.at_us / 1e6, 0)
    age = Text(f"read {age_s:.0f} s ago", "muted")
    if age_s > STALE_S:
        age = Text(f"! last read {age_s:.0f} s ago", "warning")
    figures = scene.level.server if scene.level else None
    facts = [[Text(plain(snapshot.info.server or "server"), "strong")]]
    if figures and figures.preemptions is not None:
        facts.append(
            labelled("preemptions in this level", f"{figures.preemptions:,}", "bad" if figures.preemptions else "text")
        )
    if figures and figures.cache_hit_share is not None:
        facts.append(labelled("prefix cache hits", percent(figures.cache_hit_share), "text"))
    canvas.write(0, 0, apart(joined(facts, " · "), [age], canvas.width))


def _draw_requests(canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed(*heading("Requests", "strong", "by the server's metrics"))
    at_s, running, waiting = scene.snapshot.server_series("running", "waiting")
    if not len(at_s):
        inside.say("Not reported", "vLLM, SGLang, TGI, TensorRT-LLM and llama.cpp with --metrics report them.")
        return
    timechart.draw(
        inside,
        scene,
        [TimeSeries(at_s, running + waiting, "prefill", QUEUE), TimeSeries(at_s, running, "decode", BATCH)],
    )
    canvas.footnote(_legend(f"{running[-1]:,.0f} running", f"{waiting[-1]:,.0f} queued"))


def _draw_client(canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed(*heading("Requests", "strong", "as the client sees them"))
    timeline = scene.snapshot.timeline
    if not timeline.in_flight.any():
        inside.say("None sent yet")
        return
    streaming = timeline.streaming
    timechart.draw(
        inside, scene, [by_second(timeline.in_flight, "prefill", QUEUE), by_second(streaming, "decode", BATCH)]
    )
    canvas.footnote(_legend(f"{streaming[-1]:,.0f} streaming", f"{timeline.waiting[-1]:,.0f} waiting"))


def _legend(served: str, waiting: str) -> Line:
    return joined([swatch(BATCH.text, "decode", served), swatch(QUEUE.text, QUEUE.ink, waiting)])


def _draw_cache(canvas: Canvas, scene: Scene) -> None:
    at_s, usage = scene.snapshot.server_series("kv_usage")
    if not len(at_s):
        canvas.framed(*heading("KV cache")).say(
            "Not reported", "When it is full, the server preempts requests to make room."
        )
        return
    inside = canvas.framed(*heading("KV cache", "strong", f"{percent(usage[-1])} full now"))
    timechart.draw(inside, scene, [TimeSeries(at_s, usage, "accent", timechart.AREA)], top=1, label=percent)
    if total := scene.snapshot.preemptions():
        canvas.footnote([Text(f"preemptions in this run: {total:,.0f}", "bad")])
