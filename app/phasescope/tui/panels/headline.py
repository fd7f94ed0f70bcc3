"""The few figures to read from across a room."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from phasescope.analysis.figures.catalog import MARK_MEANINGS, THIN, Figure, Value
from phasescope.analysis.figures.slo import headline_figures, missed_text, misses_of
from phasescope.analysis.figures.summary import Figures, SloResult
from phasescope.display import DASH, percent_against, target_percent
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, apart, first_fit, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import PHASE_INKS, heading, was

TILE_WIDTH = 26
_UNIT_WIDTH = 6
_MISSES_FROM_TILES = 5

_DIGIT_ROWS = (
    "▄▄▄  ▄  ▄▄▄ ▄▄▄ ▄ ▄ ▄▄▄ ▄▄▄ ▄▄▄ ▄▄▄ ▄▄▄ ",
    "█ █ ▀█  ▄▄█  ▄█ █▄█ █▄▄ █▄▄   █ █▄█ █▄█ ",
    "█▄█ ▄█▄ █▄▄ ▄▄█   █ ▄▄█ █▄█   █ █▄█ ▄▄█ ",
)
_GLYPHS = {
    **{str(digit): [row[digit * 4 : digit * 4 + 4] for row in _DIGIT_ROWS] for digit in range(10)},
    ".": ["  ", "  ", "▄ "],
    ",": [" ", " ", " "],  # a block would read as a decimal point, so thousands get a space
}


class Tile(NamedTuple):
    name: str
    gloss: str
    ink: str
    text: str  # a number, then its unit after a space
    thin: bool
    footnote: Line


def draw(canvas: Canvas, scene: Scene) -> None:
    room = max(canvas.width // TILE_WIDTH, 1)
    current = scene.snapshot.current
    figures = current.figures if current else None
    slo = figures.slo if figures else None
    panels: list[Callable[[Canvas], None]] = []
    if slo and room > 1:
        panels.append(partial(_draw_tile, scene, _slo_tile(slo)))
    if slo and room >= _MISSES_FROM_TILES:
        panels.append(partial(_draw_misses, scene, slo))
    shown = headline_figures(figures)[: room - len(panels)]
    panels[:0] = [partial(_draw_tile, scene, _figure_tile(scene, figure, figures)) for figure in shown]
    edges = [canvas.width * index // len(panels) for index in range(len(panels) + 1)]
    for draw_panel, (left, right) in zip(panels, pairwise(edges), strict=True):
        draw_panel(canvas.part(left, 0, right - left))


def _figure_tile(scene: Scene, figure: Figure, figures: Figures | None) -> Tile:
    value = figure.read(figures) if figures else Value()
    footnote = was(scene, figure)
    if value.thin:
        footnote = [Text(MARK_MEANINGS[THIN], "muted")]
    return Tile(figure.label, figure.meaning, PHASE_INKS[figure.phase], figure.text(value), value.thin, footnote)


def _slo_tile(slo: SloResult) -> Tile:
    footnote = []
    if slo.met:
        footnote = [Text("✓ met", "good")]
    elif slo.met is False:
        footnote = [Text(f"✗ missed: {missed_text(slo)}", "bad")]
    text = percent_against(slo.attainment, slo.target).replace("%", " %")
    return Tile("In SLO", f"needs {target_percent(slo.target)}", "accent", text, False, footnote)


def _draw_misses(scene: Scene, slo: SloResult, canvas: Canvas) -> None:
    """The SLO judges each request and no percentile, so this is the figure that decides."""
    inside = canvas.framed(*heading("Misses", "accent-strong", f"{target_percent(1 - slo.target)} allowed"))
    for y, miss in enumerate(misses_of(slo, scene.classes)):
        share = [Text(miss.share, "bad" if miss.decides else "strong")]
        inside.write(0, y, apart([Text(miss.what, "muted")], share, inside.width))


def _draw_tile(scene: Scene, tile: Tile, canvas: Canvas) -> None:
    inside = canvas.framed(*heading(tile.name, f"{tile.ink}-strong", tile.gloss))
    _draw_value(inside, tile, blocks=not scene.ascii_only)
    canvas.footnote(first_fit(canvas.width - 6, tile.footnote))


def _draw_value(canvas: Canvas, tile: Tile, *, blocks: bool) -> None:
    amount, _, unit = tile.text.partition(" ")
    dim = tile.thin or amount == DASH
    rows = _big(amount)
    beside = _UNIT_WIDTH + tile.thin
    if not blocks or amount == DASH or len(rows[0]) + beside > canvas.width:
        line = [Text(amount, "faint" if dim else "strong"), Text(f" {unit}", "muted")]
        canvas.write(max((canvas.width - width_of(line)) // 2, 0), 1, line)
        return
    x = (canvas.width - len(rows[0]) - beside) // 2
    for y, row in enumerate(rows):
        canvas.put(x, y, row, "faint" if dim else tile.ink)
    canvas.put(x + len(rows[0]) + 1, 2, unit, "muted")


def _big(amount: str) -> list[str]:
    """Three rows high. A sign such as ≥ keeps its size."""
    glyphs = [_GLYPHS.get(glyph, ["  ", f"{glyph} ", "  "]) for glyph in amount]
    return ["".join(rows).removesuffix(" ") for rows in zip(*glyphs, strict=True)]
