"""OpenAI's chat completions, which nearly every server speaks, and its plain completions, which share their chunks."""

from collections import Counter
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import asdict

from phasescope.events import Usage
from phasescope.wire.answer import KeptAnswer
from phasescope.wire.api import Api, Dialect, Message
from phasescope.wire.chat_forms import (
    REASONING_FIELDS,
    CountedBy,
    arguments_form,
    completion_form,
    content_form,
    reasoning_form,
)
from phasescope.wire.forms import Form, is_place
from phasescope.wire.messages import text_of
from phasescope.wire.reader import Output, Reader
from phasescope.wire.replicas import WORKER_ID_FIELDS, named_in_event
from phasescope.wire.usage import openai_usage
from phasescope.wire.values import MAX_COUNT, chars, count, dig

_OWN_ENDINGS = ("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn")
_MAX_CHOICES = 1024  # OpenAI allows 128


class _Delta(Struct, gc=False):
    role: Any = None
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None  # OpenRouter
    reasoning_text: Any = None
    thinking: Any = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


class _Counts(Struct, gc=False):
    """A `usage`. With a running count it comes in every chunk, and a struct decodes faster than a dictionary."""

    prompt_tokens: Any = None
    completion_tokens: Any = None
    total_tokens: Any = None
    prompt_tokens_details: Any = None
    completion_tokens_details: Any = None
    reasoning_tokens: Any = None  # SGLang
    prompt_cache_hit_tokens: Any = None  # DeepSeek
    cached_tokens: Any = None  # Moonshot


_MaybeCounts = _Counts | list[Any] | str | float | bool | None  # nonsense in its place does not fail a stream
_NO_COUNTS = _Counts()


class _Choice(Struct, gc=False):
    index: Any = 0
    delta: _Delta | None = None
    text: str | None = None  # in place of a delta, in the completions API
    finish_reason: Any = None
    usage: _MaybeCounts = None  # Moonshot


class _Chunk(Struct, gc=False):
    choices: list[_Choice | None] | None = None
    usage: _MaybeCounts = None
    timings: Any = None  # llama.cpp
    metrics: Any = None  # vLLM
    error: Any = None
    message: Any = None  # with `object`, the flat error of SGLang and older vLLM
    object: Any = None
    model: Any = None
    nvext: Any = None  # Dynamo
    provider: Any = None  # OpenRouter


