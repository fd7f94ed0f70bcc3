"""The one screen: bars above and below, and the chosen view between them."""

import re
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import Screen

from phasescope.tui import actions, keys
from phasescope.tui.bars import coach, dial, footer, header
from phasescope.tui.pane import Bar, DialBar, Pane
from phasescope.tui.question import QuestionBox
from phasescope.tui.state import ScreenState
from phasescope.tui.views import FLEET, HELP, View, views_for, views_in

_ACTIONS = {
    **{key: f"press('{key}')" for key in keys.STATE_KEYS},
    **keys.by_name(keys.SCREEN),
    **{str(digit): f"view({digit - 1})" for digit in range(1, 10)},
}
STYLESHEET = Path(__file__).with_name("dashboard.tcss")
SNAPSHOT_DELAY_S = 0.06  # after a key, by when the viewer has a snapshot that shows it


class Dashboard(Screen[None]):
    # The inks are the screen's, since Textual would work each of them out again for every pane that declared it.
    COMPONENT_CLASSES: ClassVar[set[str]] = set(re.findall(r"\.(ink-[\w-]+)", STYLESHEET.read_text("utf-8")))
    # With priority, keys act strictly in order, so those typed after one that opens a prompt reach the prompt.
    BINDINGS: ClassVar[list[BindingType]] = [Binding(key, action, priority=True) for key, action in _ACTIONS.items()]
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (60, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "tiny"), (20, "short"), (34, "medium"), (46, "tall")]  # noqa: RUF012

    def __init__(self, state: ScreenState) -> None:
        super().__init__()
        self._state = state
        self._views = {view.name: view for view in views_for(state.viewer.status())}
        self._above = [
            Bar(header.title, id="title"),
            DialBar(dial.lines),
            Bar(header.tabs, id="tabs"),
            Bar(header.alerts),
        ]
        self._below = [Bar(coach.lines, id="coach"), Bar(footer.switches, id="switches"), Bar(footer.hints, id="hints")]
        self._bodies = {
            view: Vertical(*view.compose(), id=view.name, classes="view") for view in (*self._views.values(), HELP)
        }
        self._shown: View | None = None
        self._panes: list[Pane] = []

    def compose(self) -> ComposeResult:
        yield from (*self._above, *self._bodies.values(), *self._below)

    def on_mount(self) -> None:
        self.draw()

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        choices = self._state.choices
        view = HELP if choices.helping else self._views[choices.view]
        if view is not self._shown:
            for other, body in self._bodies.items():
                body.display = other is view
            self._shown = view
            self._panes = list(self._bodies[view].query(Pane))
            self._state.look(streams=view.stream_rows)
        scene = self._state.scene()
        for pane in (*self._above, *self._panes, *self._below):
            pane.show(scene)

    def on_pane_clicked(self, event: Pane.Clicked) -> None:
        if isinstance(event.target, int):
            select = actions.select_replica if self._shown is FLEET else actions.select
            select(self._state, event.target)
            self.draw()
        else:
            self.app.simulate_key(event.target)

    async def action_press(self, key: str) -> None:
        if key in ("up", "down") and self._shown and self._shown.is_list:
            self.action_move(1 if key == "down" else -1)
            return
        question = keys.press(self._state, key)
        if question:
            await self.app.push_screen(QuestionBox(question), lambda _: self._answer())
        else:
            self._answer()

    def action_view(self, index: int) -> None:
        views = views_in(self._state.scene())
        if index < len(views):
            self._state.choose(view=views[index].name, helping=False)
            self._answer()

    def action_next_view(self, step: int) -> None:
        names = [view.name for view in views_in(self._state.scene())]
        self.action_view((names.index(self._state.choices.view) + step) % len(names))

    def action_move(self, lines: int) -> None:
        if self._shown and self._shown.name == "levels":
            actions.select(self._state, self._state.scene().selected + lines)
            self.draw()
        else:
            self._scroll(lines)

    def action_page(self, pages: int) -> None:
        self._scroll(pages * max(self._panes[-1].size.height // 3, 1))

    def _scroll(self, lines: int) -> None:
        if self._shown is FLEET:
            actions.select_replica(self._state, self._state.scene().selected_replica + lines)
            self.draw()
        else:
            self._panes[-1].scroll_by(lines)

    def _answer(self) -> None:
        self.draw()
        self.set_timer(SNAPSHOT_DELAY_S, self.draw)
