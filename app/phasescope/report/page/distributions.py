"""Histograms on a log axis."""

from collections.abc import Callable, Iterable

import numpy as np

from phasescope.analysis.figures.summary import Spread
from phasescope.analysis.live.snapshot import Panels, Shape, WorkloadView
from phasescope.display import milliseconds, number, plain
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, Plot, figure, legend, linear_axis, log_axis, short_number, short_time

_BINS = 56
_LOWEST_BAR = 0.035  # so that one stall shows beside ten thousand smooth gaps
_HEIGHT = Axis(0, 1)
_FLOOR_MS = 1


def shared_axis(shapes: Iterable[Shape], limits_ms: Iterable[float]) -> Axis:
    """One axis for every level, so that a shift between them can be seen."""
    ends = [end for shape in shapes for end in shape.ends]
    return log_axis([*ends, *limits_ms], short_time, _FLOOR_MS)


def ttft_figure(now: Panels, before: Panels | None, axis: Axis, limits_ms: dict[str, float]) -> Html:
    waiting = now.waiting if len(now.waiting.values) else None
    return figure(
        "Scheduled TTFT" if now.scheduled else "TTFT",
        "when does an answer start?",
        _percentiles(now.ttft_ms, milliseconds, now.at_least, _thin(now, "ttft_ms")),
        _histogram("TTFT", axis, "prefill", now.ttft, before.ttft if before else None, limits_ms, waiting),
        _legend("prefill", now, before, ("bad", "no first token: time waited") if waiting else None),
        ink="prefill",
    )


def itl_figure(now: Panels, before: Panels | None, axis: Axis, limits_ms: dict[str, float]) -> Html:
    return figure(
        "ITL",
        "does it flow?",
        _percentiles(now.figures.itl_ms, milliseconds, thin=_thin(now, "itl_ms")),
        _histogram("ITL", axis, "decode", now.itl, before.itl if before else None, limits_ms),
        _legend("decode", now, before),
        ink="decode",
    )


def workload_figures(workload: WorkloadView) -> list[Html]:
    figures = [
        figure(
            title,
            "tokens",
            _percentiles(spread, lambda tokens: f"{tokens:,.0f}"),
            _histogram(title, log_axis(shape.ends, short_number, 1), ink, shape, None, {}),
            ink=ink,
        )
        for title, ink, shape, spread in (
            ("Prompts", "prefill", workload.input_tokens, workload.figures.input_length),
            ("Answers", "decode", workload.output_tokens, workload.figures.output_length),
        )
        if len(shape.values)
    ]
    return [*figures, _ttft_by_length(workload)] if len(workload.ttft_by_length) > 1 else figures


def _ttft_by_length(workload: WorkloadView) -> Html:
    points = [(band.input_tokens, band.ttft_ms.p50) for band in workload.ttft_by_length]
    plot = Plot(log_axis((x for x, _ in points), short_number, 1), linear_axis(max(y for _, y in points), short_time))
    dots = (plot.dot(point, "prefill", f"{number(point[0])} tokens: {milliseconds(point[1])}", 4) for point in points)
    drawn = plot.drawn("Median TTFT against prompt length", plot.line(points, "prefill"), dots)
    return figure("Median TTFT", "by prompt tokens, all levels", drawn, ink="prefill")


def _thin(panels: Panels, name: str) -> frozenset[str]:
    return frozenset(each.removeprefix(f"{name}.") for each in panels.thin if each.startswith(name))


def _percentiles(
    spread: Spread | None,
    shown: Callable[[float], str],
    at_least: frozenset[str] = frozenset(),
    thin: frozenset[str] = frozenset(),
) -> Html:
    if spread is None:
        return tag("p.percentiles", "no sample")
    values = []
    for which in ("p50", "p95", "p99"):
        text = "≥" * (which in at_least) + shown(getattr(spread, which))
        value = tag("b.dim", text, tag("sup", "?"), title="too few samples") if which in thin else tag("b", text)
        values.append(tag("span", f"{which} ", value))
    return tag("p.percentiles", values)


def _legend(ink: str, now: Panels, before: Panels | None, more: tuple[str, str] | None = None) -> Html:
    return legend((ink, plain(now.label)), ("before", plain(before.label)) if before else None, more)


def _histogram(
    name: str,
    axis: Axis,
    ink: str,
    shape: Shape,
    before: Shape | None,
    limits_ms: dict[str, float],
    waiting: Shape | None = None,
) -> Html:
    plot, own = Plot(axis, _HEIGHT), _binned(shape, axis)
    whole = own + _binned(waiting, axis)
    earlier = _binned(before, axis)
    marks = [
        plot.bars(_heights(earlier, earlier.max()), "before"),
        plot.bars(_heights(whole * (whole > own), whole.max()), "bad"),
        plot.bars(_heights(own, whole.max()), ink),
    ]
    tightest = min(limits_ms.values(), default=0)
    for label, limit_ms in limits_ms.items():
        crowded = limit_ms != tightest and axis.place(limit_ms) - axis.place(tightest) < 30
        marks.append(plot.rule(limit_ms, "" if crowded else f"{label} {short_time(limit_ms)}", "slo"))
    return plot.drawn(f"{name} histogram", marks, size="low")


def _binned(shape: Shape | None, axis: Axis) -> np.ndarray:
    if shape is None:
        return np.zeros(_BINS)
    bins = [min(int(axis.place(value) * _BINS / 100), _BINS - 1) for value in shape.values.tolist()]
    return np.bincount(np.array(bins, np.intp), shape.counts, _BINS).astype(float)


def _heights(counts: np.ndarray, most: float) -> list[float]:
    return [max(count / most, _LOWEST_BAR) if count else 0 for count in counts.tolist()]
