"""The few figures to read from across a room."""

from typing import NamedTuple

from phasescope.analysis.live.snapshot import Panels
from phasescope.display import DASH, number, percent
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.digits import big
from phasescope.tui.draw.text import Line, Span, width_of
from phasescope.tui.scene import Scene
from phasescope.tui.wording import arrow, heading, percentile

TILE_WIDTH = 26


class Tile(NamedTuple):
    name: str
    gloss: str
    ink: str
    value: str  # a number, then its unit after a space
    note: Line
    thin: bool = False


def draw(canvas: Canvas, scene: Scene) -> None:
    tiles = _tiles(scene, scene.snapshot.current)[: max(canvas.width // TILE_WIDTH, 1)]
    edges = [canvas.width * index // len(tiles) for index in range(len(tiles) + 1)]
    for tile, left, right in zip(tiles, edges, edges[1:], strict=False):
        inside = canvas.part(left, 0, right - left).framed(*heading(tile.name, f"{tile.ink}-strong", tile.gloss))
        _draw_value(inside, tile, blocks=not scene.ascii_only)


def _tiles(scene: Scene, panels: Panels | None) -> list[Tile]:
    changes = scene.snapshot.changes

    def pace(name: str, gloss: str, ink: str, figure: str) -> Tile:
        value = getattr(panels.figures.throughput, figure) if panels else None
        return Tile(name, gloss, ink, f"{number(value)} tok/s", arrow(changes.get(figure)))

    def delay(name: str, gloss: str, ink: str, figure: str, which: str) -> Tile:
        value = percentile(panels, figure, which) if panels else Span(DASH)
        return Tile(name, gloss, ink, value.text, arrow(changes.get(f"{figure}.{which}")), value.ink == "faint")

    tiles = [
        pace("Whole server", "output", "accent", "output_tok_s"),
        delay("First token", "median", "prefill", "ttft_ms", "p50"),
        pace("Each user", "pace", "decode", "per_user_tok_s"),
        delay("Long gaps", "p99", "decode", "itl_ms", "p99"),
    ]
    if panels and (slo := panels.figures.slo):
        note = [] if slo.met is None else [Span(" ✓ met", "good") if slo.met else Span(" ✗ missed", "bad")]
        value = percent(slo.attainment).replace("%", " %")
        tiles.append(Tile("Within SLO", f"aim {percent(slo.target)}", "accent", value, note))
    return tiles


def _draw_value(canvas: Canvas, tile: Tile, *, blocks: bool) -> None:
    figure, _, unit = tile.value.partition(" ")
    ink = "faint" if tile.thin or figure == DASH else tile.ink
    rows = big(figure)
    beside = max(width_of(tile.note), 6)
    if not blocks or figure == DASH or len(rows[0]) + beside > canvas.width:
        line = [Span(figure, "faint" if ink == "faint" else "strong"), Span(f" {unit}", "muted"), *tile.note]
        canvas.write(max((canvas.width - width_of(line)) // 2, 0), 1, line)
        return
    x = (canvas.width - len(rows[0]) - beside) // 2
    for y, row in enumerate(rows):
        canvas.put(x, y, row, ink)
    canvas.write(x + len(rows[0]), 1, tile.note)
    canvas.put(x + len(rows[0]) + 1, 2, unit, "muted")
