"""Builds and measures messages in the form of OpenAI's chat API."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

Message = dict[str, Any]
ToolCall = dict[str, Any]

CHARS_PER_TOKEN = 4  # of English text
_NO_TEXT = "..."  # an answer that was all reasoning has no text, and some servers refuse an empty message
_TOOL_DONE = "ok"


def user_message(text: str) -> Message:
    return {"role": "user", "content": text}


def estimated_tokens(value: Any) -> float:
    """For text that no tokenizer has seen. An image is not text, and its cost is the server's to say."""
    if isinstance(value, str):
        if value.startswith("data:"):
            return 0
        size = len(value) if value.isascii() else len(value.encode(errors="replace"))
        return size / CHARS_PER_TOKEN
    if isinstance(value, dict):
        return sum(estimated_tokens(item) for name, item in value.items() if name not in ("role", "type", "data"))
    if isinstance(value, list):
        return sum(map(estimated_tokens, value))
    return 0


def size_in_chars(value: Any) -> int:
    """About the memory that messages take, images included."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(size_in_chars, value.values()))
    if isinstance(value, list):
        return sum(map(size_in_chars, value))
    return 0


def with_system_text(text: str, messages: list[Message]) -> list[Message]:
    """Puts the text at the start of the system message, since many chat templates take only one."""
    first = messages[0]
    if first["role"] == "system" and isinstance(first.get("content"), str):
        return [first | {"content": text + first["content"]}, *messages[1:]]
    return [{"role": "system", "content": text.rstrip()}, *messages]


def with_user_text(text: str, messages: list[Message]) -> list[Message]:
    """Puts the text at the start of the first user message, so that only the system message stays as it was."""
    for place, message in enumerate(messages):
        if message["role"] == "user":
            content = message.get("content") or ""
            content = [{"type": "text", "text": text}, *content] if isinstance(content, list) else f"{text}{content}"
            return [*messages[:place], message | {"content": content}, *messages[place + 1 :]]
    return messages


def with_images(messages: list[Message], urls: Sequence[str]) -> list[Message]:
    """The images follow the text of the last user message, so that a shared prefix stays shared."""
    if not urls:
        return messages
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    from_user = [place for place, message in enumerate(messages) if message["role"] == "user"]
    if not from_user:
        return [*messages, {"role": "user", "content": images}]
    place = from_user[-1]
    parts = messages[place].get("content") or []
    if not isinstance(parts, list):
        parts = [{"type": "text", "text": parts}]
    return [*messages[:place], messages[place] | {"content": [*parts, *images]}, *messages[place + 1 :]]


def image_urls(messages: list[Message]) -> Iterator[str]:
    for message in messages:
        if not isinstance(message["content"], list):
            continue
        for part in message["content"]:
            if isinstance(part, dict) and "image_url" in part:
                image = part["image_url"]
                yield str(image.get("url") if isinstance(image, dict) else image)


def continued(
    history: list[Message],
    answer: str,
    tool_calls: Sequence[ToolCall],
    new: list[Message],
    *,
    synthetic: bool,
    reasoning: Message | None = None,
) -> list[Message]:
    """The history, the server's answer, and the next turn's messages.

    Strict servers want a result for every tool call. Synthetic text stands for the first call's result, as it
    would in an agent's loop. A file's own text stays the user's, after results that only say "ok".
    They also want the `reasoning` that led to the calls, which is given as fields of the assistant's message.
    """
    if not tool_calls:
        reply = {"role": "assistant", "content": answer if answer.strip() else _NO_TEXT}
        return [*history, reply, *new]
    calls = [_valid_call(call, len(history) * 1000 + place) for place, call in enumerate(tool_calls)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": _TOOL_DONE} for call in calls]
    if synthetic:
        results[0]["content"] = new[0]["content"]
        new = []
    reply_with_calls = {"role": "assistant", "content": answer, "tool_calls": calls} | (reasoning or {})
    return [*history, reply_with_calls, *results, *new]


def _valid_call(call: ToolCall, number: int) -> ToolCall:
    """Servers parse the arguments in a history, and the cap on an answer's length often cuts them off."""
    function = call.get("function") or {}
    arguments = function.get("arguments") or "{}"
    try:
        is_object = isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        arguments = json.dumps({"input": arguments})
    return call | {
        "id": call.get("id") or f"c{number:08}",  # Mistral's template wants nine letters or digits
        "type": "function",
        "function": {"name": function.get("name") or "tool", "arguments": arguments},
    }
