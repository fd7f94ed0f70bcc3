"""Ollama's own chat API, which streams lines of JSON."""

from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from phasescope.events import Usage
from phasescope.wire.answer import KeptAnswer
from phasescope.wire.api import Api, Dialect, Message
from phasescope.wire.forms import NO_ITEMS, NO_TEXT, TEXT, Form, exactly, form_of
from phasescope.wire.framing import JsonLines
from phasescope.wire.messages import SYSTEM_ROLES, image_url, inline_image, parts, text_of, tool_calls
from phasescope.wire.reader import Output, Reader
from phasescope.wire.usage import stated_length, stated_ms
from phasescope.wire.values import count, dig, object_at

_NS_PER_MS = 10**6
_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty")


class _OllamaMessage(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Any] | None = None


class _OllamaLine(Struct, gc=False):
    message: _OllamaMessage | str | None = None
    model: Any = None
    done: bool | None = None
    done_reason: Any = None
    error: Any = None
    prompt_eval_count: Any = None
    prompt_eval_duration: Any = None
    eval_count: Any = None
    eval_duration: Any = None


@cache
def _line_form(is_reasoning: bool) -> Form:
    message = {"content": NO_TEXT, "thinking": NO_TEXT, "tool_calls": NO_ITEMS}
    message["thinking" if is_reasoning else "content"] = TEXT
    shape = {"message": message, "done": exactly(False), "error": None}
    if is_reasoning:
        return form_of(shape, lambda kept, text: kept.add_reasoning("thinking", text), reasoning=True)
    return form_of(shape, KeptAnswer.add_text)


class _OllamaReader(Reader):
    decoder = Decoder(_OllamaLine)
    framing = JsonLines
    _last = _OllamaLine()
    _calls = 0

    def _form_of(self, event: _OllamaLine, output: Output) -> Form | None:
        return _line_form(is_reasoning=bool(output[2]))

    def _read(self, event: _OllamaLine) -> Output | None:
        if event.error or isinstance(event.message, str):
            self._report(event.error or event.message)
            return None
        self._note_model(event.model)
        if self.fault:
            return None
        message = event.message or _OllamaMessage()
        if not self.events and _is_whole_answer(event, message):
            self._fail("not_a_stream", "the reply is one whole JSON answer, not a stream")
            return None
        output = self._output(message)
        if event.done:
            self._last = event
            self._finish(event.done_reason, ("stop",))
            self.finished_apart = output is None
            self._end()
        elif output is None and message.content == "":
            return self._blank_output()
        return output

    def _output(self, message: _OllamaMessage) -> Output | None:
        answer = 0
        for call in message.tool_calls or ():  # each comes whole
            self._calls += 1
            function = dig(call, "function")
            answer += self._tool_call_chars(
                self._calls, dig(call, "id"), dig(function, "name"), dig(function, "arguments")
            )
        if message.content:
            answer += len(message.content)
            self._note_text(message.content)
        if self._kept and message.thinking:
            self._kept.add_reasoning("thinking", message.thinking)
        reasoning = len(message.thinking or "")
        if answer:
            return answer + reasoning, 0, 0
        if reasoning:
            return self._reasoning_output(reasoning)
        return None

    def _usage(self) -> Usage:
        return Usage(
            input_tokens=stated_length(self._last.prompt_eval_count),
            output_tokens=stated_length(self._last.eval_count),
            prefill_ms=stated_ms(self._last.prompt_eval_duration, _NS_PER_MS),
            decode_ms=stated_ms(self._last.eval_duration, _NS_PER_MS),
        )


def _is_whole_answer(first: _OllamaLine, message: _OllamaMessage) -> bool:
    """Either another API's JSON, or a closing line with more text than one token and the end of sequence."""
    if first.done is None:
        return first.message is None
    return first.done and bool(message.content) and (count(first.eval_count) or 0) > 2


def _turn(message: Message) -> Message:
    role = message.get("role")
    turn: Message = {"role": "system" if role in SYSTEM_ROLES else role, "content": text_of(message)}
    for part in parts(message):
        if image := inline_image(image_url(part) or ""):  # Ollama fetches no image from a URL
            _, data = image
            turn.setdefault("images", []).append(data)
    if thinking := message.get("thinking"):
        turn["thinking"] = thinking
    if calls := tool_calls(message):
        turn["tool_calls"] = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in calls]
    return turn


def _body(model: str, messages: list[Message], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    turns = [_turn(message) for message in messages]
    return {"model": model, "messages": turns, "stream": True, "options": {"num_predict": max_tokens}}


def _translate(fields: dict[str, Any]) -> None:
    options = {name: fields.pop(name) for name in _OPTIONS if name in fields}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if options:
        fields["options"] = options | (object_at(fields, "options") or {})
    response_format = fields.pop("response_format", None)
    if response_format and response_format != {"type": "text"}:
        fields["format"] = dig(response_format, "json_schema", "schema") or "json"


API = Api(
    name="ollama",
    path="/api/chat",
    limit_fields=("num_predict",),
    optional_fields=(),
    body=_body,
    reader=_OllamaReader,
    translate=_translate,
    missing_fields=("tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
)
