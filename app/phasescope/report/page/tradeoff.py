"""The trade-off curve of one run or several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phasescope.analysis.live.curve import CurvePoint
from phasescope.display import number
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, Place, Plot, Side, figure, legend, linear_axis, log_axis, short_time

_SIDES: tuple[Side, ...] = ((1, 0), (0, -1), (-1, 0), (0, 1))
# As percentages of a narrow chart.
_LETTER_WIDTH = 2.4
_LINE_HEIGHT = 6
_HEADROOM = 1.08  # for the label of the highest point


@dataclass(frozen=True)
class Curve:
    name: str
    ink: str
    points: Sequence[CurvePoint]


class _Dot(NamedTuple):
    curve: Curve
    point: CurvePoint
    at: Place


def speed_figure(curves: Sequence[Curve]) -> Html | None:
    return _figure(
        curves,
        "Throughput against per-user speed",
        "tok/s per user (right is faster)",
        lambda point: point.per_user_tok_s,
        lambda values: linear_axis(max(values) * 1.02),
    )


def wait_figure(curves: Sequence[Curve]) -> Html | None:
    return _figure(
        curves,
        "Throughput against TTFT",
        "TTFT p95 (left is sooner)",
        lambda point: point.ttft_p95_ms,
        lambda values: log_axis(values, short_time, 0.1),
    )


def _figure(
    curves: Sequence[Curve],
    title: str,
    x_title: str,
    x_of: Callable[[CurvePoint], float | None],
    x_axis: Callable[[list[float]], Axis],
) -> Html | None:
    dots = []
    for curve in curves:
        for point in curve.points:
            x = x_of(point)
            if x:
                dots.append(_Dot(curve, point, (x, point.output_tok_s)))
    if not dots:
        return None
    plot = Plot(x_axis([dot.at[0] for dot in dots]), linear_axis(max(dot.at[1] for dot in dots) * _HEADROOM))
    marks = []
    for curve in curves:
        marks.append(plot.line([dot.at for dot in dots if dot.curve is curve and dot.point.comparable], curve.ink))
    labels = []
    taken = [(*plot.at(dot.at), _LETTER_WIDTH) for dot in dots]
    for curve, point, at in sorted(dots, key=lambda dot: not dot.point.knee):  # the knee gets its label first
        ink = curve.ink if point.comparable or len(curves) > 1 else "other"
        tip = f"{curve.name} {point.label}: {number(point.output_tok_s)} tok/s".strip()
        if point.knee:
            marks.append(plot.dot(at, f"ring.{ink}", tip, 10))
        marks.append(plot.dot(at, f"{ink}.{'missed' * (point.slo_met is False)}", tip))
        text = point.label + " · knee" * point.knee
        side = _claim_side(plot.at(at), text, taken)
        if side:
            labels.append(plot.label(at, text, ink, side))
    key = _legend(curves, [dot.point for dot in dots])
    drawn = plot.drawn(f"Output tokens a second against {x_title}", marks, labels, size="tall")
    return figure(title, "output tokens a second, at each load", drawn, tag("p.axis", x_title), key)


def _legend(curves: Sequence[Curve], points: Sequence[CurvePoint]) -> Html:
    entries = [(f"dot.{curve.ink}", curve.name or "a load") for curve in curves]
    if any(point.slo_met is False for point in points):
        entries.append(("dot.missed", "misses the SLO"))
    if any(point.knee for point in points):
        entries.append(("dot.ring", "knee: more load adds little throughput"))
    if len(curves) == 1 and not all(point.comparable for point in points):
        entries.append(("dot.other", "other settings"))
    return legend(*entries)


def _claim_side(place: Place, text: str, taken: list[tuple[float, float, float]]) -> Side | None:
    """The first side with room for the text. `taken` holds the middle and half the width of all that is drawn."""
    reach = _LETTER_WIDTH * len(text) / 2
    for across, down in _SIDES:
        x = place[0] + across * (reach + 2 * _LETTER_WIDTH)
        y = place[1] + down * 1.3 * _LINE_HEIGHT
        inside = reach <= x <= 103 - reach and y <= 100
        if inside and all(abs(x - at_x) >= reach + half or abs(y - at_y) >= _LINE_HEIGHT for at_x, at_y, half in taken):
            taken.append((x, y, reach))
            return across, down
    return None
