"""Keeps an answer's text and tool calls for the next turn of a conversation, in bounded memory."""

import json
from dataclasses import dataclass, field
from typing import Any

MAX_TEXT_CHARS = 4 * 2**20

_MAX_TOOL_CALLS = 128  # as many tools as OpenAI takes in a request
_MAX_NAME_CHARS = 256


@dataclass
class _ToolCall:
    id: str
    name: str = ""
    arguments: bytearray = field(default_factory=bytearray)


class KeptAnswer:
    def __init__(self) -> None:
        self._room_chars = MAX_TEXT_CHARS
        self._text = bytearray()
        self._calls: list[_ToolCall] = []
        self._open_calls: dict[int, _ToolCall] = {}  # by their place in the reply

    @property
    def text(self) -> str:
        return _decoded(self._text)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """In the form of OpenAI's chat API."""
        calls = []
        for number, call in enumerate(self._calls):
            function = {"name": call.name, "arguments": _decoded(call.arguments) or "{}"}
            calls.append({"id": call.id or f"call_{number}", "type": "function", "function": function})
        return calls

    def add_text(self, text: str) -> None:
        self._text += self._fitted(text)

    def add_to_call(self, place: Any, call_id: Any, name: Any, arguments: Any) -> None:
        """A piece of a tool call. Pieces with one `place` belong together, until another id comes."""
        if not isinstance(place, int):
            place = 0
        call_id = _label(call_id)
        call = self._open_calls.get(place)
        if call is None or (call_id and call_id != call.id):
            if len(self._calls) >= _MAX_TOOL_CALLS:
                return
            call = _ToolCall(call_id)
            self._open_calls[place] = call
            self._calls.append(call)
        call.name = call.name or _label(name)
        if arguments and not isinstance(arguments, str):
            try:
                arguments = json.dumps(arguments)
            except (RecursionError, ValueError):
                return
        call.arguments += self._fitted(arguments or "")

    def _fitted(self, text: str) -> bytes:
        kept = text[: self._room_chars]
        self._room_chars -= len(kept)
        return kept.encode(errors="surrogatepass")


def _label(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    return value[:_MAX_NAME_CHARS].encode(errors="replace").decode()


def _decoded(data: bytearray) -> str:
    """The way through UTF-16 joins a surrogate pair that two events shared, and replaces a lone half."""
    return data.decode(errors="surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
