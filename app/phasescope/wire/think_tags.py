"""Finds reasoning that a server with no reasoning parser leaves in the answer's text, between tags.

Where the chat template ends with the opening tag, only the closing one comes. So what was reasoning is known only
afterwards, and is given as a number of output events.
"""

import re

_NAMES = ("think", "thinking", "seed:think")
_TAGS = [f"<{slash}{name}>" for name in _NAMES for slash in ("", "/")]
_OPENING = re.compile(f"<(?:{'|'.join(_NAMES)})>")
_CLOSING = re.compile(f"</(?:{'|'.join(_NAMES)})>")


class ThinkTags:
    """It must see each piece of text that holds a "<", and every piece while it is `alert`."""

    __slots__ = ("_answer_event", "_closed", "_has_text", "_held", "_opened", "alert")

    def __init__(self) -> None:
        self.alert = True
        self._held = ""  # what may be the start of a tag
        self._has_text = False
        self._opened = False
        self._closed = False
        self._answer_event: int | None = None  # the number of the answer's first event, once that is certain

    def see(self, text: str, event: int) -> None:
        if self._answer_event is not None:
            return
        if not self._closed:
            text = self._after_reasoning(self._held + text)
        if text.strip():
            self.end_at(event)

    def end_at(self, event: int) -> None:
        """The answer has begun by this event, so any later tag is part of it."""
        self.alert = False
        if self._answer_event is None:
            self._answer_event = event if self._opened or self._closed else 0

    def thought_events(self, events: int) -> int:
        """How many of a reply's events were reasoning."""
        if self._answer_event is not None:
            return self._answer_event
        return events if self._opened or self._closed else 0

    def answer_in(self, whole_text: str) -> str:
        if self._closed:
            return _CLOSING.split(whole_text, maxsplit=1)[-1].lstrip()
        return "" if self._opened else whole_text

    def _after_reasoning(self, text: str) -> str:
        """The part of the text that is known to be the answer's."""
        closing = _CLOSING.search(text)
        opening = _OPENING.search(text, 0, closing.start() if closing else len(text))
        if opening and not self._opened:
            if self._has_text or text[: opening.start()].strip():  # an answer that speaks of such tags
                return text
            self._opened = True
        if closing:
            self._closed = True
            self.alert = True
            return text[closing.end() :]
        self._held = _start_of_a_tag(text)
        self._has_text |= bool(text.removesuffix(self._held).strip())
        self.alert = bool(self._held) or not self._has_text
        return ""


def _start_of_a_tag(text: str) -> str:
    _, bracket, rest = text.rpartition("<")
    ending = bracket + rest
    if bracket and any(tag.startswith(ending) and tag != ending for tag in _TAGS):
        return ending
    return ""
