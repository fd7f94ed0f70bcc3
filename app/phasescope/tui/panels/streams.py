"""Requests along a time axis: waiting, in prefill, in decode, stalled."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, count

from phasescope.analysis.figures.catalog import END_TO_END
from phasescope.analysis.live.snapshot import STREAMS_WINDOW_S, StreamRow
from phasescope.display import counted, milliseconds, plain
from phasescope.events import CANCELLED, HUNG_UP, LONG_PROMPT_USER, OK
from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Text, padded
from phasescope.tui.scene import Scene
from phasescope.tui.wording import swatch

WAITING = Text("·", "queue")
PREFILL = Text("▆", "prefill")
DECODING = Text("━", "decode")
STALL = Text("▒", "bad")
SHORT_STALL = Text("╸", "bad")
FAILED = Text("✗", "bad")
LEGEND = {
    WAITING: "waiting",
    PREFILL: "prefill",
    DECODING: "decode",
    STALL: "stall",
    SHORT_STALL: "short stall",
    FAILED: "failed",
}
STATE_WIDTH = 16
SHORT_NAME_WIDTH = 8  # the prompt's length alone
LONG_NAME_WIDTH = 20  # with its class
LONG_PROMPT_ROWS = 3
SHORT_WINDOW_S = 15
IDLE_LANE_S = 2  # a lane that has been empty this long makes way for those in use


@dataclass(frozen=True)
class Track:
    """The time axis. It moves by whole cells, so that what is drawn slides and does not flicker."""

    now_s: float
    span_s: float
    width: int

    @property
    def cell_s(self) -> float:
        return self.span_s / max(self.width, 1)

    def column(self, at_s: float) -> int:
        return self.width - 1 - (math.floor(self.now_s / self.cell_s) - math.floor(at_s / self.cell_s))

    def fill(self, canvas: Canvas, y: int, from_s: float, to_s: float, mark: Text) -> None:
        start = max(self.column(from_s), 0)
        end = self.column(to_s)
        canvas.put(start, y, mark.text * (end - start + 1), mark.ink)


class Streams:
    """Requests that follow one another share a lane, and each keeps its lane from frame to frame."""

    def __init__(self) -> None:
        self._lane_of: dict[int, int] = {}

    def draw(self, canvas: Canvas, scene: Scene) -> None:
        snapshot = scene.snapshot
        inside = canvas.framed("Streams", "strong", "each request, from its wait to its last token")
        canvas.corner([Text(f"{snapshot.waiting + snapshot.streaming:,} in flight", "muted")])
        canvas.legend(swatch(*mark[:2], meaning) for mark, meaning in LEGEND.items())
        if not snapshot.streams:
            inside.say("No request to show", "Each one will be a line that moves from right to left.")
            return
        left = _name_width(inside.width)
        right = STATE_WIDTH if inside.width >= 50 else 0
        track = Track(snapshot.now_s, _span_s(scene), inside.width - left - right)
        rows = [row for row in snapshot.streams if row.ended_s is None or track.column(row.ended_s) >= 0]
        dropped = [[row] for row in rows if row.user == LONG_PROMPT_USER][-LONG_PROMPT_ROWS:]
        lanes = self._lanes([row for row in rows if row.user != LONG_PROMPT_USER])
        room = inside.height - 2 - len(dropped)
        if len(lanes) > room:
            # Neighbours are often in the same phase. In this order, any screenful is an even sample.
            lanes.sort(key=lambda lane: f"{self._lane_of[lane[0].request]:016b}"[::-1])
            lanes.sort(key=lambda lane: (lane[-1].ended_s or math.inf) < track.now_s - IDLE_LANE_S)
        shown = [*dropped, *(lanes[index] for index in canvas.scrolled(len(lanes), room))]
        plot = inside.part(left, 0, track.width)
        _draw_axis(plot, track)
        stall_ms = snapshot.current.stall_ms if snapshot.current else None
        for y, lane in enumerate(shown, 2):
            for row in lane:
                _draw_request(plot, y, track, row, stall_ms)
            inside.part(0, y, left - 1, 1).write_right(0, _name(scene, lane[-1], wordy=left > SHORT_NAME_WIDTH))
            inside.write(left + track.width + 1, y, _state(lane[-1], track.now_s, stall_ms))
        for y, word in enumerate(("prompt", "tokens")):
            inside.part(0, 0, left - 1).write_right(y, [Text(word, "muted")])
        _name_culprit(plot, track, rows)

    def _lanes(self, rows: list[StreamRow]) -> list[list[StreamRow]]:
        lanes: defaultdict[int, list[StreamRow]] = defaultdict(list)
        for row in rows:
            choices = chain([self._lane_of.get(row.request, 0)], count())
            index = next(
                each for each in choices if not lanes[each] or (lanes[each][-1].ended_s or math.inf) <= row.due_s
            )
            lanes[index].append(row)
        self._lane_of = {row.request: index for index, lane in lanes.items() for row in lane}
        return [lane for _, lane in sorted(lanes.items())]


def _name_width(width: int) -> int:
    if width >= 110:
        return LONG_NAME_WIDTH
    if width >= 60:
        return SHORT_NAME_WIDTH
    return 0


def _span_s(scene: Scene) -> float:
    """Short enough to show a stall, unless two requests in a row would not fit."""
    typical_ms = END_TO_END.read(scene.snapshot.workload.figures, "p50").number or 0
    if 2 * typical_ms / 1000 > SHORT_WINDOW_S:
        return STREAMS_WINDOW_S
    return SHORT_WINDOW_S


def _draw_axis(plot: Canvas, track: Track) -> None:
    plot.put(0, 1, "─" * track.width, "border")
    step_s = 5 if track.cell_s <= 0.5 else 10  # a label takes about ten cells
    for ago_s in range(0, int(track.span_s), step_s):
        x = track.width - 1 - round(ago_s / track.cell_s)
        text = f"{ago_s} s ago" if ago_s else "now"
        plot.put(x, 1, "┬", "border")
        plot.put(min(x - len(text) // 2, track.width - len(text)), 0, text, "muted")


def _silent_s(row: StreamRow, now_s: float, stall_ms: float | None) -> float:
    """How long it has been stalled by now, or 0."""
    if row.ended_s is not None or row.last_s is None or stall_ms is None:
        return 0
    silent_s = now_s - row.last_s
    return silent_s if silent_s * 1000 > stall_ms else 0


def _draw_request(plot: Canvas, y: int, track: Track, row: StreamRow, stall_ms: float | None) -> None:
    end_s = track.now_s if row.ended_s is None else row.ended_s
    track.fill(plot, y, row.due_s, end_s, WAITING)  # each later phase is drawn over it
    if row.first_s is not None:
        track.fill(plot, y, row.first_s, end_s, DECODING)
        silent_s = _silent_s(row, track.now_s, stall_ms)
        stalls = list(row.stalls)
        if silent_s:
            stalls.append((end_s - silent_s, end_s))
        for from_s, to_s in stalls:
            # A stall shorter than a cell must not look as long as one.
            if to_s - from_s < track.cell_s:
                track.fill(plot, y, to_s, to_s, SHORT_STALL)
            else:
                track.fill(plot, y, from_s, to_s, STALL)
        if row.prefill_s is not None:
            began_s = row.first_s
            if row.prefill_s > track.cell_s:
                began_s -= row.prefill_s
            track.fill(plot, y, max(began_s, row.due_s), row.first_s, PREFILL)
    if row.outcome not in (None, OK, CANCELLED, HUNG_UP):
        track.fill(plot, y, end_s, end_s, FAILED)


def _name_culprit(plot: Canvas, track: Track, rows: list[StreamRow]) -> None:
    """Marks on the ruler each prefill that stalled others, and names the costliest."""
    culprits = [(row, row.first_s) for row in rows if row.froze and row.first_s and track.column(row.first_s) >= 0]
    for _, first_s in culprits:
        plot.put(track.column(first_s), 1, "▼", "prefill")
    if not culprits:
        return
    row, first_s = max(culprits, key=lambda each: (each[0].computed_tokens * each[0].froze, each[1]))
    x = track.column(first_s)
    froze = f"stalled {counted(row.froze, 'stream')} "
    for text in (f" prefill of {_prompt_text(row)} {froze}", f" this prefill {froze}", f" {froze}"):
        for start in (x - len(text), x + 1):
            if 0 <= start <= track.width - len(text):
                plot.put(start, 1, text, "prefill-strong")
                return


def _prompt_text(row: StreamRow) -> str:
    if row.cached_tokens:
        return counted(row.computed_tokens, "uncached token")
    if row.cached_tokens is None and row.reusable_tokens:
        return f"{row.input_tokens:,} tokens ({row.reusable_tokens:,} reusable)"
    return counted(row.input_tokens, "token")


def _name(scene: Scene, row: StreamRow, *, wordy: bool) -> Line:
    name = ""
    ink = "muted"
    if row.user == LONG_PROMPT_USER:
        name = "long prompt"
        ink = "prefill-strong"
    elif scene.has_mix:
        name = plain(row.class_name, 11)
    tokens = [Text(f"{row.input_tokens:>7,}", ink)]
    if not (wordy and name):
        return tokens
    return [*padded([Text(name, ink)], 12), *tokens]


def _state(row: StreamRow, now_s: float, stall_ms: float | None) -> Line:
    if row.outcome == OK:
        return [Text("done", "faint")]
    if row.outcome is not None:
        return [Text(plain(row.outcome).replace("_", " "), "faint" if row.outcome in (CANCELLED, HUNG_UP) else "bad")]
    if row.first_s is None:
        return [Text(f"waiting {milliseconds(max(now_s - row.due_s, 0) * 1000)}", "prefill")]
    silent_s = _silent_s(row, now_s, stall_ms)
    if silent_s:
        return [Text(f"stalled {milliseconds(silent_s * 1000)}", "bad")]
    return [Text("streaming", "decode")]