class _ChunkReader(Reader):
    decoder = Decoder(_Chunk)

    def __init__(self, keep_text: bool = False) -> None:
        super().__init__(keep_text)
        self._counts = _NO_COUNTS
        self._timings: Any = None
        self._metrics: Any = None
        self._counts_as_it_goes = False
        self._running = 0  # the count at the latest output
        self._choice_events: Counter[int] | None = None  # once there are several choices
        self._finished_choices: frozenset[int] = frozenset()

    def _form_of(self, event: _Chunk, output: Output) -> Form | None:
        _, running, is_reasoning = output
        choice = event.choices and event.choices[0]
        if not choice or self._choice_events is not None:
            return None
        counted_by: CountedBy = ("usage" if event.usage else "timings") if running else None
        delta = choice.delta
        if delta is None:
            return completion_form(counted_by)
        if is_reasoning:
            names = tuple(name for name in REASONING_FIELDS if getattr(delta, name))
            return reasoning_form(names, counted_by) if names and not delta.reasoning_details else None
        if delta.tool_calls:
            place = dig(delta.tool_calls[-1], "index")
            return arguments_form(place, counted_by) if is_place(place) else None
        return content_form(counted_by)

    def _note_count(self, event: _Chunk) -> None:
        self._running = self._note_figures(event, has_output=True)

    def _read(self, event: _Chunk) -> Output | None:
        if self.on_replica and (event.nvext or event.provider):
            self._note_replica(named_in_event(event.nvext, event.provider))
        if event.error or (event.message and event.object == "error"):
            self._report(event.error or event.message)
            return None
        if event.model != self.model:
            self._note_model(event.model)
            if self.fault:
                return None
        answer = 0
        reasoning = 0
        timed = None
        for choice in event.choices or ():
            if choice is None:
                continue
            said, thought = self._sizes(choice)
            if choice.index and self._choice_events is None:
                self._choice_events = Counter({0: self.events + bool(answer or reasoning)})
            if self._choice_events is None or self._leads(choice, said + thought, self._choice_events):
                answer += said
                reasoning += thought
                timed = choice
            if choice.finish_reason:
                self._finish_choice(choice)
            if choice.usage:
                event.usage = event.usage or choice.usage
        size = answer + reasoning
        running = 0
        if event.usage or event.timings or event.metrics:
            running = self._note_figures(event, size > 0)
        if timed is None:
            return None
        if not size:
            return self._textless_output(timed, running)
        self._running = running or self._running
        if answer:
            return size, running, 0
        return self._reasoning_output(size, running)

    def _sizes(self, choice: _Choice) -> tuple[int, int]:
        """The characters of answer and of reasoning that a choice brings."""
        said = 0
        thought = 0
        text: Any = choice.text
        delta = choice.delta
        if delta is not None:
            text = delta.content or delta.refusal
            # Some servers send the same reasoning under two names.
            reasoning = delta.reasoning_content or delta.reasoning or delta.reasoning_text or delta.thinking
            if reasoning:
                thought = chars(reasoning)
            elif delta.reasoning_details:
                thought = _details_chars(delta.reasoning_details)
            if self._kept and not choice.index:
                _keep_reasoning(self._kept, delta)
            if type(text) is list:
                thought += sum(len(_text_in(dig(part, "thinking"))) for part in text)
                text = _text_in(text)
            if delta.tool_calls or delta.function_call:
                said = self._calls_chars(choice, delta)
        if text:
            said += len(text)
            if not choice.index:
                self._note_text(text)
        return said, thought

    def _calls_chars(self, choice: _Choice, delta: _Delta) -> int:
        size = 0
        for call in delta.tool_calls or [{"function": delta.function_call}]:
            name = dig(call, "function", "name")
            arguments = dig(call, "function", "arguments")
            if choice.index:
                size += chars(name) + chars(arguments)
            else:
                size += self._tool_call_chars(dig(call, "index"), dig(call, "id"), name, arguments)
                if self._kept and dig(call, "extra_content"):
                    self._kept.sign_call(call["extra_content"])
        return size

    def _leads(self, choice: _Choice, size: int, events_of: Counter[int]) -> bool:
        """With `n` above 1, each step of the server gives every choice a token. The first to arrive times the step."""
        is_token = size > 0 or (_is_blank(choice) and not choice.finish_reason and self.events > 0)
        furthest = max(events_of.values())
        index = _index_of(choice)
        events_of[index] += is_token
        if events_of[index] > furthest:
            return True
        self.other_events += is_token
        return False

    def _finish_choice(self, choice: _Choice) -> None:
        self._finish(choice.finish_reason, _OWN_ENDINGS)
        self._finished_choices |= {_index_of(choice)}
        self.finished = self._finished_choices.issuperset(self._choice_events or ())

    def _textless_output(self, choice: _Choice, running: int) -> Output | None:
        output = None
        if running:
            opens = not self.events and (choice.finish_reason or _has_role(choice))
            if running > self._running and not opens:
                self._running = running
                output = self._blank_output(running)
        elif _is_blank(choice) and not choice.finish_reason and not self._counts_as_it_goes:
            output = self._blank_output()
        elif _is_blank(choice) and choice.finish_reason == "length" and 0 < self.events == self.max_tokens - 1:
            output = self._blank_output()  # the limit was reached, so the one token that is missing is this
        if choice.finish_reason:
            self.finished_apart = output is None
        return output

    def _note_figures(self, chunk: _Chunk, has_output: bool) -> int:
        """Keeps the latest figures for `usage`, and returns the running count of tokens, or 0."""
        running = None
        if chunk.metrics:
            self._metrics = chunk.metrics
        # Before its first token, llama.cpp's timings still hold the slot's previous request.
        if chunk.timings and (has_output or self.events or self.finished):
            self._timings = chunk.timings
            running = dig(chunk.timings, "predicted_n")
        counts = chunk.usage
        if type(counts) is _Counts:
            running = counts.completion_tokens
            if running or self._counts == _NO_COUNTS:
                self._counts = counts
        if self._choice_events is not None:
            if chunk.choices and not self.finished:  # vLLM counts each choice by itself until the end
                self._counts = _Counts(self._counts.prompt_tokens)
            return 0
        # A total that rides on the last text alone says nothing of how many tokens that text holds.
        if not chunk.choices or (self.finished and not self._counts_as_it_goes):
            return 0
        if type(running) is not int or not 0 <= running <= MAX_COUNT:
            running = count(running) or 0
        if running:
            self._counts_as_it_goes = True
        return running

    def _usage(self) -> Usage:
        return openai_usage(asdict(self._counts), self._timings, self._metrics)


