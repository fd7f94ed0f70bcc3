"""Anthropic's Messages API."""

from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from phasescope.events import Usage
from phasescope.wire.answer import KeptAnswer
from phasescope.wire.api import Api, Dialect, Message
from phasescope.wire.forms import NO_TEXT, TEXT, Form, call_form, exactly, form_of, is_place
from phasescope.wire.headers import bearer_token
from phasescope.wire.messages import SYSTEM_ROLES, image_url, inline_image, parts, text_of, tool_calls
from phasescope.wire.reader import Output, Reader
from phasescope.wire.usage import stated, stated_length, stated_sum
from phasescope.wire.values import dig, object_at, objects

_VERSION = "2023-06-01"
_THINKING = "thinking_blocks"  # the field of a message in the chat form, as LiteLLM names it
_OWN_ENDINGS = ("end_turn", "stop_sequence", "tool_use")
_DELTA_TYPES = {"text": "text_delta", "thinking": "thinking_delta", "partial_json": "input_json_delta"}  # by field
_TOOL_CHOICES = {"required": "any"}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Content(Struct, gc=False):
    """The start of a content block, or a delta."""

    type: Any = None
    text: str | None = None
    thinking: str | None = None
    signature: Any = None
    data: Any = None  # of redacted thinking
    id: Any = None  # of a tool call
    name: str | None = None
    partial_json: str | None = None
    stop_reason: Any = None


class _MessagesEvent(Struct, gc=False):
    type: str | None = None
    index: Any = None
    delta: _Content | None = None
    content_block: _Content | None = None
    message: Any = None
    usage: Any = None
    error: Any = None


@cache
def _delta_form(field: str, place: int | None) -> Form:
    delta = dict.fromkeys(("text", "thinking", "signature", "id", "name", "partial_json"), NO_TEXT)
    delta |= {"type": exactly(_DELTA_TYPES[field]), field: TEXT}
    shape = {"type": exactly("content_block_delta"), "index": exactly(place), "delta": delta, "error": None}
    if field == "text":
        return form_of(shape, KeptAnswer.add_text)
    if field == "thinking":
        return form_of(shape, lambda kept, text: _keep_thought(kept, place, text), reasoning=True)
    return call_form(shape, place)


def _keep_thought(kept: KeptAnswer, place: Any, text: str, signature: Any = "") -> None:
    kept.add_to_block(_THINKING, place, {"type": "thinking", "thinking": text, "signature": signature})


class _MessagesReader(Reader):
    decoder = Decoder(_MessagesEvent)

    def __init__(self, keep_text: bool = False) -> None:
        super().__init__(keep_text)
        self._inputs: dict[str, int] = {}
        self._last_counts: Any = None
        self._ended_without_reason = False

    def _read(self, event: _MessagesEvent) -> Output | None:
        if event.error or event.type == "error":
            self._report(event.error or event.message)
        elif event.type == "message_start":  # its output_tokens is a placeholder
            self._note_inputs(dig(event.message, "usage"))
            self._note_model(dig(event.message, "model"))
        elif event.type == "message_delta":
            self._note_ending(event)
        elif event.type == "message_stop":
            if self._ended_without_reason:  # as vLLM does when it aborts a request
                self._fail("stream_error", "the server ended the answer with no stop reason")
            self._end()
        elif content := event.delta or event.content_block:
            self._keep_thinking(event.index, content)
            return self._output(event, content)
        return None

    def _form_of(self, event: _MessagesEvent, output: Output) -> Form | None:
        field = next((name for name in _DELTA_TYPES if getattr(event.delta, name, None)), None)
        return _delta_form(field, event.index) if field and is_place(event.index) else None

    def _keep_thinking(self, place: Any, content: _Content) -> None:
        if not self._kept:
            return
        if content.thinking or content.signature:
            _keep_thought(self._kept, place, content.thinking or "", content.signature or "")
        elif content.type == "redacted_thinking":
            self._kept.add_to_block(_THINKING, place, {"type": content.type, "data": content.data})

    def _output(self, event: _MessagesEvent, content: _Content) -> Output | None:
        if content.text:
            return self._text_output(content.text)
        if content.thinking:
            return self._reasoning_output(len(content.thinking))
        if content.name or content.partial_json:
            return self._tool_call_chars(event.index, content.id, content.name, content.partial_json), 0, 0
        if content.text == "" and event.delta:  # a block's start has empty text too
            return self._blank_output()
        return None

    def _note_ending(self, event: _MessagesEvent) -> None:
        self._note_inputs(event.usage)
        self._last_counts = event.usage or self._last_counts
        if event.delta and event.delta.stop_reason:
            self._finish(event.delta.stop_reason, _OWN_ENDINGS)
            self.finished_apart = True
        self._ended_without_reason = not self.finished

    def _note_inputs(self, counts: Any) -> None:
        found = {}
        for name in _INPUT_COUNTS:
            tokens = stated(dig(counts, name))
            if tokens is not None:
                found[name] = tokens
        if any(found.values()):  # gateways fill what they do not know with zeros
            self._inputs |= found

    def _usage(self) -> Usage:
        return Usage(
            input_tokens=stated_sum(*self._inputs.values()),
            output_tokens=stated_length(dig(self._last_counts, "output_tokens")),
            cached_tokens=self._inputs.get("cache_read_input_tokens"),
            reasoning_tokens=stated(dig(self._last_counts, "output_tokens_details", "thinking_tokens")),
        )


