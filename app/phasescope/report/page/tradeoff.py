"""The trade-off curve of one run or several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phasescope.analysis.live.snapshot import CurvePoint
from phasescope.display import number
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import Axis, Plot, Point, Side, figure, legend, linear_axis, log_axis, short_time

_SIDES: tuple[Side, ...] = ((1, 0), (0, -1), (-1, 0), (0, 1))
# As percentages of a narrow chart.
_LETTER_WIDTH = 2.4
_LINE_HEIGHT = 6


@dataclass(frozen=True)
class Curve:
    name: str
    ink: str
    points: Sequence[CurvePoint]


def speed_figure(curves: Sequence[Curve]) -> Html | None:
    return _figure(
        curves,
        "Throughput against each user's speed",
        "tok/s for each user (right is faster)",
        lambda point: point.per_user_tok_s,
        lambda values: linear_axis(max(values) * 1.02),
    )


def wait_figure(curves: Sequence[Curve]) -> Html | None:
    return _figure(
        curves,
        "Throughput against the wait",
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
    placed = [(curve, each, (x, each.output_tok_s)) for curve in curves for each in curve.points if (x := x_of(each))]
    if not placed:
        return None
    plot = Plot(x_axis([x for _, _, (x, _) in placed]), linear_axis(max(y for _, _, (_, y) in placed) * 1.08))
    marks = [
        plot.line([at for owner, each, at in placed if owner is curve and each.comparable], curve.ink)
        for curve in curves
    ]
    labels: list[Html] = []
    taken = [(*plot.at(at), _LETTER_WIDTH) for _, _, at in placed]
    for curve, each, at in sorted(placed, key=lambda entry: not entry[1].knee):
        ink = curve.ink if each.comparable or len(curves) > 1 else "other"
        tip = f"{curve.name} {each.label}: {number(each.output_tok_s)} tok/s".strip()
        if each.knee:
            marks.append(plot.dot(at, f"ring.{ink}", tip, 10))
        marks.append(plot.dot(at, f"{ink}.{'missed' * (each.slo_met is False)}", tip))
        text = each.label + " · knee" * each.knee
        if side := _claim_side(plot.at(at), text, taken):
            labels.append(plot.label(at, text, ink, side))
    points = [each for _, each, _ in placed]
    key = legend(
        *((f"dot.{curve.ink}", curve.name or "a load") for curve in curves),
        ("dot.missed", "misses the SLO") if any(each.slo_met is False for each in points) else None,
        ("dot.ring", "knee: more load buys little") if any(each.knee for each in points) else None,
        ("dot.other", "other settings") if len(curves) == 1 and not all(each.comparable for each in points) else None,
    )
    drawn = plot.drawn(f"Output tokens a second against {x_title}", marks, labels, size="tall")
    return figure(title, "output tokens a second, at each load", drawn, tag("p.axis", x_title), key)


def _claim_side(place: Point, text: str, taken: list[tuple[float, float, float]]) -> Side | None:
    """The first side with room for the text. `taken` holds the middle and half the width of all that is drawn."""
    reach = _LETTER_WIDTH * len(text) / 2
    for across, down in _SIDES:
        x, y = place[0] + across * (reach + 2 * _LETTER_WIDTH), place[1] + down * 1.3 * _LINE_HEIGHT
        inside = reach <= x <= 103 - reach and y <= 100
        if inside and all(abs(x - at_x) >= reach + half or abs(y - at_y) >= _LINE_HEIGHT for at_x, at_y, half in taken):
            taken.append((x, y, reach))
            return across, down
    return None
