"""OpenAI's Responses API."""

import json
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from phasescope.events import Usage
from phasescope.wire.answer import KeptAnswer
from phasescope.wire.api import Api, Dialect, Message
from phasescope.wire.forms import TEXT, Form, call_form, exactly, form_of, is_place
from phasescope.wire.messages import image_url, parts, text_of, tool_calls
from phasescope.wire.reader import Output, Reader
from phasescope.wire.usage import openai_usage
from phasescope.wire.values import chars, dig, object_at, objects

_TEXT = ("response.output_text.delta", "response.refusal.delta")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta", "response.reasoning.delta")
_TOOL_INPUT = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_REASONING_ITEMS = "reasoning_items"  # the field that holds them in a message in the chat form
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")


class _ResponsesEvent(Struct, gc=False):
    type: str | None = None
    delta: Any = None
    item: Any = None
    output_index: Any = None
    response: Any = None
    timings: Any = None  # llama.cpp
    error: Any = None
    message: Any = None


@cache
def _delta_form(kind: str, place: int | None) -> Form:
    shape = {"type": exactly(kind), "delta": TEXT, "output_index": exactly(place)}
    if kind in _TEXT:
        return form_of(shape, KeptAnswer.add_text)
    if kind in _REASONING:
        return form_of(shape, None, reasoning=True)  # it goes back as the item that ends it
    return call_form(shape, place)


class _ResponsesReader(Reader):
    decoder = Decoder(_ResponsesEvent)
    _last = _ResponsesEvent()

    def _form_of(self, event: _ResponsesEvent, output: Output) -> Form | None:
        is_delta = event.type in _TEXT + _REASONING + _TOOL_INPUT
        return _delta_form(event.type, event.output_index) if is_delta and is_place(event.output_index) else None

    def _read(self, event: _ResponsesEvent) -> Output | None:
        kind = event.type
        if kind in _TEXT and isinstance(event.delta, str):
            return self._text_output(event.delta)
        if kind in _REASONING and event.delta:
            return self._reasoning_output(chars(event.delta))
        if kind in _TOOL_INPUT and event.delta:
            return self._tool_call_chars(event.output_index, None, None, event.delta), 0, 0
        if kind == "response.output_item.added" and (name := dig(event.item, "name")):  # a tool call's first tokens
            return self._tool_call_chars(event.output_index, dig(event.item, "call_id"), name, None), 0, 0
        self._note_model(dig(event.response, "model"))
        if self._kept and kind == "response.output_item.done" and dig(event.item, "type") == "reasoning":
            self._kept.add_to_block(_REASONING_ITEMS, event.output_index, event.item)
        elif kind in _ENDINGS:
            self._note_ending(event)
        elif kind == "error" or event.error:
            self._report(event.error or event.message)
        return None

    def _note_ending(self, event: _ResponsesEvent) -> None:
        self._last = event
        # Some servers end every stream with response.completed, and tell the truth in its status.
        endings = (str(event.type).removeprefix("response."), dig(event.response, "status"))
        if "failed" in endings or "cancelled" in endings:
            self._report(dig(event.response, "error") or "the server gave the response up")
            return
        reason = "completed"
        if "incomplete" in endings:
            reason = dig(event.response, "incomplete_details", "reason")
        self._finish(reason, ("completed",))
        self.finished_apart = True
        self._end()

    def _usage(self) -> Usage:
        return openai_usage(dig(self._last.response, "usage"), self._last.timings, dig(self._last.response, "metrics"))


def _part(part: Any) -> Any:
    if url := image_url(part):
        return {"type": "input_image", "image_url": url, "detail": dig(part, "image_url", "detail") or "auto"}
    if dig(part, "type") == "text":
        return {"type": "input_text", "text": part.get("text")}
    return part


def _items(message: Message) -> list[dict[str, Any]]:
    role = message.get("role")
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": text_of(message)}]
    content: str | list[Any] = text_of(message)
    if role != "assistant" and isinstance(message.get("content"), list):
        content = [_part(part) for part in parts(message)]
    calls = [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
        for call_id, name, arguments in tool_calls(message)
    ]
    reasoning = objects(message.get(_REASONING_ITEMS))
    if calls and not content:
        return [*reasoning, *calls]
    return [*reasoning, {"type": "message", "role": role, "content": content}, *calls]


def _body(model: str, messages: list[Message], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    items = [item for message in messages for item in _items(message)]
    body = {"model": model, "input": items, "stream": True, "max_output_tokens": max_tokens}
    if dialect.ignore_eos:
        body["ignore_eos"] = True
    if dialect.special_tokens:
        body["skip_special_tokens"] = False
    return body


def _flattened(value: Any, name: str) -> Any:
    """Where chat has {"type": name, name: {…}}, Responses has the inner fields beside the type."""
    inner = object_at(value, name)
    return value if inner is None else {"type": name, **inner}


def _translate(fields: dict[str, Any]) -> None:
    if isinstance(fields.get("tools"), list):
        fields["tools"] = [_flattened(tool, "function") for tool in fields["tools"]]
    if "tool_choice" in fields:
        fields["tool_choice"] = _flattened(fields["tool_choice"], "function")
    if "response_format" in fields:
        fields["text"] = {"format": _flattened(fields.pop("response_format"), "json_schema")}


API = Api(
    name="responses",
    path="/v1/responses",
    limit_fields=("max_output_tokens",),
    optional_fields=("ignore_eos",),
    body=_body,
    reader=_ResponsesReader,
    translate=_translate,
    min_output_tokens=16,
    under_deployment=False,
)
