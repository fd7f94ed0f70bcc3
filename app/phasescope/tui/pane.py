"""The widgets: each runs a drawing function, and repaints only the rows that came out different."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from phasescope.tui.draw.canvas import Canvas
from phasescope.tui.draw.text import Line, Target
from phasescope.tui.scene import Scene

WHEEL_LINES = 3


class Pane(Widget):
    ALLOW_SELECT = False

    @dataclass
    class Clicked(Message):
        target: Target

    def __init__(self, draw: Callable[[Canvas, Scene], None], period_s: float = 0.5, **selectors: Any) -> None:
        super().__init__(**selectors)
        self.auto_links = False
        self._draw = draw
        self._period_s = period_s
        self._scene: Scene | None = None
        self._turn = 0.0
        self._just_chosen = False
        self._grid = Canvas(0, 0).grid
        self._ink_styles: dict[str, Style] = {}

    def show(self, scene: Scene) -> None:
        """A new choice shows at once, as does the snapshot that answers it. Other figures wait for the period."""
        shown = self._scene
        if scene is shown:
            return
        chosen = shown is None or scene.choices != shown.choices
        answered = self._just_chosen and shown is not None and scene.snapshot is not shown.snapshot
        # Turns are by the clock, so that panes which show the same figure change together.
        turn = time.monotonic() // self._period_s
        if chosen or answered or turn != self._turn:
            self._scene = scene
            self._turn = turn
            self._just_chosen = chosen
            self._paint()

    def scroll_by(self, lines: int) -> None:
        self._grid.scroll += lines
        self._paint()

    def render_line(self, y: int) -> Strip:
        if y >= len(self._grid.glyphs):
            return Strip.blank(self.size.width, self._style("text"))
        runs = groupby(zip(self._grid.glyphs[y], self._grid.inks[y], strict=True), itemgetter(1))
        segments = [Segment("".join(map(itemgetter(0), run)), self._style(ink)) for ink, run in runs]
        return Strip(segments).adjust_cell_length(self.size.width, self._style("text"))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._ink_styles.clear()

    def on_resize(self) -> None:
        self._paint()

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at is not None and at in self._grid.targets:
            self.post_message(self.Clicked(self._grid.targets[at]))

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-1)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(1)

    def _wheel(self, direction: int) -> None:
        self.scroll_by(direction * WHEEL_LINES)

    def _style(self, ink: str) -> Style:
        if ink not in self._ink_styles:
            style = self.screen.get_component_rich_style(f"ink-{ink}")
            if not self.screen.get_component_styles(f"ink-{ink}").has_rule("background"):
                style += self.rich_style.background_style
            self._ink_styles[ink] = style
        return self._ink_styles[ink]

    def _paint(self) -> None:
        width, height = self.size
        if self._scene is None or not width or not height:
            return
        canvas = Canvas(width, height, self._grid.scroll)
        self._draw(canvas, self._scene)
        old = self._grid
        new = canvas.grid
        self._grid = new
        if len(old.glyphs) != height:
            self.refresh()
            return
        rows = [y for y in range(height) if old.glyphs[y] != new.glyphs[y] or old.inks[y] != new.inks[y]]
        if rows:
            self.refresh(*(Region(0, y, width, 1) for y in rows))


class Bar(Pane):
    """As wide as the screen, and as high as what it has to say."""

    def __init__(self, lines: Callable[[Scene, int], list[Line]], *, id: str | None = None) -> None:
        super().__init__(lambda canvas, _: canvas.write_lines(self._lines), id=id)
        self._wording = lines
        self._lines: list[Line] = []

    def show(self, scene: Scene) -> None:
        lines = self._wording(scene, self.app.size.width - self.styles.gutter.width)
        if lines != self._lines:
            if len(lines) != len(self._lines):
                self.styles.height = len(lines)
            self._scene = scene
            self._lines = lines
            self._paint()


class RowsPane(Pane):
    """The wheel moves its selection."""

    def _wheel(self, direction: int) -> None:
        self.post_message(self.Clicked("k" if direction < 0 else "j"))


class DialBar(Bar):
    """The wheel turns it."""

    def _wheel(self, direction: int) -> None:
        self.post_message(self.Clicked("right" if direction < 0 else "left"))
