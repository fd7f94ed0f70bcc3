"""A tuning experiment: its set-ups, their curves over one another, and what it has come to."""

from phasescope.display import clock, plain
from phasescope.report import tune
from phasescope.report.charts import Curve, TradeOff
from phasescope.session.control import TuneStatus
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, TextColumn, table, wrapped
from phasescope.tui.panels.tradeoff import chart_around, charts_in, write_unit
from phasescope.tui.scene import Scene
from phasescope.tui.wording import swatch
from phasescope.tune.outcome import SetupResult, values_text

_INKS = ("muted", "accent", "good", "decode", "prefill", "warning")  # the first five are the page's
_MOST_CURVES = 6


def _ink(status: TuneStatus, setup: SetupResult) -> str:
    names = [each.name for each in status.outcome.setups]
    return _INKS[names.index(setup.name) % len(_INKS)]


def draw_setups(canvas: Canvas, scene: Scene) -> None:
    status = scene.status.tuning
    assert status
    outcome = status.outcome
    setups = outcome.setups
    width = canvas.framed("Set-ups", "strong", "the highest load within the SLO").width
    canvas.corner([Text(f"{clock(status.left_s)} of the budget left", "muted")])
    names = [
        [Text(f"{each.name} ", _ink(status, each)), Text(plain(values_text(each.values), width - 32))]
        for each in setups
    ]
    lines = table(
        [
            TextColumn("set-up", names, left=True),
            TextColumn("", [_standing(status, each) for each in setups], left=True),
            TextColumn(tune.unit_of(outcome), [[Text(tune.capacity_text(each), "strong")] for each in setups]),
            TextColumn("range", [[Text(tune.range_text(each), "muted")] for each in setups], 2),
            TextColumn("starts", [[Text(str(len(each.trials)), "muted")] for each in setups], 3),
            TextColumn("limited by", [[Text(_why(each), "muted")] for each in setups], 1, left=True),
        ],
        width,
    )
    if outcome.best:
        lines += wrapped([Text(outcome.message)], width, label=[Text("So far  ", "muted")])
    canvas.document(lines)


def _standing(status: TuneStatus, setup: SetupResult) -> Line:
    if setup.name == status.current:
        return [Text("▸ running", "accent-strong")]
    if setup.standing == "untried":
        return [Text("waiting", "faint")]
    text, tone = tune.STANDINGS[setup.standing]
    return [Text(text, tone or "text")]


def _why(setup: SetupResult) -> str:
    if setup.error:
        return plain(setup.error.splitlines()[-1], 32)
    if setup.predicted and not setup.trials:
        return f"PREDICTED to hold {setup.predicted:g}"
    return plain(setup.limit)


def _curves(scene: Scene) -> list[Curve]:
    """The best few, and last the one that is being drawn now."""
    status = scene.status.tuning
    assert status
    setups = status.outcome.setups
    measured = [each for each in setups if each.trials and each.trials[0].curve]
    measured.sort(key=lambda each: (each.capacity and each.capacity.best) or 0)
    curves = [Curve(each.name, _ink(status, each), each.trials[0].curve) for each in measured[-_MOST_CURVES:]]
    running = [each for each in setups if each.name == status.current and not each.trials]
    return curves + [Curve(each.name, _ink(status, each), scene.snapshot.curve) for each in running]


def draw_curves(canvas: Canvas, scene: Scene) -> None:
    for room, kind in charts_in(canvas, scene):
        _draw_chart(room, kind, _curves(scene))
    canvas.footnote(swatch("✗", "text", "misses SLO"))


def _draw_chart(room: Canvas, kind: TradeOff, curves: list[Curve]) -> None:
    dots = [(curve, point, at) for curve in curves for point, at in kind.places(curve.points).items()]
    if not dots:
        room.say("No point yet", "Each set-up draws a curve here, with a letter at each load that it held.")
        return
    chart = chart_around(room, kind, [at for _, _, at in dots])
    for curve in curves:
        chart.line(kind.places(curve.points).values(), curve.ink)
    write_unit(chart.plot, kind)
    for curve, point, at in sorted(dots, key=lambda dot: dot[1].slo_met is not False):  # no cross hides a letter
        chart.plot.put(*chart.cell(at), "✗" if point.slo_met is False else curve.name[0], curve.ink)
