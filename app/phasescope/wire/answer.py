"""Keeps an answer's text, tool calls and reasoning for the next turn of a conversation, in bounded memory.

Reasoning goes back into a history only beside a tool call, where servers demand it, and in the field that it came in.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from phasescope.wire.values import count, json_text

MAX_TEXT_CHARS = 4 * 2**20

_MAX_TOOL_CALLS = 128  # as many tools as OpenAI takes in a request
_MAX_NAME_CHARS = 256
_STREAMED_KEYS = ("text", "summary", "thinking", "signature")  # of a block of reasoning


@dataclass
class _ToolCall:
    id: str
    name: str = ""
    arguments: bytearray = field(default_factory=bytearray)
    more: dict[str, Any] = field(default_factory=dict)


class KeptAnswer:
    def __init__(self) -> None:
        self._room_chars = MAX_TEXT_CHARS
        self._text = bytearray()
        self._reasoning: defaultdict[str, bytearray] = defaultdict(bytearray)  # by the field that it came in
        self._blocks: defaultdict[str, dict[Any, list[dict[str, Any]]]] = defaultdict(dict)  # the same, then by place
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
            calls.append({"id": call.id or f"call_{number}", "type": "function", "function": function} | call.more)
        return calls

    @property
    def reasoning(self) -> dict[str, Any]:
        """As fields of the assistant's message."""
        texts = {name: _decoded(text) for name, text in self._reasoning.items()}
        return texts | {name: [*map(_joined, blocks.values())] for name, blocks in self._blocks.items()}

    def add_reasoning(self, name: str, text: str) -> None:
        self._reasoning[name] += self._fitted(text)

    def add_to_block(self, name: str, place: Any, piece: Any) -> None:
        """A piece of reasoning that goes back as an object, since it may be signed or encrypted."""
        if isinstance(piece, dict) and (piece := self._fitted_whole(piece)):
            kind = _label(piece.get("type"))
            self._blocks[name].setdefault((count(place), kind), []).append(piece)

    def sign_call(self, extra_content: Any) -> None:
        """Gemini signs its reasoning in the tool call itself."""
        if self._calls:
            self._calls[-1].more |= self._fitted_whole({"extra_content": extra_content})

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
            arguments = json_text(arguments)
        call.arguments += self._fitted(arguments or "")

    def _fitted_whole(self, value: dict[str, Any]) -> dict[str, Any]:
        """Empty if there is no room for it, or it could not be sent."""
        try:
            size = len(msgspec.json.encode(value))
        except (RecursionError, ValueError, OverflowError):
            return {}
        if size > self._room_chars:
            return {}
        self._room_chars -= size
        return value

    def _fitted(self, text: str) -> bytes:
        kept = text[: self._room_chars]
        self._room_chars -= len(kept)
        return kept.encode(errors="surrogatepass")


def _joined(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    block = {key: value for piece in pieces for key, value in piece.items() if value is not None}
    for key in _STREAMED_KEYS:
        if isinstance(block.get(key), str):
            block[key] = "".join(piece[key] for piece in pieces if isinstance(piece.get(key), str))
    return block


def _label(value: Any) -> str:
    if not isinstance(value, str):
        return ""
    return value[:_MAX_NAME_CHARS].encode(errors="replace").decode()


def _decoded(data: bytearray) -> str:
    """The way through UTF-16 joins a surrogate pair that two events shared, and replaces a lone half."""
    return data.decode(errors="surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
