"""Charts over the run's time, all on one axis, with the moves of the dial marked."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from phasescope.analysis.live.snapshot import Snapshot
from phasescope.display import clock, percent, plain
from phasescope.report.page.markup import Html
from phasescope.report.page.plot import Axis, Plot, Point, figure, legend, linear_axis, short_number

_MAX_POINTS = 400
_MAX_TICKS = 5
_MAX_RULES = 16  # past this, only the moves whose labels fit are drawn
_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
_LETTER_PERCENT = 2.4  # of the narrowest chart's width

Series = tuple[str, str, Sequence[Point]]  # a name, an ink and its points


def throughput_figure(snapshot: Snapshot) -> Html | None:
    points = _by_second(snapshot.timeline.output_tokens)
    means = [
        [(level.start_s + level.settle_s, rate), (level.start_s + level.duration_s, rate)]
        for level in snapshot.levels
        if (rate := level.throughput.output_tok_s)
    ]
    series: list[Series] = [
        ("each second", "whole.thin", points),
        *(("a level's mean", "mean", each) for each in means),
    ]
    return _figure(snapshot, "Throughput over time", "output tokens a second", series, size="tall")


def pressure_figures(snapshot: Snapshot) -> list[Html]:
    """What the client saw, and under it what the server said of itself."""
    line = snapshot.timeline

    def metric(name: str) -> list[Point]:
        at_s, values = snapshot.server_series(name).tolist()
        return list(zip(at_s, values, strict=True))

    seen = [
        ("streaming", "decode", _by_second(line.streaming)),
        ("waiting for a first token", "prefill", _by_second(line.waiting)),
        ("errors a second", "bad", _by_second(line.errors) if line.errors.any() else []),
    ]
    said = [("running", "decode", metric("running")), ("waiting", "prefill", metric("waiting"))]
    preemptions = list(zip(*(column.tolist() for column in snapshot.preemptions_so_far()), strict=True))
    figures = [
        _figure(snapshot, "Requests in flight", "as the client saw them", seen),
        _figure(snapshot, "Requests in the server", "by its own metrics", said),
        _figure(
            snapshot, "KV cache in use", "by the server's metrics", [("", "whole", metric("kv_usage"))], percent, 1
        ),
    ]
    if any(count for _, count in preemptions):
        figures.append(_figure(snapshot, "Preemptions", "since the run began", [("", "bad", preemptions)]))
    return [each for each in figures if each]


def _by_second(values: np.ndarray) -> list[Point]:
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
    series: Sequence[Series],
    label: Callable[[float], str] = short_number,
    at_least: float = 0,
    size: str = "low",
) -> Html | None:
    series = [each for each in series if len(each[2]) > 1]
    if not series:
        return None
    most = max(at_least, *(value for _, _, points in series for _, value in points))
    plot = Plot(_time_axis(snapshot.now_s), linear_axis(most, label))
    marks, free_from = [], 0.0
    for move in snapshot.timeline.marks:
        text, place = plain(move.label, 20), plot.x.place(move.at_s)
        fits = place >= free_from
        if fits or len(snapshot.timeline.marks) <= _MAX_RULES:
            marks.append(plot.rule(move.at_s, text if fits else "", "move"))
        if fits:
            free_from = place + _LETTER_PERCENT * (len(text) + 1)
    marks += [mark for _, ink, points in series for mark in (plot.area(points, ink), plot.line(points, ink))]
    names = dict.fromkeys((ink, name) for name, ink, _ in series if name)
    return figure(
        title, gloss, plot.drawn(f"{title} over time", marks, size=size), legend(*names, ("move", "a move of the load"))
    )