def _keep_reasoning(kept: KeptAnswer, delta: _Delta) -> None:
    for name in REASONING_FIELDS:
        text = getattr(delta, name)
        if text and isinstance(text, str):
            kept.add_reasoning(name, text)
    if isinstance(delta.reasoning_details, list):
        for detail in delta.reasoning_details:
            kept.add_to_block("reasoning_details", dig(detail, "index"), detail)


def _has_role(choice: _Choice) -> bool:
    return choice.delta is not None and bool(choice.delta.role)


def _is_blank(choice: _Choice) -> bool:
    """Its text is there but empty, and it carries nothing else."""
    delta = choice.delta
    if delta is None:
        return choice.text == ""
    if delta.role or delta.tool_calls or delta.reasoning_details:
        return False
    return "" in (delta.content, delta.reasoning, delta.reasoning_content)


def _index_of(choice: _Choice) -> int:
    return min(count(choice.index) or 0, _MAX_CHOICES)


def _details_chars(details: Any) -> int:
    """An encrypted detail is a signature, and no output."""
    if not isinstance(details, list):
        details = [details]
    return sum(chars(dig(detail, "text") or dig(detail, "summary")) for detail in details)


def _text_in(content: Any) -> str:
    if not isinstance(content, list):
        content = [content]
    texts = (dig(part, "text") or part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def _stream_fields(max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    """What chat and completions send beside the model and the prompt."""
    fields: dict[str, Any] = {"stream": True, dialect.limit_field or "max_tokens": max_tokens}
    if dialect.stream_usage:
        fields["stream_options"] = {"include_usage": True}
        if dialect.running_usage:
            fields["stream_options"]["continuous_usage_stats"] = True
    if dialect.timings_per_token:
        fields["timings_per_token"] = True
    if dialect.ignore_eos:
        fields["ignore_eos"] = True
    if dialect.worker_ids:
        fields |= WORKER_ID_FIELDS
    return fields


def _chat_body(model: str, messages: list[Message], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    return {"model": model, "messages": messages, **_stream_fields(max_tokens, dialect)}


def _completions_body(model: str, messages: list[Message], max_tokens: int, dialect: Dialect) -> dict[str, Any]:
    """One text, to which the server applies no chat template."""
    prompt = "\n\n".join(filter(None, map(text_of, messages)))
    return {"model": model, "prompt": prompt, **_stream_fields(max_tokens, dialect)}


CHAT = Api(
    name="chat",
    path="/v1/chat/completions",
    limit_fields=("max_tokens", "max_completion_tokens"),
    optional_fields=("ignore_eos", "stream_options"),
    body=_chat_body,
    reader=_ChunkReader,
)

COMPLETIONS = Api(
    name="completions",
    path="/v1/completions",
    limit_fields=("max_tokens",),
    optional_fields=("ignore_eos", "stream_options"),
    missing_fields=("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
    body=_completions_body,
    reader=_ChunkReader,
)
