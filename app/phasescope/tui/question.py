"""A question with one field, over the running dashboard."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from phasescope.display import plain
from phasescope.errors import InputError
from phasescope.tui.state import Question


class QuestionBox(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Content(self._question.title)
            box.border_subtitle = "Enter applies · Esc cancels"
            field = Input(plain(self._question.text), max_length=400, compact=True)
            field.cursor_blink = False
            yield field
            yield Static(self._question.hint, markup=False)

    def on_mount(self) -> None:
        self.set_focus(self.query_one(Input))  # at once, or a fast typist's first keys are lost

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._question.numeric and event.value == "q":
            self.app.exit()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self.is_current:
            return
        try:
            self._question.answer(event.value)
        except (ValueError, InputError) as fault:
            self.query_one(Static).add_class("wrong").update(plain(str(fault)))
            event.input.select_all()
        else:
            self.dismiss()
