"""The trade-off curve of one run or several."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.live.curve import CurvePoint
from phasescope.display import number
from phasescope.report.charts import BY_ENERGY, BY_SPEED, BY_TTFT, HEADROOM, Curve, LabelRoom, TradeOff, linear_axis
from phasescope.report.page.markup import Html, cards, section, tag
from phasescope.report.page.plot import CELLS, LINES, Plot, figure, legend


def trade_off_section(curves: Sequence[Curve]) -> Html | None:
    gloss = "Each point is one load. A higher curve gives more throughput at the same speed for each user."
    kinds = (BY_SPEED, BY_TTFT, BY_ENERGY)
    return section("The trade-off", gloss, cards(trade_off_figure(curves, kind) for kind in kinds))


def trade_off_figure(curves: Sequence[Curve], kind: TradeOff) -> Html | None:
    dots = [(curve, point, at) for curve in curves for point, at in kind.places(curve.points).items()]
    if not dots:
        return None
    across, up = zip(*(at for _, _, at in dots), strict=True)
    plot = Plot(kind.axis(across, CELLS), linear_axis(0, max(up) * HEADROOM, CELLS))
    marks = []
    for curve in curves:
        marks += plot.line([at for owner, point, at in dots if owner is curve and point.comparable], curve.ink)
    labels = []
    room = LabelRoom(CELLS, LINES, {plot.cell(at) for _, _, at in dots})
    for curve, point, at in sorted(dots, key=lambda dot: not dot[1].knee):  # the knee gets its label first
        ink = curve.ink if point.comparable or len(curves) > 1 else "other"
        tip = f"{curve.name} {point.label}: {number(at[1])} {kind.gain.unit}".strip()
        if point.knee:
            marks.append(plot.dot(at, f"ring.{ink}", tip, 10))
        marks.append(plot.dot(at, f"{ink}.{'missed' * (point.slo_met is False)}", tip))
        labels.append(plot.label(at, point.label + " · knee" * point.knee, ink, room))
    title, better = ("TTFT", "left is sooner") if kind is BY_TTFT else ("per-user speed", "right is faster")
    gain = "tokens for each joule" if kind is BY_ENERGY else "tokens a second"
    return figure(
        f"{kind.gain.label} against {title}",
        f"output {gain}, at each load",
        plot.drawn(f"Output {gain} against {kind.unit}", marks, labels, size="tall"),
        tag("p.axis", f"{kind.unit} ({better})"),
        legend(_meanings(curves, [point for _, point, _ in dots])),
    )


def _meanings(curves: Sequence[Curve], points: Sequence[CurvePoint]) -> Iterator[tuple[str, str]]:
    yield from ((f"dot.{curve.ink}", curve.name or "a load") for curve in curves)
    if any(point.slo_met is False for point in points):
        yield "dot.missed", "misses the SLO"
    if any(point.knee for point in points):
        yield "dot.ring", "knee: more load adds little throughput"
    if len(curves) == 1 and not all(point.comparable for point in points):
        yield "dot.other", "other settings"
