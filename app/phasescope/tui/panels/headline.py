"""The few figures to read from across a room."""

from itertools import pairwise
from typing import NamedTuple

from phasescope.analysis.figures.catalog import ATTAINMENT, FIGURES, THROUGHPUT, Figure, Value
from phasescope.analysis.figures.slo import headline_figures, limit_figure, limit_for, missed_limits, missed_text
from phasescope.analysis.figures.summary import Figures, SloResult
from phasescope.display import DASH, milliseconds, percent
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, first_fit, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import PHASE_INKS, arrow, heading

TILE_WIDTH = 26
_UNIT_WIDTH = 6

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
    note: Line  # beside the number
    footnote: Line


def draw(canvas: Canvas, scene: Scene) -> None:
    tiles = _tiles(scene, room=max(canvas.width // TILE_WIDTH, 1))
    edges = [canvas.width * index // len(tiles) for index in range(len(tiles) + 1)]
    for tile, (left, right) in zip(tiles, pairwise(edges), strict=True):
        frame = canvas.part(left, 0, right - left)
        inside = frame.framed(*heading(tile.name, f"{tile.ink}-strong", tile.gloss))
        _draw_value(inside, tile, blocks=not scene.ascii_only)
        frame.footnote(first_fit(frame.width - 6, tile.footnote))


def _tiles(scene: Scene, room: int) -> list[Tile]:
    current = scene.snapshot.current
    if current is None:
        usual = [figure for figure in FIGURES if figure.headline and not figure.is_optional]
        return [_figure_tile(scene, figure, None) for figure in usual[:room]]
    figures = current.figures
    slo_tiles = []
    if figures.slo and room > 1:
        slo_tiles.append(_slo_tile(figures, figures.slo))
    wanted = headline_figures(figures)
    kept = sorted(wanted, key=lambda figure: _need(figure, figures.slo))[: room - len(slo_tiles)]
    return [_figure_tile(scene, figure, figures) for figure in wanted if figure in kept] + slo_tiles


def _need(figure: Figure, slo: SloResult | None) -> int:
    """Where room is short, the highest goes first."""
    if figure is THROUGHPUT:
        return 0
    if _is_missed(figure, slo):
        return 1
    if limit_for(figure, slo) is not None:
        return 2
    if figure.is_optional:
        return 3
    return 4


def _is_missed(figure: Figure, slo: SloResult | None) -> bool:
    if slo is None:
        return False
    missed = [name for name in missed_limits(slo) if name in slo.limits_ms]
    return any(limit_figure(name, slo.target).key == figure.key for name in missed)


def _figure_tile(scene: Scene, figure: Figure, figures: Figures | None) -> Tile:
    value = Value()
    slo = None
    if figures:
        value = figure.read(figures)
        slo = figures.slo
    limit_ms = limit_for(figure, slo)
    footnote = []
    if _is_missed(figure, slo):
        footnote = [Text(f"✗ limit {milliseconds(limit_ms)}", "bad")]
    elif limit_ms is not None:
        footnote = [Text(f"limit {milliseconds(limit_ms)}", "muted")]
    ink = PHASE_INKS[figure.phase]
    return Tile(figure.label, figure.meaning, ink, figure.text(value), value.thin, arrow(scene, figure), footnote)


def _slo_tile(figures: Figures, slo: SloResult) -> Tile:
    note = []
    footnote = []
    if slo.met:
        note = [Text(" ✓ met", "good")]
    elif slo.met is False:
        note = [Text(" ✗ missed", "bad")]
        footnote = [Text(f"missed: {missed_text(slo)}", "bad")]
    text = ATTAINMENT.text_of(figures).replace("%", " %")
    return Tile("SLO", f"needs {percent(slo.target)}", "accent", text, False, note, footnote)


def _draw_value(canvas: Canvas, tile: Tile, *, blocks: bool) -> None:
    amount, _, unit = tile.text.partition(" ")
    dim = tile.thin or amount == DASH
    rows = _big(amount)
    beside = max(width_of(tile.note), _UNIT_WIDTH + tile.thin)
    if not blocks or amount == DASH or len(rows[0]) + beside > canvas.width:
        line = [Text(amount, "faint" if dim else "strong"), Text(f" {unit}", "muted"), *tile.note]
        canvas.write(max((canvas.width - width_of(line)) // 2, 0), 1, line)
        return
    x = (canvas.width - len(rows[0]) - beside) // 2
    for y, row in enumerate(rows):
        canvas.put(x, y, row, "faint" if dim else tile.ink)
    canvas.write(x + len(rows[0]), 1, tile.note)
    canvas.put(x + len(rows[0]) + 1, 2, unit, "muted")


def _big(amount: str) -> list[str]:
    """Three rows high. A sign such as ≥ keeps its size."""
    glyphs = [_GLYPHS.get(glyph, ["  ", f"{glyph} ", "  "]) for glyph in amount]
    return ["".join(rows).removesuffix(" ") for rows in zip(*glyphs, strict=True)]
