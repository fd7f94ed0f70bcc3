"""Charts over the run's time, all on one axis, with the moves of the dial marked."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from phasescope.analysis.figures.catalog import THROUGHPUT
from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import clock, percent, plain
from phasescope.report.page.markup import Html
from phasescope.report.page.plot import Axis, Place, Plot, figure, legend, linear_axis, short_number

_MAX_POINTS = 400
_MAX_TICKS = 5
_MAX_RULES = 16  # past this, only the moves whose labels fit are drawn
_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
_LETTER_PERCENT = 2.4  # of the narrowest chart's width


class ChartLine(NamedTuple):
    name: str  # in the legend
    ink: str
    points: Sequence[Place]


def throughput_figure(snapshot: Snapshot) -> Html | None:
    lines = [ChartLine("each second", "whole.thin", _by_second(snapshot.timeline.output_tokens))]
    for level in snapshot.levels:
        mean = THROUGHPUT.read(level)
        if mean.number and not mean.thin and level.duration_s and level.repeats == 1:
            ends_s = (level.start_s + level.settle_s, level.start_s + level.duration_s)
            lines.append(ChartLine("a level's mean", "mean", [(at_s, mean.number) for at_s in ends_s]))
    return _figure(snapshot, "Throughput over time", "output tokens a second", lines, size="tall")


def pressure_figures(snapshot: Snapshot) -> list[Html]:
    """What the client saw, and under it what the server said of itself."""
    line = snapshot.timeline

    def metric(name: str) -> list[Place]:
        at_s, values = snapshot.server_series(name).tolist()
        return list(zip(at_s, values, strict=True))

    seen = [
        ChartLine("streaming", "decode", _by_second(line.streaming)),
        ChartLine("waiting for a first token", "prefill", _by_second(line.waiting)),
    ]
    if line.errors.any():
        seen.append(ChartLine("errors a second", "bad", _by_second(line.errors)))
    reported = [ChartLine("running", "decode", metric("running")), ChartLine("queued", "prefill", metric("waiting"))]
    cache = [ChartLine("", "whole", metric("kv_usage"))]
    figures = [
        _figure(snapshot, "Requests in flight", "as the client saw them", seen),
        _figure(snapshot, "Requests in the server", "by its own metrics", reported),
        _figure(snapshot, "KV cache in use", "by the server's metrics", cache, percent, 1),
    ]
    if snapshot.preemptions():
        times_s, totals = snapshot.preemptions_so_far()
        preemptions = ChartLine("", "bad", list(zip(times_s.tolist(), totals.tolist(), strict=True)))
        figures.append(_figure(snapshot, "Preemptions", "since the run began", [preemptions]))
    return [each for each in figures if each]


def _by_second(values: np.ndarray) -> list[Place]:
    """Means over a few seconds each, in a long run."""
    step = max(1, math.ceil(len(values) / _MAX_POINTS))
    parts = ((start, values[start : start + step]) for start in range(0, len(values), step))
    return [(start + len(part) / 2, float(part.mean())) for start, part in parts]


def _time_axis(length_s: float) -> Axis:
    length_s = max(length_s, 1)
    hours_s = 3600 * math.ceil(length_s / _MAX_TICKS / 3600)
    step_s = next((step for step in _STEPS_S if step * _MAX_TICKS >= length_s), hours_s)
    return Axis(0, length_s, [(at_s, clock(at_s)) for at_s in range(0, int(length_s) + 1, step_s)])


def _figure(
    snapshot: Snapshot,
    title: str,
    gloss: str,
    lines: Sequence[ChartLine],
    label: Callable[[float], str] = short_number,
    at_least: float = 0,
    size: str = "low",
) -> Html | None:
    lines = [line for line in lines if len(line.points) > 1]
    if not lines:
        return None
    most = max(at_least, *(value for line in lines for _, value in line.points))
    plot = Plot(_time_axis(snapshot.now_s), linear_axis(most, label))
    marks = _moves(snapshot, plot)
    for line in lines:
        marks += [plot.area(line.points, line.ink), plot.line(line.points, line.ink)]
    names = dict.fromkeys((line.ink, line.name) for line in lines if line.name)
    key = legend(*names, ("move", "a change of load"))
    return figure(title, gloss, plot.drawn(f"{title} over time", marks, size=size), key)


def _moves(snapshot: Snapshot, plot: Plot) -> list[Html]:
    """A dashed line for each, labelled where there is room."""
    moves = snapshot.timeline.marks
    taken: list[tuple[float, float]] = []
    rules = []
    for move in sorted(moves, key=lambda move: move.kind == "pause"):  # loads get their labels first
        text = plain(move.label, 20)
        left = plot.x.place(move.at_s)
        right = left + _LETTER_PERCENT * (len(text) + 1)
        if all(right <= start or left >= end for start, end in taken):
            taken.append((left, right))
            rules.append(plot.rule(move.at_s, text, "move"))
        elif len(moves) <= _MAX_RULES:
            rules.append(plot.rule(move.at_s, "", "move"))
    return rules
