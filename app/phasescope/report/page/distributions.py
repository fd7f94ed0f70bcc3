"""Histograms on a log axis."""

from collections.abc import Iterator, Sequence

from phasescope.analysis.figures.catalog import MARK_MEANINGS, THIN, TTFT, Figure
from phasescope.analysis.figures.summary import Figures
from phasescope.analysis.fold.per_second import Floats
from phasescope.analysis.live.snapshot import LevelView, WorkloadView
from phasescope.display import milliseconds, number, plain
from phasescope.report.charts import Axis, LatencyChart, brief_ms, linear_axis, spacious_log_axis
from phasescope.report.page.markup import Html, tag
from phasescope.report.page.plot import CELLS, Plot, figure, legend

_LOWEST_BAR = 0.035  # so that one stall shows beside ten thousand smooth gaps
_STATISTICS = ("p50", "p95", "p99")
_LABEL_SHARE = 0.3  # of the axis, for a limit's label


def latency_figure(chart: LatencyChart, views: Sequence[LevelView], now: LevelView, before: LevelView | None) -> Html:
    """On one axis for all the `views`."""
    latency = chart.latency
    limits_ms = [limit_ms for view in views for limit_ms in _limits(chart, view).values()]
    axis = chart.axis(views, limits_ms, CELLS)
    plot = Plot(axis, Axis(0, 1))
    meanings: list[tuple[str, str]] = [(latency.phase, plain(now.label))]
    marks = []
    if before:
        meanings.append(("before", plain(before.label)))
        marks.append(_bars(plot, axis.counts(chart.shape_in(before)), "before"))
    own = whole = axis.counts(chart.shape_in(now))
    if latency is TTFT and now.waiting.count:
        meanings.append(("bad", "no first token yet: time waited"))
        whole = own + axis.counts(now.waiting)
        marks.append(_bars(plot, whole * (whole > own), "bad", whole.max()))
    marks.append(_bars(plot, own, latency.phase, whole.max()))
    limits = _limits(chart, now)
    tightest = min(limits.values(), default=0)
    for label, limit_ms in limits.items():
        crowded = limit_ms != tightest and axis.share(limit_ms) - axis.share(tightest) < _LABEL_SHARE
        marks.append(plot.rule(limit_ms, "" if crowded else f"{label} {brief_ms(limit_ms)}", "slo"))
    percentiles = tag("p.percentiles", (_percentile(latency.figure(each), now.figures) for each in _STATISTICS))
    drawn = plot.drawn(f"{latency.title} histogram", marks, size="low")
    return figure(chart.title(now), chart.gloss, percentiles, drawn, legend(meanings), ink=latency.phase)


def _limits(chart: LatencyChart, view: LevelView) -> dict[str, float]:
    return chart.limits(view.figures.slo.limits_ms) if view.figures.slo else {}


def _percentile(percentile: Figure, figures: Figures) -> Html:
    text = tag("b", percentile.text_of(figures))
    if percentile.read(figures).thin:
        text = tag("b.dim", percentile.text_of(figures), title=MARK_MEANINGS[THIN])
    return tag("span", f"{percentile.statistic} ", text)


def _bars(plot: Plot, counts: Floats, ink: str, peak: float = 0) -> Html:
    peak = peak or counts.max()
    return plot.bars((count and max(count / peak, _LOWEST_BAR) for count in counts.tolist()), ink)


def workload_figures(workload: WorkloadView) -> Iterator[Html]:
    for title, ink, shape, lengths in (
        ("Prompts", "prefill", workload.input_tokens, workload.figures.input_length),
        ("Answers", "decode", workload.output_tokens, workload.figures.output_length),
    ):
        if lengths and shape.count:
            plot = Plot(spacious_log_axis(shape.ends, CELLS), Axis(0, 1))
            drawn = plot.drawn(f"{title} histogram", _bars(plot, plot.x.counts(shape), ink), size="low")
            shown = [tag("span", f"{name} ", tag("b", f"{getattr(lengths, name):,.0f}")) for name in _STATISTICS]
            yield figure(title, "tokens", tag("p.percentiles", shown), drawn, ink=ink)
    points = [(band.input_tokens, band.ttft_p50_ms) for band in workload.ttft_by_length]
    if len(points) > 1:
        tokens, waits_ms = zip(*points, strict=True)
        plot = Plot(spacious_log_axis(tokens, CELLS), linear_axis(0, max(waits_ms), CELLS, brief_ms))
        dots = (plot.dot((x, y), "prefill", f"{number(x)} tokens: {milliseconds(y)}", 4) for x, y in points)
        drawn = plot.drawn("Median TTFT against prompt length", plot.line(points, "prefill"), dots)
        yield figure("Median TTFT", "by prompt tokens, cached ones included; all levels", drawn, ink="prefill")
