"""Each level's mean TTFT as a stacked bar, all on one scale."""

from collections.abc import Sequence

from phasescope.analysis.figures.derived import split_parts_ms
from phasescope.analysis.figures.summary import Level
from phasescope.display import milliseconds, plain
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Span, padded, width_of
from phasescope.tui.wording import heading, split_bar, split_legend

FIGURE_WIDTH = 9


def draw(canvas: Canvas, levels: Sequence[Level]) -> None:
    inside = canvas.framed(
        *heading("Where the wait goes", "prefill-strong", "the mean, with unanswered requests at their age")
    )
    canvas.footnote(split_legend())
    splits = [level.diagnosis.ttft_split for level in levels]
    totals_ms = [sum(split_parts_ms(split).values()) if split else 0 for split in splits]
    names = [[Span(plain(level.label, inside.width // 4 + 1))] for level in levels]
    left = max(map(width_of, names)) + 2
    cells_per_ms = (inside.width - left - FIGURE_WIDTH) / (max(totals_ms) or 1)
    for y, (name, split, total_ms) in enumerate(zip(names, splits, totals_ms, strict=True)):
        bar = [Span("no split: its verdict says why", "faint")]
        if split:
            bar = [*split_bar(split, max(round(total_ms * cells_per_ms), 1)), Span(f" {milliseconds(total_ms)}")]
        inside.write(0, y, [*padded(name, left), *bar])
