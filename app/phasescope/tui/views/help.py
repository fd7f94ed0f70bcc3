"""The keys, and the figures in plain words."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from phasescope.tui import keys
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, side_by_side, wrapped
from phasescope.tui.pane import Pane
from phasescope.tui.scene import Scene
from phasescope.tui.wording import heading, hint

KEYS_WIDTH = 38
LIFE = (
    [Text("sent".ljust(22) + "first token".ljust(22) + "last token", "muted")],
    [
        Text("·" * 11, "queue"),
        Text("▆" * 11, "prefill"),
        Text("━" * 14, "decode"),
        Text("▒" * 6, "bad"),
        Text("━" * 12, "decode"),
    ],
    [
        Text("queue".ljust(11), "queue"),
        Text("prefill".ljust(11), "prefill"),
        Text("decode".ljust(14), "decode"),
        Text("stall", "bad"),
    ],
    [Text(f"╰{' TTFT ':─^20}╯", "prefill"), Text(f"╰{' ITL: each gap in here ':─^30}╯", "decode")],
)
TERMS = (
    ("prefill", "prefill", "The server processes the prompt, less what it has cached, before the first token."),
    ("decode", "decode", "It then generates one token a step for all running requests together (the batch)."),
    ("step", "decode", "One pass of the model. A step that also holds prompt tokens keeps the whole batch waiting."),
    ("TTFT", "prefill", "Time to first token: overhead, queue and prefill. At a rate, from when a request was due."),
    ("ITL", "decode", "Inter-token latency: each gap within an answer. A stall is a gap far above the usual one."),
    ("TPOT", "decode", "Time per output token: the mean gap of one answer, which hides its stalls."),
    ("E2E", "accent", "End to end: from sending a request to its last token."),
    ("KV cache", "accent", "Memory for the tokens of running requests. When it is full, some are preempted."),
    ("trade-off", "accent", "A larger batch gives more tokens a second in total, and fewer to each user."),
    ("knee", "accent", "The load past which more load adds little throughput."),
    ("level", "strong", "A period with one setting. Its figures leave out the time that it took to settle."),
    ("SLO", "strong", "Latency limits for each request, and the share of requests that must meet them."),
    ("goodput", "strong", "The requests a second that meet the SLO."),
    ("p95", "strong", "95% of the samples are at or below it."),
    ("≥", "strong", "A lower bound: requests that are still waiting could raise it."),
    ("? ~ *", "strong", "Too few samples; token counts are estimated; the level had not settled."),
    ("(was …)", "strong", "The previous, pinned or baseline level's figure, where the change is beyond noise."),
    ("░", "strong", "That earlier level, behind the current one. A bar's height is the square root of its count."),
)


def compose() -> ComposeResult:
    yield Pane(draw)


def draw(canvas: Canvas, scene: Scene) -> None:
    width = canvas.width - 4
    first = _keys("Replay", keys.PLAYBACK) if scene.position else _keys("Load", keys.LOAD)
    second = _keys("Display", [*keys.DISPLAY, *keys.SCREEN])
    if scene.status.tuning:
        first = _keys("Tuning", [keys.Keys("q", "interrupt; it can be resumed", {})])
    if scene.live and scene.setting and scene.setting.simulator:
        second += [[], *_keys("Simulator", keys.SIMULATOR)]
    lines = side_by_side(first, second, KEYS_WIDTH) if width >= 2 * KEYS_WIDTH else [*first, [], *second]
    beside = 2 * KEYS_WIDTH + 4
    if width - beside >= 56:
        lines = side_by_side(lines, _terms(min(width - beside, 90)), beside)
    else:
        lines += [[], *_terms(width)]
    canvas.document(lines, *heading("Help", "strong", "keys, then what the figures mean"), corner=hint("?", "close"))


def _keys(title: str, table: Sequence[keys.Keys[Any]]) -> list[Line]:
    return [[Text(title, "strong")], *([Text(f"{each.shown:6}", "key"), Text(each.meaning)] for each in table)]


def _terms(width: int) -> list[Line]:
    lines = [[Text("The life of a request", "strong")], *LIFE, [], [Text("Figures", "strong")]]
    for term, ink, meaning in TERMS:
        lines += wrapped([Text(meaning)], width, label=[Text(f"{term:11}", ink)])
    return lines
