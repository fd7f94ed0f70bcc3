"""The keys, and the figures in plain words."""

from collections.abc import Sequence
from typing import Any

from phasescope.report.fleet import FLEET_TERMS
from phasescope.report.wording import TERMS
from phasescope.tui import keys
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, definitions, side_by_side
from phasescope.tui.scene import Scene
from phasescope.tui.wording import hint

KEYS_WIDTH = 38
LIFE = (
    [Text("sent                  first token           last token", "muted")],
    [
        Text("···········", "queue"),
        Text("▆" * 11, "prefill"),
        Text("━" * 14, "decode"),
        Text("▒" * 6, "bad"),
        Text("━" * 12, "decode"),
    ],
    [
        Text("queue      ", "queue"),
        Text("prefill    ", "prefill"),
        Text("decode        ", "decode"),
        Text("stall", "bad"),
    ],
    [Text(f"╰{' TTFT ':─^20}╯", "prefill"), Text(f"╰{' ITL: each gap in here ':─^30}╯", "decode")],
)
_TERM_INKS = {
    **dict.fromkeys(("prefill", "TTFT"), "prefill"),
    **dict.fromkeys(("decode", "step", "ITL", "TPOT"), "decode"),
    **dict.fromkeys(("E2E", "KV cache", "trade-off", "knee"), "accent"),
}
_SIGNS = {
    "≥": "A lower bound: requests that are still waiting could raise it.",
    "? ~ *": "Too few samples; token counts are estimated; the level had not settled.",
    "(was …)": "The previous, pinned or baseline level's figure, where the change is beyond noise.",
    "░": "That earlier level, behind the current one. A bar's height is the square root of its count.",
}


def draw(canvas: Canvas, scene: Scene) -> None:
    width = canvas.framed("Help", "strong", "keys, then what the figures mean").width
    canvas.corner(hint("?", "close"))
    first = _keys("Replay", keys.PLAYBACK) if scene.position else _keys("Load", keys.LOAD)
    second = _keys("Display", [*keys.DISPLAY, *keys.SCREEN])
    if scene.status.tuning:
        first = _keys("Tuning", [keys.Keys("q", "interrupt; it can be resumed", {})])
    if scene.status.capturing:
        first = _keys("Capture", [keys.Keys("q", "end it, and close the port", {})])
    if scene.live and scene.setting and scene.setting.simulator:
        second += [[], *_keys("Simulator", keys.SIMULATOR)]
    if scene.live and scene.simulates_a_fleet:
        first = [*_keys("Simulated fleet", keys.FLEET), [], *first]
    lines = side_by_side(first, second, KEYS_WIDTH) if width >= 2 * KEYS_WIDTH else [*first, [], *second]
    beside = 2 * KEYS_WIDTH + 4
    if width - beside >= 56:
        lines = side_by_side(lines, _terms(scene, min(width - beside, 90)), beside)
    else:
        lines += [[], *_terms(scene, width)]
    canvas.document(lines)


def _keys(title: str, table: Sequence[keys.Keys[Any]]) -> list[Line]:
    return [[Text(title, "strong")], *([Text(f"{each.shown:6}", "key"), Text(each.meaning)] for each in table)]


def _terms(scene: Scene, width: int) -> list[Line]:
    meanings = TERMS | (FLEET_TERMS if scene.has_fleet else {}) | _SIGNS
    lines = [[Text("The life of a request", "strong")], *LIFE, [], [Text("Figures", "strong")]]
    terms = ((Text(term, _TERM_INKS.get(term, "strong")), meaning) for term, meaning in meanings.items())
    return lines + definitions(terms, width, indent=11)
