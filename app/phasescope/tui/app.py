"""The dashboard's entry point."""

import gc
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.filter import LineFilter, NoColor

from phasescope.errors import PhasescopeError
from phasescope.session.control import Viewer
from phasescope.tui.screen import STYLESHEET, Dashboard
from phasescope.tui.state import ScreenState
from phasescope.tui.terminal import AsciiOnly, drawing_on_standard_output
from phasescope.tui.themes import THEMES

TICK_S = 0.25


class DashboardApp(App[None]):
    TITLE = "phasescope"
    CSS_PATH = STYLESHEET
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "interrupt", priority=True)]

    def __init__(
        self,
        viewer: Viewer,
        *,
        ascii_only: bool = False,
        theme: str | None = None,
        stop_requested: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__()
        self.interrupted = False
        self.animation_level = "none"
        self._state = ScreenState(viewer, ascii_only=ascii_only)
        self._dashboard = Dashboard(self._state)
        self._stop_requested = stop_requested
        # Under NO_COLOR Textual would paint in greys, where the terminal's own colours were asked for.
        self._last_passes: list[LineFilter] = [NoColor()] if self.no_color else []
        if ascii_only:
            self._last_passes.append(AsciiOnly())
        self.set_class(self.no_color, "colourless", update=False)
        for palette in THEMES.values():
            self.register_theme(palette)
        self.theme = theme or "dark"

    def get_default_screen(self) -> Dashboard:
        return self._dashboard

    def get_line_filters(self) -> Sequence[LineFilter]:
        return self._last_passes

    def on_mount(self) -> None:
        self.set_interval(TICK_S, self._tick)

    def action_interrupt(self) -> None:
        self.interrupted = True
        self.exit()

    def action_switch_theme(self) -> None:
        self.theme = "light" if self.theme == "dark" else "dark"

    def _tick(self) -> None:
        status = self._state.viewer.status()
        if self._stop_requested() or (not self._state.player and status.over and status.failure is None):
            self.exit()
        elif self._dashboard.is_running:
            self._dashboard.draw()


def run_dashboard(viewer: Viewer, *, ascii_only: bool, theme: str | None, stop_requested: Callable[[], bool]) -> None:
    """Returns when the operator quits, a stop is requested or a live run ends well. Ctrl-C raises as it always does."""
    app = DashboardApp(viewer, ascii_only=ascii_only, theme=theme, stop_requested=stop_requested)
    gc.freeze()  # a full collection would walk every imported module, and hold up a key while it did
    with drawing_on_standard_output():
        app.run()
    if app.interrupted:
        raise KeyboardInterrupt
    if app.return_code and not stop_requested():  # a closed terminal is both
        raise PhasescopeError("The dashboard failed with the error above. --headless runs without it.")
