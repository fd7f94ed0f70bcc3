"""Charts over the run's time, all on one axis, with the moves of the dial marked."""

import math
from collections.abc import Iterator

import numpy as np

from phasescope.analysis.figures.catalog import THROUGHPUT
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import clock, percent, plain
from phasescope.report.charts import Axis, Series, by_second, linear_axis
from phasescope.report.fleet import replica_change_text
from phasescope.report.page.markup import Html
from phasescope.report.page.plot import CELLS, Plot, figure, legend

_MAX_POINTS = 400
_MAX_TICKS = 5
_MAX_RULES = 16  # past this, only the moves whose labels fit are drawn
_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)


def throughput_figure(snapshot: Snapshot) -> Html | None:
    lines = [by_second(snapshot.timeline.output_tokens, "whole.thin", "each second")]
    for level in snapshot.levels:
        mean = THROUGHPUT.read(level)
        if mean.number and not mean.thin and level.duration_s and level.repeats == 1:
            ends_s = level.start_s + np.array([level.settle_s, level.duration_s])
            lines.append(Series(ends_s, np.full(2, mean.number), "mean", "a level's mean"))
    return _figure(snapshot, "Throughput over time", "output tokens a second", *lines, size="tall")


def pressure_figures(snapshot: Snapshot) -> Iterator[Html | None]:
    """What the client saw, and under it what the server said of itself."""
    line = snapshot.timeline
    seen = [
        by_second(line.streaming, "decode", "streaming"),
        by_second(line.waiting, "prefill", "waiting for a first token"),
    ]
    if line.errors.any():
        seen.append(by_second(line.errors, "bad", "errors a second"))
    yield _figure(snapshot, "Requests in flight", "as the client saw them", *seen)
    running = Series(*snapshot.server_series("running"), "decode", "running")
    queued = Series(*snapshot.server_series("waiting"), "prefill", "queued")
    yield _figure(snapshot, "Requests in the server", "by its own metrics", running, queued)
    cache = Series(*snapshot.server_series("kv_usage"), "whole")
    yield _figure(snapshot, "KV cache in use", "by the server's metrics", cache, y=linear_axis(0, 1, CELLS, percent))
    if snapshot.preemptions():
        yield _figure(snapshot, "Preemptions", "since the run began", Series(*snapshot.preemptions_so_far(), "bad"))


def _time_axis(length_s: float) -> Axis:
    hours_s = 3600 * math.ceil(length_s / _MAX_TICKS / 3600)
    step_s = next((step for step in _STEPS_S if step * _MAX_TICKS >= length_s), hours_s)
    return Axis(0, length_s, range(0, int(length_s) + 1, step_s), clock, CELLS)


def _figure(
    snapshot: Snapshot, title: str, gloss: str, *series: Series, y: Axis | None = None, size: str = "low"
) -> Html | None:
    time = _time_axis(max(snapshot.now_s, 1))
    lines = [(each, each.points(time, _MAX_POINTS)) for each in series if len(each.values) > 1]
    if not lines:
        return None
    plot = Plot(time, y or linear_axis(0, max(value for _, points in lines for _, value in points), CELLS))
    marks = [plot.line(points, each.ink, filled=True) for each, points in lines]
    names = {each.ink: each.name for each, _ in lines if each.name} | {"move": "a change of load"}
    if snapshot.replica_changes:
        names["change"] = "a replica joined, left or restarted"
    drawn = plot.drawn(f"{title} over time", _rules(snapshot, plot), marks, size=size)
    return figure(title, gloss, drawn, legend(names.items()))


def _rules(snapshot: Snapshot, plot: Plot) -> Iterator[Html]:
    """A line for each move of the dial and each change in the fleet, labelled where there is room."""
    moves = sorted(snapshot.timeline.marks, key=lambda move: move.kind == "pause")  # loads get their labels first
    rules = [(move.at_s, plain(move.label, 20), "move", "") for move in moves]
    rules += [
        (each.at_s, each.kind, "change", replica_change_text(each, plain(each.name)))
        for each in snapshot.replica_changes
    ]
    taken: set[int] = set()
    for at_s, text, ink, tip in rules:
        left = plot.x.column(at_s)
        columns = range(left, left + len(text) + 1)
        if taken.isdisjoint(columns):
            taken.update(columns)
            yield plot.rule(at_s, text, ink, tip)
        elif tip or len(moves) <= _MAX_RULES:
            yield plot.rule(at_s, "", ink, tip)
