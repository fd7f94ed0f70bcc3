"""The few figures to read from across a room."""

from functools import partial
from itertools import pairwise

from phasescope.analysis.figures.catalog import MARK_MEANINGS, THIN, Figure, Value
from phasescope.analysis.figures.slo import headline_figures, missed_text, misses_of
from phasescope.analysis.figures.summary import SloResult
from phasescope.display import DASH, percent_against, target_percent
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Text, apart, shortened, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import was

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


def draw(canvas: Canvas, scene: Scene) -> None:
    room = max(canvas.width // TILE_WIDTH, 1)
    slo = scene.figures.slo if scene.figures else None
    of_slo = []
    if slo and room > 1:
        of_slo.append(partial(_draw_slo, slo))
    if slo and room >= _MISSES_FROM_TILES:
        of_slo.append(partial(_draw_misses, slo))
    tiles = [partial(_draw_figure, figure) for figure in headline_figures(scene.figures)[: room - len(of_slo)]] + of_slo
    edges = [canvas.width * index // len(tiles) for index in range(len(tiles) + 1)]
    for draw_tile, (left, right) in zip(tiles, pairwise(edges), strict=True):
        draw_tile(canvas.part(left, 0, right - left), scene)


def _draw_figure(figure: Figure, canvas: Canvas, scene: Scene) -> None:
    value = figure.read(scene.figures) if scene.figures else Value()
    inside = canvas.framed(figure.label, f"{figure.phase}-strong", figure.meaning)
    _draw_value(inside, scene, figure.text(value), figure.phase)
    note = [Text(MARK_MEANINGS[THIN], "muted")] if value.thin else was(scene, figure)
    canvas.footnote(shortened(note, canvas.width - 6))


def _draw_slo(slo: SloResult, canvas: Canvas, scene: Scene) -> None:
    inside = canvas.framed("In SLO", "accent-strong", f"needs {target_percent(slo.target)}")
    _draw_value(inside, scene, percent_against(slo.attainment, slo.target).replace("%", " %"), "accent")
    if slo.met is not None:
        note = Text("✓ met", "good") if slo.met else Text(f"✗ missed: {missed_text(slo)}", "bad")
        canvas.footnote(shortened([note], canvas.width - 6))


def _draw_misses(slo: SloResult, canvas: Canvas, scene: Scene) -> None:
    """The SLO judges each request and no percentile, so this is the figure that decides."""
    inside = canvas.framed("Misses", "accent-strong", f"{target_percent(1 - slo.target)} allowed")
    for y, miss in enumerate(misses_of(slo, scene.classes)):
        share = [Text(miss.share, "bad" if miss.decides else "strong")]
        inside.write(0, y, apart([Text(miss.what, "muted")], share, inside.width))


def _draw_value(canvas: Canvas, scene: Scene, text: str, ink: str) -> None:
    """`text` is a number, then its unit after a space."""
    amount, _, unit = text.partition(" ")
    thin = unit.endswith(THIN)
    rows = _big(amount)
    spare = canvas.width - len(rows[0]) - _UNIT_WIDTH - thin
    if scene.ascii_only or amount == DASH or spare < 0:
        line = [Text(amount, "faint" if thin or amount == DASH else "strong"), Text(f" {unit}", "muted")]
        canvas.write(max((canvas.width - width_of(line)) // 2, 0), 1, line)
        return
    for y, row in enumerate(rows):
        canvas.put(spare // 2, y, row, "faint" if thin else ink)
    canvas.put(spare // 2 + len(rows[0]) + 1, 2, unit, "muted")


def _big(amount: str) -> list[str]:
    """Three rows high. A sign such as ≥ keeps its size."""
    glyphs = [_GLYPHS.get(glyph, ["  ", f"{glyph} ", "  "]) for glyph in amount]
    return ["".join(rows).removesuffix(" ") for rows in zip(*glyphs, strict=True)]
