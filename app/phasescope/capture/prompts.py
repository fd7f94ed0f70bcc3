"""Reduces a request's prompt, on any API, to keyed digests of its beginnings. The text goes no further than this.

The key is random and is never stored, and no digest leaves the process either: a trace holds only counters.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from phasescope.capture.token_estimate import foreign_letters, tokens_by_byte
from phasescope.wire.messages import SYSTEM_ROLES, text_of
from phasescope.wire.values import dig, json_text, objects

_KEY = secrets.token_bytes(32)
_STRETCH_BYTES = 128  # two prompts are known to agree to within this
_TEMPLATE = "<|turn|>"  # about as many tokens as a chat template adds to a message
_MEDIA = "0" * 1000  # stands for an image, a sound or a file, at about a thousand tokens
_DISTINCT_CHARS = 20  # a shorter answer or id, such as "Yes." or "call_0", is in many conversations

_UNSEEN_KEYS = frozenset(
    ("role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "status", "cache_control", "signature")
)
_MEDIA_KEYS = frozenset(("image_url", "images", "input_audio", "video_url", "file", "file_data"))
_ARGUMENT_KEYS = ("input", "arguments")
_ANSWER_ITEMS = ("reasoning", "function_call", "custom_tool_call")  # of Responses, which have no role
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,")


@dataclass
class PromptShape:
    """Empty for a request that could not be read."""

    ends: list[float] = field(default_factory=list)  # of each stretch, in estimated tokens from the start
    digests: list[bytes] = field(default_factory=list)  # of all that lies before each end
    foreign: list[float] = field(default_factory=list)  # each stretch's estimated tokens, or 0 if it looks English
    earlier_prompt: bytes = b""  # the digest of what lies before its last answer
    earlier_answer: list[bytes] = field(default_factory=list)  # that answer's marks
    stored_response: bytes = b""  # the mark of a response that the server keeps, and this prompt goes on from

    @property
    def size(self) -> float:
        return self.ends[-1] if self.ends else 0

    def extend(self, text: str, seed: bytes) -> None:
        data = text.encode(errors="replace")
        starts = range(0, len(data), _STRETCH_BYTES)
        if not starts:
            return
        sizes = np.add.reduceat(tokens_by_byte(data), starts).clip(min=1)
        self.ends += (self.size + sizes.cumsum()).tolist()
        self.foreign += (sizes * np.logical_or.reduceat(foreign_letters(data), starts)).tolist()
        chained = self.digests[-1] if self.digests else seed
        for start in starts:
            chained = blake2b(chained + data[start : start + _STRETCH_BYTES], digest_size=12).digest()
            self.digests.append(chained)


def mark(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=12, key=_KEY).digest()


def answer_marks(text: str, call_ids: list[Any]) -> list[bytes]:
    """By which an answer is known again in the history of a later prompt."""
    names = [name.strip() for name in (*call_ids, text) if isinstance(name, str)]
    return [mark(name) for name in names if len(name) >= _DISTINCT_CHARS]


def shape_of(body: dict[str, Any]) -> PromptShape:
    """Tools follow the system prompt, as in most open models' chat templates."""
    shape = PromptShape()
    stored = body.get("previous_response_id")
    if stored and isinstance(stored, str):
        shape.stored_response = mark(stored)
    seed = mark(json_text([body.get("model"), body.get("cache_salt"), stored]))  # what keeps caches apart
    messages = _messages(body)
    opening = next((at for at, each in enumerate(messages) if each.get("role") not in SYSTEM_ROLES), len(messages))
    if not stored:
        shape.extend(_text(body.get("system") or body.get("instructions")), seed)
        for message in messages[:opening]:
            shape.extend(_TEMPLATE + _text(message), seed)
        for tool in objects(body.get("tools")):
            shape.extend(json_text({name: value for name, value in tool.items() if name != "cache_control"}), seed)
    answer: list[dict[str, Any]] = []
    in_answer = False
    for message in messages[opening:]:
        was_in_answer = in_answer
        in_answer = message.get("role") == "assistant" or message.get("type") in _ANSWER_ITEMS
        if in_answer and not was_in_answer and shape.digests:
            shape.earlier_prompt = shape.digests[-1]
            answer = []
        if in_answer:
            answer.append(message)
        shape.extend(f"{_TEMPLATE}{message.get('role', '')} {_text(message)}", seed)
    shape.extend(_text(body.get("prompt")), seed)
    shape.earlier_answer = [each for message in answer for each in answer_marks(text_of(message), _call_ids(message))]
    return shape


def _messages(body: dict[str, Any]) -> list[dict[str, Any]]:
    given = body.get("messages") or body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return objects(given)


def _call_ids(message: dict[str, Any]) -> list[Any]:
    calls = objects(message.get("tool_calls")) + objects(message.get("content"))
    return [message.get("call_id"), *(call.get("id") for call in calls)]


def _text(value: Any) -> str:
    return "".join(_texts(value))


def _texts(value: Any) -> Iterator[str]:
    """What a model sees of it: the same whether a client writes its content as a string or as a list of parts."""
    if isinstance(value, str):
        yield _media(value) if _DATA_URL.match(value) else value
    elif type(value) is int:  # a token's number, as a character that is about one token
        yield chr(0x10000 + value % 2**20)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in _UNSEEN_KEYS or not item:
                continue
            if name in _MEDIA_KEYS or (name == "source" and dig(item, "type") in ("base64", "url", "file")):
                yield _media(json_text(item))
            elif name in _ARGUMENT_KEYS and not isinstance(item, str):
                yield json_text(item)
            else:
                yield from _texts(item)


def _media(content: str) -> str:
    return mark(content).hex() + _MEDIA
