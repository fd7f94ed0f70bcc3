"""What the pictures claim."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from phasescope.analysis.live.snapshot import Shape
from phasescope.profile.model import Slo
from phasescope.report.charts import Axis, log_axis
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.chart import Chart, heights
from phasescope.tui.draw.text import Text, TextColumn, table, width_of, wrapped
from phasescope.tui.panels import headline, latency, timelines
from phasescope.tui.state import ScreenState
from tests.dials import VirtualDial, past_the_batch_limit


def drawn(draw, dial):
    canvas = Canvas(80, 12)
    draw(canvas, ScreenState(dial, ascii_only=False).scene())
    return "\n".join("".join(row) for row in canvas.grid.glyphs)


def test_one_stall_shows_beside_a_million_smooth_gaps_and_no_sample_is_lost():
    axis = log_axis([10, 1000], 40)
    counts = axis.counts(Shape(np.array([0, 30, 900], np.float32), np.array([5, 1_000_000, 1])))
    assert {int(x): counts[x] for x in counts.nonzero()[0]} == {0: 5, axis.column(30): 1_000_000, axis.column(900): 1}
    assert heights(counts, 3)[axis.column(900)] >= 2


def test_a_line_passes_through_the_cells_of_its_points_and_skips_a_nan():
    chart = Chart(Canvas(46, 11), Axis(0, 1), Axis(0, 1))
    points = [(0, 0), (0.3, 0.9), (0.5, math.nan), (0.71, 0.26), (1, 7)]
    chart.line(points, "accent")
    assert not any(chart.plot.is_blank(*chart.cell(point)) for point in points if not math.isnan(point[1]))
    assert chart.plot.is_blank(0, 0, 8)


@settings(derandomize=True, deadline=None)
@given(st.text("ab 忙", max_size=60), st.integers(2, 30))
def test_wrapping_keeps_every_character_within_the_width(text, width):
    lines = wrapped([Text(text)], width)
    assert all(width_of(line) <= width for line in lines)
    assert "".join(span.text for line in lines for span in line).replace(" ", "") == text.replace(" ", "")


def test_a_narrow_table_drops_a_column_rather_than_cut_a_figure():
    columns = [TextColumn(title, [[Text("1,234")]], rank) for title, rank in (("a", 0), ("b", 2), ("c", 1))]
    assert ["".join(span.text for span in line) for line in table(columns, 15)] == ["    a      c", "1,234  1,234"]


def test_overload_does_not_flatter_ttft():
    text = drawn(latency.draw_ttft, past_the_batch_limit(2))
    assert "≥" in text and "still waiting" in text


def test_the_slo_box_names_the_missed_limit():
    dial = VirtualDial(8, slo=Slo(ttft_ms=60_000, tpot_ms=1)).run(8)
    text = drawn(headline.draw, dial)
    assert all(words in text for words in ("In SLO", "✗ missed: TPOT "))
    assert "┊" not in drawn(latency.draw_itl, dial), "a TPOT limit is no limit on single gaps"
    assert "┊" in drawn(latency.draw_itl, VirtualDial(8, slo=Slo(stall_ms=500)).run(8))


def test_a_sparse_load_is_drawn_as_a_mean_and_says_so():
    assert "10 s mean" in drawn(timelines.draw_throughput, VirtualDial(1).run(60, concurrency=None, rate=0.15))
    assert "10 s mean" not in drawn(timelines.draw_throughput, VirtualDial(2).run(30))
