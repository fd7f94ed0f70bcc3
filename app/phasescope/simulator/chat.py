"""The chat completions API as vLLM speaks it: a body in, events out. One word is one token."""

import time
import uuid
from itertools import cycle, islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from phasescope.simulator.cache import text_keys
from phasescope.simulator.request import Request

MODEL = "sim-70b"
CONTEXT_TOKENS = 131_072
NATURAL_ANSWER_TOKENS = 256  # where the model stops by itself
DONE = b"data: [DONE]\n\n"

_ANSWER = "These simulated words stand in for an answer and only their timing has any meaning".split()  # noqa: SIM905
_Count = Annotated[int, Meta(ge=1)]


class Refusal(Exception):
    """Becomes an HTTP error."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _ContentPart(Struct):
    text: str = ""  # an image or a sound counts for nothing


class _PromptMessage(Struct):
    role: str
    content: str | list[_ContentPart] | None = None


class _StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _ChatBody(Struct):
    messages: Annotated[list[_PromptMessage], Meta(min_length=1)]
    model: str | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    ignore_eos: bool = False
    cache_salt: str | None = None


def error_json(message: str, status: int) -> bytes:
    kind = {404: "NotFoundError", 500: "InternalServerError"}.get(status, "BadRequestError")
    return msgspec.json.encode({"error": {"message": message, "type": kind, "param": None, "code": status}})


def _parse(raw: bytes) -> _ChatBody:
    try:
        body = msgspec.json.decode(raw, type=_ChatBody)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        raise Refusal(f"The body is not a chat completion request: {fault}") from None
    if body.model and body.model != MODEL:
        raise Refusal(f"The model `{body.model[:100]}` does not exist. The simulator serves `{MODEL}`.", 404)
    return body


def _templated(messages: list[_PromptMessage]) -> list[str]:
    """The prompt's tokens: two around each message, and one that opens the answer."""
    words: list[str] = []
    for message in messages:
        content = message.content or ""
        if isinstance(content, list):
            content = " ".join(part.text for part in content)
        words += (f"<{message.role}>", *content.split(), "<end>")
    return [*words, "<assistant>"]


class Completion:
    """One chat completion: the request for the scheduler, and the bytes of its reply."""

    def __init__(self, raw_body: bytes) -> None:
        body = _parse(raw_body)
        prompt = _templated(body.messages)
        limit = body.max_completion_tokens or body.max_tokens or max(1, CONTEXT_TOKENS - len(prompt))
        if len(prompt) + limit > CONTEXT_TOKENS:
            raise Refusal(
                f"This model's maximum context length is {CONTEXT_TOKENS} tokens, and the request has {len(prompt)} "
                f"in its messages and asks for {limit} more. Shorten the messages or lower max_tokens."
            )
        output_tokens = limit
        if not body.ignore_eos:
            output_tokens = min(limit, NATURAL_ANSWER_TOKENS)
        # The answer has keys too, so that a conversation's next turn finds it in the cache.
        keys = text_keys([*prompt, *islice(cycle(_ANSWER), output_tokens)], body.cache_salt)
        self.request = Request(0, len(prompt), output_tokens, keys)
        self.streamed = bool(body.stream)
        options = body.stream_options or _StreamOptions()
        self._final_usage = options.include_usage
        self._running_usage = options.include_usage and options.continuous_usage_stats
        self._finish_reason = "length" if output_tokens == limit else "stop"
        self._identity = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}
        self._tokens_sent = 0

    def new_events(self) -> bytes:
        """The events since the last call."""
        request = self.request
        events = []
        while self._tokens_sent < len(request.token_times_s):
            if not self._tokens_sent:
                events.append(self._delta({"role": "assistant", "content": ""}))
            word = _ANSWER[self._tokens_sent % len(_ANSWER)]
            self._tokens_sent += 1
            events.append(self._delta({"content": f" {word}"}))
        if request.error:
            events += (b"data: %b\n\n" % error_json(request.error, 500), DONE)
        elif request.finished:
            if self._final_usage:
                events.append(self._event({"choices": [], "usage": self._usage(self.request.output_tokens)}))
            events.append(DONE)
        return b"".join(events)

    def whole(self) -> bytes:
        """The finished answer, for a request that was not streamed."""
        message = {"role": "assistant", "content": " ".join(islice(cycle(_ANSWER), self.request.output_tokens))}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason}
        answer = {
            **self._identity,
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._usage(self.request.output_tokens),
        }
        return msgspec.json.encode(answer)

    def _delta(self, delta: dict[str, str]) -> bytes:
        reason = None
        if self._tokens_sent == self.request.output_tokens:
            reason = self._finish_reason
        fields: dict[str, Any] = {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]}
        if self._running_usage:
            fields["usage"] = self._usage(self._tokens_sent)
        return self._event(fields)

    def _event(self, fields: dict[str, Any]) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode({**self._identity, "object": "chat.completion.chunk", **fields})

    def _usage(self, output_tokens: int) -> dict[str, Any]:
        request = self.request
        return {
            "prompt_tokens": request.prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": request.prompt_tokens + output_tokens,
            "prompt_tokens_details": {"cached_tokens": request.cached_tokens},
        }
