"""A tuning experiment: its set-ups, their curves over one another, and what it has come to."""

from textual.app import ComposeResult

from phasescope.analysis.live.curve import CurvePoint
from phasescope.display import clock, plain
from phasescope.report import tune
from phasescope.session.control import TuneStatus
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import Chart, brief, round_up
from phasescope.tui.draw.table import TextColumn, table
from phasescope.tui.draw.text import Line, Text, wrapped
from phasescope.tui.pane import CHART_PERIOD_S, Pane
from phasescope.tui.panels.tradeoff import HEADROOM, XAxis, charts_in
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading, swatch
from phasescope.tune.outcome import SetupResult, values_text

_INKS = ("muted", "accent", "good", "decode", "prefill", "warning")  # the first five are the page's
_TONE_INKS = {"": "text", "good": "good", "bad": "bad", "dim": "faint"}
_MOST_CURVES = 6


def compose() -> ComposeResult:
    yield Pane(draw_curves, period_s=CHART_PERIOD_S)
    yield Pane(draw_setups, id="setups")


def _ink(status: TuneStatus, setup: SetupResult) -> str:
    names = [each.name for each in status.outcome.setups]
    return _INKS[names.index(setup.name) % len(_INKS)]


def draw_setups(canvas: Canvas, scene: Scene) -> None:
    status = scene.status.tuning
    assert status
    outcome = status.outcome
    setups = outcome.setups
    width = canvas.width - 4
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
    budget = [Text(f"{clock(status.left_s)} of the budget left", "muted")]
    canvas.document(lines, *heading("Set-ups", "strong", "the highest load within the SLO"), corner=budget)


def _standing(status: TuneStatus, setup: SetupResult) -> Line:
    if setup.name == status.current:
        return [Text("▸ running", "accent-strong")]
    if setup.standing == "untried":
        return [Text("waiting", "faint")]
    text, tone = tune.STANDINGS[setup.standing]
    return [Text(text, _TONE_INKS[tone])]


def _why(setup: SetupResult) -> str:
    if setup.error:
        return plain(setup.error.splitlines()[-1], 32)
    if setup.predicted and not setup.trials:
        return f"PREDICTED to hold {setup.predicted:g}"
    return plain(setup.limit)


def _curves(scene: Scene, status: TuneStatus) -> list[tuple[SetupResult, list[CurvePoint]]]:
    """The best few, and last the one that is being drawn now."""
    setups = status.outcome.setups
    measured = [each for each in setups if each.trials and each.trials[0].curve]
    measured.sort(key=lambda each: each.trials[0].load)
    curves = [(each, list(each.trials[0].curve)) for each in measured[-_MOST_CURVES:]]
    return curves + [(each, scene.snapshot.curve) for each in setups if each.name == status.current and not each.trials]


def draw_curves(canvas: Canvas, scene: Scene) -> None:
    for room, x_axis in charts_in(canvas, scene):
        _draw_chart(room, scene, x_axis)
    canvas.footnote(swatch("✗", "text", "misses SLO"))


def _draw_chart(inside: Canvas, scene: Scene, x_axis: XAxis) -> None:
    status = scene.status.tuning
    assert status
    curves = [
        (setup, [(point, x) for point in curve if (x := x_axis.value_of(point))])
        for setup, curve in _curves(scene, status)
    ]
    points = [each for _, curve in curves for each in curve]
    if not points:
        inside.say("No point yet", "Each set-up draws a curve here, with a letter at each load that it held.")
        return
    top = round_up(max(point.output_tok_s for point, _ in points) * HEADROOM)
    chart = Chart.on(inside, ["0", brief(top / 2), brief(top)])
    share = x_axis.draw(chart, [x for _, x in points])
    for setup, curve in curves:
        chart.line([(share(x), point.output_tok_s / top) for point, x in curve], _ink(status, setup))
    x_axis.write_unit(chart.plot)
    for missed in (True, False):  # a letter is never hidden by a cross
        for setup, curve in curves:
            for point, x in curve:
                if (point.slo_met is False) == missed:
                    cell = chart.cell((share(x), point.output_tok_s / top))
                    chart.plot.put(*cell, "✗" if missed else setup.name[0], _ink(status, setup))
