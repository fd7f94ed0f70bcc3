"""Pieces of text that several panels share."""

from collections.abc import Sequence

from phasescope.analysis.compare.differences import difference_in
from phasescope.analysis.diagnosis.verdicts import TtftSplit
from phasescope.analysis.figures.catalog import THIN, Figure, figures_for
from phasescope.analysis.figures.slo import attainment_text
from phasescope.analysis.figures.summary import Figures, SloResult
from phasescope.display import counted
from phasescope.report.columns import Table
from phasescope.tui.draw.text import Line, Text, TextColumn, joined, stacked
from phasescope.tui.scene import Scene

LABEL_WIDTH = len("Server time ")  # of the live view's one-line panels
# The parts of a wait, in the order in which they pass.
SPLIT_PARTS = (("overhead", "▂", "muted"), ("queue", "░", "queue"), ("prefill", "▆", "prefill"))


def hint(shown: str, meaning: str, key: str | None = None) -> Line:
    """A key and what it does. A click on it presses the key."""
    return [Text(shown, "key", key or shown), Text(f" {meaning}", "muted", key or shown)]


def labelled(label: str, value: str, ink: str = "text") -> Line:
    return [Text(f"{label} ", "muted"), Text(value, ink)]


def with_unit(load_label: str) -> str:
    """A chart's label of a load, of which only a number of users is bare."""
    return counted(int(load_label), "user") if load_label.isdecimal() else load_label


def swatch(glyph: str, ink: str, meaning: str) -> Line:
    return [Text(glyph, ink), Text(f" {meaning}", "muted")]


def was(scene: Scene, figure: Figure) -> Line:
    """The figure of the level that the current one is compared with. Empty unless the change is beyond noise."""
    before = scene.snapshot.reference
    now = scene.snapshot.current
    if before is None or now is None:
        return []
    difference = difference_in(figure, before.figures, now.figures)
    if difference is None or not difference.clear:
        return []
    value = figure.read(before.figures)
    earlier = figure.text(value) if figure.unit == "ms" else figure.bare_text(value)
    return [Text(f"(was {earlier.removesuffix(THIN)})", "good" if difference.judgement == "better" else "bad")]


def figure_text(figure: Figure, figures: Figures, ink: str = "strong") -> Text:
    value = figure.read(figures)
    if value.thin or value.number is None:
        ink = "faint"
    return Text(figure.text(value), ink)


def figure_columns(rows: Sequence[Figures]) -> list[TextColumn]:
    """A column for each figure of the catalogue. A time has its unit in each cell, and a rate in its heading."""
    columns = []
    for figure in figures_for(rows):
        cells = [figure_text(figure, row, "text") for row in rows]
        title = figure.title
        if figure.unit != "ms":
            title = figure.short_title
            cells = [cell._replace(text=cell.text.replace(f" {figure.unit}", "")) for cell in cells]
        columns.append(TextColumn(title, [[cell] for cell in cells], figure.priority, figure.phase))
    return columns


def text_columns(described: Table) -> list[TextColumn]:
    """A table of the reports."""
    columns = []
    for column in described.columns:
        cells = [[Text(cell.text + cell.mark, cell.tone or "text")] for cell in column.cells]
        columns.append(TextColumn(column.title, cells, column.priority, column.phase))
    return columns


def attainment(slo: SloResult | None) -> Line:
    if slo is None:
        return []
    inks = {None: "muted", True: "good", False: "bad"}
    return [Text(attainment_text(slo), inks[slo.met])]


def split_bar(split: TtftSplit | None, width: int) -> Line:
    if split is None:
        return []
    parts_ms = split.parts_ms()
    return stacked([(Text(glyph, ink), parts_ms[name]) for name, glyph, ink in SPLIT_PARTS], width)


def split_legend() -> Line:
    return joined(swatch(glyph, ink, name) for name, glyph, ink in SPLIT_PARTS)