def _block(part: Any) -> Any:
    url = image_url(part)
    if not url:
        return part
    if image := inline_image(url):
        media_type, data = image
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _turn(message: Message) -> Message:
    if message.get("role") == "tool":
        result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": text_of(message)}
        return {"role": "user", "content": [result]}
    calls = [
        {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        for call_id, name, arguments in tool_calls(message)
    ]
    content = message.get("content")
    if calls or not isinstance(content, str):
        content = [*objects(message.get(_THINKING)), *map(_block, parts(message)), *calls]
    return {"role": message.get("role"), "content": content}


def _body(model: str, messages: list[Message], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    turns = [_turn(message) for message in messages if message.get("role") not in SYSTEM_ROLES]
    body: dict[str, Any] = {"model": model, "messages": turns, "stream": True, "max_tokens": max_tokens}
    system = "\n\n".join(text_of(message) for message in messages if message.get("role") in SYSTEM_ROLES)
    if system:
        body["system"] = system
    return body


def _headers(key: str, vendor: str | None) -> dict[str, str]:
    headers = {"anthropic-version": _VERSION}
    if key:
        headers["x-api-key"] = key
    if vendor not in ("anthropic", "azure"):  # other servers of this API, such as vLLM, look for a bearer token
        headers |= bearer_token(key, vendor)
    return headers


def _translate(fields: dict[str, Any]) -> None:
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_tool(tool) for tool in fields["tools"]]
    choice = fields.pop("tool_choice", None)
    function = object_at(choice, "function")
    if function:
        choice = {"type": "tool", "name": function.get("name")}
    elif isinstance(choice, str):
        choice = {"type": _TOOL_CHOICES.get(choice, choice)}
    if fields.pop("parallel_tool_calls", None) is False and choice != {"type": "none"}:
        choice = choice if isinstance(choice, dict) else {"type": "auto"}
        choice = choice | {"disable_parallel_tool_use": True}
    if choice:
        fields["tool_choice"] = choice
    stop = fields.pop("stop", None)
    if stop:
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop


def _tool(tool: Any) -> Any:
    function = object_at(tool, "function")
    if function is None:
        return tool
    schema = function.get("parameters") or {"type": "object"}
    return {"name": function.get("name"), "description": function.get("description") or "", "input_schema": schema}


API = Api(
    name="anthropic",
    path="/v1/messages",
    limit_fields=("max_tokens",),
    optional_fields=(),
    body=_body,
    reader=_MessagesReader,
    translate=_translate,
    missing_fields=("response_format",),
    headers=_headers,
    vendor="anthropic",
    under_deployment=False,
)
